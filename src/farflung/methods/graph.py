"""The neighbour graph that the neighbourhood methods are functions of.

A method is written once, for "the queries". They are the training rows, one for each position of the index, or new
rows. What a method needs to know of the training rows, it passes through `share`.

A *pile* is a row with k or more copies. Its k-th distance is 0, and ratios of densities would divide by that. So
its copies are taken to lie a *spacing* apart: the distance to the k-th distinct row, over 1 + ln(copies / k).
"""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from farflung._util.arrays import Array
from farflung._util.errors import TooLargeError
from farflung.search import TIE, Index, Neighborhoods, Weight, group_by, in_chunks
from farflung.search.bit_sets import BitSets, bit_sets

Result = TypeVar("Result")

_MOST_TIED_PAIRS = 2e10


class Graph:
    def __init__(self, index: Index, k: int, parts: list[Neighborhoods]) -> None:
        self.index, self.k, self.parts = index, k, parts
        self.size = sum(len(part.queries) for part in parts)
        self.known: dict[str, Array] = {}  # of the training rows, by position

    @staticmethod
    def of(index: Index, k: int) -> "Graph":
        return Graph(index, k, index.nearest(np.arange(len(index)), k))

    def narrowed(self, k: int) -> "Graph":
        return Graph(self.index, k, self.parts if k == self.k else self.map(lambda part: part.narrowed(k)))

    def share(self, name: str, values: Array) -> Array:
        """Given the queries' values of something, return the training rows'."""
        self.known[name] = values
        return values

    def learned(self, name: str, compute: Callable[[], Array]) -> Array:
        """Something that only the training rows have."""
        return self.share(name, compute())

    def map(self, job: Callable[[Neighborhoods], Result], parts: list[Neighborhoods] | None = None) -> list[Result]:
        todo = self.parts if parts is None else parts

        def run(start: int, _: int) -> Result:
            with np.errstate(all="ignore"):
                return job(todo[start])

        threads = self.index.threads if self.size > 2000 else 1
        return in_chunks(run, len(todo), threads, 1, 1, "Scoring")

    def each(self, job: Callable[[Neighborhoods], Array], parts: list[Neighborhoods] | None = None) -> Array:
        """A value for each query, from a job that gives them for one part of the graph."""
        values = np.empty(self.size)
        self.map(lambda part: values.put(part.queries, job(part)), parts)
        return values

    @property
    def queries(self) -> Array:
        """The queries as the index takes them."""
        return np.arange(self.size)

    @property
    def training(self) -> "Graph":
        """The training rows' own graph. A saved model has to search for it again."""
        return self

    def rows_of(self, queries: Array) -> Array:
        return self.index.rows.take(self.index.first[queries], axis=0)

    @cached_property
    def kth(self) -> Array:
        """Each query's distance to its k-th neighbour."""
        return self.each(lambda part: part.kth(self.k))

    @cached_property
    def spacing(self) -> Array:
        """For each training row that has k - 1 or more copies, how far apart they are taken to be. Otherwise 0."""
        return self.learned("spacing", self._spacing)

    @cached_property
    def training_kth(self) -> Array:
        return self.share("kth", self.kth)

    @cached_property
    def pile_spacing(self) -> Array:
        """`spacing` for piles alone."""
        return self.learned("pile_spacing", lambda: np.where(self.kth > 0, 0, self.spacing))

    @cached_property
    def training_reach(self) -> Array:
        """Each training row's k-th distance, but no less than the spacing of a pile that it lies on or beside."""

        def widest_spacing(part: Neighborhoods) -> Array:
            beside = np.maximum.reduceat(self.pile_spacing.take(part.positions), part.offsets[:-1])
            return np.maximum(beside, self.pile_spacing[part.queries])

        def reach() -> Array:
            return (
                np.maximum(self.kth, self.each(widest_spacing))
                if not self.kth.all() and self.pile_spacing.any()
                else self.kth
            )

        return self.learned("reach", reach)

    def on_piles(self, usual: float, scores: Array) -> Array:
        """The scores, with the method's value for an ordinary row for each query that lies on a pile."""
        scores[self.kth == 0] = usual
        return scores

    def _spacing(self) -> Array:
        spacing = np.zeros(self.size)

        def copies(part: Neighborhoods) -> Array:
            any_copies = not part.distances[part.offsets[:-1]].all()
            return 1 + part.sums((part.distances == 0) * 1.0)[0] if any_copies else np.ones(len(part.queries))

        counts = self.each(copies)
        piles = waiting = np.flatnonzero(counts >= max(self.k, 2))
        distinct, k = self.index.without_copies(), 0
        while len(waiting) and k < self.size - 1:  # under some metrics distinct rows lie at distance 0 too
            k = min(max(self.k, 4 * k), self.size - 1)
            spacing[waiting] = distinct.weights(waiting, Weight(k, kth=True))
            waiting = waiting[spacing[waiting] == 0]
        # A constant table has no scale at all. Any row that differs from it is far.
        spacing[waiting] = max(1e-12 * float(np.abs(self.index.rows[0]).max()), 1e-150)
        spacing[piles] /= 1 + np.log(counts[piles] / self.k)
        return spacing

    @cached_property
    def reverse(self) -> Neighborhoods:
        """For each query in turn, the training rows that count it among their neighbours, and that it does not."""
        radii = self.training_kth * (1 + TIE)
        one_way = Neighborhoods.joined(self.map(lambda part: part.keeping(part.distances > radii[part.positions])))
        return self._grouped(one_way.positions, one_way.spread(one_way.queries.astype(np.int32)), one_way.distances)

    @cached_property
    def incoming(self) -> BitSets:
        """For each training row, all that have it as a neighbour."""
        targets = np.concatenate([part.positions for part in self.parts]).view(np.uint32)
        sources = np.concatenate(self.map(lambda part: part.spread(part.queries.astype(np.uint32))))
        return bit_sets(*group_by(targets, self.size, self.index.threads, sources), self.index.threads)

    def _grouped(self, queries: Array, positions: Array, distances: Array) -> Neighborhoods:
        edges, offsets = group_by(queries.astype(np.uint32), self.size, self.index.threads)
        positions = positions[edges]
        return Neighborhoods(np.arange(self.size), offsets, positions, distances[edges], self.index.counts[positions])

    def among_neighbors(self, kernel: Callable[..., None], *arguments: object) -> Array:
        """A value for each query from `kernel(members, lists, start, stop, values, scratch, *arguments)`."""
        tied = np.concatenate([part.lengths[part.lengths > 64 + 4 * self.k] for part in self.parts])
        if (pairs := np.square(tied, dtype=float).sum()) > _MOST_TIED_PAIRS:
            raise TooLargeError(
                f"up to {tied.max():,} rows tie for a row's k-th place, as they do around a wildly large value, and "
                f"this method would measure {pairs:.1e} pairs of them. Use knn, lof, inflo or ddpos."
            )

        def job(part: Neighborhoods) -> Array:
            values = np.empty(len(part.queries))
            for members, start, stop in self.index.members(part):
                kernel(members, part, start, stop, values, np.empty((2, len(members.distances))), *arguments)
            return values

        return self.each(job)


class NewRows(Graph):
    """A graph whose queries are new rows."""

    def __init__(
        self, index: Index, k: int, known: dict[str, Array], training: Callable[[], Graph], table: Array
    ) -> None:
        super().__init__(index, k, index.nearest(table, k))
        self.known, self._training, self.table = known, training, table

    def share(self, name: str, values: Array) -> Array:
        return self.known[name]

    def learned(self, name: str, compute: Callable[[], Array]) -> Array:
        return self.known[name]

    @property
    def queries(self) -> Array:
        return self.table

    @property
    def training(self) -> Graph:
        return self._training()

    def rows_of(self, queries: Array) -> Array:
        return self.table[queries]

    @cached_property
    def reverse(self) -> Neighborhoods:
        both = Neighborhoods.joined(self.index.reaching(self.table, self.training_kth * (1 + TIE)))
        one_way = both.keeping(both.distances > both.spread(self.kth[both.queries] * (1 + TIE)))
        return self._grouped(one_way.spread(one_way.queries), one_way.positions, one_way.distances)
