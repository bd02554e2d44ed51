"""Distances from blocks of 64 queries to given rows. Each row is fetched once for all in a block that want it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline, kernel
from farflung.search.kernels.prefetch import prefetch
from farflung.search.kernels.rows import COSINE, KernelRows, coordinates, distance
from farflung.search.kernels.simd import (
    DOUBLES,
    Vec,
    bit_count,
    convert,
    first_bit,
    load,
    load_as,
    multiply_add,
    repeat,
    store,
    total,
    unsigned,
    without_first_bit,
)
from farflung.search.tolerances import COSINE_NOISE, LEAST_SAFE_SQUARES, MOST_SAFE_SQUARES

BLOCK = 64
_PANEL = 8 * DOUBLES  # columns
_NARROWEST_IN_PANELS = 24
_PAIRS_IN_HAND = 1024
_CACHE_LINE = 64


class Pairs(NamedTuple):
    """An entry pairs a position with query `BLOCK * block + bit` for each bit of its mask, the lowest first."""

    blocks: Array
    positions: Array
    masks: Array

    def only(self, entries: slice) -> Pairs:
        return Pairs(*(values[entries] for values in self))

    def listed(self) -> tuple[Array, Array]:
        """Each pair's query and position."""
        entries, bits = np.divmod(np.flatnonzero(np.unpackbits(self.masks.view(np.uint8), bitorder="little")), BLOCK)
        return self.blocks[entries].astype(np.int64) * BLOCK + bits, self.positions[entries]


class Workspace(NamedTuple):
    panels: Array  # [panel, query, column]: a block's coordinates, unless the rows are measured one by one
    sums: Array  # a vector for each pair in hand


def workspace(metric: int, width: int) -> Workspace:
    count = -(-width // _PANEL) if metric <= COSINE and width >= _NARROWEST_IN_PANELS else 0
    return Workspace(
        aligned((count, BLOCK, _PANEL), np.float64), aligned((_PAIRS_IN_HAND * bool(count), DOUBLES), np.float64)
    )


@inline
def _part_of(rows: KernelRows, row: int, column: int) -> Vec:
    return coordinates(rows, row, column) if column < rows.width else repeat(0.0, DOUBLES)


def _eight_of(part: Callable[[KernelRows, int, int], Vec]) -> Callable[..., tuple[Vec, ...]]:
    @inline
    def read(rows: KernelRows, row: int, column: int, factor: float) -> tuple[Vec, ...]:
        return (
            part(rows, row, column) * factor, part(rows, row, column + 8) * factor,
            part(rows, row, column + 16) * factor, part(rows, row, column + 24) * factor,
            part(rows, row, column + 32) * factor, part(rows, row, column + 40) * factor,
            part(rows, row, column + 48) * factor, part(rows, row, column + 56) * factor,
        )  # fmt: skip

    return read


@inline
def _whole_doubles(rows: KernelRows, row: int, column: int) -> Vec:
    return load_as(rows.data, (row, 8 * column), np.float64, DOUBLES)


@inline
def _whole_singles(rows: KernelRows, row: int, column: int) -> Vec:
    return convert(load_as(rows.data, (row, 4 * column), np.float32, DOUBLES), np.float64)


_doubles, _singles, _last_panel = map(_eight_of, (_whole_doubles, _whole_singles, _part_of))


@inline
def _add_square(sums: Vec, panel: Array, slot: int, column: int, values: Vec) -> Vec:
    gaps = load(panel, (slot, column), DOUBLES) - values
    return multiply_add(gaps, gaps, sums)


@inline
def _add_panel(panel: Array, mask: int, rows: KernelRows, row: int, column: int, sums: Array, pair: int) -> int:
    """Add the squared gaps in a panel's columns, between a row and the queries in `mask`, to `sums` from `pair` on."""
    if column + _PANEL <= rows.width and not rows.single:  # without a branch or a mask for each vector
        a, b, c, d, e, f, g, h = _doubles(rows, row, column, rows.factors[row] if len(rows.factors) else 1.0)
    elif column + _PANEL <= rows.width:
        a, b, c, d, e, f, g, h = _singles(rows, row, column, rows.factors[row] if len(rows.factors) else 1.0)
    else:
        a, b, c, d, e, f, g, h = _last_panel(rows, row, column, 1.0)
    while mask:
        slot, mask = unsigned(first_bit(mask)), without_first_bit(mask)
        even, odd = load(sums, (pair, 0), DOUBLES), repeat(0.0, DOUBLES)
        even, odd = _add_square(even, panel, slot, 0, a), _add_square(odd, panel, slot, 8, b)
        even, odd = _add_square(even, panel, slot, 16, c), _add_square(odd, panel, slot, 24, d)
        even, odd = _add_square(even, panel, slot, 32, e), _add_square(odd, panel, slot, 40, f)
        even, odd = _add_square(even, panel, slot, 48, g), _add_square(odd, panel, slot, 56, h)
        store(sums, (pair, 0), even + odd)
        pair += 1
    return pair


@inline
def _add_panels(space: Workspace, rows: KernelRows, first: Array, pairs: Pairs, start: int, stop: int) -> None:
    """A panel of the block stays in the fastest cache while the entries' rows pass by."""
    size = _PANEL * (4 if rows.single else 8)
    for number in range(len(space.panels)):
        pair, coming = 0, (number + 1) % len(space.panels) * size
        for entry in range(start, stop):
            row = first[pairs.positions[entry if coming else min(entry + stop - start, len(pairs.masks) - 1)]]
            for line in range(8 * _PANEL // _CACHE_LINE + 1):  # a panel of a row may straddle one more
                prefetch(rows.data, row, coming + line * _CACHE_LINE)
            row = first[unsigned(pairs.positions[entry])]
            pair = _add_panel(space.panels[number], pairs.masks[entry], rows, row, number * _PANEL, space.sums, pair)


@kernel
def pair_distances(
    metric: int, queries: KernelRows, rows: KernelRows, first: Array, pairs: Pairs, space: Workspace, distances: Array
) -> int:
    """Return their number. They are symmetric to the bit, but may differ from the search's in the last one."""
    least = 2 * COSINE_NOISE if metric == COSINE else LEAST_SAFE_SQUARES
    start = end = 0
    while start < len(pairs.masks):
        block, stop, count = pairs.blocks[start], start, 0
        while stop < len(pairs.masks) and pairs.blocks[stop] == block and count + BLOCK <= _PAIRS_IN_HAND:
            count, stop = count + bit_count(pairs.masks[stop]), stop + 1
        if start == 0 or pairs.blocks[start - 1] != block:
            for slot in range(min(BLOCK, len(queries.data) - BLOCK * block)):
                for column in range(0, _PANEL * len(space.panels), DOUBLES):
                    values = _part_of(queries, BLOCK * block + slot, column)
                    store(space.panels, (column // _PANEL, slot, column % _PANEL), values)
        _add_panels(space, rows, first, pairs, start, stop)
        pair = 0
        for entry in range(start, stop):
            mask, row = pairs.masks[entry], first[unsigned(pairs.positions[entry])]
            while mask:
                squares = 0.0
                if len(space.panels):
                    squares = total(load(space.sums, (pair, 0), DOUBLES))
                    store(space.sums, (pair, 0), repeat(0.0, DOUBLES))
                if least < squares < MOST_SAFE_SQUARES:
                    length = squares / 2 if metric == COSINE else math.sqrt(squares)
                else:
                    length = distance(metric, queries, BLOCK * block + first_bit(mask), rows, row)
                distances[unsigned(end + pair)], mask, pair = length, without_first_bit(mask), pair + 1
        start, end = stop, end + count
    return end
