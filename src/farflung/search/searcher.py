"""The searcher protocol: two methods to write, some hints to add at will, and what callers get from them."""

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from farflung._util.arrays import Array
from farflung._util.errors import InputError
from farflung.search.distinct import DistinctRows
from farflung.search.kernels.rows import KernelRows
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
from farflung.search.tolerances import SMALLEST_CUT


class Searcher(ABC):
    """Finds exact neighbours among the distinct rows of a table."""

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

    def surely_below(self, other: "Searcher", knn: KnnScore, cut: float) -> Array:
        """Which positions a quick look puts below `cut` against another searcher, if their own rows are not in it."""
        return np.zeros(len(self.distinct), bool)

    # What callers ask, in terms of the above

    def knn_scores(self, queries: Queries, knn: KnnScore, cut: float = 0.0) -> Array:
        """Each query's KNN score. A score below `cut` may be replaced by a larger number that is still below it."""
        return self.scores(queries, SearchSpec(knn.k, skip_copy=not knn.count_self, kth=knn.kth, cut=float(cut)))

    def rough_bounds(self, positions: Array, knn: KnnScore, cut: float) -> Array:
        """Upper bounds on KNN scores, from a look at a few rows each."""
        spec = SearchSpec(
            knn.k, skip_copy=not knn.count_self, kth=knn.kth, cut=max(cut, SMALLEST_CUT), effort=knn.k + 8
        )
        return self.scores(AtPositions(positions), spec)

    def nearest(self, queries: Queries, k: int, *, ties: bool = True, count_self: bool = False) -> list[Neighborhoods]:
        """Each query's k nearest rows, and with `ties` all that tie with the k-th, in several parts."""
        return self.search(queries, SearchSpec(k, skip_copy=not count_self, ties=ties))

    def nearest_higher(self, queries: Queries, k: int, keys: Array, query_keys: Array) -> list[Neighborhoods]:
        """Each query's k nearest among the rows whose key is above its own. `keys` is by position."""
        return self.search(queries, SearchSpec(k, skip_copy=False), Constraint(HIGHER_KEY, keys, query_keys))

    def reaching(self, queries: Queries, radii: Array) -> list[Neighborhoods]:
        """The rows that have each query within their own radius: its reverse neighbours."""
        return self.search(queries, SearchSpec(EVERY_ROW, skip_copy=True), Constraint(WITHIN_RADIUS, radii))

    def all_positions(self) -> AtPositions:
        return AtPositions(np.arange(len(self.distinct)))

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
        return type(self)(self.rows.take(self.distinct.first[positions], axis=0), self.metric, self.threads, counts)

    def without_copies(self) -> Self:
        """The same positions, with each distinct row counted once."""
        once = copy.copy(self)
        once.distinct = self.distinct.counted_once()
        return once

    def own_rows(self) -> Array:
        """Go on with a private copy of the rows, and return it."""
        self.rows = self.rows.copy()
        return self.rows
