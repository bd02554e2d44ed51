"""What a search is asked: for which rows, how many neighbours, and among which."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array

# The kinds of `Constraint`.
ANY, HIGHER_KEY, WITHIN_RADIUS = range(3)

# More rows than a table may have, and still an int32 with one added.
EVERY_ROW = (1 << 31) - 2


@dataclass(slots=True)
class AtPositions:
    """Queries that are the searcher's own distinct rows."""

    positions: Array  # rising

    def __len__(self) -> int:
        return len(self.positions)

    def only(self, numbers: Array) -> AtPositions:
        return AtPositions(self.positions[numbers])


@dataclass(slots=True)
class FromTable:
    """Queries that are the rows of any table, or the `chosen` ones, which then need not be copied out."""

    table: Array
    chosen: Array | None = None

    def __len__(self) -> int:
        return len(self.table if self.chosen is None else self.chosen)

    def only(self, numbers: Array) -> FromTable:
        return FromTable(self.table, numbers if self.chosen is None else self.chosen[numbers])


Queries = AtPositions | FromTable


class KnnScore(NamedTuple):
    """How the k nearest distances become a KNN score."""

    k: int
    kth: bool = False  # the k-th distance, not the sum
    count_self: bool = False  # keep a query's own copy among its neighbours
    divisor: int = 1  # of the sum, for a mean
    median_of: int = 0  # the k-th distance is the middle one of this many, or the upper of the middle two

    @property
    def n_neighbors(self) -> int:
        return self.median_of or self.k

    @property
    def is_midway(self) -> bool:
        """Whether the score lies midway between the k-th distance and the one before."""
        return self.median_of > 0 and self.median_of % 2 == 0

    def of(self, nearest: Callable[[int, bool], Array]) -> Array:
        """The scores, given a function for the sum of the j smallest distances, or the j-th."""
        scores = nearest(self.k, self.kth)
        return (nearest(self.k - 1, True) + scores) / 2 if self.is_midway else scores / self.divisor


class SearchSpec(NamedTuple):
    """What to find for each query. A searcher may ignore `cut` and `effort`, which only let `scores` stop early."""

    k: int
    skip_copy: bool  # one exact copy of the query is not a neighbour
    kth: bool = True  # the score is the k-th distance, not the sum
    ties: bool = False  # the lists also hold all rows tied with the k-th
    cut: float = 0.0  # a query may stop, with an upper bound, once that is below this
    effort: int = EVERY_ROW  # every query may stop, with an upper bound, after about this many nearby rows
    by_row: bool = False  # of rows at the very same distance, the earlier in the table comes first


class Constraint(NamedTuple):
    """Which rows may be a query's neighbours.

    HIGHER_KEY admits those whose key is above the query's. WITHIN_RADIUS admits those within their key of the query.
    """

    kind: int
    keys: Array  # by position
    query_keys: Array | None = None

    def excludes(self, numbers: Array, positions: Array, distances: Array) -> Array:
        """Which pairs are ruled out, in a block of distances from some of the queries to some positions."""
        return self.excludes_edges(np.asarray(numbers)[:, None], positions, distances)

    def excludes_edges(self, numbers: Array, positions: Array, distances: Array) -> Array:
        if self.kind == WITHIN_RADIUS:
            return distances > self.keys[positions]
        assert self.query_keys is not None
        return self.keys[positions] <= self.query_keys[numbers]
