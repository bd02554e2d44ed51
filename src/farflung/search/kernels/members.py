"""Distances between the members of one neighbourhood, for methods' kernels.

They are worked out one member at a time, so even a huge neighbourhood of tied rows needs no square matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline
from farflung.search.kernels.rows import COSINE, EUCLIDEAN, KernelRows, add_gaps, coordinate
from farflung.search.kernels.simd import DOUBLES, load, repeat, signed, square_root, store, unsigned, where
from farflung.search.kernels.sparse_rows import NO_SPARSE_ROWS, SparseKernelRows, sparse_distance
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.tolerances import COSINE_NOISE, LEAST_SAFE_GAP, MOST_SAFE_GAP

_MOST_INSERTED = 128


class Members(NamedTuple):
    metric: int
    rows: KernelRows
    first: Array
    given: Array  # under a general metric, one neighbourhood's distances, by edge; otherwise empty
    edges: Array  # the open neighbourhood's edges, in an order that does not depend on the table's
    columns: Array  # its coordinates
    distances: Array  # from one member to each
    sparse: SparseKernelRows = NO_SPARSE_ROWS  # if there are any, `rows` only put tied members in order


def member_space(metric: int, rows: KernelRows, first: Array, most: int, given: Array | None = None) -> Members:
    """Room for neighbourhoods of up to `most` distinct rows."""
    lanes = most + -most % DOUBLES
    return Members(
        metric,
        rows,
        first,
        np.empty((0, 0)) if given is None else given,
        np.empty(most, np.uint64),
        aligned((rows.width if given is None else 0, lanes), np.float64),
        aligned((lanes,), np.float64),
    )


@inline
def _comes_first(members: Members, this: int, that: int) -> bool:
    for column in range(members.rows.width):
        gap = coordinate(members.rows, members.first[this], column) - coordinate(
            members.rows, members.first[that], column
        )
        if gap:
            return gap < 0
    return False


@inline
def open_members(members: Members, lists: Neighborhoods, query: int) -> tuple[int, float]:
    """Load a query's members, nearest first and ties by their coordinates. Return their number and a safe unit."""
    start, edges = lists.offsets[query], members.edges
    size = lists.offsets[query + 1] - start
    for member in range(size):
        edges[member] = start + member
    gap = size // 3 if size > _MOST_INSERTED else 1  # Shell's sort, for the many rows that tie around a wild one
    while gap:
        for member in range(gap, size):
            edge, place = edges[member], member
            while place >= gap and lists.distances[edges[place - gap]] == lists.distances[edge]:
                if not _comes_first(members, lists.positions[edge], lists.positions[edges[place - gap]]):
                    break
                edges[place] = edges[place - gap]
                place -= gap
            edges[place] = edge
        gap = (gap * 3 // 7) | 1 if gap > 1 else 0
    extent = 0.0
    for member in range(size):
        row = members.first[unsigned(lists.positions[edges[member]])]
        for column in range(len(members.columns)):
            members.columns[column, member] = coordinate(members.rows, row, column)
            extent = max(extent, abs(members.columns[column, member] - members.columns[column, 0]))
    if members.metric != EUCLIDEAN or LEAST_SAFE_GAP < extent < MOST_SAFE_GAP:
        return size, 1.0
    return size, math.ldexp(1.0, -max(math.frexp(extent)[1], -1000))


@inline
def measure_from(members: Members, lists: Neighborhoods, query: int, member: int, count: int, unit: float) -> None:
    """Fill `members.distances` from one member to the first `count`."""
    if len(members.given):
        start = unsigned(lists.offsets[query])
        for other in range(count):
            members.distances[other] = members.given[members.edges[member] - start, members.edges[other] - start]
        return
    if len(members.sparse.offsets):
        row = signed(members.first[lists.positions[members.edges[member]]])
        for other in range(count):
            theirs = signed(members.first[lists.positions[members.edges[other]]])
            members.distances[other] = sparse_distance(members.metric, members.sparse, row, members.sparse, theirs)
        return
    for other in range(0, count, DOUBLES):
        sums = repeat(0.0, DOUBLES)
        for column in range(len(members.columns)):
            gaps = load(members.columns, (column, other), DOUBLES) - members.columns[column, member]
            sums = add_gaps(members.metric, sums, gaps * unit)
        if members.metric == EUCLIDEAN:
            sums = square_root(sums) * (1 / unit)
        elif members.metric == COSINE:
            sums = where(sums > 2 * COSINE_NOISE, sums * 0.5, 0)
        store(members.distances, (other,), sums)
