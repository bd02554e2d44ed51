"""Running a kernel over the pairs within each neighbourhood, at a bounded cost for each row.

Nearly all of a table's rows tie as the neighbours of a row with a wildly large value, and their pairs are too many. So
of a very long list only a sample is measured. It goes by the rows' values, and so does not depend on their order.
"""

import math
from collections.abc import Callable

import numpy as np

from farflung._util.arrays import Array
from farflung._util.errors import TooLargeError
from farflung.methods.graph import Graph
from farflung.search import Neighborhoods, Searcher, members_of

_MOST_TIED_PAIRS = 2e10
_MOST_COORDINATES = 1 << 30  # compared for one row
_FEWEST_MEASURED = 2000
_DIGESTED_AT_ONCE = 1 << 18
_ODD_NUMBER = np.uint64(0x9E3779B97F4A7C15)

# From the values for samples of some lists, those lists and the samples, to the values for the lists.
Correction = Callable[[Array, Neighborhoods, Neighborhoods], Array]


def most_measured(searcher: Searcher, k: int) -> int:
    """The most distinct rows of one neighbourhood that are all measured against each other."""
    affordable = 0 if searcher.kernel_rows is None else math.isqrt(_MOST_COORDINATES // (searcher.rows.shape[1] + 8))
    return max(affordable, _FEWEST_MEASURED, 4 * k)


def among_neighbors(
    graph: Graph, searcher: Searcher, kernel: Callable[..., None], *arguments: object, correct: Correction | None = None
) -> Array:
    """A value for each query from `kernel(members, lists, start, stop, values, scratch, *arguments)`."""
    most = most_measured(searcher, graph.k)
    tied = np.concatenate(graph.map(lambda part: (lengths := part.lengths)[lengths > 64 + 4 * graph.k]))
    if (pairs := np.square(np.minimum(tied, most), dtype=float).sum()) > _MOST_TIED_PAIRS:
        raise TooLargeError(
            f"up to {tied.max():,} rows tie for a row's k-th place, as they do around a wildly large value or an "
            f"empty document, and this method would measure {pairs:.1e} pairs of them. "
            "Use knn, lof, inflo or ddpos."
        )

    def job(part: Neighborhoods) -> Array:
        lists = _sampled(searcher, part, most) if len(tied) and part.lengths.max() > most else part
        values = np.empty(len(lists.queries))
        for members, start, stop in members_of(searcher, lists):
            kernel(members, lists, start, stop, values, np.empty((2, len(members.distances))), *arguments)
        return correct(values, part, lists) if correct and lists is not part else values

    return graph.each(job)


def _sampled(searcher: Searcher, lists: Neighborhoods, most: int) -> Neighborhoods:
    """Each list cut down to `most` edges."""
    is_kept, table = np.ones(len(lists.positions), bool), searcher.tie_order
    for query in np.flatnonzero(lists.lengths > most):
        edges = slice(lists.offsets[query], lists.offsets[query + 1])
        rows = searcher.distinct.first[lists.positions[edges]]
        pieces = np.array_split(rows, 1 + len(rows) * table.shape[1] // _DIGESTED_AT_ONCE)
        lots = np.concatenate([_lots(table[some]) for some in pieces])
        is_kept[edges] = lots <= np.partition(lots, most - 1)[most - 1]
    return lists.keeping(is_kept)


def _lots(rows: Array) -> Array:
    """A number for each row that is as good as random, also for rows on a grid."""
    words = (rows.astype(np.float64) + 0.0).view(np.uint64) + np.arange(rows.shape[1], dtype=np.uint64) * _ODD_NUMBER
    for _ in range(2):
        words = (words ^ words >> 32) * _ODD_NUMBER
    return words.sum(axis=1)
