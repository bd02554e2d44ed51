"""What a search is asked: for which rows, how many neighbours, and among which."""

from dataclasses import dataclass
from typing import NamedTuple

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


@dataclass(slots=True)
class FromTable:
    """Queries that are the rows of any table, or the `chosen` ones, which then need not be copied out."""

    table: Array
    chosen: Array | None = None

    def __len__(self) -> int:
        return len(self.table if self.chosen is None else self.chosen)


Queries = AtPositions | FromTable


class KnnScore(NamedTuple):
    """How the k nearest distances become a KNN score."""

    k: int
    kth: bool = False  # the k-th distance, not the sum
    count_self: bool = False  # keep a query's own copy among its neighbours


class SearchSpec(NamedTuple):
    """What to find for each query. A searcher may ignore `cut` and `effort`, which only let `scores` stop early."""

    k: int
    skip_copy: bool  # one exact copy of the query is not a neighbour
    kth: bool = True  # the score is the k-th distance, not the sum
    ties: bool = False  # the lists also hold all rows tied with the k-th
    cut: float = 0.0  # a query may stop, with an upper bound, once that is below this
    effort: int = EVERY_ROW  # every query may stop, with an upper bound, after about this many nearby rows


class Constraint(NamedTuple):
    """Which rows may be a query's neighbours.

    HIGHER_KEY admits those whose key is above the query's. WITHIN_RADIUS admits those within their key of the query.
    """

    kind: int
    keys: Array  # by position
    query_keys: Array | None = None

    def excludes(self, numbers: Array, positions: Array, distances: Array) -> Array:
        """Which pairs are ruled out, in a block of distances from some of the queries to some positions."""
        if self.kind == WITHIN_RADIUS:
            return distances > self.keys[positions]
        assert self.query_keys is not None
        return self.keys[positions] <= self.query_keys[numbers, None]
