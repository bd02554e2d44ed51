"""Lists of neighbours for some queries, and sums over them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, evenly_spaced, ranges, require_memory
from farflung._util.jit import inline
from farflung._util.threads import in_chunks
from farflung.search.kernels.simd import unsigned
from farflung.search.queries import EVERY_ROW
from farflung.search.route import light_kernel
from farflung.search.tolerances import TIE

_BY_EDGE = np.empty(0, np.int32)


class Neighborhoods(NamedTuple):
    """Query `queries[i]` has the edges from `offsets[i]` to `offsets[i + 1]`, nearest first.

    An edge leads to the position of a distinct row, and stands for `copies` rows of the table.
    """

    queries: Array
    offsets: Array
    positions: Array
    distances: Array
    copies: Array

    @staticmethod
    def joined(parts: list[Neighborhoods]) -> Neighborhoods:
        offsets = np.concatenate([[0], *(part.lengths for part in parts)]).cumsum()
        queries, _, *edges = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return Neighborhoods(queries, offsets, *edges)

    @staticmethod
    def from_edges(queries: Array, owners: Array, positions: Array, distances: Array, copies: Array) -> Neighborhoods:
        """From edges in any order, whose `owners` are places in `queries`. Those without copies are left out."""
        order = np.lexsort((distances, owners))
        order = order[copies[order] > 0]
        offsets = np.searchsorted(owners[order], np.arange(len(queries) + 1))
        positions, copies = positions[order].astype(np.int32), copies[order].astype(np.int32)
        return Neighborhoods(queries, offsets, positions, distances[order], copies)

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def sizes(self) -> Array:
        """How many rows each query has, copies counted."""
        counted = np.zeros(len(self.copies) + 1, np.int64)
        np.cumsum(self.copies, out=counted[1:])
        return counted[self.offsets[1:]] - counted[self.offsets[:-1]]

    def sums(self, values: Array) -> tuple[Array, Array]:
        """The sum over each query's rows of a value for each edge, and the number of those rows."""
        return self._sums(values, _BY_EDGE)

    def sums_at(self, values: Array) -> tuple[Array, Array]:
        """The same for a value for each position."""
        return self._sums(values, self.positions)

    def means(self, values: Array) -> Array:
        return np.divide(*self.sums(values))

    def means_at(self, values: Array) -> Array:
        return np.divide(*self.sums_at(values))

    def _sums(self, values: Array, places: Array) -> tuple[Array, Array]:
        sums, sizes = np.empty(len(self.queries)), np.empty(len(self.queries))
        _sums(self.offsets, self.copies, values, places, sums, sizes)
        return sums, sizes

    def knn_scores(self, k: int, kth: bool) -> Array:
        """The sum of each query's k smallest distances, or the k-th."""
        return self._nearest(k, kth, ties=False)[0]

    def narrowed(self, k: int, ties: bool = True) -> Neighborhoods:
        """The neighbourhoods for a smaller k."""
        stops = self._nearest(k, kth=True, ties=ties)[1]
        edges = ranges(self.offsets[:-1], stops)
        return self._with(np.append(0, (stops - self.offsets[:-1]).cumsum()), edges)

    def keeping(self, kept: Array) -> Neighborhoods:
        """Only the edges that are true in `kept`."""
        edges = np.flatnonzero(kept)
        return self._with(np.searchsorted(edges, self.offsets), edges)

    def _with(self, offsets: Array, edges: Array) -> Neighborhoods:
        return Neighborhoods(self.queries, offsets, self.positions[edges], self.distances[edges], self.copies[edges])

    def per_edge(self, values: Array) -> Array:
        """A value for each query, repeated for each of its edges."""
        return np.repeat(values, self.lengths)

    def _nearest(self, k: int, kth: bool, ties: bool) -> tuple[Array, Array]:
        scores, stops = np.empty(len(self.queries)), np.empty(len(self.queries), np.int64)
        _add_nearest_of_each(self.offsets, self.distances, self.copies, k, kth, ties, scores, stops)
        return scores, stops


def require_room_for_edges(queries: int, each: float, tied: bool) -> None:
    require_memory(
        16.0 * queries * each,
        f"The neighbours of {queries:,} rows, about {each:,.0f} each,",
        "So many rows tie for the k-th place. Use a metric that tells them apart, or the KNN method."
        if tied
        else "Use a smaller `n_neighbors`, or the KNN method, which stores no neighbours.",
    )


def in_parts(
    lists: Callable[[Array], Neighborhoods], count: int, k: int, positions: int, threads: int, grain: int, most: int
) -> list[Neighborhoods]:
    """Call `lists` on the numbers of `count` queries, some at a time, if a trial shows that all lists will fit."""
    if k < EVERY_ROW:
        require_room_for_edges(count, min(k, positions), tied=False)
    if count > 1024:
        require_room_for_edges(count, np.sort(lists(evenly_spaced(count, 16)).lengths)[:-1].mean(), tied=True)
    return in_chunks(lambda a, b: lists(np.arange(a, b)), count, threads, grain, most, "Searching") if count else []


@inline
def add_nearest(
    distances: Array, copies: Array, start: int, stop: int, k: int, kth: bool, ties: bool
) -> tuple[float, int]:
    """The sum of the k smallest distances in a sorted stretch (or the k-th), and where they and their ties end.

    Adding them one at a time, smallest first, gives the same bits however the copies are grouped.
    """
    added = last = 0.0
    missing, entry = k, start
    while entry < stop and missing > 0:
        last = distances[entry]
        added += last if copies[entry] else 0.0
        for _ in range(1, min(copies[entry], missing)):
            added += last
        missing -= copies[entry]
        entry += 1
    while ties and entry < stop and distances[entry] <= last * (1 + TIE):
        entry += 1
    return last if kth else added, entry


@light_kernel
def _add_nearest_of_each(
    offsets: Array,
    distances: Array,
    copies: Array,
    k: int,
    kth: bool,
    ties: bool,
    scores: Array,
    stops: Array,
) -> None:
    for query in range(len(scores)):
        scores[query], stops[query] = add_nearest(distances, copies, offsets[query], offsets[query + 1], k, kth, ties)


@inline
def add_exactly(high: float, low: float, value: float) -> tuple[float, float]:
    """Add to a sum kept in two floats. With twice the digits, the order of tied neighbours leaves no trace."""
    added = high + value
    taken = added - high
    return added, low + ((high - (added - taken)) + (value - taken))


@light_kernel
def _sums(offsets: Array, copies: Array, values: Array, places: Array, sums: Array, sizes: Array) -> None:
    for query in range(len(sums)):
        high = low = 0.0
        size = 0
        for edge in range(unsigned(offsets[query]), unsigned(offsets[query + 1])):
            high, low = add_exactly(high, low, copies[edge] * values[unsigned(places[edge]) if len(places) else edge])
            size += copies[edge]
        sums[query], sizes[query] = high + low if high < np.inf else high, size
