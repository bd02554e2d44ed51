"""A detector with nothing to tune: distances to one sample of the table, at two scales.

The wide scale takes in about a twelfth of the sample's ordinary rows, much as the nearest row of a very small sample
does in Sugiyama and Borgwardt (2013), so a tight group of look-alikes cannot hide itself. The local scale compares a
row with its nearest rows, as LOF does. The sample has a fixed size, so the time is linear in the rows.
"""

import math
import sys
from dataclasses import dataclass, replace

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.checks import check_choice, check_seed
from farflung.methods.base import Learned, Method, Scorer, nearest_rows
from farflung.methods.cut import Cut
from farflung.methods.graph import Graph
from farflung.search import DistinctRows, FromTable, KnnScore, MetricLike, Searcher, build_index, metric_for
from farflung.search.tolerances import FLOAT64_UNDERFLOW

_SAMPLE = 1024
_ORDINARY = 0.9  # the share of the sample that the wide scale uses
_WIDER = 4  # the wide scale has this many times the local one's neighbours
_RESCALED = ("manhattan", "cityblock", "l1", "euclidean", "l2", "chebyshev")
_ROWS_AT_ONCE = 1 << 18


@dataclass(kw_only=True)
class Ensemble(Method):
    """Looks at a wide and a local scale at once, and needs no tuning. Its default metric is Manhattan."""

    name = "ensemble"

    metric: MetricLike = "manhattan"
    rescale: bool = True
    random_state: int | None = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("rescale", self.rescale, (False, True))
        check_seed(self.random_state)

    def for_plan(self, is_final: bool) -> "Ensemble":
        return replace(self, rescale=False) if is_final else self

    def automatic_cut(self, scores: Array, highest: Array | None = None, rows: int | None = None) -> Cut:
        """Rescaling shortens the scores' tail, so it is followed in equal steps, and not in equal ratios."""
        if not (
            cut := super().automatic_cut(scores, highest, rows)
        ).threshold:  # a table of copies, and a few rows that are not
            return cut
        ordered = np.sort(scores[scores > 0])
        # The few scores above a wide gap would set a small table's percentiles.
        few = np.arange(len(ordered) - min(10, len(ordered) // 4), len(ordered))
        gross = few[(ordered[few] - ordered[0]) / 2.5 > ordered[few - 1] - ordered[0]]
        low, high = np.quantile(ordered[: gross.min(initial=len(ordered))], [0.8, 0.95], method="lower")
        steps = 5 + 20 / math.sqrt(len(ordered))
        return Cut(float(high + steps * max(high - low, 0.03 * high)), strict=True)

    def learn(self, searcher: Searcher) -> Learned:
        k, distinct = self.neighbors_for(len(searcher.rows)), searcher.distinct
        by_column = _scaling(searcher.rows) if self.rescale and self.metric in _RESCALED else {}
        points = self.rescaled(searcher.rows.take(distinct.first, axis=0), by_column)
        support = self._drawn(points, distinct)

        sample = self.searcher_of(points[distinct.position[support]], searcher)
        oddness = sample.knn_scores(FromTable(sample.rows), share_of(_WIDER * k, sample))
        ordinary = oddness <= np.quantile(oddness, _ORDINARY, method="nearest")
        distances, ratios = self._scales(sample, ordinary, k).measure(points)

        unit = np.quantile(np.repeat(distances, distinct.counts), 0.995, method="lower") or distances.max() or 1.0
        high_ratio = max(3.0, np.quantile(np.repeat(ratios, distinct.counts), 0.999))
        facts = {"unit": float(unit), "high_ratio": float(high_ratio)}
        learned = self._from_scores(searcher, k, _combined(distances, ratios, facts))
        return replace(learned, support=support, by_row={"ordinary": ordinary}, by_column=by_column, facts=facts)

    @staticmethod
    def rescaled(rows: Array, by_column: dict[str, Array]) -> Array:
        """Far cells grow as a square root: a heavy tail does not drown the other columns, and a wild cell tells."""
        if not by_column:
            return rows
        with np.errstate(over="ignore"):
            standard = np.clip((rows - by_column["centre"]) / by_column["spread"], -1e200, 1e200)
        return standard / np.sqrt(1 + np.abs(standard))

    def _drawn(self, points: Array, distinct: DistinctRows) -> Array:
        """Row numbers, evenly along a random direction: the sample follows the rows' values, and not their order."""
        direction = np.random.default_rng(self.random_state).normal(size=points.shape[1])
        order = np.argsort(np.einsum("ij,j->i", points, direction))
        drawn = order[distinct.counts[order].cumsum().searchsorted(evenly_spaced(distinct.n_rows, _SAMPLE), "right")]
        return distinct.rows_at(*np.unique(drawn, return_counts=True))[0]

    def searcher_of(self, points: Array, table: Searcher) -> Searcher:
        params = table.metric.params if self.metric == table.metric.name else self.metric_params
        return build_index(points, metric_for(self.metric, params, points), table.threads)

    def _scales(self, sample: Searcher, is_ordinary: Array, k: int) -> "Scales":
        ordinary = self.searcher_of(sample.rows[is_ordinary], sample)
        return Scales(ordinary, share_of(_WIDER * k, ordinary), sample, share_of(k, sample))

    def scorer(self, searcher: Searcher, learned: Learned) -> Scorer:
        sample = self.searcher_of(self.rescaled(searcher.rows, learned.by_column), searcher)
        scales = self._scales(sample, learned.by_row["ordinary"].astype(bool), learned.k)
        return lambda rows, _: _combined(*scales.measure(self.rescaled(rows, learned.by_column)), learned.facts)

    def score_graph(self, graph: Graph) -> Array:
        scores = self.learn(graph.searcher_for(self.name)).scores
        assert scores is not None
        return scores[graph.distinct.first]

    def peers(self, searcher: Searcher, learned: Learned, rows: Array) -> list[Array]:
        """From the sample's ordinary rows, since a row's own neighbours may be the rest of its group."""
        assert learned.support is not None
        numbers = learned.support if len(searcher.rows) > len(learned.support) else np.arange(len(searcher.rows))
        numbers = numbers[learned.by_row["ordinary"].astype(bool)]
        ordinary = self.searcher_of(self.rescaled(searcher.rows[numbers], learned.by_column), searcher)
        k = min(learned.k, len(numbers) - 1)
        return [numbers[some] for some in nearest_rows(ordinary, k, self.rescaled(rows, learned.by_column))]


class Scales:
    """Measures rows at the wide scale against `ordinary`, and at the local one against `sample`."""

    def __init__(self, ordinary: Searcher, wide: KnnScore, sample: Searcher, local: KnnScore) -> None:
        self.ordinary, self.wide, self.sample, self.local = ordinary, wide, sample, local
        self.local_scores = sample.knn_scores(sample.all_positions(), local)
        # Keeps ratios finite beside copies, and blind to gaps far smaller than the table's spread.
        usual = np.sort(ordinary.knn_scores(ordinary.all_positions(), wide)).mean() / wide.k
        self.floor = 0.01 * local.k * usual + FLOAT64_UNDERFLOW

    def measure(self, points: Array) -> tuple[Array, Array]:
        """Each row's wide distance and its local ratio."""
        ratios = np.empty(len(points))
        for start in range(0, len(points), _ROWS_AT_ONCE):
            for part in self.sample.nearest(FromTable(points[start : start + _ROWS_AT_ONCE]), self.local.k):
                own, theirs = part.knn_scores(self.local.k, kth=False), part.means_at(self.local_scores)
                with np.errstate(over="ignore"):
                    ratios[start + part.queries] = np.minimum(own / (theirs + self.floor), 1e30)
        return self.ordinary.knn_scores(FromTable(points), self.wide), ratios


def share_of(k: int, among: Searcher) -> KnnScore:
    """k neighbours in a full sample, and the same share of a smaller one."""
    rows = len(among.rows)
    return KnnScore(min(max(round(k * rows / _SAMPLE), min(k, 5)), max(1, rows // 2)))


def _combined(distances: Array, ratios: Array, facts: dict[str, float]) -> Array:
    """The higher of the two scales' scores. A ratio counts for little until it is high, and then grows slowly."""
    with np.errstate(over="ignore"):
        excess = ratios / facts["high_ratio"]
        return np.clip(distances / facts["unit"], np.minimum(excess**8, excess**0.25), sys.float_info.max)


def _scaling(rows: Array) -> dict[str, Array]:
    """Each column's median, and its standard deviation with wild values capped, so that they cannot flatten it."""
    centres, spreads = np.empty(rows.shape[1]), np.ones(rows.shape[1])
    for place, column in enumerate(rows.T):
        values = np.sort(column).astype(np.float64)
        centres[place] = np.median(values)
        if (gaps := values - centres[place]).any():
            far = np.quantile(np.abs(gaps[gaps != 0]), 0.98, method="lower")
            spreads[place] = far * (np.clip(gaps, -3 * far, 3 * far) / far).std() or far
    return {"centre": centres, "spread": spreads}
