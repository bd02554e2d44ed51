"""Rows that the set does not cover yet, each with its k smallest distances to the set.

Those distances are kept up to date as rows join, so a row that they put below the cut needs no other search. They may
leave out a row that has joined, which only makes them too large.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.solving.subset import Subset
from farflung.search import (
    AtPositions,
    KnnScore,
    Members,
    Neighborhoods,
    in_chunks,
    inline,
    kernel,
    measure_from,
    members_of,
    open_members,
)
from farflung.search.kernels.simd import (
    DOUBLES,
    bits,
    first_bit,
    higher_of,
    highest,
    load,
    lower_of,
    repeat,
    store,
    total,
    unsigned,
    without_first_bit,
)
from farflung.search.pairs import can_measure
from farflung.search.tolerances import FLOAT64_ROUNDINGS, LEAST_SPACING

# A row joins if it takes this share of its own k-th distance off the distances of others.
_LEAST_GAIN = 0.7
_PATIENCE = 16  # how many more rows of a group may fail at that than succeed
# Larger groups make a smaller set, but each row that joins is measured against its whole group.
SMALLEST_GROUP, LARGEST_GROUP = 200, 680
_GROUP_COORDINATES = 1 << 15


class _Lists(NamedTuple):
    distances: Array  # by row: some zeros, up to one more than a whole number of vectors, and then the k, rising
    scores: Array
    knn: KnnScore
    cut: float  # a little low, since these scores are not added up as the searcher's are


class Pool:
    def __init__(self, subset: Subset, positions: Array) -> None:
        knn = subset.knn
        self.subset, self._positions = subset, positions
        distances = np.empty((len(positions), 1 + knn.k + -knn.k % DOUBLES))
        self._lists = _Lists(distances, np.empty(len(positions)), knn, subset.cut * (1 - FLOAT64_ROUNDINGS))
        if len(positions):
            queries = subset.whole.as_table(positions)
            parts = subset.searcher.nearest(queries, knn.k, ties=False, count_self=knn.count_self)

            def fill(start: int, stop: int) -> None:
                for part in parts[start:stop]:
                    _fill(self._lists, part.queries.astype(np.int64), part.offsets, part.distances, part.copies)

            in_chunks(fill, len(parts), subset.whole.threads, 1 + len(parts) * 4096 // len(positions))
        left = np.flatnonzero(self._lists.scores >= subset.cut)
        self._left = left[np.argsort(positions[left], kind="stable")]  # the uncovered rows, in the tree's order
        subset.pooled.append(self.uncovered)

    def __len__(self) -> int:
        return len(self._left)

    @property
    def uncovered(self) -> Array:
        return self._positions[self._left]

    def uncovered_among_first(self, count: int) -> int:
        return int(np.count_nonzero(self._left < count))

    def without_members(self) -> Array:
        """Drop the rows whose copies are all in the set, and return them."""
        positions = self.uncovered
        is_member = self.subset.held[positions] == self.subset.distinct.counts[positions]
        self._left = self._left[~is_member]
        return positions[is_member]

    def join(self, aim: float, greediness: float, random: np.random.Generator) -> None:
        """Let rows join one at a time, if that helps the others near them, until those score below `aim` times the cut.

        Groups of nearby rows go side by side.
        """
        subset, whole, left, positions = self.subset, self.subset.whole, self._left, self.uncovered
        held, counts = subset.held[positions], subset.distinct.counts[positions]
        if not (can_measure(whole) and (held < counts).any()):
            return
        size = 0 if whole.kernel_rows is None else min(LARGEST_GROUP, _GROUP_COORDINATES // whole.rows.shape[1])
        count = -(-len(left) // max(size, SMALLEST_GROUP))
        offsets, before, seed = np.arange(count + 1) * len(left) // count, held.copy(), random.random()

        lists = self._lists._replace(cut=self._lists.cut * aim)

        def job(start: int, stop: int) -> None:
            some = slice(offsets[start], offsets[stop])
            places = np.arange(some.stop - some.start, dtype=np.float64)  # as distances, they keep the rows in order
            edges = positions[some].astype(np.int32), places, counts[some]
            groups = Neighborhoods(np.arange(start, stop), offsets[start : stop + 1] - some.start, *edges)
            for members, first, last in members_of(whole, groups):
                scratch = np.empty((2, len(members.distances)))
                _join(members, groups, first, last, lists, left[some], held[some], greediness, seed, scratch)

        in_chunks(job, count, whole.threads, 1)
        if len(joined := np.flatnonzero(held > before)):
            subset.hold(positions[joined], held[joined])
            self._left = left[self._lists.scores[left] >= self._lists.cut]

    def mend(self, count: int) -> None:
        """Cover the `count` highest rows, each with as few of its true neighbours as it takes, nearest first."""
        subset, knn, scores = self.subset, self.subset.knn, self._lists.scores
        if not (count := min(count, len(self))):
            return
        is_chosen = np.zeros(len(self), bool)
        is_chosen[np.argpartition(scores[self._left], -count)[-count:]] = True
        rows, self._left = self._left[is_chosen], self._left[~is_chosen]
        parts = subset.whole.nearest(AtPositions(self._positions[rows]), knn.k, ties=False, count_self=knn.count_self)
        true = parts[0] if len(parts) == 1 else Neighborhoods.joined(parts)
        true = true._replace(queries=rows[true.queries])
        turns = np.lexsort((true.queries, -scores[true.queries]))
        before, joined = subset.held[true.positions], np.empty(len(true.positions), np.int64)
        subset.admit(joined[: _mend(self._lists, true, turns, before, subset.distinct.counts, subset.held, joined)])
        if (scores[rows] >= self._lists.cut).any():
            # In a part of a table, as on a cluster, a row may lack the neighbours that put it below the cut.
            subset.exempt(self._positions[true.queries[knn.of(true.knn_scores) >= subset.cut]])


@inline
def _score(knn: KnnScore, added: float, last: float, before_last: float) -> float:
    if knn.median_of and knn.median_of % 2 == 0:
        return (before_last + last) / 2
    return last if knn.kth else added / knn.divisor


@kernel
def _fill(lists: _Lists, rows: Array, offsets: Array, distances: Array, copies: Array) -> None:
    """The scores are the searcher's to the bit."""
    width = lists.distances.shape[1]
    for number, row in enumerate(rows):
        own, place, added = lists.distances[row], unsigned(width - lists.knn.k), 0.0
        store(own, (0,), repeat(0.0, DOUBLES))
        for edge in range(unsigned(offsets[number]), unsigned(offsets[number + 1])):
            for _ in range(min(copies[edge], width - np.int64(place))):
                own[place] = distances[edge]
                added += distances[edge]
                place += unsigned(1)
        lists.scores[row] = _score(lists.knn, added, own[width - 1], own[width - 2])


@inline
def _insert(lists: _Lists, row: int, distance: float) -> float:
    """Give a row one more distance, in place of its largest, and return the largest after that."""
    own, sums = lists.distances[unsigned(row)], repeat(0.0, DOUBLES)
    last, second, third = own[len(own) - 1], own[len(own) - 2], own[len(own) - 3]
    for start in range(len(own) - DOUBLES, 0, -DOUBLES):
        values = lower_of(higher_of(load(own, (start - 1,), DOUBLES), distance), load(own, (start,), DOUBLES))
        store(own, (start,), values)
        sums += values
    last = min(max(second, distance), last)
    lists.scores[unsigned(row)] = _score(lists.knn, total(sums), last, min(max(third, distance), second))
    return last


@inline
def _first_from(values: Array, least: float, start: int, size: int) -> int:
    """The first place, going round from the vector that holds `start`, whose value is at least `least`."""
    start -= start % DOUBLES
    while True:
        found = bits(load(values, (start,), DOUBLES) >= least)
        if found:
            return start + first_bit(found)
        start = start + DOUBLES if start + DOUBLES < size else 0


@kernel
def _join(
    members: Members,
    groups: Neighborhoods,
    start: int,
    stop: int,
    lists: _Lists,
    all_rows: Array,
    all_held: Array,
    greediness: float,
    seed: float,
    scratch: Array,
) -> None:
    # A row's largest distance and its score. They are 0 once it is covered, and the score also if it may not join.
    radii, claims, distances = scratch[0], scratch[1], members.distances
    for group in range(start, stop):
        size, unit = open_members(members, groups, group)
        first, underflow = groups.offsets[group], LEAST_SPACING / unit
        rows, held, counts = all_rows[first:], all_held[first:], groups.copies[first:]
        for values in (radii, claims):
            store(values, ((size - 1) // DOUBLES * DOUBLES,), repeat(0.0, DOUBLES))
        for member in range(size):
            radii[member] = lists.distances[rows[member], -1]
            claims[member] = lists.scores[rows[member]] if held[member] < counts[member] else 0.0
        patience, greed, lot = _PATIENCE, seed, seed
        while patience:
            most = repeat(0.0, DOUBLES)
            for place in range(0, size, DOUBLES):
                most = higher_of(load(claims, (place,), DOUBLES), most)
            if highest(most) == 0:
                break
            greed, lot = greed % 1 + greediness, (lot + 0.6180339887) % 1
            pick = _first_from(claims, highest(most) if greed >= 1 else lists.cut, int(lot * size), size)
            measure_from(members, groups, group, pick, size, unit)
            distances[pick] = 0.0 if lists.knn.count_self or held[pick] else np.inf
            gains = repeat(0.0, DOUBLES)
            for place in range(0, size, DOUBLES):
                gains += higher_of(load(radii, (place,), DOUBLES) - load(distances, (place,), DOUBLES), 0.0)
            if not total(gains) >= _LEAST_GAIN * radii[pick]:
                patience -= 1
                claims[pick] = 0
                continue
            patience += 1
            held[pick] += 1
            if held[pick] == counts[pick]:
                claims[pick] = 0
            for place in range(0, size, DOUBLES):
                helped = bits(load(distances, (place,), DOUBLES) < load(radii, (place,), DOUBLES))
                while helped:
                    member, helped = unsigned(place + first_bit(helped)), without_first_bit(helped)
                    radius = _insert(lists, rows[member], distances[member] + underflow * (member != unsigned(pick)))
                    score = lists.scores[unsigned(rows[member])]
                    radii[member] = radius if score >= lists.cut else 0.0
                    claims[member] = score if score >= lists.cut and claims[member] else 0.0


@kernel
def _mend(
    lists: _Lists, true: Neighborhoods, turns: Array, before: Array, counts: Array, held: Array, joined: Array
) -> int:
    """`before` is how many copies of each true neighbour the set had. Return how many positions are new to it."""
    size = 0
    for turn in turns:
        row, wanted = true.queries[turn], lists.knn.k
        for edge in range(true.offsets[turn], true.offsets[turn + 1]):
            own_copy = counts[true.positions[edge]] - true.copies[edge]
            for _ in range(max(before[edge], own_copy), held[true.positions[edge]]):
                _insert(lists, row, true.distances[edge])
        for edge in range(true.offsets[turn], true.offsets[turn + 1]):
            position = true.positions[edge]
            own_copy = counts[position] - true.copies[edge]
            while held[position] < own_copy + min(true.copies[edge], wanted) and lists.scores[row] >= lists.cut:
                if not held[position]:
                    joined[size] = position
                    size += 1
                held[position] += 1
                if held[position] > own_copy:
                    _insert(lists, row, true.distances[edge])
            wanted -= true.copies[edge]
    return size
