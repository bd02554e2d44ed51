"""The methods as scikit-learn outlier estimators. A class is made for each line of the registry."""

import dataclasses
import inspect
import math
import textwrap
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from farflung._util.arrays import Array
from farflung._util.checks import is_on_dask
from farflung._util.errors import needs_extra
from farflung._util.files import PathLike
from farflung.io.frames import as_frame
from farflung.methods import METHODS
from farflung.methods.base import Method
from farflung.model.file import load_model, save_model
from farflung.model.model import Model
from farflung.search import MetricLike


class Detector(OutlierMixin, BaseEstimator):
    """What all of farflung's estimators share.

    Attributes
    ----------
    scores_ : array
        The training rows' scores, higher being more outlying. A solving set has none.
    outliers_ : array
        The numbers of the flagged training rows, most outlying first.
    threshold_ : float
        The score from which a row is flagged.
    n_neighbors_ : int
        The k that was used.
    """

    _method: ClassVar[type[Method]]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a table of numbers. `y` is ignored."""
        method = self._method(**self.get_params(deep=False))
        if not is_on_dask(X):
            return self._adopt(Model.fit(method, X))
        with needs_extra("cluster"):
            from farflung.cluster.solving import fit_spread
            from farflung.cluster.table import SpreadTable

            return self._adopt(fit_spread(SpreadTable.of(X, method)))

    def _adopt(self, model: Model) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        learned = model.learned
        self._model = model
        self.n_features_in_, self.n_neighbors_ = model.width, learned.k
        self.outliers_, self.threshold_ = learned.outliers, learned.cut.threshold
        # scikit-learn flags what is below the offset, and a row at the threshold is flagged too.
        self.offset_ = math.nextafter(-learned.cut.lowest_flagged, math.inf)
        names = None if model.columns is None else np.array(model.columns, object)
        extras = {
            "scores": learned.scores,
            "support": learned.support,
            "feature_names_in": names,
            **learned.facts,
        }
        for name, value in extras.items():
            if value is not None:
                setattr(self, f"{name}_", value)
        return self

    def _fitted(self) -> Model:
        if "_model" not in vars(self):
            check_is_fitted(self)
        return self._model

    def _scores(self, X: Any, exact: bool) -> Array:
        if not is_on_dask(X):
            return self._fitted().scores(X, exact)
        from farflung.cluster.lazy import lazy_scores

        return lazy_scores(self._fitted(), X, exact)

    def outlier_score(self, X: Any) -> Array:
        """Each row's score. Higher is more outlying."""
        return self._scores(X, exact=True)

    def score_samples(self, X: Any) -> Array:
        """The negative of `outlier_score`, as scikit-learn has it: lower is more outlying."""
        return -self.outlier_score(X)

    def decision_function(self, X: Any) -> Array:
        """Negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """-1 for an outlier and +1 for an inlier."""
        return np.where(self._fitted().flags(self._scores(X, exact=False)), -1, 1)

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """The same as `fit(X).predict(X)`."""
        if (scores := self.fit(X)._model.learned.scores) is None:
            return self.predict(X)
        return np.where(self._model.flags(scores), -1, 1)

    def p_value(self, X: Any, *, return_is_bound: bool = False) -> Array | tuple[Array, Array]:
        """The chance that a normal row scores as high as each row, from the training scores.

        A solving set knows it only for the rows that it flags, and gives 1 for the others. `return_is_bound` also
        returns which those are.
        """
        model, scores = self._fitted(), self.outlier_score(X)
        if is_on_dask(X):
            from farflung.cluster.lazy import lazy_p_values

            p_values, is_bound = lazy_p_values(model, scores)
        else:
            p_values, is_bound = model.p_values(scores)
        return (p_values, is_bound) if return_is_bound else p_values

    def explain(self, X: Any) -> list[str]:
        """For each row, the columns that set it apart from its neighbours, and who those are."""
        model = self._fitted()
        rows = model.numbers(X)
        frame = as_frame(X if model.plan else rows)
        return model.reasons(frame, rows, np.arange(len(rows)))

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically. The file holds real training rows."""
        save_model(self._fitted(), path)


def _documentation(method: type[Method]) -> str:
    """The method's summary, its and its bases' options, and the attributes."""
    summary = [part for part in inspect.cleandoc(method.__doc__ or "").split("\n\n") if " : " not in part]
    options = [
        f"{name} : {kind}\n{textwrap.fill(text, 100, initial_indent='    ', subsequent_indent='    ')}"
        for name, (kind, text) in method.option_docs().items()
    ]
    attributes = inspect.cleandoc(Detector.__doc__ or "").partition("\n\n")[2]
    return "\n\n".join([*summary, "\n".join(["Parameters\n----------", *options]), attributes])


def _estimator(method: type[Method]) -> type[Detector]:
    fields = [
        (field.name, field.type, dataclasses.field(default=field.default, kw_only=field.kw_only is True))
        for field in dataclasses.fields(method)
    ]
    namespace = {"_method": method, "__doc__": _documentation(method)}
    made = dataclasses.make_dataclass(
        method.__name__, fields, bases=(Detector,), namespace=namespace, eq=False, repr=False
    )
    made.__module__ = "farflung"
    return made


ESTIMATORS = {method.__name__: _estimator(method) for method in METHODS.values()}


def estimator_of(model: Model) -> Detector:
    return ESTIMATORS[type(model.method).__name__](**vars(model.method))._adopt(model)


def load(path: PathLike, *, metric: MetricLike | None = None, n_jobs: int | None = None) -> Detector:
    """Open a saved model. One that was fitted with a metric function needs that function again, as `metric`."""
    return estimator_of(load_model(path, metric, n_jobs))
