"""Rows as kernels read them, and the exact distance between two of them.

Rows reach a kernel as read-only bytes, so one compiled kernel serves float32 and float64, writable or mapped,
without a copy. Every distance that decides anything comes from `distance`, which is symmetric to the bit.
"""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung._util.errors import RowError
from farflung._util.jit import inline, kernel
from farflung._util.threads import in_chunks
from farflung.search.kernels.simd import (
    DOUBLES,
    Vec,
    convert,
    higher_of,
    highest,
    load_as,
    magnitude,
    number_as,
    repeat,
    total,
)
from farflung.search.tolerances import COSINE_NOISE, LEAST_SAFE_SQUARES, MOST_SAFE_SQUARES

EUCLIDEAN, COSINE, MANHATTAN, CHEBYSHEV = range(4)

_NO_FACTORS = np.empty(0)


class KernelRows(NamedTuple):
    data: Array  # the bytes of a C-ordered table
    width: int
    single: bool  # float32, not float64
    factors: Array  # under cosine, what brings each row to length 1; otherwise empty


def as_kernel_rows(table: Array, metric: int = EUCLIDEAN, threads: int = 1, chosen: Array | None = None) -> KernelRows:
    """A table, ready for the kernels. With `chosen`, only those rows will be read."""
    data = table.view(np.uint8)
    data.flags.writeable = False
    rows = KernelRows(data, table.shape[1], table.itemsize == 4, _NO_FACTORS)
    if metric != COSINE:
        return rows
    factors = np.empty(len(table))
    wanted = np.arange(len(table)) if chosen is None else chosen.astype(np.int64)
    in_chunks(lambda a, b: _inverse_lengths(rows, wanted[a:b], factors), len(wanted), threads, grain_for(rows))
    if not (usable := factors[wanted] < np.inf).all():
        raise RowError(int(wanted[usable.argmin()]), "is all zeros, so it has no direction for the cosine metric")
    return rows._replace(factors=factors)


def grain_for(rows: KernelRows) -> int:
    """How many rows make one light pass worth handing to a thread."""
    return 1 + (1 << 17) // (rows.width + 8)


@inline
def stored_values(rows: KernelRows, row: int, column: int) -> Vec:
    """Eight stored values from `column` on, as float64, with zeros past the end of the row."""
    if rows.single:
        return convert(load_as(rows.data, (row, 4 * column), np.float32, rows.width - column), np.float64)
    return load_as(rows.data, (row, 8 * column), np.float64, rows.width - column)


@inline
def coordinates(rows: KernelRows, row: int, column: int) -> Vec:
    """Eight coordinates from `column` on: the stored values, brought to length 1 under cosine."""
    stored = stored_values(rows, row, column)
    return stored * rows.factors[row] if len(rows.factors) else stored


@inline
def coordinate(rows: KernelRows, row: int, column: int) -> float:
    if rows.single:
        stored = np.float64(number_as(rows.data, (row, 4 * column), np.float32))
    else:
        stored = number_as(rows.data, (row, 8 * column), np.float64)
    return stored * rows.factors[row] if len(rows.factors) else stored


@inline
def are_copies(these: KernelRows, this: int, those: KernelRows, that: int) -> bool:
    for column in range(0, these.width, DOUBLES):
        if highest(magnitude(stored_values(these, this, column) - stored_values(those, that, column))) > 0:
            return False
    return True


@inline
def rescaling(squares: float) -> float:
    """A power of two that brings a sum of squares back from overflow or underflow, or 1 if it is safe."""
    return 1.0 if LEAST_SAFE_SQUARES < squares < MOST_SAFE_SQUARES else 2.0**-600 if squares > 1 else 2.0**600


@kernel
def _inverse_lengths(rows: KernelRows, chosen: Array, factors: Array) -> None:
    for row in chosen:
        unit = 1.0
        for _ in range(2):
            sums = repeat(0.0, DOUBLES)
            for column in range(0, rows.width, DOUBLES):
                values = stored_values(rows, row, column) * unit
                sums += values * values
            factors[row] = unit / math.sqrt(total(sums))
            unit = rescaling(total(sums))
            if unit == 1:
                break


@inline
def add_gaps(metric: int, sums: Vec, gaps: Vec) -> Vec:
    if metric <= COSINE:
        return sums + gaps * gaps
    return sums + magnitude(gaps) if metric == MANHATTAN else higher_of(magnitude(gaps), sums)


@inline
def distance(metric: int, these: KernelRows, this: int, those: KernelRows, that: int) -> float:
    sums = repeat(0.0, DOUBLES)
    for column in range(0, these.width, DOUBLES):
        sums = add_gaps(metric, sums, coordinates(these, this, column) - coordinates(those, that, column))
    if metric == CHEBYSHEV:
        return highest(sums)
    result = total(sums)
    if metric == MANHATTAN:
        return result
    if metric == COSINE:
        return result / 2 if result > 2 * COSINE_NOISE else 0.0
    unit = rescaling(result)
    if unit == 1:
        return math.sqrt(result)
    sums = repeat(0.0, DOUBLES)
    for column in range(0, these.width, DOUBLES):
        gaps = (stored_values(these, this, column) - stored_values(those, that, column)) * unit
        sums += gaps * gaps
    return math.sqrt(total(sums)) / unit
