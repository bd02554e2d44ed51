"""What a search is asked for."""

from typing import NamedTuple

# Distances within this share of each other are tied.
TIE = 1e-9

# Which rows may be neighbours: any; those whose mark is above the query's; those within their mark of the query.
ANY, MARKED_HIGHER, WITHIN_MARK = range(3)

# More rows than a table may have, and still an int32 with one added.
EVERY_ROW = (1 << 31) - 2


class Weight(NamedTuple):
    """How the k nearest distances become a KNN score."""

    k: int
    kth: bool = False  # the k-th distance, not the sum
    count_self: bool = False  # keep a query's own copy among its neighbours


class Question(NamedTuple):
    k: int
    kth: bool
    skip_copy: bool  # one exact copy of the query is not a neighbour
    lists: bool = False  # return the neighbours, not only a score
    ties: bool = False  # and with them, all rows tied with the k-th
    admits: int = ANY
    cut: float = 0.0  # a query may stop, with an upper bound, once that is below this
    effort: int = EVERY_ROW  # every query stops, with an upper bound, after about this many nearby rows
