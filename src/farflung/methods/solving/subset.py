"""A subset of an indexed table, on its way to being a solving set."""

import copy

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.top import Leaders
from farflung.search import Index, Weight

# From this size on rounds are slow, so the set grows in larger steps, which costs about 5% in size.
LARGE_SET = 4000


class Subset:
    """It starts as the outliers and enough random rows to give every row k neighbours."""

    def __init__(self, table: Index, weight: Weight, leaders: Leaders, random: np.random.Generator) -> None:
        self.table, self.weight, self.cut = table, weight, leaders.cut.lowest_flagged
        self.fewest = weight.k + (not weight.count_self)
        outliers = leaders.flagged().positions
        self.is_exempt = np.zeros(len(table), bool)  # from scoring below the cut
        self.is_exempt[outliers] = True
        self.held = np.zeros(len(table), np.int32)  # how many copies of each distinct row the set has
        self.members = np.empty(0, np.int64)
        self._index: Index | None = None
        self._slot = np.zeros(len(table), np.int32)  # in the two arrays below, for members that needed help
        self._neighbors = np.zeros((1, self.fewest), np.int32)
        self._turns = np.zeros(1, np.int64)
        self.hold(outliers, table.counts[outliers])
        while (missing := self.fewest - self.size) > 0:
            spare = np.flatnonzero(self.held < table.counts) if len(table) < 64 * self.fewest else len(table)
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
        self.held[positions] = np.minimum(copies, self.table.counts[positions])
        members = np.sort(np.append(self.members, joining), kind="stable")
        self.members, self._index = members[self.held[members] > 0], None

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
        missing = (self.table.counts[neighbors] - self.held[neighbors]) * (neighbors >= 0)
        added = np.minimum(allowed[:, None] - missing.cumsum(axis=1) + missing, missing)
        neighbors, added = neighbors[added > 0], added[added > 0]
        largest_first = np.argsort(-added, kind="stable")
        positions, first = np.unique(neighbors[largest_first], return_index=True)
        self.hold(positions, self.held[positions] + added[largest_first[first]])

    def _look_up(self, positions: Array) -> None:
        if not len(positions):
            return
        found = np.full((len(positions), self.fewest), -1, np.int32)
        for part in self.table.nearest(positions, self.weight.k, ties=False, count_self=self.weight.count_self):
            ranks = np.arange(len(part.positions)) - part.spread(part.offsets[:-1])
            found[part.spread(part.queries), ranks] = part.positions
        self._slot[positions] = len(self._turns) + np.arange(len(positions))
        self._neighbors = np.vstack([self._neighbors, found])
        self._turns = np.append(self._turns, np.zeros(len(positions), np.int64))

    @property
    def index(self) -> Index:
        """The set as an index, whose row i is `members[i]`."""
        if self._index is None:
            self._index = self.table.over(self.members, self.held[self.members])
        return self._index

    def weights(self, positions: Array, cut: float, weight: Weight | None = None) -> Array:
        """The scores of some of the table's rows against the set, exact from `cut` up."""
        return self.index.weights_of(self.table, positions, weight or self.weight, cut)

    def weak_members(self) -> tuple[Array, Array]:
        """The set's own rows that it would flag although they are not outliers, and their scores."""
        inliers = self.members[~self.is_exempt[self.members]]
        weights = self.weights(inliers, self.cut)
        return inliers[weights >= self.cut], weights[weights >= self.cut]

    def extra_alarms(self, positions: Array) -> float:
        """How many of these rows, were each new to the table, the set alone would flag."""
        as_new = self.weight._replace(count_self=False)
        flagged = positions[self.weights(positions, self.cut, as_new) >= self.cut]
        extra = flagged[self.table.weights(flagged, as_new, self.cut) < self.cut]
        # Some are in the set as neighbours. Without them other rows would be, and would fill about half the gap.
        return len(extra) - int(np.count_nonzero(self.held[extra])) / 2

    def rows(self) -> Array:
        return self.table.rows_at(self.members, self.held[self.members])[0]
