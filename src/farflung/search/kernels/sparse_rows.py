"""Sparse rows as kernels read them, their order, and the exact distance between two of them."""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
from farflung._util.sparse import SparseRows
from farflung.search.kernels.rows import COSINE, MANHATTAN, rescaling
from farflung.search.kernels.simd import signed, unsigned
from farflung.search.tolerances import COSINE_NOISE


class SparseKernelRows(NamedTuple):
    offsets: Array
    columns: Array
    stored: Array
    values: Array  # the stored ones, brought to length 1 under cosine


NO_SPARSE_ROWS = SparseKernelRows(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0), np.empty(0))


def as_sparse_kernel_rows(table: Array | SparseRows, metric: int) -> SparseKernelRows:
    rows = table if isinstance(table, SparseRows) else SparseRows.of(table)
    values = rows.values
    if metric == COSINE:
        _to_length_one(rows.offsets, rows.values, values := np.empty(len(values)))
    return SparseKernelRows(rows.offsets, rows.columns, rows.values, values)


@kernel
def _to_length_one(offsets: Array, stored: Array, values: Array) -> None:
    for row in range(len(offsets) - 1):
        start, stop = unsigned(offsets[row]), unsigned(offsets[row + 1])
        unit = 1.0
        for attempt in range(2):
            squares = 0.0
            for entry in range(start, stop):
                squares += (stored[entry] * unit) ** 2
            if attempt or rescaling(squares) == 1:
                break
            unit = rescaling(squares)
        factor = 1 / math.sqrt(squares)
        for entry in range(start, stop):
            values[entry] = stored[entry] * unit * factor


@inline
def _added_gaps(
    metric: int, these: SparseKernelRows, this: int, those: SparseKernelRows, that: int, unit: float
) -> float:
    """Column by column, so that the two rows may change places."""
    mine, my_end = these.offsets[this], these.offsets[this + 1]
    theirs, their_end = those.offsets[that], those.offsets[that + 1]
    added = 0.0
    while mine < my_end and theirs < their_end:
        left, right = these.columns[unsigned(mine)], those.columns[unsigned(theirs)]
        gap = these.values[unsigned(mine)] * (left <= right) - those.values[unsigned(theirs)] * (right <= left)
        added += abs(gap) if metric == MANHATTAN else (gap * unit) ** 2
        mine += left <= right
        theirs += right <= left
    for entry in range(unsigned(mine), unsigned(my_end)):
        added += abs(these.values[entry]) if metric == MANHATTAN else (these.values[entry] * unit) ** 2
    for entry in range(unsigned(theirs), unsigned(their_end)):
        added += abs(those.values[entry]) if metric == MANHATTAN else (those.values[entry] * unit) ** 2
    return added


@inline
def _product(these: SparseKernelRows, this: int, those: SparseKernelRows, that: int) -> float:
    mine, my_end = these.offsets[this], these.offsets[this + 1]
    theirs, their_end = those.offsets[that], those.offsets[that + 1]
    product = 0.0
    while mine < my_end and theirs < their_end:
        left, right = these.columns[unsigned(mine)], those.columns[unsigned(theirs)]
        product += these.values[unsigned(mine)] * those.values[unsigned(theirs)] * (left == right)
        mine += left <= right
        theirs += right <= left
    return product


@inline
def sparse_distance(metric: int, these: SparseKernelRows, this: int, those: SparseKernelRows, that: int) -> float:
    """Under cosine, rows that share no column lie exactly 1 apart, and two empty rows are copies."""
    if metric == COSINE:
        product = _product(these, this, those, that)
        if product < 0.9:  # nearer than that, the subtraction would lose digits
            entries = these.offsets[this + 1] - these.offsets[this] + those.offsets[that + 1] - those.offsets[that]
            return 1 - product if entries else 0.0
    added = _added_gaps(metric, these, this, those, that, 1.0)
    if metric == COSINE:
        return added / 2 if added > 2 * COSINE_NOISE else 0.0
    if metric == MANHATTAN:
        return added
    unit = rescaling(added)
    return math.sqrt(added if unit == 1 else _added_gaps(metric, these, this, those, that, unit)) / unit


@kernel
def sparse_distances(
    metric: int, these: SparseKernelRows, those: SparseKernelRows, chosen: Array, distances: Array
) -> None:
    for this in range(len(distances)):
        for slot in range(len(chosen)):
            distances[this, slot] = sparse_distance(metric, these, this, those, signed(chosen[slot]))


@inline
def _compare(these: SparseKernelRows, this: int, those: SparseKernelRows, that: int) -> float:
    """The first gap between two rows' coordinates, or else between their stored values. It is 0 for copies."""
    mine, my_end = these.offsets[this], these.offsets[this + 1]
    theirs, their_end = those.offsets[that], those.offsets[that + 1]
    stored_gap = 0.0
    while mine < my_end or theirs < their_end:
        if theirs == their_end or (mine < my_end and these.columns[mine] < those.columns[theirs]):
            return these.stored[mine]
        if mine == my_end or those.columns[theirs] < these.columns[mine]:
            return -those.stored[theirs]
        if these.values[mine] != those.values[theirs]:
            return these.values[mine] - those.values[theirs]
        if stored_gap == 0:
            stored_gap = these.stored[mine] - those.stored[theirs]
        mine, theirs = mine + 1, theirs + 1
    return stored_gap


@kernel
def rank_rows(rows: SparseKernelRows, order: Array, spare: Array, ranks: Array) -> None:
    """Each row's place among the distinct rows, in the order of their coordinates. `order` starts as 0, 1, 2, ..."""
    count, run = len(order), 1
    while run < count:
        for start in range(0, count, 2 * run):
            middle, stop = min(start + run, count), min(start + 2 * run, count)
            left, right = start, middle
            for slot in range(start, stop):
                if right == stop or (left < middle and _compare(rows, order[left], rows, order[right]) <= 0):
                    spare[slot], left = order[left], left + 1
                else:
                    spare[slot], right = order[right], right + 1
        for slot in range(count):
            order[slot] = spare[slot]
        run *= 2
    rank = 0
    for slot in range(count):
        rank += slot > 0 and _compare(rows, order[slot - 1], rows, order[slot]) != 0
        ranks[order[slot]] = rank


@kernel
def find_copies(queries: SparseKernelRows, rows: SparseKernelRows, first: Array, by_rank: Array, found: Array) -> None:
    """The position of each query's exact copy, or -1. `by_rank` has the positions in the order of `rank_rows`."""
    for query in range(len(found)):
        low, high, found[query] = 0, len(by_rank), -1
        while low < high:
            middle = (low + high) // 2
            gap = _compare(queries, query, rows, signed(first[by_rank[middle]]))
            if gap == 0:
                found[query] = by_rank[middle]
                break
            low, high = (low, middle) if gap < 0 else (middle + 1, high)
