"""Upper bounds on scores, from a look at the rows around each query. Any k rows give one.

In a narrow table, a leaf's queries look together, one in each lane. In a wide one, a query keeps just the nearest row
in each lane of the tiles that it meets, so that nothing has to be selected until the end.
"""

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
from farflung.search.kernels.simd import (
    FLOATS,
    convert,
    load,
    low_bits,
    reinterpret,
    repeat,
    signed,
    store,
    where,
)
from farflung.search.queries import SearchSpec
from farflung.search.tolerances import FLOAT32_ADDITION, MARGIN, TRUSTED
from farflung.search.tree.answers import IndexedTable, LocatedQueries
from farflung.search.tree.build import LEAF
from farflung.search.tree.candidates import LANES, Candidates, score_bound
from farflung.search.tree.measure import fetch_ahead
from farflung.search.tree.rounding import Quantizer, as_distances, round_row
from farflung.search.tree.slots import BLUR, Lanes, meet_leaf, open_block
from farflung.search.tree.tiles import TILE, Probe, bounds_in_tile, meet_tile


@inline
def _size(nodes: Array, number: int) -> int:
    return signed(nodes[number]["stop"]) - signed(nodes[number]["start"])


@inline
def _surroundings(nodes: Array, number: int, rows: int) -> int:
    """The lowest node, from this one up, that has so many rows."""
    while number and _size(nodes, number) < rows:
        number = signed(nodes[number]["parent"])
    return number


@inline
def _next_leaf(nodes: Array, number: int, around: int) -> int:
    """After the last leaf of `around` comes its first."""
    number = number + 1 if number + 1 < nodes[around]["end"] else around
    while nodes[number]["column"] != LEAF:
        number += 1
    return number


@inline
def _block_size(leaves: Array, begin: int, end_node: int, most: int) -> int:
    """How many queries from `begin` on have their leaves before a node."""
    count = 1
    while count < min(most, len(leaves) - begin) and leaves[begin] <= leaves[begin + count] < end_node:
        count += 1
    return count


@kernel
def glance_in_lanes(
    quantizer: Quantizer, table: IndexedTable, spec: SearchSpec, queries: LocatedQueries, own: Lanes, scores: Array
) -> None:
    """Each query meets whole leaves, of `spec.effort` rows or more in all."""
    nodes, slots, begin = table.nodes, spec.k + spec.skip_copy, 0
    while begin < len(scores):
        home = number = signed(queries.leaves[begin])
        around, count = _surroundings(nodes, home, spec.effort), _block_size(queries.leaves, begin, home + 1, TILE)
        open_block(queries.rows, queries.chosen[begin : begin + count], slots, own)
        while meet_leaf(quantizer, table, number, low_bits(count), slots, own) == 0:
            number = _next_leaf(nodes, number, around)
            if number == home or own.met[0] >= spec.effort:
                break
        for start in range(0, count, FLOATS):
            errors, sums = load(own.errors, (start,), FLOATS) + quantizer.floor, repeat(np.float32(0), FLOATS)
            for slot in range(slots - 1 if spec.kth else spec.skip_copy, slots):
                values = reinterpret(load(own.slots, (start // FLOATS, slot, 0), FLOATS), np.float32)
                sums += as_distances(quantizer, values * (1 + 2 * BLUR) + errors)
            widening = (MARGIN + FLOAT32_ADDITION * slots) / (1 - quantizer.relative) / quantizer.stretch
            bounds = where(errors < TRUSTED * quantizer.absolute, convert(sums, np.float64) * widening, np.inf)
            store(own.limits, (start,), where(bounds < np.inf, bounds, np.inf))
        for query in range(count):
            scores[begin + query] = own.limits[query]
        begin += count


@kernel
def glance_at_tiles(
    quantizer: Quantizer,
    table: IndexedTable,
    spec: SearchSpec,
    queries: LocatedQueries,
    found: Candidates,
    probe: Probe,
    scores: Array,
) -> None:
    """Each query meets between `spec.effort` rows and twice as many."""
    nodes, most, begin = table.nodes, 2 * spec.effort, 0
    kept = (2 * min(spec.k, len(table.first)) + TILE) // TILE * TILE
    while begin < len(scores):
        home = number = signed(queries.leaves[begin])
        around = _surroundings(nodes, home, spec.effort)
        end_node = signed(nodes[around]["end"]) if _size(nodes, around) <= most else home + 1
        count, met, filled = _block_size(queries.leaves, begin, end_node, len(found.reaches)), 0, 0
        while True:
            size, leaf = min(most - met, _size(nodes, number)), nodes[number]["leaf"]
            for query in range(count):
                if met == 0:
                    fetch_ahead(queries.rows, queries.chosen, begin + query + 4)
                row, probe.active[query] = queries.chosen[begin + query], query
                round_row(quantizer, queries.rows, row, table.tiles.frames, leaf, probe.rounded, query)
            filled = _meet_tiles(quantizer, table, number, size, count, filled, kept, found, probe)
            met, number = met + size, _next_leaf(nodes, number, around)
            if number == home or met == most:
                break
        for query in range(count):
            found.sizes[query] = min(filled, kept)
            scores[begin + query] = score_bound(quantizer, spec, found, query)[0]
        begin += count


@inline
def _meet_tiles(
    quantizer: Quantizer,
    table: IndexedTable,
    number: int,
    size: int,
    count: int,
    filled: int,
    kept: int,
    found: Candidates,
    probe: Probe,
) -> int:
    """Meet a leaf's first `size` rows. They go to the lanes from `filled` on, in a ring. Return where the next go."""
    node = table.nodes[number]
    start = signed(node["start"])
    for row in range(0, size, TILE):
        tile = table.tiles.words[table.tiles.starts[node["leaf"]] + row // TILE]
        meet_tile(quantizer, tile, probe, count)
        for offset in range(0, min(TILE, size - row), FLOATS):
            is_row = load(LANES, (0,), FLOATS) < size - row - offset
            copies, place = load(table.counts, (start + row + offset,), FLOATS), filled % kept
            for query in range(count):
                upper = where(is_row, bounds_in_tile(quantizer, tile, probe, query, offset)[1], np.inf)
                least = load(found.upper, (query, place), FLOATS)
                least = least if filled >= kept else repeat(np.float32(np.inf), FLOATS)
                store(found.upper, (query, place), where(upper < least, upper, least))
                store(
                    found.copies,
                    (query, place),
                    where(upper < least, copies, load(found.copies, (query, place), FLOATS)),
                )
            filled += FLOATS
    return filled
