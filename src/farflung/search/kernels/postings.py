"""An inverted index of sparse rows: for each *term*, which stands for a column, the positions that have it."""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline, kernel
from farflung.search.kernels.rows import COSINE, MANHATTAN
from farflung.search.kernels.simd import (
    FLOATS,
    signed,
    unsigned,
)
from farflung.search.kernels.sparse_rows import SparseKernelRows
from farflung.search.tolerances import TRUSTED

CHUNK = 4 * FLOATS
_COMMON = 1 / 16  # a column that this share of the rows has is quicker to read whole, a vector at a time
FIRST_TILE, LARGEST_TILE = 256, 8192
_CACHED_FLOATS = 1 << 17
_END = 0xFFFFFFFF


class Postings(NamedTuple):
    metric: int
    scale: float  # brings the usual value near 1
    starts: Array  # by term: where its postings start, or -1 - its place among the common terms
    positions: Array  # each term's rise, and close with _END
    weights: Array
    common: Array  # by chunk of positions, common term, and position in the chunk
    half_sizes: Array  # by position; -inf for a row too large for float32, and NaN beyond the last
    tile: int  # positions that a block of queries goes through together


def postings_of(metric: int, rows: SparseKernelRows, terms: Array, n_terms: int, first: Array) -> Postings:
    frequencies = np.zeros(n_terms, np.int64)
    _count_terms(rows.offsets, terms, first, frequencies)
    used = np.flatnonzero(frequencies)
    is_common = frequencies[used] > _COMMON * max(len(first), CHUNK)
    common, rare = used[is_common], used[~is_common]
    ends = (frequencies[rare] + 1).cumsum()
    starts = np.zeros(n_terms, np.int64)  # an absent term points at the first _END
    starts[common], starts[rare] = -1 - np.arange(len(common)), ends
    size, chunks = 1 + int(ends.max(initial=0)), -(-len(first) // CHUNK)
    some = np.abs(rows.values[:: 1 + len(rows.values) // 1000])
    usual = float(np.median(some)) if len(some) and metric != COSINE else 0.5
    postings = Postings(
        metric,
        math.ldexp(1.0, -max(math.frexp(usual)[1], -1000)),
        starts,
        np.full(size, _END, np.uint32),
        np.empty(size, np.float32),
        aligned((chunks, len(common), CHUNK), np.float32),
        np.full(chunks * CHUNK, np.nan, np.float32),
        int(np.clip(_CACHED_FLOATS // (len(common) + 1), FIRST_TILE, LARGEST_TILE)) // CHUNK * CHUNK,
    )
    _fill(postings, rows, terms, first)
    return postings


@kernel
def _count_terms(offsets: Array, terms: Array, first: Array, frequencies: Array) -> None:
    for row in first:
        for entry in range(unsigned(offsets[row]), unsigned(offsets[row + 1])):
            frequencies[terms[entry]] += 1


@inline
def half_size_of(postings: Postings, rows: SparseKernelRows, row: int) -> float:
    if postings.metric == COSINE:
        return 0.5
    size = 0.0
    for entry in range(unsigned(rows.offsets[row]), unsigned(rows.offsets[row + 1])):
        value = rows.values[entry] * postings.scale
        size += abs(value) if postings.metric == MANHATTAN else value * value
    return size / 2 if size < TRUSTED else -np.inf


@kernel
def _fill(postings: Postings, rows: SparseKernelRows, terms: Array, first: Array) -> None:
    """From the last position down, which moves each of `starts` from its term's end to its start."""
    for position in range(len(first) - 1, -1, -1):
        row = signed(first[position])
        postings.half_sizes[position] = half_size = half_size_of(postings, rows, row)
        scale = postings.scale if half_size >= 0 else 0.0
        for entry in range(unsigned(rows.offsets[row]), unsigned(rows.offsets[row + 1])):
            slot, weight = postings.starts[terms[entry]] - 1, rows.values[entry] * scale
            if slot < 0:
                postings.common[position // CHUNK, -2 - slot, position % CHUNK] = weight
            else:
                postings.starts[terms[entry]], postings.positions[slot], postings.weights[slot] = slot, position, weight


@kernel
def top_weights(postings: Postings, terms: Array, top: Array, floors: Array, sums: Array) -> None:
    """For each of some terms, the least of its `len(top)` highest weights, and their sum without the highest.

    The weights must be positive. With `top` one longer than k, any row with the term has k others that weigh as much.
    """
    for term in terms:
        for slot in range(len(top)):
            top[slot] = 0
        cursor = postings.starts[term]
        if cursor < 0:
            for chunk in range(len(postings.common)):
                for lane in range(CHUNK):
                    _keep_if_high(top, postings.common[chunk, -1 - cursor, lane])
        while cursor >= 0 and postings.positions[cursor] != _END:
            _keep_if_high(top, postings.weights[cursor])
            cursor += 1
        floors[term], sums[term] = top[len(top) - 1], 0.0
        for slot in range(1, len(top)):
            sums[term] += top[slot]


@inline
def _keep_if_high(top: Array, weight: float) -> None:
    slot = len(top) - 1
    if weight > top[slot]:
        while slot and top[slot - 1] < weight:
            top[slot], slot = top[slot - 1], slot - 1
        top[slot] = weight


@kernel
def largest_products(rows: SparseKernelRows, terms: Array, chosen: Array, factors: Array, products: Array) -> None:
    """For each chosen row, the largest product of one of its values and that term's factor."""
    for slot in range(len(chosen)):
        largest = 0.0
        for entry in range(unsigned(rows.offsets[chosen[slot]]), unsigned(rows.offsets[chosen[slot] + 1])):
            largest = max(largest, rows.values[entry] * factors[terms[entry]])
        products[slot] = largest
