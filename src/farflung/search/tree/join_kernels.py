"""The compiled steps of `join.py`. Rows are in order of falling radius, and a *panel* is a stretch of them."""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
from farflung.search.kernels.rows import KernelRows
from farflung.search.kernels.simd import (
    FLOATS,
    bit_count,
    first_bit,
    lane,
    load,
    low_bits,
    lower_of,
    repeat,
    store,
    store_packed,
    unsigned,
    without_first_bit,
)
from farflung.search.queries import SearchSpec
from farflung.search.tree.answers import UNFINISHED, Answers, IndexedTable, give_answer
from farflung.search.tree.boxes import fill_columns, near_box
from farflung.search.tree.build import LEAF
from farflung.search.tree.candidates import LANES, Candidates, room_of, settle, tighten
from farflung.search.tree.measure import fetch_ahead
from farflung.search.tree.rounding import Quantizer, round_row, set_limit
from farflung.search.tree.tiles import TILE, Probe, Tiles, bounds_in_tile, estimates, meet_tile

_ROW_BITS = 16


class Pairs(NamedTuple):
    panel: int  # its rows
    radii: Array
    doubtful: Array  # the rows that lack some of their pairs
    offsets: Array  # [panel of the earlier row, panel of the later one], into the arrays below
    places: Array  # both rows' places in their panels
    lower: Array
    upper: Array

    @staticmethod
    def space(panel: int, radii: Array, doubtful: Array, offsets: Array, capacity: int) -> Pairs:
        lists = (np.empty(capacity, kind) for kind in (np.uint32, np.float32, np.float32))
        return Pairs(panel, radii, doubtful, offsets, *lists)


@inline
def _block_of(probe: Probe, start: int) -> Probe:
    return Probe(probe.rounded[start:], probe.active, probe.sums, probe.passed)


@kernel
def least_in_lanes(
    quantizer: Quantizer, rows: KernelRows, first: Array, sample: Tiles, probe: Probe, least: Array
) -> None:
    """For each of the rows `first`, the least estimate in each lane of the sample's tiles."""
    for query in range(len(first)):
        fetch_ahead(rows, first, query + 2)
        round_row(quantizer, rows, first[query], sample.frames, 0, probe.rounded, query)
        store(least, (query, 0), repeat(np.float32(np.inf), TILE))
    for start in range(0, len(first), TILE):
        block, count = _block_of(probe, start), min(TILE, len(first) - start)
        for number in range(len(sample.words)):
            tile = sample.words[number]
            meet_tile(quantizer, tile, block, count)
            for slot in range(count):
                values, place = estimates(quantizer, tile, block, slot, 0, TILE)[0], (start + slot, 0)
                store(least, place, lower_of(values, load(least, place, TILE)))


@kernel
def rows_in_reach(quantizer: Quantizer, table: IndexedTable, first: Array, radii: Array, columns: Array) -> int:
    """How many rows a walk would meet, in all, for a block of queries."""
    fill_columns(table.rows, first, columns)
    reached = 0
    for number in range(len(table.nodes)):
        node = table.nodes[number]
        if node["column"] == LEAF:
            near = near_box(table.boxes, number, quantizer.metric, quantizer.scale, columns, radii, np.inf, -1)
            reached += bit_count(near) * np.int64(node["stop"] - node["start"])
    return reached


@kernel
def meet_later_rows(
    quantizer: Quantizer,
    rows: KernelRows,
    first: Array,
    tiles: Tiles,
    panel: int,
    probe: Probe,
    left: Array,
    pairs: Pairs,
) -> int:
    """List the pairs of a panel's rows with themselves and all later ones, at most `left` each. Return their number."""
    begin, queries, end = panel * pairs.panel, 0, 0
    while queries < min(pairs.panel, len(first) - begin) and pairs.radii[begin + queries] >= 0:
        fetch_ahead(rows, first, begin + queries + 2)
        round_row(
            quantizer, rows, first[begin + queries], tiles.frames, len(tiles.starts) // 2 - 1, probe.rounded, queries
        )
        set_limit(quantizer, probe.rounded, queries, np.float64(pairs.radii[begin + queries]))
        queries += 1
    for other in range(panel, len(tiles.starts) - 1):
        for number in range(tiles.starts[other], tiles.starts[other + 1]):
            tile, row = tiles.words[number], number * TILE
            present = low_bits(min(TILE, len(first) - row))
            for start in range(0, min(queries, row - begin + 1), TILE):
                block = _block_of(probe, start)
                slots = meet_tile(quantizer, tile, block, min(TILE, queries - start))
                while slots:
                    slot, slots = first_bit(slots), without_first_bit(slots)
                    query = start + slot
                    passed = block.passed[unsigned(slot)] & present & (-1 << slot if begin + start == row else -1)
                    left[unsigned(query)] -= bit_count(passed)
                    fits = left[unsigned(query)] >= 0 and end + TILE + FLOATS <= len(pairs.places)
                    while passed:
                        offset = first_bit(passed) & -FLOATS
                        mask = passed >> offset & 0xFFFF
                        passed ^= mask << offset
                        lower, upper = bounds_in_tile(quantizer, tile, block, slot, offset)
                        if fits:
                            place = (query << _ROW_BITS) + row - other * pairs.panel + offset
                            store_packed(pairs.places, (end,), load(LANES, (0,), FLOATS) + place, mask)
                            store_packed(pairs.lower, (end,), lower, mask)
                            store_packed(pairs.upper, (end,), upper, mask)
                            end += bit_count(mask)
                            continue
                        pairs.doubtful[begin + query] = True
                        while mask:
                            place, mask = first_bit(mask), without_first_bit(mask)
                            if lane(lower, place) <= pairs.radii[row + offset + place]:
                                pairs.doubtful[row + offset + place] = True
        pairs.offsets[panel, other + 1] = end
    return end


@inline
def _gather(found: Candidates, pairs: Pairs, pair: int, query: int, position: int, wanted: bool) -> None:
    size = unsigned(found.sizes[query])
    found.lower[query, size], found.upper[query, size] = pairs.lower[pair], pairs.upper[pair]
    found.positions[query, size] = position
    found.sizes[query] += wanted & (found.sizes[query] <= room_of(found))


@kernel
def answer_panels(
    quantizer: Quantizer,
    table: IndexedTable,
    spec: SearchSpec,
    order: Array,
    pairs: Pairs,
    start: int,
    stop: int,
    found: Candidates,
    answers: Answers,
) -> None:
    written, shift, low = 0, unsigned(_ROW_BITS), unsigned((1 << _ROW_BITS) - 1)
    for panel in range(start, stop):
        begin = panel * pairs.panel
        queries, radii = min(pairs.panel, len(order) - begin), pairs.radii[begin:]
        for query in range(queries):
            found.sizes[query], found.limits[query] = 0, np.inf
        for other in range(len(pairs.offsets)):
            theirs = order[other * pairs.panel :]
            if other <= panel:
                for pair in range(unsigned(pairs.offsets[other, panel]), unsigned(pairs.offsets[other, panel + 1])):
                    earlier, later = pairs.places[pair] >> shift, pairs.places[pair] & low
                    wanted = (pairs.lower[pair] <= radii[later]) & ((other < panel) | (earlier != later))
                    _gather(found, pairs, pair, later, theirs[earlier], wanted)
            if other >= panel:
                for pair in range(unsigned(pairs.offsets[panel, other]), unsigned(pairs.offsets[panel, other + 1])):
                    _gather(found, pairs, pair, pairs.places[pair] >> shift, theirs[pairs.places[pair] & low], True)

        for query in range(queries):
            number, row = (panel - start) * pairs.panel + query, table.first[order[begin + query]]
            answers.sizes[number] = UNFINISHED
            if pairs.doubtful[begin + query] or found.sizes[query] > room_of(found):
                continue
            positions, copies = found.positions[query], found.copies[query]
            for entry in range(unsigned(found.sizes[query])):
                copies[entry] = table.counts[unsigned(positions[entry])]
            tighten(quantizer, spec, found, query)
            settle(quantizer, spec, found, query, table.rows, row, table.rows, table.first, found.limits[:0])
            if found.limits[query] <= radii[query]:
                nearest = found.exact[0, : found.sizes[query]], positions, copies
                written = give_answer(quantizer, table, spec, table.rows, row, *nearest, answers, number, written)
