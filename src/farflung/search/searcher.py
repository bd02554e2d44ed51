"""The searcher protocol: two methods to write, some hints to add at will, and what callers get from them."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from farflung._util.arrays import Array, counting, made_in_pieces, take_rows
from farflung._util.errors import InputError
from farflung._util.sparse import SparseRows
from farflung.search.distinct import DistinctRows
from farflung.search.kernels.rows import KernelRows
from farflung.search.kernels.sparse_rows import SparseKernelRows
from farflung.search.metrics import Metric
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.queries import (
    EVERY_ROW,
    HIGHER_KEY,
    WITHIN_RADIUS,
    AtPositions,
    Constraint,
    FromTable,
    KnnScore,
    Queries,
    SearchSpec,
)
from farflung.search.tolerances import FLOAT64_ROUNDINGS, SMALLEST_CUT


class Searcher(ABC):
    """Finds exact neighbours among the distinct rows of a table."""

    knows_every_distance = True  # and not only those to each row's nearest
    queries_are_novel = False  # the rows of other tables keep an exact copy as their neighbour

    def __init__(self, rows: Array, metric: Metric, threads: int, counts: Array | None = None) -> None:
        """`rows` are not copied. With `counts`, they are distinct and each stands for that many."""
        self.rows, self.metric, self.threads = rows, metric, threads
        self.distinct = self.arrange()
        if counts is not None:
            self.distinct.counts[:] = counts[self.distinct.first]

    # What every searcher writes

    @abstractmethod
    def arrange(self) -> DistinctRows:
        """Prepare `rows` for searching, and give each distinct one a position. Similar rows are best side by side."""

    @abstractmethod
    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        """Each query's nearest positions, up to the one that holds its k-th row, in parts of any size and order."""

    # For the methods that measure between given rows (LDOF, COF and RDOS), either of these

    def distances(self, table: Array, positions: Array) -> Array:
        """All distances from the rows of a table to some positions."""
        raise InputError("this method needs the distances between a row's neighbours, which this search cannot give")

    @property
    def kernel_rows(self) -> KernelRows | None:
        """The rows as kernels read them, if the searcher's distances are the kernels' own."""
        return None

    # For rows that are not an array of coordinates

    @property
    def sparse_rows(self) -> SparseKernelRows | None:
        """Like `kernel_rows`."""
        return None

    @property
    def tie_order(self) -> Array:
        """A table whose rows, compared column by column, put tied neighbours in order."""
        return self.rows

    @property
    def magnitude(self) -> float:
        """The size of the first row, which is all the scale that a constant table has."""
        return float(np.abs(self.rows[0]).max())

    def are_copies(self, table: Array, positions: Array) -> Array:
        """Whether each row of a table equals the one at its position."""
        return (self.rows[self.distinct.first[positions]] == table).all(axis=1)

    def in_fixed_order(self) -> Searcher:
        """A searcher of the same rows whose positions do not depend on the route, for a method that draws lots."""
        return self

    # Hints, which change only the time taken

    def scores(self, queries: Queries, spec: SearchSpec) -> Array:
        """Each query's score, or a bound that `spec` allows. An override need not store the lists."""
        scores = np.empty(len(queries))
        for part in self.search(queries, SearchSpec(spec.k, skip_copy=spec.skip_copy)):
            scores[part.queries] = part.knn_scores(spec.k, spec.kth)
        return scores

    def stretches(self, knn: KnnScore) -> tuple[Array, Array]:
        """Edges that cut the positions into stretches, and for each a free upper bound on its rows' KNN scores."""
        return np.array([0, len(self.distinct)]), np.array([np.inf])

    def surely_below(self, other: Searcher, knn: KnnScore, cut: float) -> Array:
        """Which positions a quick look puts below `cut` against another searcher, if their own rows are not in it."""
        return np.zeros(len(self.distinct), bool)

    # What callers ask, in terms of the above

    def knn_scores(self, queries: Queries, knn: KnnScore, cut: float = 0.0) -> Array:
        """Each query's KNN score. A score below `cut` may be replaced by a larger number that is still below it."""
        if not knn.is_midway:
            return self._bounds(queries, knn, cut)
        scores = self._bounds(queries, knn, cut) if cut > 0 else np.full(len(queries), np.inf)
        left = np.flatnonzero(scores >= cut)
        for part in self.nearest(queries.only(left), knn.k, ties=False, count_self=knn.count_self):
            scores[left[part.queries]] = knn.of(part.knn_scores)
        return scores

    def rough_bounds(self, positions: Array, knn: KnnScore, cut: float) -> Array:
        """Upper bounds on KNN scores, from a look at a few rows each."""
        return self._bounds(AtPositions(positions), knn, max(cut, SMALLEST_CUT), effort=knn.k + 8)

    def _bounds(self, queries: Queries, knn: KnnScore, cut: float, effort: int = EVERY_ROW) -> Array:
        if knn.divisor > 1:  # a sum just below the cut must not round up to it when it is divided
            cut = cut * knn.divisor * (1 - FLOAT64_ROUNDINGS)
        spec = SearchSpec(knn.k, self._skips(queries, knn.count_self), knn.kth, cut=float(cut), effort=effort)
        scores = self.scores(queries, spec)
        return np.divide(scores, knn.divisor, out=scores) if knn.divisor > 1 else scores

    def nearest(self, queries: Queries, k: int, *, ties: bool = True, count_self: bool = False) -> list[Neighborhoods]:
        """Each query's k nearest rows, and with `ties` all that tie with the k-th, in several parts."""
        return self.search(queries, SearchSpec(k, self._skips(queries, count_self), ties=ties, by_row=not ties))

    def nearest_higher(self, queries: Queries, k: int, keys: Array, query_keys: Array) -> list[Neighborhoods]:
        """Each query's k nearest among the rows whose key is above its own. `keys` is by position."""
        return self.search(queries, SearchSpec(k, skip_copy=False), Constraint(HIGHER_KEY, keys, query_keys))

    def reaching(self, queries: Queries, radii: Array) -> list[Neighborhoods]:
        """The rows that have each query within their own radius: its reverse neighbours."""
        return self.search(queries, SearchSpec(EVERY_ROW, self._skips(queries)), Constraint(WITHIN_RADIUS, radii))

    def _skips(self, queries: Queries, count_self: bool = False) -> bool:
        return not (count_self or (self.queries_are_novel and isinstance(queries, FromTable)))

    def for_novel_queries(self, novel: bool = True) -> Self:
        view = copy.copy(self)
        view.queries_are_novel = novel
        return view

    def drop_own_copies(self, table: Array, lists: Neighborhoods) -> None:
        """Take one exact copy of each row of a table off the count in its list."""
        touching = np.flatnonzero(lists.distances == 0)
        owners = np.searchsorted(lists.offsets, touching, "right") - 1
        lists.copies[touching] -= self.are_copies(table[owners], lists.positions[touching])

    def all_positions(self) -> AtPositions:
        return AtPositions(counting(len(self.distinct), self.threads))

    def as_table(self, positions: Array) -> FromTable:
        """The rows at some positions, as queries for another searcher."""
        return FromTable(self.rows, self.distinct.first[positions])

    def rows_of(self, queries: Queries, numbers: Array) -> Array:
        """The coordinates of some of the queries."""
        if isinstance(queries, AtPositions):
            return self.rows.take(self.distinct.first[queries.positions[numbers]], axis=0)
        return queries.table[numbers if queries.chosen is None else queries.chosen[numbers]]

    def over(self, positions: Array, counts: Array) -> Self:
        """A new searcher of `counts` copies of the rows at some positions. Its row i is `positions[i]`."""
        return type(self)(
            take_rows(self.rows, self.distinct.first[positions], self.threads), self.metric, self.threads, counts
        )

    def without_copies(self) -> Self:
        """The same positions, with each distinct row counted once."""
        once = copy.copy(self)
        once.distinct = self.distinct.counted_once()
        return once

    def own_rows(self) -> Array:
        """Go on with a private copy of the rows, and return it."""
        if isinstance(given := self.rows, SparseRows):
            self.rows = given.copy()
            return self.rows
        self.rows = made_in_pieces(
            given.shape, given.dtype, lambda piece, at: np.copyto(piece, given[at : at + len(piece)]), self.threads
        )
        return self.rows
