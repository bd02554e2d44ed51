"""The neighbour graph that the neighbourhood methods are functions of.

A method is written once, for "the queries". They are the training rows, one for each position, or new rows. What a
method needs to know of the training rows, it passes through `share`.

A *pile* is a row with k or more copies. Its k-th distance is 0, and ratios of densities would divide by that. So
its copies are taken to lie a *spacing* apart: the distance to the k-th distinct row, over 1 + ln(copies / k).
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung._util.errors import InputError
from farflung.search import (
    TIE,
    AtPositions,
    DistinctRows,
    FromTable,
    KnnScore,
    Neighborhoods,
    Queries,
    Searcher,
    group_by,
    in_chunks,
)
from farflung.search.neighborhoods import add_nearest
from farflung.search.route import light_kernel
from farflung.search.tolerances import CONSTANT_SPACING, LEAST_SPACING


class Lists(NamedTuple):
    """Positions without their distances. List i runs from `offsets[i]` to `offsets[i + 1]`."""

    offsets: Array
    positions: Array

    @staticmethod
    def of(lists: Neighborhoods) -> Lists:
        return Lists(lists.offsets, lists.positions.view(np.uint32))


class Graph:
    """Neighbour lists over distinct rows. Without a searcher, it serves the methods that need no other distance."""

    def __init__(
        self, distinct: DistinctRows, k: int, parts: list[Neighborhoods], searcher: Searcher | None = None
    ) -> None:
        self.distinct, self.k, self.parts, self._searcher = distinct, k, parts, searcher
        self.size = sum(len(part.queries) for part in parts)
        self.known: dict[str, Array] = {}  # of the training rows, by position

    @staticmethod
    def of(searcher: Searcher, k: int) -> Graph:
        return Graph(searcher.distinct, k, searcher.nearest(searcher.all_positions(), k), searcher)

    def narrowed(self, k: int) -> Graph:
        parts = self.parts if k == self.k else self.map(lambda part: part.narrowed(k))
        return Graph(self.distinct, k, parts, self._searcher)

    def searcher_for(self, what: str) -> Searcher:
        """The searcher, for something that the lists alone cannot answer."""
        if self._searcher is None or not self._searcher.knows_every_distance:
            raise InputError(f"{what} needs distances that a neighbour graph does not hold; give the table itself")
        return self._searcher

    def share(self, name: str, values: Array) -> Array:
        """Given the queries' values of something, return the training rows'."""
        self.known[name] = values
        return values

    def learned(self, name: str, compute: Callable[[], Array]) -> Array:
        """Something that only the training rows have."""
        return self.share(name, compute())

    def map[Result](
        self, job: Callable[[Neighborhoods], Result], parts: list[Neighborhoods] | None = None
    ) -> list[Result]:
        todo = self.parts if parts is None else parts

        def run(start: int, _: int) -> Result:
            with np.errstate(all="ignore"):
                return job(todo[start])

        threads = self.distinct.threads if self.size > 2000 else 1
        return in_chunks(run, len(todo), threads, 1, 1, "Scoring")

    def each(self, job: Callable[[Neighborhoods], Array], parts: list[Neighborhoods] | None = None) -> Array:
        """A value for each query, from a job that gives them for one part of the graph."""
        values = np.empty(self.size)
        self.map(lambda part: values.put(part.queries, job(part)), parts)
        return values

    def run(self, kernel: Callable[..., None], *arguments: object) -> None:
        """Call `kernel(*part, *arguments)` for each part. It writes its results by query."""
        if len(self.parts) == 1:  # for one row, the way through the threads would cost more than the kernel
            kernel(*self.parts[0], *arguments)
        else:
            self.map(lambda part: kernel(*part, *arguments))

    @property
    def queries(self) -> Queries:
        return AtPositions(np.arange(self.size))

    @property
    def training(self) -> Graph:
        """The training rows' own graph. A saved model has to search for it again."""
        return self

    @cached_property
    def kth(self) -> Array:
        """Each query's distance to its k-th neighbour."""
        kth = np.empty(self.size)
        self.run(_kth, self.k, kth)
        return kth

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
        if not len(piles):
            return spacing
        searcher = (self._searcher or self.searcher_for(f"a row with {self.k} or more copies")).without_copies()
        k = 0
        while len(waiting) and k < self.size - 1:  # under some metrics distinct rows lie at distance 0 too
            k = min(max(self.k, 4 * k), self.size - 1)
            spacing[waiting] = searcher.knn_scores(AtPositions(waiting), KnnScore(k, kth=True))
            waiting = waiting[spacing[waiting] == 0]
        # A constant table has no scale at all. Any row that differs from it is far.
        spacing[waiting] = max(CONSTANT_SPACING * searcher.magnitude, LEAST_SPACING)
        spacing[piles] /= 1 + np.log(counts[piles] / self.k)
        return spacing

    @cached_property
    def reverse(self) -> Neighborhoods:
        """For each query in turn, the training rows that count it among their neighbours, and that it does not."""
        radii = self.training_kth * (1 + TIE)
        one_way = Neighborhoods.joined(self.map(lambda part: part.keeping(part.distances > radii[part.positions])))
        return self._grouped(one_way.positions, one_way.per_edge(one_way.queries.astype(np.int32)), one_way.distances)

    @property
    def reverse_lists(self) -> Lists:
        """For each query, the training rows that count it among their neighbours, or at least those of `reverse`."""
        self.share("kth", self.kth)  # from which new rows find theirs
        return self.incoming

    @cached_property
    def incoming(self) -> Lists:
        """For each training row, all that have it as a neighbour, in the order of the parts."""
        ends = np.cumsum([len(part.positions) for part in self.parts])
        targets, sources = np.empty(ends[-1], np.uint32), np.empty(ends[-1], np.uint32)

        def gather(start: int, stop: int) -> None:
            for part, end in zip(self.parts[start:stop], ends[start:stop], strict=True):
                edges = slice(end - len(part.positions), end)
                targets[edges], sources[edges] = part.positions, part.per_edge(part.queries.astype(np.uint32))

        in_chunks(gather, len(self.parts), self.distinct.threads, 1)
        positions, offsets = group_by(targets, self.size, self.distinct.threads, sources)
        return Lists(offsets, positions)

    def _grouped(self, queries: Array, positions: Array, distances: Array) -> Neighborhoods:
        edges, offsets = group_by(queries.astype(np.uint32), self.size, self.distinct.threads)
        positions = positions[edges]
        return Neighborhoods(
            np.arange(self.size), offsets, positions, distances[edges], self.distinct.counts[positions]
        )


@light_kernel
def _kth(queries: Array, offsets: Array, _: Array, distances: Array, copies: Array, k: int, kth: Array) -> None:
    for number in range(len(queries)):
        start, stop = offsets[number], offsets[number + 1]
        if stop - start > 1 and distances[stop - 1] > distances[stop - 2] * (1 + TIE):  # no tie follows the k-th
            kth[queries[number]] = distances[stop - 1]
        else:
            kth[queries[number]] = add_nearest(distances, copies, start, stop, k, True, False)[0]


class NewRowsGraph(Graph):
    """A graph whose queries are new rows."""

    def __init__(
        self, searcher: Searcher, k: int, known: dict[str, Array], training: Callable[[], Graph], table: Array
    ) -> None:
        self._queries = FromTable(table)
        super().__init__(searcher.distinct, k, searcher.nearest(self._queries, k), searcher)
        self.known, self._training = known, training

    def share(self, name: str, values: Array) -> Array:
        return self.known[name]

    def learned(self, name: str, compute: Callable[[], Array]) -> Array:
        return self.known[name]

    @property
    def queries(self) -> Queries:
        return self._queries

    @property
    def training(self) -> Graph:
        return self._training()

    @property
    def training_reach(self) -> Array:
        return self.known["reach"]

    @property
    def reverse_lists(self) -> Lists:
        return Lists.of(self.reverse)

    @cached_property
    def reverse(self) -> Neighborhoods:
        searcher = self.searcher_for("finding the rows that count a new row as their neighbour")
        both = Neighborhoods.joined(searcher.reaching(self._queries, self.training_kth * (1 + TIE)))
        one_way = both.keeping(both.distances > both.per_edge(self.kth[both.queries] * (1 + TIE)))
        return self._grouped(one_way.per_edge(one_way.queries), one_way.positions, one_way.distances)
