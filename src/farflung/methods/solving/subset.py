"""A subset of an indexed table, on its way to being a solving set."""

import copy

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.top import TopPositions
from farflung.search import AtPositions, KnnScore, Searcher

# From this size on rounds are slow, so the set grows in larger steps, which costs about 5% in size.
LARGE_SET = 4000


class Subset:
    """It starts as the outliers and enough random rows to give every row k neighbours."""

    def __init__(self, whole: Searcher, knn: KnnScore, top: TopPositions, random: np.random.Generator) -> None:
        self.whole, self.knn, self.cut = whole, knn, top.cut.lowest_flagged
        self.distinct = distinct = whole.distinct
        self.fewest = knn.k + (not knn.count_self)
        outliers = top.flagged().positions
        self.is_exempt = np.zeros(len(distinct), bool)  # from scoring below the cut
        self.is_exempt[outliers] = True
        self.held = np.zeros(len(distinct), np.int32)  # how many copies of each distinct row the set has
        self.members = np.empty(0, np.int64)
        self._searcher: Searcher | None = None
        self._slot = np.zeros(len(distinct), np.int32)  # in the two arrays below, for members that needed help
        self._neighbors = np.zeros((1, self.fewest), np.int32)
        self._turns = np.zeros(1, np.int64)
        self.hold(outliers, distinct.counts[outliers])
        while (missing := self.fewest - self.size) > 0:
            spare = np.flatnonzero(self.held < distinct.counts) if len(distinct) < 64 * self.fewest else len(distinct)
            picks = np.unique(random.choice(spare, missing))
            self.hold(picks, self.held[picks] + 1)

    def fork(self) -> "Subset":
        other = copy.copy(self)
        for name in ("held", "is_exempt", "_slot", "_turns"):
            setattr(other, name, getattr(self, name).copy())
        return other

    @property
    def size(self) -> int:
        return int(self.held[self.members].sum())

    def hold(self, positions: Array, copies: Array) -> None:
        """Set how many copies of some distinct rows the set has."""
        joining = positions[self.held[positions] == 0]
        self.held[positions] = np.minimum(copies, self.distinct.counts[positions])
        members = np.sort(np.append(self.members, joining), kind="stable")
        self.members, self._searcher = members[self.held[members] > 0], None

    def add_neighbors(self, weak: Array, count: int = 1) -> None:
        """Add each of these members' nearest true neighbours that the set lacks: `count`, or more if it asks again."""
        if not len(weak):
            return
        self._look_up(weak[self._slot[weak] == 0])
        slots = self._slot[weak]
        allowed = count + self._turns[slots] // (8 if len(self.members) < LARGE_SET else 2)
        self._turns[slots] += 1
        # With all its neighbours in, a row scores as in the table, unless a user's metric rounds differently each time.
        self.is_exempt[weak[self._turns[slots] > self.fewest]] = True
        neighbors = self._neighbors[slots]
        missing = (self.distinct.counts[neighbors] - self.held[neighbors]) * (neighbors >= 0)
        added = np.minimum(allowed[:, None] - missing.cumsum(axis=1) + missing, missing)
        neighbors, added = neighbors[added > 0], added[added > 0]
        largest_first = np.argsort(-added, kind="stable")
        positions, first = np.unique(neighbors[largest_first], return_index=True)
        self.hold(positions, self.held[positions] + added[largest_first[first]])

    def _look_up(self, positions: Array) -> None:
        if not len(positions):
            return
        found = np.full((len(positions), self.fewest), -1, np.int32)
        for part in self.whole.nearest(AtPositions(positions), self.knn.k, ties=False, count_self=self.knn.count_self):
            ranks = np.arange(len(part.positions)) - part.per_edge(part.offsets[:-1])
            found[part.per_edge(part.queries), ranks] = part.positions
        self._slot[positions] = len(self._turns) + np.arange(len(positions))
        self._neighbors = np.vstack([self._neighbors, found])
        self._turns = np.append(self._turns, np.zeros(len(positions), np.int64))

    @property
    def searcher(self) -> Searcher:
        """A searcher of the set, whose row i is `members[i]`."""
        if self._searcher is None:
            self._searcher = self.whole.over(self.members, self.held[self.members])
        return self._searcher

    def knn_scores(self, positions: Array, cut: float, knn: KnnScore | None = None) -> Array:
        """The scores of some of the table's rows against the set, exact from `cut` up."""
        return self.searcher.knn_scores(self.whole.as_table(positions), knn or self.knn, cut)

    def weak_members(self) -> tuple[Array, Array]:
        """The set's own rows that it would flag although they are not outliers, and their scores."""
        inliers = self.members[~self.is_exempt[self.members]]
        scores = self.knn_scores(inliers, self.cut)
        return inliers[scores >= self.cut], scores[scores >= self.cut]

    def extra_alarms(self, positions: Array) -> float:
        """How many of these rows, were each new to the table, the set alone would flag."""
        as_new = self.knn._replace(count_self=False)
        flagged = positions[self.knn_scores(positions, self.cut, as_new) >= self.cut]
        extra = flagged[self.whole.knn_scores(AtPositions(flagged), as_new, self.cut) < self.cut]
        # Some are in the set as neighbours. Without them other rows would be, and would fill about half the gap.
        return len(extra) - int(np.count_nonzero(self.held[extra])) / 2

    def rows(self) -> Array:
        return self.distinct.rows_at(self.members, self.held[self.members])[0]
