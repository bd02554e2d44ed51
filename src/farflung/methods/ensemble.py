"""A detector with nothing to tune, from distances to two samples of the table.

The mean distance to the nearest few rows of a small sample looks at a wide scale, as in Sugiyama and Borgwardt
(2013), so a tight group of look-alikes cannot hide itself. The sample leaves out the tenth of the rows that a first
pass finds oddest. A larger sample gives each row a local ratio, as LOF does, and the very highest ratios lift a row
to the top whatever its wide score. Samples have a fixed size, so the time is linear in the rows.
"""

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.checks import check_choice, check_seed
from farflung.encoding.scaling import tamed
from farflung.methods.base import Learned, Method, Scorer, nearest_rows
from farflung.methods.graph import Graph
from farflung.search import FromTable, KnnScore, MetricLike, Searcher, build_index, metric_for
from farflung.search.tolerances import FLOAT64_UNDERFLOW

_WIDE_ROWS = 1024
_LOCAL_ROWS = 4096
_LOCAL_K = 10
_RESCALED = ("manhattan", "cityblock", "l1", "euclidean", "l2", "chebyshev")
_ROWS_AT_ONCE = 1 << 18


@dataclass(kw_only=True)
class Ensemble(Method):
    """Looks at several scales at once, and needs no tuning. Its default metric is Manhattan."""

    name = "ensemble"

    metric: MetricLike = "manhattan"
    rescale: bool = True
    random_state: int | None = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("rescale", self.rescale, (False, True))
        check_seed(self.random_state)

    def for_plan(self, is_weighted: bool) -> "Ensemble":
        return replace(self, rescale=False) if is_weighted else self

    def learn(self, searcher: Searcher) -> Learned:
        k = self.neighbors_for(len(searcher.rows))
        rows, counts = searcher.rows.take(searcher.distinct.first, axis=0), searcher.distinct.counts
        by_column = _scaling(searcher.rows) if self.rescale and self.metric in _RESCALED else {}
        points = _rescaled(rows, by_column)

        # Evenly along a random direction: the samples follow the rows' values, and not their order.
        direction = np.random.default_rng(self.random_state).normal(size=points.shape[1])
        order = np.argsort(np.einsum("ij,j->i", points, direction))
        local = _sample(order, counts[order], _LOCAL_ROWS)
        first = _sample(order, counts[order], _WIDE_ROWS)
        rough = self._index_of(points[first], searcher).knn_scores(FromTable(points), _wide_knn(k, len(first)))
        usual = order[rough[order] <= np.quantile(rough[local], 0.9, method="higher")]
        wide = _sample(usual, counts[usual], _WIDE_ROWS)

        chosen = [searcher.distinct.rows_at(*np.unique(sample, return_counts=True))[0] for sample in (wide, local)]
        support = np.union1d(*chosen)
        by_row = {"in_wide": np.isin(support, chosen[0]), "in_local": np.isin(support, chosen[1])}
        samples = self._samples(searcher, searcher.rows[support], k, by_row, by_column)
        distances, ratios = samples.measure(points)
        # The score that a high local ratio is lifted to: within the top 1%, but not as far out as gross outliers.
        high, higher = np.quantile(np.repeat(distances, counts), [0.99, 0.995], method="lower")
        top = min(higher, 1.25 * high) or distances.max() or 1.0
        facts = {"unit": float(top), "high_ratio": max(3.0, float(np.quantile(np.repeat(ratios, counts), 0.999)))}
        learned = self._from_scores(searcher, k, _combined(distances, ratios, facts))
        return replace(learned, support=support, by_row=by_row, by_column=by_column, facts=facts)

    def _index_of(self, points: Array, table: Searcher) -> Searcher:
        params = table.metric.params if self.metric == table.metric.name else self.metric_params
        return build_index(points, metric_for(self.metric, params, points), table.threads)

    def _samples(
        self, table: Searcher, kept: Array, k: int, by_row: dict[str, Array], by_column: dict[str, Array]
    ) -> "_Samples":
        points = _rescaled(kept, by_column)
        wide, local = (self._index_of(points[by_row[name].astype(bool)], table) for name in ("in_wide", "in_local"))
        return _Samples(wide, local, k)

    def scorer(self, searcher: Searcher, learned: Learned) -> Scorer:
        samples = self._samples(searcher, searcher.rows, learned.k, learned.by_row, learned.by_column)
        return lambda rows, _: _combined(*samples.measure(_rescaled(rows, learned.by_column)), learned.facts)

    def score_graph(self, graph: Graph) -> Array:
        scores = self.learn(graph.searcher_for(self.name)).scores
        assert scores is not None
        return scores[graph.distinct.first]

    def peers(self, searcher: Searcher, learned: Learned, rows: Array) -> list[Array]:
        """From the sample of ordinary rows, since a row's own neighbours may be the rest of its group."""
        assert learned.support is not None
        numbers = learned.support if len(searcher.rows) > len(learned.support) else np.arange(len(searcher.rows))
        numbers = numbers[learned.by_row["in_wide"].astype(bool)]
        wide = self._index_of(_rescaled(searcher.rows[numbers], learned.by_column), searcher)
        k = min(learned.k, len(numbers) - 1)
        return [numbers[some] for some in nearest_rows(wide, k, _rescaled(rows, learned.by_column))]


class _Samples:
    def __init__(self, wide: Searcher, local: Searcher, k: int) -> None:
        self.wide, self.local = wide, local
        self.wide_knn, self.local_k = _wide_knn(k, len(wide.rows)), min(_LOCAL_K, len(local.rows) // 2)
        self.local_scores = local.knn_scores(local.all_positions(), KnnScore(self.local_k))
        # Keeps ratios finite beside copies, and blind to gaps far smaller than the table's spread.
        usual = np.sort(wide.knn_scores(wide.all_positions(), self.wide_knn)).mean() / self.wide_knn.k
        self.floor = 0.01 * self.local_k * usual + FLOAT64_UNDERFLOW

    def measure(self, points: Array) -> tuple[Array, Array]:
        """Each row's wide distance and its local ratio."""
        ratios = np.empty(len(points))
        for start in range(0, len(points), _ROWS_AT_ONCE):
            for part in self.local.nearest(FromTable(points[start : start + _ROWS_AT_ONCE]), self.local_k):
                theirs = part.means_at(self.local_scores) + self.floor
                with np.errstate(over="ignore"):
                    ratios[start + part.queries] = np.minimum(part.knn_scores(self.local_k, kth=False) / theirs, 1e30)
        return self.wide.knn_scores(FromTable(points), self.wide_knn), ratios


def _combined(distances: Array, ratios: Array, facts: dict[str, float]) -> Array:
    excess = ratios / facts["high_ratio"]
    lifted = np.where(excess < 1, excess**8, 1 + np.log(np.maximum(excess, 1)) / 4)
    with np.errstate(over="ignore"):
        return np.clip(distances / facts["unit"], lifted, sys.float_info.max)


def _wide_knn(k: int, rows: int) -> KnnScore:
    """The same share of a smaller sample."""
    return KnnScore(min(max(round(k * rows / _WIDE_ROWS), min(k, 5)), max(1, rows // 2)))


def _sample(positions: Array, counts: Array, size: int) -> Array:
    ends = counts.cumsum()
    return positions[np.searchsorted(ends, evenly_spaced(int(ends[-1]), size), "right")]


def _squashed(values: Array, centre: Any, spread: Any, fence: Any) -> Array:
    """Logarithmic in a column's tail, so that a heavy one does not drown the others, and linear again beyond it."""
    with np.errstate(over="ignore"):
        gaps = values - centre
        beyond = np.clip((gaps - np.clip(gaps, -fence, fence)) / fence, -1e100, 1e100)
        return np.arcsinh(np.clip(gaps / (3 * spread), -1e300, 1e300)) + beyond


def _scaling(rows: Array) -> dict[str, Array]:
    """Each column's median, where its tail ends, and its mean absolute deviation before and after squashing."""
    scalings = []
    for column in rows.T:
        values = np.sort(column).astype(np.float64)
        centre = np.median(values)
        gaps = tamed(np.abs(values - centre))
        spread = (gaps / len(values)).sum() or 1.0
        fence = 3 * np.quantile(gaps[gaps > 0], 0.98, method="lower") if gaps.any() else 1.0
        squashed = _squashed(np.clip(values, centre - fence, centre + fence), centre, spread, fence)
        scalings.append((centre, spread, fence, np.abs(squashed - squashed.mean()).mean() or 1.0))
    return dict(zip(("centre", "spread", "fence", "unit"), np.array(scalings).T.copy(), strict=True))


def _rescaled(rows: Array, by_column: dict[str, Array]) -> Array:
    if not by_column:
        return rows
    return _squashed(rows, by_column["centre"], by_column["spread"], by_column["fence"]) / by_column["unit"]
