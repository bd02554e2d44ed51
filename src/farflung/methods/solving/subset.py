"""A subset of an indexed table, on its way to being a solving set."""

import copy

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.top import TopPositions
from farflung.search import KnnScore, Searcher


class Subset:
    """It starts as the outliers and enough random rows to give every row k neighbours."""

    def __init__(self, whole: Searcher, knn: KnnScore, top: TopPositions, random: np.random.Generator) -> None:
        self.whole, self.knn, self.cut = whole, knn, top.cut.lowest_flagged
        self.distinct = distinct = whole.distinct
        self.fewest = knn.k + (not knn.count_self)
        self.is_exempt = np.zeros(len(distinct), bool)  # from scoring below the cut
        self.is_clear = np.zeros(len(distinct), bool)  # known to score below it, even without its own copy
        self.held = np.zeros(len(distinct), np.int32)  # how many copies of each distinct row the set has
        self.members = np.empty(0, np.int64)
        self.pooled: list[Array] = []  # the rows that it has had to cover, the latest last
        self._searcher: Searcher | None = None
        self.exempt(top.flagged().positions)
        while (missing := self.fewest - self.size) > 0:
            spare = np.flatnonzero(self.held < distinct.counts) if len(distinct) < 64 * self.fewest else len(distinct)
            picks = np.unique(random.choice(spare, missing))
            self.hold(picks, self.held[picks] + 1)

    def fork(self) -> Subset:
        other = copy.copy(self)
        other.held, other.is_exempt, other.is_clear = self.held.copy(), self.is_exempt.copy(), self.is_clear.copy()
        other.pooled = self.pooled.copy()
        return other

    @property
    def size(self) -> int:
        return int(self.held[self.members].sum())

    def exempt(self, positions: Array) -> None:
        """Hold rows that no set could put below the cut."""
        self.is_exempt[positions] = True
        self.hold(positions, self.distinct.counts[positions])

    def hold(self, positions: Array, copies: Array | int) -> None:
        """Have at least so many copies of some distinct rows, as far as the table has them."""
        before = self.held[positions]
        self.held[positions] = np.minimum(np.maximum(copies, before), self.distinct.counts[positions])
        self.admit(positions[before == 0])

    def admit(self, joined: Array) -> None:
        """Take note that `held` has grown, at these positions from 0."""
        self.members, self._searcher = np.sort(np.concatenate([self.members, np.sort(joined)]), kind="stable"), None

    def release(self, positions: Array, copies: Array) -> None:
        """Keep only so many copies of some members."""
        self.held[positions], self.is_clear[:] = copies, False
        self.members, self._searcher = self.members[self.held[self.members] > 0], None

    @property
    def searcher(self) -> Searcher:
        """A searcher of the set, whose row i is `members[i]`."""
        if self._searcher is None:
            self._searcher = self.whole.over(self.members, self.held[self.members])
        return self._searcher

    def knn_scores(self, positions: Array, cut: float, knn: KnnScore | None = None) -> Array:
        """The scores of some of the table's rows against the set, exact from `cut` up."""
        return self.searcher.knn_scores(self.whole.as_table(positions), knn or self.knn, cut)

    def screen(self) -> None:
        """Clear most rows of a narrow table without a search."""
        is_below = self.whole.surely_below(self.searcher, self.knn, self.cut)
        is_below[self.members] = False
        self.is_clear |= is_below

    def flagged(self, positions: Array, knn: KnnScore | None = None) -> Array:
        """Those of some rows that the set would flag."""
        return positions[self.knn_scores(positions, self.cut, knn) >= self.cut] if len(positions) else positions

    def rows(self) -> Array:
        return self.distinct.rows_at(self.members, self.held[self.members])[0]
