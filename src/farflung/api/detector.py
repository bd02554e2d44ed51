"""What the estimators do, over a fitted model. Each method's own class is in `estimators`."""

import math
from dataclasses import fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, OutlierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from farflung._util.arrays import Array
from farflung._util.checks import check_number, is_on_dask
from farflung._util.errors import InputError, needs_extra
from farflung._util.files import PathLike
from farflung._util.sparse import SparseRows
from farflung.api.judging import drift_of, judged
from farflung.api.notebook import with_progress
from farflung.api.parameters import Parameters
from farflung.api.sources import in_memory
from farflung.encoding.choices import Choices, PlanParameters, split_choices
from farflung.encoding.plan import Plan
from farflung.io.frames import as_frame
from farflung.jobs.fit import fit_table
from farflung.methods.base import Method
from farflung.methods.cut import Cut
from farflung.model.file import save_model
from farflung.model.model import Model
from farflung.model.neighbors import nearest_training_rows
lazy from farflung.cluster.lazy import lazy_p_values, lazy_scores
lazy from farflung.cluster.solving import fit_partitioned
lazy from farflung.cluster.table import PartitionedTable


def _given_cut(name: str, value: float) -> Cut:
    check_number(name, value, -math.inf)
    return Cut(float(value))


def takes_rows_for_its_own(detector: Detector) -> bool:
    if detector.novelty is True:
        raise AttributeError("fit_predict is not available when novelty=True; `outliers_` has the training outliers")
    return True


def _offset(model: Model) -> float:
    """scikit-learn flags what is below the offset, and a row at the threshold is flagged too."""
    return math.nextafter(-model.learned.cut.lowest_flagged, math.inf)


@with_progress
def _scores(model: Model, X: Any, exact: bool = True) -> Array:
    if not is_on_dask(X):
        return model.scores(X, exact)
    return lazy_scores(model, X, exact)


class Detector(Parameters, OutlierMixin, BaseEstimator):
    """What all of farflung's estimators share.

    Parameters
    ----------
    n_neighbors : int, default 20
        The k of the k nearest neighbours. It is lowered, with a warning, if the table is too small.
    contamination : float or "auto", default 0.01
        The share of the training rows to flag. "auto" flags those far beyond the tail of the scores, if any.
    n_outliers : int, optional
        The number of training rows to flag. It overrides `contamination`.
    metric : str or callable, default "euclidean"
        "euclidean", "manhattan", "chebyshev", "cosine", "haversine", "mahalanobis" and "seuclidean" are fast. Any
        other SciPy metric works too, as does a function of two blocks of rows, or, far more slowly, of two rows.
        With "precomputed", a row holds its distances to the training rows: all, or in a sparse matrix the smallest.
    metric_params : dict, optional
        Keyword arguments for the metric.
    p : float, optional
        The power of the Minkowski metric, which then takes the default metric's place.
    novelty : bool, default False
        A row that is scored after `fit` keeps an exact copy among its neighbours, and is not taken for that
        training row. There is then no `fit_predict`, as in scikit-learn.
    n_jobs : int, optional
        The number of threads. The default is all cores.
    device : str, optional
        "cuda" or "cuda:1" searches on a GPU, under "euclidean" or "cosine", with the same results. It needs the gpu
        extra. "torch:cpu" runs that code on the processor, to test it. A fitted estimator follows a change of it.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept : optional
        The options of a plan, as in `TableEncoder`. If any is given, the estimator takes mixed tables, and scales
        them. If none is, it takes numbers as they are.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The training rows' scores, higher being more outlying. A solving set has none.
    outliers_ : ndarray of shape (n_flagged,)
        The numbers of the flagged training rows, most outlying first.
    threshold_, offset_ : float
        The score from which a row is flagged, and scikit-learn's form of it. Assigning either moves the cut.
    n_neighbors_ : int
        The k that was used.
    n_samples_fit_ : int
        The number of training rows.
    n_features_in_ : int
        The number of columns that new rows need.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they have any.
    plan_ : Plan
        Each column's role, if the table went through a plan. Print it.
    """

    _method: ClassVar[type[Method]]

    scores_: Array
    outliers_: Array
    n_neighbors_: int
    n_samples_fit_: int
    n_features_in_: int
    feature_names_in_: Array
    plan_: Plan

    @with_progress
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a table of shape (n_samples, n_features). `y` is ignored."""
        choices, method = self._settings()
        if choices.given():
            return self._adopt(fit_table(*in_memory(X, choices), method))
        if not is_on_dask(X):
            return self._adopt(Model.fit(method, X))
        with needs_extra("cluster"):
            return self._adopt(fit_partitioned(PartitionedTable.of(X, method)))

    def _settings(self) -> tuple[Choices, Method]:
        choices, settings = split_choices(self.get_params(deep=False))
        settings.pop("window", None)
        return choices, self._method(**settings)

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _adopt(self, model: Model) -> Self:
        self._forget()
        learned = model.learned
        self._model = model
        self.n_features_in_, self.n_neighbors_ = model.width, learned.k
        self.outliers_, self.n_samples_fit_ = learned.outliers, model.n_trained
        names = None if model.columns is None else np.array(model.columns, object)
        extras = {
            "scores": learned.scores,
            "support": learned.support,
            "feature_names_in": names,
            "plan": model.plan,
            **learned.facts,
        }
        for name, value in extras.items():
            if value is not None:
                setattr(self, f"{name}_", value)
        return self

    def _fitted(self) -> Model:
        if "_model" not in vars(self):
            check_is_fitted(self)
        if (model := self._model).method.device != self.device:
            self._model = replace(model, method=replace(model.method, device=self.device))
        return self._model

    def __sklearn_tags__(self) -> Any:
        tags, is_given = super().__sklearn_tags__(), self.metric == "precomputed"
        tags.input_tags.sparse = not any(getattr(self, option.name) is not None for option in fields(PlanParameters))
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_given
        return tags

    @property
    def threshold_(self) -> float:
        return self._fitted().learned.cut.threshold

    @threshold_.setter
    def threshold_(self, value: float) -> None:
        self._move_cut(_given_cut("threshold_", value))

    @property
    def offset_(self) -> float:
        return _offset(self._fitted())

    @offset_.setter
    def offset_(self, value: float) -> None:
        if value != self.offset_:
            self._move_cut(Cut(-_given_cut("offset_", value).threshold, strict=True))

    def _move_cut(self, cut: Cut) -> None:
        model = self._fitted()
        self._model = model.with_cut(model.method, cut)
        self.outliers_ = self._model.learned.outliers

    def with_cut(
        self, *, contamination: float | str | None = None, n_outliers: int | None = None, threshold: float | None = None
    ) -> Self:
        """A new model with the cut that one of the arguments gives, without a new search.

        A solving set refuses a cut at which it would not keep its guarantee, as any lower one.
        """
        if sum(value is not None for value in (contamination, n_outliers, threshold)) != 1:
            raise InputError("give one of `contamination`, `n_outliers` and `threshold`")
        model = self._fitted()
        if threshold is not None:
            return clone(self)._adopt(model.with_cut(model.method, _given_cut("threshold", threshold)))
        changes: dict[str, Any] = {"n_outliers": n_outliers}
        changes |= {} if contamination is None else {"contamination": contamination}
        changes |= {"radius": None} if "radius" in model.method.options() else {}
        return clone(self).set_params(**changes)._adopt(model.with_cut(replace(model.method, **changes)))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Array, Array] | Array:
        """The distances to each row's nearest training rows, and their numbers, each of shape (n_samples, k).

        As in scikit-learn, an exact copy counts, and without `X` each training row gets its nearest others. A model
        with a `support_` knows only those rows.
        """
        distances, numbers = nearest_training_rows(self._fitted(), X, n_neighbors)
        return (distances, numbers) if return_distance else numbers

    def outlier_score(self, X: Any) -> Array:
        """Each row's score, of shape (n_samples,). Higher is more outlying."""
        return _scores(self._fitted(), X)

    def score_samples(self, X: Any) -> Array:
        """The negative of `outlier_score`, as scikit-learn has it: lower is more outlying."""
        return -self.outlier_score(X)

    def decision_function(self, X: Any) -> Array:
        """Negative for outliers."""
        model = self._fitted()  # once, since another thread may add rows
        return -_scores(model, X) - _offset(model)

    def predict(self, X: Any) -> Array:
        """-1 for an outlier and +1 for an inlier."""
        model = self._fitted()
        return np.where(model.flags(_scores(model, X, exact=False)), -1, 1)

    @available_if(takes_rows_for_its_own)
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
        model = self._fitted()
        scores = _scores(model, X)
        if is_on_dask(X):
            p_values, is_bound = lazy_p_values(model, scores)
        else:
            p_values, is_bound = model.p_values(scores)
        return (p_values, is_bound) if return_is_bound else p_values

    def explain(self, X: Any) -> list[str]:
        """For each row, the columns that set it apart from its neighbours, and who those are."""
        model = self._fitted()
        rows = model.numbers(X)
        cells = pl.DataFrame() if isinstance(rows, SparseRows) else as_frame(X if model.plan else rows)
        return list(map(str, model.reasons(cells, rows, np.arange(len(rows)))))

    @with_progress
    def judge(
        self,
        new: Any,
        *,
        top: int | None = None,
        max_per: str | None = None,
        report: PathLike | None = None,
        **reading: Any,
    ) -> Any:
        """What `farflung predict` writes, for a frame, an array or a path.

        Parameters
        ----------
        top : int, optional
            Give only this many rows, the highest first, each with a reason.
        max_per : str, optional
            With `top`, as in `farflung.detect`.
        report : path, optional
            An HTML file to write, with the `top` rows or else the highest flagged ones, and the drift.
        **reading
            `query`, `sheet`, `separator`, `header`, `encoding`, `decimal` and `dates`, as in `farflung.detect`.

        Returns
        -------
        frame
            The columns row (counted from 1), score, outlier, p_value, p_is_bound (from a solving set) and why, and
            then the table's own. A pandas frame gives a pandas frame that keeps its index, and anything else a
            polars frame.
        """
        return judged(self._fitted(), new, top, max_per, report, reading)

    def drift(self, new: Any, **reading: Any) -> Any:
        """The columns that have moved since training. `new` and `reading` are as in `judge`.

        Returns
        -------
        frame, empty if nothing has moved
            Its columns are column; kind, which is "blanks", "new levels", "constant", "rescaled" or "shifted";
            expected and found, the shares that differ; and message.
        """
        return drift_of(self._fitted(), new, reading)

    def save(self, path: PathLike) -> None:
        """Write the model to one file, atomically. The file holds real training rows."""
        save_model(self._fitted(), path)
