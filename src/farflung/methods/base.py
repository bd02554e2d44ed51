"""What a method is: its options, how it learns from a searcher, and how it scores new rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from farflung._util.arrays import Array
from farflung._util.checks import check_choice, check_count, check_number, warn
from farflung._util.errors import InputError
from farflung.methods.cut import Cut, automatic_cut, cut_at
from farflung.methods.graph import Graph
from farflung.search import FromTable, Metric, MetricLike, Searcher, build_index, metric_for, thread_count
from farflung.search.gpu import gpu_index, require_gpu_metric, uses_torch

# Scores a table of new rows. Given a cut, it may stop at any upper bound below that.
Scorer = Callable[[Array, float], Array]


@dataclass(frozen=True)
class TopOutliers:
    """The n most outlying rows, most outlying first, and ties in row order."""

    indices: Array
    scores: Array
    threshold: float  # the n-th score
    n_tied: int  # how many more rows have that score

    @staticmethod
    def first_of(rows: Array, scores: Array, n: int) -> TopOutliers:
        """From a ranking that ends with the last row tied with the n-th."""
        return TopOutliers(rows[:n].copy(), scores[:n].copy(), float(scores[n - 1]), len(rows) - n)

    @staticmethod
    def among(scores: Array, n: int) -> TopOutliers:
        """From every row's score."""
        highest = np.flatnonzero(scores >= np.partition(scores, -n)[-n])
        highest = highest[np.argsort(-scores[highest], kind="stable")]
        return TopOutliers.first_of(highest, scores[highest], n)

    def first(self, n: int) -> TopOutliers:
        tied = int(np.count_nonzero(self.scores[n:] == self.scores[n - 1]))
        beyond = self.n_tied if self.threshold == self.scores[n - 1] else 0
        return TopOutliers(self.indices[:n], self.scores[:n], float(self.scores[n - 1]), tied + beyond)


class Ranking(NamedTuple):
    top: TopOutliers
    k: int
    score_rows: Callable[[Array], Array]  # by row number
    peers: Callable[[Array], list[Array]]  # for a table of rows


@dataclass
class Learned:
    """The outcome of training. Rows are numbered as in the training table."""

    k: int
    cut: Cut
    outliers: Array  # most outlying first
    scores: Array | None = None  # of every row, if the method finds them all
    support: Array | None = None  # the rows that the model keeps, if not all
    by_row: dict[str, Array] = field(default_factory=dict)  # what scoring needs to know of each kept row
    by_column: dict[str, Array] = field(default_factory=dict)
    facts: dict[str, float] = field(default_factory=dict)  # shown to users, as attributes ending in _


@dataclass
class Method(ABC):
    """The options that every method has. The estimators describe them."""

    name: ClassVar[str]
    keeps_every_row: ClassVar[bool] = True

    n_neighbors: int = 20
    _: KW_ONLY
    contamination: float | str = 0.01
    n_outliers: int | None = None
    metric: MetricLike = "euclidean"
    metric_params: dict[str, Any] | None = None
    p: float | None = None
    novelty: bool = False
    n_jobs: int | None = None
    device: str | None = None

    @classmethod
    def options(cls) -> list[str]:
        return [option.name for option in fields(cls)]

    @classmethod
    def own_options(cls) -> list[str]:
        """The options that not every method has."""
        return [option.name for option in fields(cls)[len(fields(Method)) :]]

    def __post_init__(self) -> None:
        check_count("n_neighbors", self.n_neighbors)
        if self.contamination != "auto":
            check_number("contamination", self.contamination, 0, 1, above=True)
        if self.n_outliers is not None:
            check_count("n_outliers", self.n_outliers)
        if not isinstance(self.metric_params, dict | None):
            raise InputError(f"`metric_params` must be a dict; got {self.metric_params!r}")
        if self.p is not None and self.p != np.inf:
            check_number("p", self.p, 0, above=True)
        if self.p not in (None, 2) and not self.has_power:
            raise InputError(f'`p` is the power of `metric="minkowski"`, and does not apply to {self.metric!r}')
        check_choice("novelty", self.novelty, (False, True))
        thread_count(self.n_jobs)
        if uses_torch(self.device):
            require_gpu_metric(*self._metric_and_params(self.metric_params))

    def _metric_and_params(self, params: dict[str, Any] | None) -> tuple[MetricLike, dict[str, Any] | None]:
        return ("minkowski", {"p": self.p} | (params or {})) if self.has_power else (self.metric, params)

    @property
    def has_power(self) -> bool:
        return self.p is not None and self.metric in ("minkowski", type(self).metric)

    def metric_on(self, rows: Array | None, params: dict[str, Any] | None = None) -> Metric:
        """The metric for a training table, with the `params` that it has been given before, if any."""
        metric = metric_for(*self._metric_and_params(self.metric_params if params is None else params), rows)
        if metric.is_precomputed and not self.keeps_every_row:
            raise InputError(f"{self.name} keeps only some rows, so it needs the table itself, and not its distances")
        return metric

    def for_plan(self, is_final: bool) -> Self:
        """The method as it should run on a table that a plan has scaled. A learned or weighted scale `is_final`."""
        return self

    def index(self, rows: Array, metric: Metric | None = None, threads: int | None = None) -> Searcher:
        """A searcher on the method's device, and by default with its metric and its threads."""
        metric, threads = metric or self.metric_on(rows), threads or thread_count(self.n_jobs)
        if uses_torch(self.device):
            return gpu_index(rows, metric, threads, self.device)
        return build_index(rows, metric, threads)

    def neighbors_for(self, rows: int) -> int:
        """The k to use on a table of `rows` rows."""
        if (k := self._fitting_k(rows)) < self.n_neighbors:
            warn(f"`n_neighbors={self.n_neighbors}` is too many for {rows} rows; using {k}")
        return int(k)

    def _fitting_k(self, rows: int) -> int:
        # With all other rows as everyone's neighbours, all densities and k-th distances would look alike.
        return self.n_neighbors if self.n_neighbors < rows else max(rows // 2, min(2, rows - 1))

    @property
    def is_automatic(self) -> bool:
        return self.n_outliers is None and self.contamination == "auto"

    def automatic_cut(self, scores: Array, highest: Array | None = None, rows: int | None = None) -> Cut:
        return automatic_cut(scores, highest, rows)

    def outliers_for(self, rows: int) -> int:
        """How many of `rows` rows to flag."""
        if self.n_outliers is None:
            return max(1, round(float(self.contamination) * rows))
        if self.n_outliers > rows:
            warn(f"`n_outliers={self.n_outliers}` is more than the {rows} rows; using {rows}")
        return min(int(self.n_outliers), rows)

    def with_cut(self, searcher: Searcher, learned: Learned, n_trained: int, cut: Cut | None) -> Learned:
        """What it has learned, with a given cut, or else the one that its options ask for."""
        assert learned.scores is not None
        cut = cut or self._cut_for(learned.scores)
        return replace(learned, cut=cut, outliers=_flagged(learned.scores, cut))

    def _cut_for(self, scores: Array) -> Cut:
        if self.is_automatic:
            return self.automatic_cut(scores)
        return cut_at(scores, np.ones(len(scores), np.int32), self.outliers_for(len(scores)), len(scores))

    def _from_scores(self, searcher: Searcher, k: int, by_position: Array) -> Learned:
        rows, scores = len(searcher.rows), searcher.distinct.by_row(by_position)
        if self.is_automatic:
            cut = self.automatic_cut(scores)
        else:
            cut = cut_at(by_position, searcher.distinct.counts, self.outliers_for(rows), rows)
        return Learned(k, cut, _flagged(scores, cut), scores)

    @abstractmethod
    def learn(self, searcher: Searcher) -> Learned: ...

    @abstractmethod
    def scorer(self, searcher: Searcher, learned: Learned) -> Scorer:
        """`searcher` holds the kept rows."""

    def score_graph(self, graph: Graph) -> Array:
        """Score the queries of a graph."""
        raise InputError(f"{self.name} does not score a neighbour graph; fit it on the table")

    def ranking(self, searcher: Searcher) -> Ranking:
        learned = self.learn(searcher)
        scores = learned.scores
        assert scores is not None
        return Ranking(
            TopOutliers.among(scores, self.outliers_for(len(scores))),
            learned.k,
            scores.take,
            partial(self.peers, searcher, learned),
        )

    def space(self, searcher: Searcher, learned: Learned, rows: Array | None) -> tuple[Searcher, Array | None]:
        """The kept rows and some new ones, in the coordinates between which the method measures."""
        return searcher, rows

    def peers(self, searcher: Searcher, learned: Learned, rows: Array) -> list[Array]:
        """For each of some rows, the numbers of the indexed rows that it is compared with, nearest first."""
        return nearest_rows(searcher, learned.k, rows)


def _flagged(scores: Array, cut: Cut) -> Array:
    flagged = np.flatnonzero(scores >= cut.lowest_flagged)
    return flagged[np.argsort(-scores[flagged], kind="stable")]


def nearest_rows(searcher: Searcher, k: int, rows: Array) -> list[Array]:
    nearest = [rows] * len(rows)
    for part in searcher.nearest(FromTable(rows), k, ties=False):
        found, offsets = searcher.distinct.first[part.positions], part.offsets.tolist()
        for place, query in enumerate(part.queries.tolist()):
            nearest[query] = found[offsets[place] : offsets[place + 1]]
    return nearest
