"""Names of distances, and which of them the compiled search knows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from farflung._util.arrays import Array
from farflung._util.errors import InputError
from farflung.search.kernels.rows import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN

MetricLike = str | Callable[[Array, Array], Array]

_COMPILED = {
    "euclidean": EUCLIDEAN,
    "l2": EUCLIDEAN,
    "minkowski": EUCLIDEAN,
    "manhattan": MANHATTAN,
    "cityblock": MANHATTAN,
    "l1": MANHATTAN,
    "chebyshev": CHEBYSHEV,
    "cosine": COSINE,
}
_MINKOWSKI = {1: MANHATTAN, 2: EUCLIDEAN, np.inf: CHEBYSHEV}


@dataclass(frozen=True)
class Metric:
    name: MetricLike
    params: dict[str, Any] = field(default_factory=dict)
    code: int | None = None  # for the compiled search

    def between(self, these: Array, those: Array) -> Array:
        """All distances from one block of rows to another, by the general route."""
        if callable(self.name):
            block = np.array(self.name(these, those, **self.params), np.float64)
            if block.shape != (len(these), len(those)):
                raise InputError(
                    "a metric function takes two blocks of rows and returns all distances between them: "
                    f"expected shape {(len(these), len(those))}, got {block.shape}"
                )
            return block
        from scipy.spatial.distance import cdist

        try:
            return cdist(these, those, self.name, **self.params)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"`metric` {self.name!r} cannot be used ({error}). "
                "Use euclidean, manhattan, chebyshev, cosine, or another of SciPy's metrics."
            ) from None


def metric_for(name: MetricLike, params: dict[str, Any] | None, rows: Array | None) -> Metric:
    """Resolve a user's metric for a training table."""
    params = dict(params or {})
    if callable(name):
        return Metric(name, params)
    if not isinstance(name, str):
        raise InputError(f"`metric` must be a name or a function; got {name!r}")
    name = name.lower()
    if name == "minkowski" and params.keys() == {"p"} and params["p"] in _MINKOWSKI:
        return Metric(name, params, _MINKOWSKI[params["p"]])
    if name in _COMPILED and not params:
        return Metric(name, params, _COMPILED[name])

    # SciPy would estimate these from each pair of blocks, and a distance would depend on its batch.
    estimated = dict.fromkeys(("seuclidean", "se", "s"), "V") | dict.fromkeys(("mahalanobis", "mahal", "mah"), "VI")
    if name in estimated and estimated[name] not in params:
        if rows is None:
            raise InputError(f"on a cluster, the metric {name} needs {estimated[name]} in `metric_params`")
        if estimated[name] == "V":
            params["V"] = rows.var(axis=0, ddof=1, dtype=np.float64)
        else:
            params["VI"] = np.linalg.pinv(np.atleast_2d(np.cov(rows, rowvar=False)), hermitian=True)
    return Metric({"manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}.get(name, name), params)
