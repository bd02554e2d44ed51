"""The exact top n by KNN score, without finding every row's neighbours.

After Angiulli and Pizzuti (2002) and Bay and Schwabacher (2003): a row's score against part of the table is an
upper bound, and a row is out once its bound falls below the n-th best score so far. Rows are taken in order of
falling bound, so the cut is near its final value from the start.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, ranges
from farflung.methods.cut import Cut, cut_at, nth_largest
from farflung.search import AtPositions, DistinctRows, KnnScore, Searcher


class TopPositions(NamedTuple):
    """Every distinct row that scores at least the threshold."""

    positions: Array
    scores: Array
    cut: Cut

    def ranked(self, distinct: DistinctRows) -> tuple[Array, Array]:
        """Their rows in the table, and the scores, most outlying first and ties in row order."""
        rows, owners = distinct.rows_at(self.positions)
        order = np.argsort(-self.scores[owners], kind="stable")
        return rows[order], self.scores[owners[order]]

    def flagged(self) -> TopPositions:
        kept = self.scores >= self.cut.lowest_flagged
        return TopPositions(self.positions[kept], self.scores[kept], self.cut)


class _BranchAndBound:
    """The best rows so far, and the rows whose bounds leave them a chance."""

    def __init__(self, searcher: Searcher, knn: KnnScore, n: int) -> None:
        self.searcher, self.knn, self.n = searcher, knn, n
        self.threshold = 0.0
        self.positions, self.scores = np.empty(0, np.int64), np.empty(0)
        self.waiting, self.bounds = np.empty(0, np.int64), np.empty(0)

    def enter(self, positions: Array) -> None:
        bounds = self.searcher.rough_bounds(positions, self.knn, self.threshold)
        kept = bounds >= self.threshold
        self.waiting, self.bounds = (
            np.append(self.waiting, positions[kept]),
            np.append(self.bounds, bounds[kept]),
        )

    def run(self, count: int) -> None:
        """Search in full for the `count` waiting rows with the highest bounds."""
        best = np.argpartition(self.bounds, -count)[-count:] if count < len(self.bounds) else slice(None)
        positions = np.sort(self.waiting[best])
        scored = np.append(self.positions, positions)
        scores = np.append(self.scores, self.searcher.knn_scores(AtPositions(positions), self.knn, self.threshold))
        self.threshold = nth_largest(scores, self.searcher.distinct.counts[scored], self.n)
        self.positions, self.scores = scored[scores >= self.threshold], scores[scores >= self.threshold]
        kept = self.bounds >= self.threshold
        kept[best] = False
        self.waiting, self.bounds = self.waiting[kept], self.bounds[kept]


def find_top(searcher: Searcher, knn: KnnScore, n: int) -> TopPositions:
    pruning = _BranchAndBound(searcher, knn, n)
    edges, bounds = searcher.stretches(knn)
    widest = np.argsort(-bounds)
    opening = 1 + np.searchsorted(np.diff(edges)[widest].cumsum(), 2000 + 4 * n)
    first, rest = np.sort(widest[:opening]), np.sort(widest[opening:])

    count = max(n + n // 4, 128)
    pruning.enter(ranges(edges[first], edges[first + 1]))
    pruning.run(count)
    rest = rest[bounds[rest] >= pruning.threshold]
    for some in np.array_split(rest, 1 + len(rest) // 32768):  # in pieces, to hold few rows at once
        pruning.enter(ranges(edges[some], edges[some + 1]))
    while len(pruning.waiting):
        pruning.run(count)
        count *= 4
    cut = cut_at(pruning.scores, searcher.distinct.counts[pruning.positions], n, len(searcher.rows))
    return TopPositions(pruning.positions, pruning.scores, cut)
