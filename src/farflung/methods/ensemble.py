"""A detector with nothing to tune: mean distances to a large sample of the table and to a small one, added up.

The small sample, less its oddest tenth, gives a wide scale as in Sugiyama and Borgwardt (2013), where a tight group
of look-alikes cannot hide. The large one gives a local scale, and a ratio like LOF's. The time is linear in the rows.
"""

import sys
from dataclasses import dataclass, replace

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.checks import check_choice, check_seed
from farflung._util.sparse import SparseRows
from farflung.methods.base import Learned, Method, Scorer, nearest_rows
from farflung.methods.graph import Graph
from farflung.search import FromTable, KnnScore, MetricLike, Searcher

_LOCAL_ROWS = 4096
_WIDE_ROWS = 512
_WIDE_WEIGHT = 1.5  # a row of a tight group scores at the wide scale alone
_RESCALED = ("manhattan", "cityblock", "l1", "euclidean", "l2", "chebyshev")
_ROWS_AT_ONCE = 1 << 18


@dataclass(kw_only=True)
class Ensemble(Method):
    """Looks at a wide and a local scale at once, and needs no tuning. Its default metric is Manhattan."""

    name = "ensemble"
    keeps_every_row = False

    metric: MetricLike = "manhattan"
    rescale: bool = True
    random_state: int | None = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("rescale", self.rescale, (False, True))
        check_seed(self.random_state)

    def for_plan(self, is_final: bool) -> Ensemble:
        return replace(self, rescale=False) if is_final else self

    def learn(self, searcher: Searcher) -> Learned:
        k, distinct = self.neighbors_for(len(searcher.rows)), searcher.distinct
        is_sparse = isinstance(searcher.rows, SparseRows)  # centring would fill it
        by_column = _scaling(searcher.rows) if self.rescale and self.metric in _RESCALED and not is_sparse else {}
        points = self.rescaled(searcher.rows.take(distinct.first, axis=0), by_column)

        # Evenly along a random direction: the samples follow the rows' values, and not their order.
        direction = np.random.default_rng(self.random_state).normal(size=points.shape[1])
        along = points @ direction if is_sparse else np.einsum("ij,j->i", points, direction)
        order = np.argsort(along)
        if not np.diff(along[order]).all():  # beside a wild cell; positions differ between searchers, and rows do not
            order = np.lexsort((distinct.first, along))
        local = np.repeat(order, distinct.counts[order])[evenly_spaced(distinct.n_rows, _LOCAL_ROWS)]
        wide = local[evenly_spaced(len(local), _WIDE_ROWS)]
        small = self.searcher_of(points[wide], searcher)
        oddness = small.knn_scores(FromTable(small.rows), _wide_knn(small, k))
        wide = wide[oddness <= np.quantile(oddness, 0.9, method="nearest")]
        support, wide_rows = (distinct.rows_at(*np.unique(some, return_counts=True))[0] for some in (local, wide))
        by_row = {"in_wide": np.isin(support, wide_rows)}

        scales = self._scales(points[distinct.position[support]], by_row["in_wide"], k, searcher)
        distances, own, theirs = scales.measure(points)
        unit = np.quantile(np.repeat(distances, distinct.counts), 0.992, method="lower") or distances.max() or 1.0
        high_ratio = max(3.0, np.quantile(np.repeat(_ratios(own, theirs, unit), distinct.counts), 0.999))
        facts = {"unit": float(unit), "high_ratio": float(high_ratio)}
        learned = self._from_scores(searcher, k, _scores(distances, own, theirs, facts))
        return replace(learned, support=support, by_row=by_row, by_column=by_column, facts=facts)

    @staticmethod
    def rescaled(rows: Array, by_column: dict[str, Array]) -> Array:
        with np.errstate(over="ignore"):
            return np.clip((rows - by_column["centre"]) / by_column["spread"], -1e100, 1e100) if by_column else rows

    def searcher_of(self, points: Array, table: Searcher) -> Searcher:
        params = table.metric.params if self.metric == table.metric.name else self.metric_params
        searcher = self.index(points, self.metric_on(points, params), table.threads)
        return searcher.for_novel_queries(table.queries_are_novel)

    def _scales(self, sample: Array, in_wide: Array, k: int, table: Searcher) -> _Scales:
        return _Scales(self.searcher_of(sample, table), self.searcher_of(sample[in_wide.astype(bool)], table), k)

    def scorer(self, searcher: Searcher, learned: Learned) -> Scorer:
        sample = self.rescaled(searcher.rows, learned.by_column)
        scales = self._scales(sample, learned.by_row["in_wide"], learned.k, searcher)
        return lambda rows, _: _scores(*scales.measure(self.rescaled(rows, learned.by_column)), learned.facts)

    def score_graph(self, graph: Graph) -> Array:
        scores = self.learn(graph.searcher_for(self.name)).scores
        assert scores is not None
        return scores[graph.distinct.first]

    def space(self, searcher: Searcher, learned: Learned, rows: Array | None) -> tuple[Searcher, Array | None]:
        sample = self.searcher_of(self.rescaled(searcher.rows, learned.by_column), searcher)
        return sample, None if rows is None else self.rescaled(rows, learned.by_column)

    def peers(self, searcher: Searcher, learned: Learned, rows: Array) -> list[Array]:
        """From the small sample, since a row's own neighbours may be the rest of its group."""
        assert learned.support is not None
        numbers = learned.support if len(searcher.rows) > len(learned.support) else np.arange(len(searcher.rows))
        numbers = numbers[learned.by_row["in_wide"].astype(bool)]
        ordinary = self.searcher_of(self.rescaled(searcher.rows[numbers], learned.by_column), searcher)
        k = min(learned.k, len(numbers) - 1)
        return [numbers[some] for some in nearest_rows(ordinary, k, self.rescaled(rows, learned.by_column))]


class _Scales:
    def __init__(self, local: Searcher, wide: Searcher, k: int) -> None:
        self.local, self.wide = LocalScale(local, (k + 1) // 2), wide
        self.wide_knn = _wide_knn(wide, k)

    def measure(self, points: Array) -> tuple[Array, Array, Array]:
        """Each row's mean distances at both scales added up, the local one alone, and that of its neighbours."""
        own, theirs = self.local.weights(points) / self.local.k
        wide = self.wide.knn_scores(FromTable(points), self.wide_knn) / self.wide_knn.k
        return own + _WIDE_WEIGHT * wide, own, theirs


class LocalScale:
    def __init__(self, sample: Searcher, k: int) -> None:
        self.sample, self.k = sample, k
        self.sample_weights = sample.knn_scores(sample.all_positions(), KnnScore(k))

    def weights(self, points: Array) -> Array:
        """Each row's KNN score against the sample, and below it the mean one of its neighbours there."""
        weights = np.empty((2, len(points)))
        for start in range(0, len(points), _ROWS_AT_ONCE):
            for part in self.sample.nearest(FromTable(points[start : start + _ROWS_AT_ONCE]), self.k):
                weights[:, start + part.queries] = part.knn_scores(self.k, False), part.means_at(self.sample_weights)
        return weights


def _wide_knn(sample: Searcher, k: int) -> KnnScore:
    return KnnScore(min(2 * k, len(sample.rows) // 2))


def _ratios(own: Array, theirs: Array, unit: float) -> Array:
    """The floor keeps them finite beside copies, and blind to gaps far smaller than the table's spread."""
    with np.errstate(over="ignore"):
        return np.minimum(own / (theirs + unit / 200), 1e30)


def _scores(distances: Array, own: Array, theirs: Array, facts: dict[str, float]) -> Array:
    """A high ratio lifts a row into the top 1%, and little farther: real tables have many harmless ones."""
    excess = _ratios(own, theirs, facts["unit"]) / facts["high_ratio"]
    with np.errstate(over="ignore"):
        return np.clip(distances / facts["unit"], (excess > 1) * excess**0.125, sys.float_info.max)


def _scaling(rows: Array) -> dict[str, Array]:
    """Each column's median, and the root mean square of the gaps from it, capped so that wild ones cannot set it."""
    centres, spreads = np.empty(rows.shape[1]), np.ones(rows.shape[1])
    for place, column in enumerate(rows.T):
        values = np.sort(column).astype(np.float64)
        centres[place] = np.median(values)
        if (gaps := np.abs(values - centres[place])).any():
            cap = np.quantile(gaps[gaps > 0], 0.95, method="lower")
            spreads[place] = cap * np.sqrt(np.mean((np.minimum(gaps, cap) / cap) ** 2)) or cap
    return {"centre": centres, "spread": spreads}
