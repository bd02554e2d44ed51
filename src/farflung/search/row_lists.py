"""Neighbour lists by row number, with every copy spelled out, as other libraries have them."""

import numpy as np

from farflung._util.arrays import Array, ranges, require_memory
from farflung.search.distinct import DistinctRows
from farflung.search.neighborhoods import Neighborhoods


def row_lists(
    distinct: DistinctRows, parts: list[Neighborhoods], k: int | None, of_training: bool
) -> tuple[Array, Array, Array]:
    """The offsets, rows and distances of each list's first `k` rows, or of all.

    Lists `of_training` are by position. Each row of the table then gets one, in which it is not itself.
    """
    if not parts:
        return np.zeros(1, np.int64), np.empty(0, np.int64), np.empty(0)
    lists = Neighborhoods.joined(parts)
    if len(tied := np.flatnonzero(lists.distances[1:] == lists.distances[:-1])):  # by row, whichever searcher ran
        order, tied = np.arange(len(lists.positions)), np.union1d(tied, tied + 1)
        owners = np.searchsorted(lists.offsets, tied, "right")
        order[tied] = tied[np.lexsort((distinct.first[lists.positions[tied]], lists.distances[tied], owners))]
        lists = Neighborhoods(lists.queries, lists.offsets, *(values[order] for values in lists[2:]))
    list_of = np.argsort(lists.queries)[distinct.position if of_training else slice(None)]
    lengths = lists.sizes()[list_of] if k is None else np.full(len(list_of), k)
    advice = "Pass `ties=False`." if k is None else "Ask for fewer."
    require_memory(60.0 * lengths.sum(), f"A list of {lengths.sum():,} neighbours", advice)

    # Number the neighbours of all lists, copy by copy, then find the edge and the copy for each entry.
    ends = lists.copies.cumsum()
    starts = np.append(0, ends)[lists.offsets[list_of]]
    entries = ranges(starts, starts + lengths)
    edges = np.searchsorted(ends, entries, "right")
    grouped, targets = np.argsort(distinct.position, kind="stable"), lists.positions[edges]
    slots = (distinct.counts.cumsum() - distinct.counts)[targets] + entries - (ends - lists.copies)[edges]
    if of_training:
        owners = np.repeat(np.arange(distinct.n_rows), lengths)
        slots += (targets == distinct.position[owners]) & (grouped[slots] >= owners)
    return np.append(0, lengths.cumsum()), grouped[slots], lists.distances[edges]
