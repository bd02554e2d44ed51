"""The filter: rounded copies of the rows, 64 to a tile, and fast estimates of distances to them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline, kernel
from farflung._util.threads import in_chunks
from farflung.search.kernels.products import add_products, shifted
from farflung.search.kernels.rows import COSINE, MANHATTAN, KernelRows, coordinate, coordinates
from farflung.search.kernels.simd import (
    DOUBLES,
    FLOATS,
    Vec,
    bits,
    convert,
    has_wide_registers,
    higher_of,
    load,
    low_bits,
    lower_of,
    magnitude,
    multiply_add,
    reinterpret,
    repeat,
    store,
    unsigned,
)
from farflung.search.tree.boxes import padded
from farflung.search.tree.measure import fetch_ahead
from farflung.search.tree.rounding import (
    MOVE,
    MOVE_FACTOR,
    QUERY_HEAD,
    SIZE,
    START,
    STEP,
    STEP_FACTOR,
    THRESHOLD,
    TILE_HEAD,
    Frames,
    Quantizer,
    round_row,
    rounding_space,
    true_bounds,
)

TILE = 64

# The lanes whose running sums, for four queries at once, fit in the processor's registers.
_STRIP = 64 if has_wide_registers() else 16


class Tiles(NamedTuple):
    words: Array  # [tile, word * TILE + row]
    starts: Array  # each leaf's first tile
    frames: Frames


class Probe(NamedTuple):
    """Rounded queries, and what they found in the last tile."""

    rounded: Array  # [query, word]
    active: Array  # [slot]: the queries that meet the tile
    sums: Array  # [slot * TILE + row]
    passed: Array  # [slot]: a mask of the rows that may be near


def probe_space(queries: int, width: int) -> Probe:
    return Probe(
        rounded=rounding_space(queries, width),
        active=np.arange(TILE, dtype=np.uint32),
        sums=aligned((TILE * TILE,), np.float32),
        passed=aligned((TILE,), np.int64),
    )


def pack_tiles(
    quantizer: Quantizer, rows: KernelRows, first: Array, edges: Array, threads: int, centre: Array | None = None
) -> Tiles:
    """Round the rows `first`. Those between two `edges` make a leaf, with a centre of its own unless one is given."""
    leaves, starts = len(edges) - 1, np.zeros(len(edges), np.int64)
    np.cumsum((edges[1:] - edges[:-1] + TILE - 1) // TILE, out=starts[1:])
    tiles = Tiles(
        aligned((starts[-1], (quantizer.words + TILE_HEAD * quantizer.multiplied) * TILE), np.float32, zeroed=False),
        starts,
        Frames(aligned((leaves, padded(rows.width)), np.float64), np.full(leaves, np.inf, np.float32)),
    )
    if centre is not None:
        tiles.frames.centres[:, : rows.width] = centre

    def pack(start: int, stop: int) -> None:
        _pack(quantizer, rows, first, edges, start, stop, centre is None, rounding_space(TILE, rows.width), tiles)

    in_chunks(pack, leaves, threads, 1 + leaves * 4096 // (len(first) * (1 + rows.width // 16)))
    return tiles


@kernel
def _pack(
    quantizer: Quantizer,
    rows: KernelRows,
    first: Array,
    edges: Array,
    start: int,
    stop: int,
    find_centres: bool,
    rounded: Array,
    tiles: Tiles,
) -> None:
    for leaf in range(start, stop):
        begin, end = edges[leaf], edges[leaf + 1]
        if begin == end:
            continue
        for column in range(0, rows.width * find_centres, DOUBLES):
            # The mean of some medians of three rows: one wild value cannot move it.
            triples, centre = 1 + min(7, (end - begin) // TILE), repeat(0.0, DOUBLES)
            for triple in range(triples):
                a = coordinates(rows, first[begin + triple], column)
                b = coordinates(rows, first[end - 1 - triple], column)
                c = coordinates(rows, first[(begin + end) // 2 + triple], column)
                median = higher_of(lower_of(a, b), lower_of(higher_of(a, b), c))
                centre += (median - centre) * (1 / (triple + 1))
            store(tiles.frames.centres, (leaf, column), centre)
        for tile in range(tiles.starts[leaf], tiles.starts[leaf + 1]):
            count = min(TILE, end - begin)
            words = tiles.words[tile]
            for place in range(0, len(words) * (count < TILE), TILE):
                store(words, (place,), repeat(np.float32(0), TILE))
            if quantizer.multiplied:
                for slot in range(count):
                    fetch_ahead(rows, first, begin + slot + 2)
                    round_row(quantizer, rows, first[begin + slot], tiles.frames, leaf, rounded, slot)
                for word in range(TILE_HEAD):
                    for slot in range(count):
                        words[unsigned(word * TILE + slot)] = rounded[slot, word]
                for word in range(quantizer.words):
                    for slot in range(count):
                        words[unsigned((TILE_HEAD + word) * TILE + slot)] = shifted(
                            rounded[slot, unsigned(QUERY_HEAD + word)]
                        )
            else:
                for column in range(rows.width):
                    centre_of_column = tiles.frames.centres[leaf, column]
                    for slot in range(count):
                        gap = coordinate(rows, first[unsigned(begin + slot)], column) - centre_of_column
                        words[unsigned(column * TILE + slot)] = gap * quantizer.scale
            begin += TILE
        if quantizer.multiplied:  # set only now, so that no row of a tile is rounded as a far query
            sizes, count = tiles.words[tiles.starts[leaf], SIZE * TILE :], min(TILE, end - edges[leaf])
            low, high = min(sizes[0], sizes[count - 1]), max(sizes[0], sizes[count - 1])
            tiles.frames.lengths[leaf] = math.sqrt(max(low, min(high, sizes[count // 2]), 0))


@inline
def add_squares(sums: Vec, tile: Vec, query: Vec) -> Vec:
    gaps = tile - query
    return multiply_add(gaps, gaps, sums)


@inline
def add_gaps(sums: Vec, tile: Vec, query: Vec) -> Vec:
    return sums + magnitude(tile - query)


@inline
def keep_widest_gap(sums: Vec, tile: Vec, query: Vec) -> Vec:
    return higher_of(magnitude(tile - query), sums)


def _tile_loop(add: Callable[[Vec, Vec, Vec], Vec], multiplied: bool = False) -> Callable[..., None]:
    """The loop over a tile's words for one way of adding them up. Four queries share each load."""
    head = TILE_HEAD if multiplied else 0

    @inline
    def start(query: Array) -> Vec:
        return repeat(query[START] if multiplied else np.float32(0), _STRIP)

    @inline
    def finish(tile: Array, probe: Probe, query: Array, slot: int, strip: int, sums: Vec) -> None:
        store(probe.sums, (slot * TILE + strip,), sums)
        if multiplied:
            sizes, moves = load(tile, (SIZE * TILE + strip,), _STRIP), load(tile, (MOVE * TILE + strip,), _STRIP)
            products = convert(reinterpret(sums, np.int32), np.float32) * load(tile, (STEP * TILE + strip,), _STRIP)
            sizes = multiply_add(moves, repeat(query[MOVE_FACTOR], _STRIP), sizes)
            sums = multiply_add(products, repeat(query[STEP_FACTOR], _STRIP), sizes)
        passed = ~bits(sums > query[THRESHOLD]) & low_bits(_STRIP)
        probe.passed[unsigned(slot)] = passed << strip | (probe.passed[unsigned(slot)] if strip else 0)

    @inline
    def run(tile: Array, words: int, probe: Probe, count: int) -> None:
        rounded, queries = probe.rounded, probe.active
        for strip in range(0, TILE, _STRIP):
            for four in range(count >> 2):
                slot = 4 * four
                a, b = rounded[queries[unsigned(slot)]], rounded[queries[unsigned(slot + 1)]]
                c, d = rounded[queries[unsigned(slot + 2)]], rounded[queries[unsigned(slot + 3)]]
                sums_a, sums_b, sums_c, sums_d = start(a), start(b), start(c), start(d)
                for word in range(words):
                    values, place = load(tile, ((head + word) * TILE + strip,), _STRIP), unsigned(QUERY_HEAD + word)
                    sums_a = add(sums_a, values, repeat(a[place], _STRIP))
                    sums_b = add(sums_b, values, repeat(b[place], _STRIP))
                    sums_c = add(sums_c, values, repeat(c[place], _STRIP))
                    sums_d = add(sums_d, values, repeat(d[place], _STRIP))
                finish(tile, probe, a, slot, strip, sums_a)
                finish(tile, probe, b, slot + 1, strip, sums_b)
                finish(tile, probe, c, slot + 2, strip, sums_c)
                finish(tile, probe, d, slot + 3, strip, sums_d)
            for slot in range(count & ~3, count):
                a = rounded[queries[unsigned(slot)]]
                sums_a = start(a)
                for word in range(words):
                    values, place = load(tile, ((head + word) * TILE + strip,), _STRIP), unsigned(QUERY_HEAD + word)
                    sums_a = add(sums_a, values, repeat(a[place], _STRIP))
                finish(tile, probe, a, slot, strip, sums_a)

    return run


_products = _tile_loop(add_products, multiplied=True)
_squares = _tile_loop(add_squares)
_gaps = _tile_loop(add_gaps)
_widest_gaps = _tile_loop(keep_widest_gap)


@inline
def meet_tile(quantizer: Quantizer, tile: Array, probe: Probe, count: int) -> int:
    """Fill `sums` and `passed` for the first `count` slots, and return a mask of those that a row has passed."""
    if quantizer.multiplied:
        _products(tile, quantizer.words, probe, count)
    elif quantizer.metric <= COSINE:
        _squares(tile, quantizer.words, probe, count)
    elif quantizer.metric == MANHATTAN:
        _gaps(tile, quantizer.words, probe, count)
    else:
        _widest_gaps(tile, quantizer.words, probe, count)
    passed = load(probe.passed, (0,), TILE)
    return (bits(passed > 0) | bits(passed < 0)) & low_bits(count) if count else 0


@inline
def estimates(quantizer: Quantizer, tile: Array, probe: Probe, slot: int, offset: int, lanes: int) -> tuple[Vec, Vec]:
    """A slot's estimated distances to some of the last tile's rows, in the filter's units, and the rows' moves."""
    query, values = probe.rounded[probe.active[unsigned(slot)]], load(probe.sums, (slot * TILE + offset,), lanes)
    if not quantizer.multiplied:
        return values, repeat(np.float32(0), lanes)
    products = convert(reinterpret(values, np.int32), np.float32) * load(tile, (STEP * TILE + offset,), lanes)
    moves = load(tile, (MOVE * TILE + offset,), lanes)
    sizes = multiply_add(moves, moves, load(tile, (SIZE * TILE + offset,), lanes))
    sizes += query[SIZE] + query[MOVE] * query[MOVE]
    return multiply_add(products, repeat(query[STEP_FACTOR], lanes), sizes), moves


@inline
def bounds_in_tile(quantizer: Quantizer, tile: Array, probe: Probe, slot: int, offset: int) -> tuple[Vec, Vec]:
    values, moves = estimates(quantizer, tile, probe, slot, offset, FLOATS)
    return true_bounds(quantizer, probe.rounded[probe.active[unsigned(slot)]], values, moves)
