"""Names of distances, and which of them the compiled search knows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.spatial.distance import cdist

from farflung._util.arrays import Array
from farflung._util.errors import InputError
from farflung._util.sparse import SparseRows
from farflung.search.kernels.rows import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN
from farflung.search.tolerances import GIVEN_ROUNDING

MetricLike = str | Callable[[Array, Array], Any]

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
_STANDARDISED, _MAHALANOBIS = ("seuclidean", "se", "s"), ("mahalanobis", "mahal", "mah")
_FUNCTIONS = "a `metric` function takes two rows and returns their distance, or two blocks and returns all distances"


@dataclass(frozen=True)
class Metric:
    name: MetricLike
    params: dict[str, Any] = field(default_factory=dict)
    code: int | None = None  # for the compiled search
    linear: Array | None = None  # a matrix, or one row of factors, after which the distance is Euclidean
    _takes_blocks: list[bool] = field(default_factory=list, init=False, compare=False)  # once it is known

    @property
    def is_precomputed(self) -> bool:
        return self.name == "precomputed"

    def _by_function(self, function: Callable[..., Any], these: Array, those: Array) -> Array:
        if not self._takes_blocks:
            self._takes_blocks.append(_takes_blocks(partial(function, **self.params), these[:1], those[:1]))
        if not self._takes_blocks[0]:
            return np.array([[function(this, that, **self.params) for that in those] for this in these], np.float64)
        block = np.array(function(these, those, **self.params), np.float64)
        if block.shape != (len(these), len(those)):
            raise InputError(f"{_FUNCTIONS}: expected shape {(len(these), len(those))}, got {block.shape}")
        return block

    def between(self, these: Array, those: Array) -> Array:
        """All distances from one block of rows to another, by the general route."""
        if callable(self.name):
            return self._by_function(self.name, these, those)
        try:
            return cdist(these, those, self.name, **self.params)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"`metric` {self.name!r} cannot be used ({error}). "
                "Use euclidean, manhattan, chebyshev, cosine, haversine, precomputed, or one of SciPy's metrics."
            ) from None


def _takes_blocks(function: Callable[[Array, Array], Any], this: Array, that: Array) -> bool:
    """The trial blocks' sizes differ from each other and from the width, so that no shape is right by chance."""
    sizes, outcomes = (4, 5) if this.shape[1] in (2, 3) else (2, 3), []
    for shape, these, those in ((sizes, this.repeat(sizes[0], 0), that.repeat(sizes[1], 0)), ((), this[0], that[0])):
        try:
            if (found := np.array(function(these, those), np.float64).shape) == shape:
                return bool(shape)
            outcomes.append(f"an array of shape {found}")
        except Exception as error:  # the wrong kind of argument may fail in any way
            outcomes.append(repr(error))
    raise InputError(f"{_FUNCTIONS}. This one gave {outcomes[1]} for two rows, and {outcomes[0]} for blocks of {sizes}")


def metric_for(name: MetricLike, params: dict[str, Any] | None, rows: Array | None) -> Metric:
    """Resolve a user's metric for a training table."""
    if not isinstance(rows, SparseRows):
        return _resolved(name, dict(params or {}), rows)
    metric = None if name in _STANDARDISED + _MAHALANOBIS else _resolved(name, dict(params or {}), None)
    if metric is None or not (metric.is_precomputed or metric.code in (EUCLIDEAN, COSINE, MANHATTAN)):
        raise InputError(f"for a sparse matrix, `metric` must be euclidean, cosine, manhattan or precomputed: {name!r}")
    return metric


def _resolved(name: MetricLike, params: dict[str, Any], rows: Array | None) -> Metric:
    if callable(name):
        return Metric(name, params)
    if not isinstance(name, str):
        raise InputError(f"`metric` must be a name or a function; got {name!r}")
    name = name.lower()
    if name == "minkowski" and params.keys() == {"p"} and params["p"] in _MINKOWSKI:
        return Metric(name, params, _MINKOWSKI[params["p"]])
    if name in _COMPILED and not params:
        return Metric(name, params, _COMPILED[name])
    if name in ("haversine", "precomputed") and params:
        raise InputError(f"the metric {name} takes no `metric_params`")
    if name in _STANDARDISED + _MAHALANOBIS:
        params = params or _estimated(name, rows)
        return Metric(name, params, linear=_linear_map(name, params, None if rows is None else rows.shape[1]))
    return Metric({"manhattan": "cityblock", "l1": "cityblock", "l2": "euclidean"}.get(name, name), params)


def _estimated(name: str, rows: Array | None) -> dict[str, Any]:
    """From the training table. SciPy would use each pair of blocks, and a distance would depend on its batch."""
    if rows is None:
        raise InputError(f"on a cluster, the metric {name} needs V in `metric_params`")
    with np.errstate(over="ignore", invalid="ignore"):
        variances = np.where(np.ptp(rows, axis=0) > 0, rows.var(axis=0, ddof=1, dtype=np.float64), 1)
    if not ((variances > 0) & (variances < np.inf)).all():
        raise InputError(f"the metric {name} needs the columns' variances, which are too large or too small for floats")
    if name in _STANDARDISED:
        return {"V": variances}
    return {"VI": _inverse(np.atleast_2d(np.cov(rows, rowvar=False)), np.sqrt(variances))}


def _inverse(covariance: Array, spreads: Array) -> Array:
    """By way of the correlations, or a column in small units would be lost beside one in large units."""
    return np.linalg.pinv(covariance / spreads / spreads[:, None], hermitian=True) / spreads / spreads[:, None]


def _linear_map(name: str, params: dict[str, Any], width: int | None) -> Array:
    keys, dimensions = (["V"], 1) if name in _STANDARDISED else (["V", "VI"], 2)
    if len(params) > 1 or (key := next(iter(params))) not in keys:
        raise InputError(f"`metric_params` of {name} must hold {' or '.join(keys)} alone; got {', '.join(params)}")
    given = np.array(params[key], np.float64, ndmin=1)
    if given.shape != (shape := (width or len(given),) * dimensions) or not np.isfinite(given).all():
        raise InputError(f"{key} in `metric_params` must hold finite numbers, in the shape {shape}; got {given.shape}")
    if dimensions == 1:
        if given.min() <= 0:
            raise InputError(f"V in `metric_params` must hold variances above 0; got {given.min():g}")
        return 1 / np.sqrt(given)[None]

    def spreads_of(matrix: Array) -> Array:
        return np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))

    given = given / 2 + given.T / 2
    inverse = given if key == "VI" else _inverse(given, spreads_of(given))
    spreads = spreads_of(inverse)
    values, vectors = np.linalg.eigh(inverse / spreads / spreads[:, None])
    if values[0] < -GIVEN_ROUNDING * abs(values[-1]):
        raise InputError(f"{key} in `metric_params` is not positive semi-definite, so it gives no distance")
    return np.ascontiguousarray(spreads[:, None] * vectors * np.sqrt(np.maximum(values, 0)))
