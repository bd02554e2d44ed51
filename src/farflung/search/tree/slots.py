"""Sixteen queries, one in each lane of a vector, keep their nearest rows in sorted slots.

A new row passes down the slots by `min` and `max`, with no branch. A slot holds a float32 estimate whose low bits are
a *tag*, which says which row it is. Four such groups make a block.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline
from farflung.search.kernels.rows import COSINE, MANHATTAN, KernelRows
from farflung.search.kernels.simd import (
    DOUBLES,
    FLOATS,
    Vec,
    bit_count,
    bits,
    convert,
    higher_of,
    highest,
    load,
    low_bits,
    lower_of,
    lowest,
    only,
    reinterpret,
    repeat,
    signed,
    store,
    store_packed,
    unsigned,
    where,
)
from farflung.search.tree.answers import IndexedTable
from farflung.search.tree.boxes import fill_columns
from farflung.search.tree.candidates import LANES
from farflung.search.tree.rounding import Quantizer
from farflung.search.tree.tiles import TILE, add_gaps, add_squares, keep_widest_gap

_TAG_BITS = 12
TAGS = 1 << _TAG_BITS
BLUR = TAGS * 2.0**-23  # the share by which a tag can change an estimate
GROUPS = TILE // FLOATS
_MOST_MET = 1 << 15  # rows
MOST_LEAF_ROWS = 256
_EMPTY = np.float32(np.inf).view(np.int32)


class Lanes(NamedTuple):
    columns: Array  # the block's coordinates
    limits: Array  # [query]: the last slot's estimate
    errors: Array  # [query]
    slots: Array  # [group, slot, lane]
    tagged: Array  # [group, tag]: positions
    used: Array  # [group]: tags
    met: Array  # [group]: rows
    rounded: Array  # [column, lane]: a group, relative to the centre of the leaf that it meets
    sides: Array  # [group, column, end]: the group's bounding box
    near: Array  # the rows of a tile that are near enough to that box
    arrivals: Array  # [row, lane]: keys on their way into the slots
    stack: Array
    ranks: Array  # [2, row]: for putting a leaf in order
    block: Array
    distances: Array  # one query's measured rows
    positions: Array
    copies: Array


def lanes_space(width: int, slots: int, depth: int) -> Lanes:
    return Lanes(
        columns=aligned((width, TILE), np.float64),
        limits=np.empty(TILE),
        errors=np.empty(TILE, np.float32),
        slots=aligned((GROUPS, slots, FLOATS), np.int32),
        tagged=np.empty((GROUPS, TAGS), np.int32),
        used=np.empty(GROUPS, np.int64),
        met=np.empty(GROUPS, np.int64),
        rounded=aligned((width, FLOATS), np.float32),
        sides=np.empty((GROUPS, width, 2)),
        near=np.zeros(TILE + FLOATS, np.int32),
        arrivals=aligned((TILE + 8, FLOATS), np.int32),
        stack=np.empty(depth + 2, np.int64),
        ranks=aligned((2, MOST_LEAF_ROWS), np.int32),
        block=np.empty(TILE, np.uint32),
        distances=np.empty(slots + DOUBLES),
        positions=np.empty(slots, np.int32),
        copies=np.empty(slots, np.int32),
    )


@inline
def open_block(rows: KernelRows, block: Array, slots: int, own: Lanes) -> None:
    fill_columns(rows, block, own.columns)
    store(own.limits, (0,), repeat(np.inf, TILE))
    store(own.errors, (0,), repeat(np.float32(0), TILE))
    for group in range((len(block) + FLOATS - 1) // FLOATS):
        own.used[group] = own.met[group] = 0
        is_query = load(LANES, (0,), FLOATS) < len(block) - group * FLOATS
        for column in range(rows.width):
            values = load(own.columns, (column, group * FLOATS), FLOATS)
            own.sides[group, column, 0] = lowest(where(is_query, values, np.inf))
            own.sides[group, column, 1] = highest(where(is_query, values, -np.inf))
        for slot in range(slots):
            store(own.slots, (group, slot, 0), repeat(_EMPTY, FLOATS))


@inline
def meet_leaf(quantizer: Quantizer, table: IndexedTable, number: int, asking: int, slots: int, own: Lanes) -> int:
    """Let the queries in a mask meet a leaf's rows. Return the mask of the groups that give up."""
    size, full = signed(table.nodes[number]["stop"]) - signed(table.nodes[number]["start"]), 0
    for group in range(GROUPS):
        wanted = asking >> group * FLOATS & 0xFFFF
        if wanted == 0:
            continue
        own.met[group] += size
        if own.met[group] > _MOST_MET or own.used[group] + size + 4 > TAGS:
            full |= 0xFFFF << group * FLOATS
        elif quantizer.metric <= COSINE:
            _meet_by_squares(quantizer, table, number, group, wanted, slots, own)
        else:
            _meet_by_gaps(quantizer, table, number, group, wanted, slots, own)
    return full


def _meeting(squared: bool) -> Callable[..., None]:
    @inline
    def add(metric: int, sums: Vec, rows: Vec, queries: Vec) -> Vec:
        if squared:
            return add_squares(sums, rows, queries)
        return add_gaps(sums, rows, queries) if metric == MANHATTAN else keep_widest_gap(sums, rows, queries)

    @inline
    def meet(
        quantizer: Quantizer, table: IndexedTable, number: int, group: int, wanted: int, slots: int, own: Lanes
    ) -> None:
        """Let the `wanted` lanes of a group meet a leaf's rows."""
        node, tiles, metric, zeros = table.nodes[number], table.tiles, quantizer.metric, repeat(np.float32(0), FLOATS)
        sizes = zeros
        for column in range(table.rows.width):
            gaps = load(own.columns, (column, group * FLOATS), FLOATS) - tiles.frames.centres[node["leaf"], column]
            values = convert(gaps * quantizer.scale, np.float32)
            store(own.rounded, (column, 0), values)
            sizes = add_squares(sizes, values, zeros) if squared else add_gaps(sizes, values, zeros)
        errors = only(sizes * quantizer.absolute, wanted)
        store(own.errors, (group * FLOATS,), higher_of(errors, load(own.errors, (group * FLOATS,), FLOATS)))

        start, tagged, tags = signed(node["start"]), own.tagged[group], own.used[group]
        for tile_number in range(tiles.starts[node["leaf"]], tiles.starts[node["leaf"] + 1]):
            tile, size, first_tag = tiles.words[tile_number], min(TILE, signed(node["stop"]) - start), tags
            limits = only(reinterpret(load(own.slots, (group, slots - 1, 0), FLOATS), np.float32), wanted)

            # Rounding is monotonic, so no lane's estimate is below that of the group's box.
            sums, count = repeat(np.float32(0), TILE), 0
            for column in range(table.rows.width):
                centre, values = tiles.frames.centres[node["leaf"], column], load(tile, (column * TILE,), TILE)
                low = (own.sides[group, column, 0] - centre) * quantizer.scale
                high = (own.sides[group, column, 1] - centre) * quantizer.scale
                sums = add(metric, sums, values, lower_of(higher_of(values, low), high))
            near = bits(sums < highest(higher_of(limits, 0))) & low_bits(size)
            for offset in range(0, TILE, FLOATS):
                store_packed(own.near, (count,), load(LANES, (0,), FLOATS) + offset, near >> offset & 0xFFFF)
                count += bit_count(near >> offset & 0xFFFF)
            store(own.near, (count,), repeat(np.int32(0), 4))

            for four in range((count + 3) >> 2):
                row, a, b, c, d = 4 * four, zeros, zeros, zeros, zeros
                at_a, at_b = unsigned(own.near[unsigned(row)]), unsigned(own.near[unsigned(row + 1)])
                at_c, at_d = unsigned(own.near[unsigned(row + 2)]), unsigned(own.near[unsigned(row + 3)])
                for column in range(table.rows.width):
                    queries, place = load(own.rounded, (column, 0), FLOATS), unsigned(column * TILE)
                    a = add(metric, a, repeat(tile[place + at_a], FLOATS), queries)
                    b = add(metric, b, repeat(tile[place + at_b], FLOATS), queries)
                    c = add(metric, c, repeat(tile[place + at_c], FLOATS), queries)
                    d = add(metric, d, repeat(tile[place + at_d], FLOATS), queries)
                tags = _arrive(own.arrivals, tagged, first_tag, tags, a, limits, start + signed(at_a), True)
                tags = _arrive(own.arrivals, tagged, first_tag, tags, b, limits, start + signed(at_b), row + 1 < count)
                tags = _arrive(own.arrivals, tagged, first_tag, tags, c, limits, start + signed(at_c), row + 2 < count)
                tags = _arrive(own.arrivals, tagged, first_tag, tags, d, limits, start + signed(at_d), row + 3 < count)
            _insert(own.arrivals, tags - first_tag, first_tag, own.slots[group], slots)
            start += TILE
        own.used[group] = tags
        last = reinterpret(load(own.slots, (group, slots - 1, 0), FLOATS), np.float32)
        store(own.limits, (group * FLOATS,), convert(last, np.float64))

    return meet


_meet_by_squares, _meet_by_gaps = _meeting(squared=True), _meeting(squared=False)


@inline
def _arrive(
    arrivals: Array, tagged: Array, first_tag: int, tag: int, values: Vec, limits: Vec, position: int, is_row: bool
) -> int:
    """Note a row's estimates, and keep them if any lane wants them. Return the next free tag."""
    store(arrivals, (tag - first_tag, 0), values)
    tagged[unsigned(tag)] = position
    return tag + ((bits(values < limits) != 0) & is_row)


@inline
def _key(arrivals: Array, number: int, first_tag: int) -> Vec:
    return (load(arrivals, (number, 0), FLOATS) >> _TAG_BITS) * TAGS + (first_tag + number)


@inline
def _insert(arrivals: Array, count: int, first_tag: int, slots: Array, length: int) -> None:
    store(arrivals, (count, 0), repeat(_EMPTY, TILE))
    for number in range(0, count, 4):
        a, b = _key(arrivals, number, first_tag), _key(arrivals, number + 1, first_tag)
        c, d = _key(arrivals, number + 2, first_tag), _key(arrivals, number + 3, first_tag)
        for slot in range(length):
            held = load(slots, (slot, 0), FLOATS)
            held, a = lower_of(held, a), higher_of(held, a)
            held, b = lower_of(held, b), higher_of(held, b)
            held, c = lower_of(held, c), higher_of(held, c)
            held, d = lower_of(held, d), higher_of(held, d)
            store(slots, (slot, 0), held)
