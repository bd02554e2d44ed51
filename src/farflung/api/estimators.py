"""The methods as scikit-learn outlier estimators."""

from farflung._util.arrays import Array
from farflung._util.files import PathLike
from farflung.api.detector import Detector
from farflung.api.parameters import (
    DBOutlierParameters,
    DDPOSParameters,
    DensityParameters,
    EnsembleParameters,
    KNNParameters,
    SolvingSetParameters,
)
from farflung.api.window import Windowed
from farflung.encoding.choices import Choices
from farflung.methods import METHODS
from farflung.methods.base import Method
from farflung.model.file import load_model
from farflung.model.model import Model
from farflung.search import MetricLike


class KNN(KNNParameters, Windowed):
    """Flags the rows that are farthest from their k nearest neighbours. It keeps every training row.

    Parameters
    ----------
    n_neighbors : int, default 20
        The k of the k nearest neighbours.
    aggregate : {"sum", "mean", "median", "kth"}, default "sum"
        Score a row by the sum, the mean or the median of its k smallest distances, or by the k-th alone.
    count_self : bool, default False
        Count a training row among its own neighbours, as the solving-set paper does. New rows then score higher
        than training rows, and too many are flagged.
    contamination, n_outliers, metric, metric_params, p, novelty, n_jobs, device
        As in `Detector`.
    window : int, optional
        Keep only the newest rows, this many, of those given to `fit` and `partial_fit`.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept
        The options of a plan, as in `TableEncoder`. With none, numbers are taken as they are.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The training rows' scores. `Detector` lists the other attributes.

    References
    ----------
    Angiulli and Pizzuti, "Fast Outlier Detection in High Dimensional Spaces", PKDD 2002, for the sum.
    Ramaswamy, Rastogi and Shim, "Efficient Algorithms for Mining Outliers from Large Data Sets", SIGMOD 2000, for
    the k-th distance.

    Examples
    --------
    >>> import farflung
    >>> model = farflung.KNN(2, n_outliers=1).fit([[0], [1], [2], [3], [30]])
    >>> model.scores_.tolist()
    [3.0, 2.0, 2.0, 3.0, 55.0]
    >>> model.predict([[1.5], [-50]])
    array([ 1, -1])
    """

    _method = METHODS["knn"]


class SolvingSet(SolvingSetParameters, Detector):
    """KNN that keeps only a small subset of the rows. It flags every row that KNN would, and a few more.

    Parameters
    ----------
    n_neighbors : int, default 20
        The k of the k nearest neighbours.
    kind : {"robust", "plain", "minimal"}, default "robust"
        A robust set labels every training row as KNN does. A plain one may also flag some of its own rows. A
        minimal one is a robust one from which no row can be taken.
    batch_size : int, optional
        The fewest rows that join in a round. The default is `n_neighbors`.
    greediness : float, default 0.5
        The share of each batch that is picked for its high score. The rest is picked at random.
    max_extra_alarms : float, "auto" or None, default "auto"
        A robust set grows until its extra alarms are within this share of new rows. "auto" is a quarter of the
        share that is flagged, or 0.0005 if that is more. None (or "none") gives the paper's set.
    random_state : int or None, default 0
        The seed. None gives another set each time.
    aggregate, count_self
        As in `KNN`.
    contamination, n_outliers, metric, metric_params, p, novelty, n_jobs, device
        As in `Detector`.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept
        The options of a plan, as in `TableEncoder`. With none, numbers are taken as they are.

    Attributes
    ----------
    support_ : ndarray of shape (n_kept,)
        The numbers of the kept rows.
    extra_alarm_rate_ : float
        The estimated share of new rows that are flagged only because the others are gone. `Detector` lists the
        other attributes.

    References
    ----------
    Angiulli, Basta and Pizzuti, "Distance-Based Detection and Prediction of Outliers", IEEE TKDE 18(2), 2006.

    Examples
    --------
    >>> import farflung
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(10_000, 2))
    >>> model = farflung.SolvingSet(n_outliers=10).fit(X)
    >>> len(model.support_) < 1000
    True
    >>> model.predict([[0, 0], [6, 6]])
    array([ 1, -1])
    """

    _method = METHODS["solving-set"]

    support_: Array
    extra_alarm_rate_: float


class DBOutlier(DBOutlierParameters, Windowed):
    """Flags a row if fewer than k other rows lie within a radius of it. Its score is the k-th distance.

    Parameters
    ----------
    n_neighbors : int, default 20
        The k: how many other rows an inlier has within the radius.
    radius : float, optional
        It overrides `contamination` and `n_outliers`, from which it is otherwise found.
    contamination, n_outliers, metric, metric_params, p, novelty, n_jobs, device
        As in `Detector`.
    window : int, optional
        Keep only the newest rows, this many, of those given to `fit` and `partial_fit`.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept
        The options of a plan, as in `TableEncoder`. With none, numbers are taken as they are.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The training rows' scores. `Detector` lists the other attributes.

    References
    ----------
    Knorr and Ng, "Algorithms for Mining Distance-Based Outliers in Large Datasets", VLDB 1998.

    Examples
    --------
    >>> import farflung
    >>> farflung.DBOutlier(2, radius=5).fit_predict([[0], [1], [2], [3], [30]])
    array([ 1,  1,  1,  1, -1])
    """

    _method = METHODS["db-outlier"]


class LOF(Windowed):
    """The local outlier factor: how much denser a row's neighbours lie than the row itself. About 1 is usual.

    Parameters
    ----------
    n_neighbors : int, default 20
        The k of the k nearest neighbours. Rows tied with the k-th count too.
    contamination, n_outliers, metric, metric_params, p, novelty, n_jobs, device
        As in `Detector`.
    window : int, optional
        Keep only the newest rows, this many, of those given to `fit` and `partial_fit`.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept
        The options of a plan, as in `TableEncoder`. With none, numbers are taken as they are.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The training rows' scores. `Detector` lists the other attributes.

    References
    ----------
    Breunig, Kriegel, Ng and Sander, "LOF: Identifying Density-Based Local Outliers", SIGMOD 2000.

    Examples
    --------
    >>> import farflung
    >>> model = farflung.LOF(3, n_outliers=1).fit([[0.0], [1.1], [1.9], [3.2], [4.0], [30.0]])
    >>> model.outliers_
    array([5])
    >>> model.predict([[2.0], [-50.0]])
    array([ 1, -1])
    """

    _method = METHODS["lof"]


class INFLO(Windowed):
    """Influenced outlierness: like LOF, but a row is also compared with the rows that count it as a neighbour.

    Parameters
    ----------
    n_neighbors : int, default 20
        The k of the k nearest neighbours.
    contamination, n_outliers, metric, metric_params, p, novelty, n_jobs, device
        As in `Detector`.
    window : int, optional
        Keep only the newest rows, this many, of those given to `fit` and `partial_fit`.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept
        The options of a plan, as in `TableEncoder`. With none, numbers are taken as they are.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The training rows' scores. `Detector` lists the other attributes.

    References
    ----------
    Jin, Tung, Han and Wang, "Ranking Outliers Using Symmetric Neighborhood Relationship", PAKDD 2006.

    Examples
    --------
    >>> import farflung
    >>> model = farflung.INFLO(3, n_outliers=1).fit([[0.0], [1.1], [1.9], [3.2], [4.0], [30.0]])
    >>> model.outliers_
    array([5])
    >>> model.predict([[2.0], [-50.0]])
    array([ 1, -1])
    """

    _method = METHODS["inflo"]


class LDOF(Windowed):
    """The local distance-based outlier factor: how far a row is from its neighbours, over how far apart they are.

    Parameters
    ----------
    n_neighbors : int, default 20
        The k of the k nearest neighbours, at least 2.
    contamination, n_outliers, metric, metric_params, p, novelty, n_jobs, device
        As in `Detector`.
    window : int, optional
        Keep only the newest rows, this many, of those given to `fit` and `partial_fit`.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept
        The options of a plan, as in `TableEncoder`. With none, numbers are taken as they are.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The training rows' scores. `Detector` lists the other attributes.

    References
    ----------
    Zhang, Hutter and Jin, "A New Local Distance-Based Outlier Detection Approach", PAKDD 2009.

    Examples
    --------
    >>> import farflung
    >>> model = farflung.LDOF(3, n_outliers=1).fit([[0.0], [1.1], [1.9], [3.2], [4.0], [30.0]])
    >>> model.outliers_
    array([5])
    >>> model.predict([[2.0], [-50.0]])
    array([ 1, -1])
    """

    _method = METHODS["ldof"]


class COF(Windowed):
    """The connectivity-based outlier factor: like LOF, with distances taken along a chain through the neighbours.

    Parameters
    ----------
    n_neighbors : int, default 20
        The k of the k nearest neighbours.
    contamination, n_outliers, metric, metric_params, p, novelty, n_jobs, device
        As in `Detector`.
    window : int, optional
        Keep only the newest rows, this many, of those given to `fit` and `partial_fit`.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept
        The options of a plan, as in `TableEncoder`. With none, numbers are taken as they are.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The training rows' scores. `Detector` lists the other attributes.

    References
    ----------
    Tang, Chen, Fu and Cheung, "Enhancing Effectiveness of Outlier Detections for Low Density Patterns", 2002.

    Examples
    --------
    >>> import farflung
    >>> model = farflung.COF(3, n_outliers=1).fit([[0.0], [1.1], [1.9], [3.2], [4.0], [30.0]])
    >>> model.outliers_
    array([5])
    >>> model.predict([[2.0], [-50.0]])
    array([ 1, -1])
    """

    _method = METHODS["cof"]


class RDOS(DensityParameters, Windowed):
    """The relative density-based outlier score: a kernel density over neighbours, reverse and shared neighbours.

    Parameters
    ----------
    n_neighbors : int, default 20
        The k of the k nearest neighbours.
    bandwidth : float, optional
        The kernel's width. The default is the median distance to the k-th neighbour.
    contamination, n_outliers, metric, metric_params, p, novelty, n_jobs, device
        As in `Detector`.
    window : int, optional
        Keep only the newest rows, this many, of those given to `fit` and `partial_fit`.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept
        The options of a plan, as in `TableEncoder`. With none, numbers are taken as they are.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The training rows' scores. `Detector` lists the other attributes.
    bandwidth_ : float
        The width that was used.

    References
    ----------
    Tang and He, "A Local Density-Based Approach for Outlier Detection", Neurocomputing 241, 2017.

    Examples
    --------
    >>> import farflung
    >>> model = farflung.RDOS(3, n_outliers=1, bandwidth=2).fit([[0.0], [1.1], [1.9], [3.2], [4.0], [30.0]])
    >>> model.outliers_
    array([5])
    """

    _method = METHODS["rdos"]

    bandwidth_: float


class DDPOS(DDPOSParameters, Windowed):
    """The mean distance to denser rows, over the row's own kernel density.

    Parameters
    ----------
    n_neighbors : int, default 20
        The k of the k nearest neighbours.
    scope : {"neighbors", "all"}, default "neighbors"
        Look for denser rows among the row's neighbours, or take the k nearest in the whole table. "all" can find
        a far group of more than k rows, but also scores each cluster's densest rows high.
    bandwidth : float, optional
        The kernel's width. The default is the median distance to the k-th neighbour.
    contamination, n_outliers, metric, metric_params, p, novelty, n_jobs, device
        As in `Detector`.
    window : int, optional
        Keep only the newest rows, this many, of those given to `fit` and `partial_fit`.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept
        The options of a plan, as in `TableEncoder`. With none, numbers are taken as they are.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The training rows' scores. `Detector` lists the other attributes.
    bandwidth_ : float
        The width that was used.

    References
    ----------
    The ODA-DDPOS paper on outlier scores from density and distance. This is a reconstruction from its prose.

    Examples
    --------
    >>> import farflung
    >>> model = farflung.DDPOS(3, n_outliers=1).fit([[0.0], [1.1], [1.9], [3.2], [4.0], [30.0]])
    >>> model.outliers_
    array([5])
    >>> model.predict([[2.0], [-50.0]])
    array([ 1, -1])
    """

    _method = METHODS["ddpos"]

    bandwidth_: float


class Ensemble(EnsembleParameters, Detector):
    """Measures each row against samples of the table, at a wide and a local scale, and needs no tuning.

    It finds far rows, tight groups of look-alikes, and rows just outside a dense cluster, in linear time. Fewer than
    one training row in 100 usually scores above 1.

    Parameters
    ----------
    n_neighbors : int, default 20
        The local scale takes half as many in a sample of 4,096 rows, and the wide one twice as many in one of 512.
    metric : str or callable, default "manhattan"
        Any of those of `Detector`.
    rescale : bool, default True
        First bring the columns to one scale. That is never done after a learned or weighted plan, nor for cosine
        and SciPy's other metrics.
    random_state : int or None, default 0
        The seed. None gives another result each time.
    contamination, n_outliers, metric_params, p, novelty, n_jobs, device
        As in `Detector`.
    columns, ignore, id, categories, numbers, scale, weights, decimal, dates, by, accept
        The options of a plan, as in `TableEncoder`. With none, numbers are taken as they are.

    Attributes
    ----------
    scores_ : ndarray of shape (n_samples,)
        The training rows' scores. `Detector` lists the other attributes.
    support_ : ndarray of shape (n_kept,)
        The numbers of the samples' rows, at most 4,096, which are all that the model keeps.

    References
    ----------
    Its wide scale follows Sugiyama and Borgwardt, "Rapid Distance-Based Outlier Detection via Sampling", 2013.

    Examples
    --------
    >>> import farflung
    >>> import numpy as np
    >>> model = farflung.Ensemble().fit(np.random.default_rng(0).normal(size=(1000, 2)))
    >>> model.predict([[0, 0], [9, 9]])
    array([ 1, -1])
    """

    _method = METHODS["ensemble"]

    support_: Array


ESTIMATORS: dict[str, type[Detector]] = {
    estimator._method.name: estimator
    for estimator in (KNN, SolvingSet, DBOutlier, LOF, INFLO, LDOF, COF, RDOS, DDPOS, Ensemble)
}


def estimator_of(model: Model, method: Method, choices: Choices) -> Detector:
    """The fitted estimator whose parameters are the options of `method` and the `choices`."""
    return ESTIMATORS[method.name](**vars(method), **choices.given())._adopt(model)


def load(
    path: PathLike, *, metric: MetricLike | None = None, n_jobs: int | None = None, device: str | None = None
) -> Detector:
    """Open a saved model. One that was fitted with a metric function needs that function again, as `metric`.

    `n_jobs` and `device` are as in `Detector`. They are not saved, so any model opens on any machine.
    """
    model = load_model(path, metric, n_jobs, device=device)
    return estimator_of(model, model.method, model.plan.choices() if model.plan else Choices())
