"""The filter: low-precision copies of the rows, 64 to a tile, and fast estimates of distances to them.

The filter works in its own units: distances times `scale`, and squared under Euclidean and cosine. With D the true
value in those units and x, q a row and a query relative to the centre of the row's leaf, an estimate is within

    relative * D + absolute * size(q) + floor

of D, where size(q) is |q|² (or the sum of |q| for the other metrics). The row's own size drops out because
|x| <= |q| + distance. So a huge value blurs no leaf but its own, and an offset blurs none.

Narrow rows are float32 and are subtracted. Each coordinate is off by at most u = 2^-24 of itself, so the distance is
off by u(2|q| + distance), and summing adds a share of about width * u. Squaring uses 2ab <= 2^-16 a² + 2^16 b².

Wide rows under Euclidean and cosine are int16, each scaled to length 32,000, and are multiplied, twice as many to an
instruction. Rounding moves a row by at most e = sqrt(width) / 64,000 of its length, so |x|² + |q|² - 2 x·q is off by
at most (4e + 2e²)|x||q| <= (2e + e²)(3|q|² + D).

Overflow gives infinity or NaN. Limits and sizes beyond TRUSTED count as infinite, and NaN passes the filter.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned, evenly_spaced
from farflung._util.jit import inline, kernel
from farflung._util.threads import in_chunks
from farflung.search.kernels.rows import COSINE, EUCLIDEAN, MANHATTAN, KernelRows, coordinates
from farflung.search.kernels.simd import (
    DOUBLES,
    Vec,
    add_pair_products,
    convert,
    has_wide_registers,
    higher_of,
    load,
    lower_of,
    magnitude,
    multiply_add,
    reinterpret,
    repeat,
    square_root,
    store,
    total,
)
from farflung.search.tolerances import (
    COSINE_NOISE,
    FLOAT32_ROUNDINGS,
    FLOAT32_UNDERFLOW,
    LEAST_FLOAT32_SIZE,
    MARGIN,
    TRUSTED,
)
from farflung.search.tree.boxes import padded
from farflung.search.tree.build import LEAF, Tree

TILE = 64

# The lanes whose running sums, for four queries at once, fit in the processor's registers.
_STRIP = 64 if has_wide_registers() else 16
_WIDEST_SUBTRACTED = 11
_INTEGER_LENGTH = 32000.0


class Quantizer(NamedTuple):
    """How rows are brought to low precision: the filter's units, and its error."""

    metric: int
    scale: float
    stretch: float  # what `as_distances` gives for a true distance of 1
    multiplied: bool  # int16 products, not float32 differences
    words: int  # the 32-bit words of a row; a multiplied row has its size and its step after them
    relative: float
    absolute: float
    floor: float


class Tiles(NamedTuple):
    words: Array  # [tile, word, row]
    starts: Array  # each leaf's first tile
    centres: Array  # each leaf's centre


def quantizer_for(metric: int, width: int, tree: Tree, boxes: Array) -> Quantizer:
    # The size of a typical leaf becomes 1, which leaves float32 room for far smaller and far larger distances.
    leaves = np.flatnonzero(tree.nodes["column"] == LEAF)
    sampled = boxes[leaves[evenly_spaced(len(leaves), 15)]]
    sides = sorted(side for side in (sampled[:, 1] - sampled[:, 0]).max(axis=1).tolist() if side > 0) or [1.0]
    scale = 2.0 ** -max(math.frexp(sides[len(sides) // 2])[1], -50 if metric == COSINE else -1000)
    stretch = 2 * scale**2 if metric == COSINE else scale
    floor = FLOAT32_UNDERFLOW + (4 * COSINE_NOISE * scale**2 if metric == COSINE else 0)
    multiplied = metric <= COSINE and width > _WIDEST_SUBTRACTED
    summing = (width + 16) * 2.0**-23
    if multiplied:
        moved = math.sqrt(width) / (2 * _INTEGER_LENGTH)
        relative = 2 * moved + moved**2 + FLOAT32_ROUNDINGS
        absolute = 3 * relative
    elif metric <= COSINE:
        relative, absolute = summing + 2.0**-15, 2.0**-29
    else:
        relative, absolute = summing, 2.0**-22
    words = (width + 1) // 2 if multiplied else width
    return Quantizer(metric, scale, stretch, multiplied, words, relative, absolute, floor)


@inline
def to_filter_units(quantizer: Quantizer, distance: float) -> float:
    scaled = distance * quantizer.stretch
    return scaled * scaled if quantizer.metric == EUCLIDEAN else scaled


@inline
def as_distances(quantizer: Quantizer, values: Vec) -> Vec:
    """From the filter's units to a multiple of the true distances."""
    return square_root(values) if quantizer.metric == EUCLIDEAN else values


@inline
def error_for(quantizer: Quantizer, size: float) -> float:
    """The absolute error of a query's estimates in a leaf, from what `round_row` returned."""
    return size * quantizer.absolute + quantizer.floor if size < TRUSTED else np.inf


@inline
def upper_bounds(quantizer: Quantizer, values: Vec, error: float) -> Vec:
    """The most that some estimates can truly be."""
    return lower_of((values + error) * np.float32(1 / (1 - quantizer.relative) * MARGIN), np.inf)


def rounding_space(count: int, width: int) -> Array:
    """Room for `count` results of `round_row`."""
    return aligned((count, padded(width) + DOUBLES), np.float32)


@inline
def round_row(
    quantizer: Quantizer, rows: KernelRows, row: int, centres: Array, leaf: int, rounded: Array, slot: int
) -> float:
    """Write a row, relative to a leaf's centre, in low precision to `rounded[slot]`, and return its size."""
    sizes = repeat(0.0, DOUBLES)
    for column in range(0, rows.width, DOUBLES):
        values = (coordinates(rows, row, column) - load(centres, (leaf, column), DOUBLES)) * quantizer.scale
        sizes = multiply_add(values, values, sizes) if quantizer.metric <= COSINE else sizes + magnitude(values)
        if not quantizer.multiplied:
            store(rounded, (slot, column), convert(values, np.float32))
    size = total(sizes)
    if quantizer.multiplied:
        step = math.sqrt(max(size, LEAST_FLOAT32_SIZE)) / _INTEGER_LENGTH
        factor = quantizer.scale / step
        for column in range(0, rows.width, DOUBLES):
            values = (coordinates(rows, row, column) - load(centres, (leaf, column), DOUBLES)) * factor
            values = lower_of(higher_of(values, -_INTEGER_LENGTH), _INTEGER_LENGTH)
            store(rounded, (slot, column // 2), convert(values, np.int16))
        rounded[slot, quantizer.words], rounded[slot, quantizer.words + 1] = size, step
    return size


def pack_tiles(quantizer: Quantizer, tree: Tree, rows: KernelRows, threads: int) -> Tiles:
    leaves = np.flatnonzero(tree.nodes["column"] == LEAF)
    edges = np.append(tree.nodes["start"][leaves].astype(np.int64), len(tree.first))
    starts = np.zeros(len(edges), np.int64)
    np.cumsum((np.diff(edges) + TILE - 1) // TILE, out=starts[1:])
    tiles = Tiles(
        aligned((starts[-1], quantizer.words + 2 * quantizer.multiplied, TILE), np.float32),
        starts,
        aligned((len(leaves), padded(rows.width)), np.float64),
    )

    def pack(start: int, stop: int) -> None:
        _pack(quantizer, rows, tree.first, edges, start, stop, rounding_space(TILE, rows.width), tiles)

    in_chunks(pack, len(leaves), threads, 1 + len(leaves) * 4096 // (len(tree.first) * (1 + rows.width // 16)))
    return tiles


@kernel
def _pack(
    quantizer: Quantizer,
    rows: KernelRows,
    first: Array,
    edges: Array,
    start: int,
    stop: int,
    rounded: Array,
    tiles: Tiles,
) -> None:
    for leaf in range(start, stop):
        begin, end = edges[leaf], edges[leaf + 1]
        if begin == end:
            continue
        for column in range(0, rows.width, DOUBLES):
            # The median of three rows: one wild value cannot move it.
            a, b = coordinates(rows, first[begin], column), coordinates(rows, first[end - 1], column)
            c = coordinates(rows, first[(begin + end) // 2], column)
            store(tiles.centres, (leaf, column), higher_of(lower_of(a, b), lower_of(higher_of(a, b), c)))
        for tile in range(tiles.starts[leaf], tiles.starts[leaf + 1]):
            count = min(TILE, end - begin)
            for slot in range(count):
                round_row(quantizer, rows, first[begin + slot], tiles.centres, leaf, rounded, slot)
            for word in range(tiles.words.shape[1]):
                for slot in range(count):
                    tiles.words[tile, word, slot] = rounded[slot, word]
            begin += TILE


@inline
def _add_squares(sums: Vec, tile: Vec, query: Vec) -> Vec:
    gaps = tile - query
    return multiply_add(gaps, gaps, sums)


@inline
def _add_gaps(sums: Vec, tile: Vec, query: Vec) -> Vec:
    return sums + magnitude(tile - query)


@inline
def _keep_widest_gap(sums: Vec, tile: Vec, query: Vec) -> Vec:
    return higher_of(magnitude(tile - query), sums)


def _tile_loop(add: Callable[[Vec, Vec, Vec], Vec]) -> Callable[..., None]:
    """The loop over a tile's words for one way of adding them up. Four queries share each load."""

    @inline
    def run(tile: Array, words: int, rounded: Array, queries: Array, count: int, sums: Array) -> None:
        for strip in range(0, TILE, _STRIP):
            for slot in range(0, count - 3, 4):
                a, b, c, d = queries[slot], queries[slot + 1], queries[slot + 2], queries[slot + 3]
                sums_a = sums_b = sums_c = sums_d = repeat(np.float32(0), _STRIP)
                for word in range(words):
                    values = load(tile, (word, strip), _STRIP)
                    sums_a = add(sums_a, values, repeat(rounded[a, word], _STRIP))
                    sums_b = add(sums_b, values, repeat(rounded[b, word], _STRIP))
                    sums_c = add(sums_c, values, repeat(rounded[c, word], _STRIP))
                    sums_d = add(sums_d, values, repeat(rounded[d, word], _STRIP))
                store(sums, (slot, strip), sums_a)
                store(sums, (slot + 1, strip), sums_b)
                store(sums, (slot + 2, strip), sums_c)
                store(sums, (slot + 3, strip), sums_d)
            for slot in range(count & ~3, count):
                a, sums_a = queries[slot], repeat(np.float32(0), _STRIP)
                for word in range(words):
                    sums_a = add(sums_a, load(tile, (word, strip), _STRIP), repeat(rounded[a, word], _STRIP))
                store(sums, (slot, strip), sums_a)

    return run


_products = _tile_loop(add_pair_products)
_squares = _tile_loop(_add_squares)
_gaps = _tile_loop(_add_gaps)
_widest_gaps = _tile_loop(_keep_widest_gap)


@inline
def sum_over_tile(quantizer: Quantizer, tile: Array, rounded: Array, queries: Array, count: int, sums: Array) -> None:
    """Fill `sums[slot]` for each of the first `count` queries, for `estimates` to read."""
    if quantizer.multiplied:
        _products(tile, quantizer.words, rounded, queries, count, sums)
    elif quantizer.metric <= COSINE:
        _squares(tile, quantizer.words, rounded, queries, count, sums)
    elif quantizer.metric == MANHATTAN:
        _gaps(tile, quantizer.words, rounded, queries, count, sums)
    else:
        _widest_gaps(tile, quantizer.words, rounded, queries, count, sums)


@inline
def estimates(quantizer: Quantizer, tile: Array, rounded: Array, query: int, sums: Array, slot: int) -> Vec:
    """A query's estimated distances to a tile's rows, in the filter's units."""
    values = load(sums, (slot, 0), TILE)
    if not quantizer.multiplied:
        return values
    products = convert(reinterpret(values, np.int32), np.float32) * load(tile, (quantizer.words + 1, 0), TILE)
    sizes = load(tile, (quantizer.words, 0), TILE) + rounded[query, quantizer.words]
    return multiply_add(products, repeat(np.float32(-2) * rounded[query, quantizer.words + 1], TILE), sizes)
