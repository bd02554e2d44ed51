"""The search kernel: a block of up to 64 queries walks the tree together.

Each query starts in its own leaf and climbs, sweeping the sibling at every level, and queries join up as their
paths meet. A query drops out of a subtree whose box is too far. Where boxes prune nothing, the whole block meets
every tile, and the walk is a dense blocked scan. So no choice between a tree and brute force is ever made.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline, kernel
from farflung.search.kernels.simd import (
    FLOATS,
    bit_count,
    bits,
    first_bit,
    load,
    low_bits,
    only,
    repeat,
    signed,
    total,
    without_first_bit,
)
from farflung.search.queries import HIGHER_KEY, WITHIN_RADIUS, SearchSpec
from farflung.search.tolerances import FLOAT64_UNDERFLOW, JUST_BELOW, LEAST_RESOLVED, MARGIN, TRUSTED
from farflung.search.tree.answers import OUT_OF_SCALE, UNFINISHED, Answers, IndexedTable, LocatedQueries, give_answer
from farflung.search.tree.boxes import Point, TreeConstraint, distance_to_box, fill_columns, near_box
from farflung.search.tree.build import LEAF
from farflung.search.tree.candidates import LANES, Candidates, append, reopen, room_of, settle, tighten
from farflung.search.tree.rounding import Quantizer, limit_for, round_row, set_limit, to_filter_units
from farflung.search.tree.tiles import TILE, Probe, bounds_in_tile, meet_tile, probe_space

BLOCK = 64


class Scratch(NamedTuple):
    columns: Array  # the block's coordinates
    probe: Probe
    point: Point
    stack: Array


def scratch_space(width: int, depth: int) -> Scratch:
    return Scratch(
        aligned((width, BLOCK), np.float64),
        probe_space(BLOCK, width),
        Point.space(width),
        np.zeros((3, depth + 2), np.int64),
    )


@kernel
def walk(
    quantizer: Quantizer,
    table: IndexedTable,
    constraint: TreeConstraint,
    spec: SearchSpec,
    queries: LocatedQueries,
    found: Candidates,
    scratch: Scratch,
    answers: Answers,
) -> None:
    nodes, leaves, waiting = table.nodes, queries.leaves, scratch.stack[2]
    written = 0
    for begin in range(0, len(leaves), BLOCK):
        block = queries.chosen[begin : begin + BLOCK]
        scores, sizes = answers.scores[begin:], answers.sizes[begin:]
        fill_columns(queries.rows, block, scratch.columns)
        for query in range(len(block)):
            found.sizes[query], found.credit[query] = 0, spec.k + spec.skip_copy
            found.limits[query] = found.reaches[query] = scores[query] = np.inf
            if len(queries.reaches):
                found.limits[query] = limit_for(quantizer, queries.reaches[begin + query])
            sizes[query] = 0

        alive, query = low_bits(len(block)), 0
        while query < len(block):
            node = target = signed(leaves[begin + query])
            group = 0
            while query < len(block) and leaves[begin + query] == node:
                group |= 1 << query
                query += 1
            following = signed(leaves[begin + query]) if query < len(block) else -1
            while True:
                if group & alive:
                    alive &= ~_sweep(
                        quantizer, table, constraint, spec, queries, block, found, scratch, scores, sizes,
                        target, group & alive,
                    )  # fmt: skip
                depth = nodes[node]["depth"]
                group, waiting[depth] = group | waiting[depth], 0
                if node == 0:
                    break
                if node < following < nodes[node]["end"]:
                    waiting[depth] = group
                    break
                parent = signed(nodes[node]["parent"])
                target = signed(nodes[parent]["right"]) if node == parent + 1 else parent + 1
                node = parent

        while alive:
            query, alive = first_bit(alive), without_first_bit(alive)
            if found.sizes[query] > 2 * (spec.k + 4):
                scores[query] = tighten(quantizer, spec, found, query)
            if scores[query] < spec.cut:
                continue
            row = block[query]
            settle(quantizer, spec, found, query, queries.rows, row, table.rows, table.first, constraint.radii)
            nearest = found.exact[0, : found.sizes[query]], found.positions[query], found.copies[query]
            written = give_answer(quantizer, table, spec, queries.rows, row, *nearest, answers, begin + query, written)


@inline
def _sweep(
    quantizer: Quantizer,
    table: IndexedTable,
    constraint: TreeConstraint,
    spec: SearchSpec,
    queries: LocatedQueries,
    block: Array,
    found: Candidates,
    scratch: Scratch,
    scores: Array,
    sizes: Array,
    root: int,
    asking: int,
) -> int:
    """Search a subtree for the queries in the mask `asking`. Return the mask of those that have stopped for good."""
    stack, probe, stopped, pending = scratch.stack, scratch.probe, 0, 1
    stack[0, 0], stack[1, 0], rows = root, asking, queries.rows
    each = spec.cut / (1 if spec.kth else spec.k)
    surely_near = min(to_filter_units(quantizer, each), TRUSTED) / MARGIN**2 if each > FLOAT64_UNDERFLOW else 0.0
    while pending:
        pending -= 1
        number, asking = stack[0, pending], stack[1, pending] & ~stopped
        node = table.nodes[number]
        cap = np.inf
        if constraint.kind == WITHIN_RADIUS:
            cap = to_filter_units(quantizer, constraint.node_keys[number]) * MARGIN + quantizer.floor
        elif constraint.kind == HIGHER_KEY:
            for query in range(len(block)):
                asking &= ~(signed(constraint.node_keys[number] <= constraint.query_keys[block[query]]) << query)
        asking = near_box(
            table.boxes, number, quantizer.metric, quantizer.scale, scratch.columns, found.limits, cap, asking
        )
        if asking == 0:
            continue
        if node["column"] != LEAF:
            near, far = number + 1, signed(node["right"])
            if scratch.columns[node["column"], first_bit(asking)] > node["value"]:
                near, far = far, near
            stack[0, pending], stack[0, pending + 1] = far, near
            stack[1, pending] = stack[1, pending + 1] = asking
            pending += 2
            continue

        leaf, count = node["leaf"], 0
        while asking:
            query, asking = first_bit(asking), without_first_bit(asking)
            reach = found.reaches[query]
            if reach < np.inf and not (
                spec.ties or spec.by_row
            ):  # more rows at this very distance would change nothing
                if distance_to_box(table.boxes, number, quantizer.metric, rows, block[query], scratch.point) >= reach:
                    continue
            round_row(quantizer, rows, block[query], table.tiles.frames, leaf, probe.rounded, query)
            set_limit(quantizer, probe.rounded, query, min(found.limits[query], cap))
            probe.active[count] = query
            count += 1

        start = signed(node["start"])
        for tile_number in range(table.tiles.starts[leaf], table.tiles.starts[leaf + 1]):
            tile, present = table.tiles.words[tile_number], low_bits(min(TILE, node["stop"] - start))
            slots, stopped_before = meet_tile(quantizer, tile, probe, count), stopped
            while slots:
                slot, slots = first_bit(slots), without_first_bit(slots)
                query, passed = probe.active[slot], probe.passed[slot] & present
                if surely_near > 0 and bit_count(passed) > spec.k:
                    if bit_count(_within(quantizer, tile, probe, slot, surely_near) & present) > spec.k:
                        scores[query] = spec.cut * JUST_BELOW  # this tile alone puts it below the cut
                        stopped |= 1 << query
                        continue
                if constraint.kind == HIGHER_KEY:
                    passed = _with_higher_keys(constraint, start, passed, constraint.query_keys[block[query]])
                _admit(quantizer, table.counts, tile, probe, slot, found, start, passed)
                if found.credit[query] <= 0 or found.sizes[query] > room_of(found):
                    if not _make_room(quantizer, table, constraint, spec, queries, block, found, scores, sizes, query):
                        stopped |= 1 << query
                    set_limit(quantizer, probe.rounded, query, min(found.limits[query], cap))
            start += TILE
            if stopped != stopped_before:
                still = 0
                for query in probe.active[:count]:
                    probe.active[still] = query
                    still += ~stopped >> query & 1
                count = still
    return stopped


@inline
def _within(quantizer: Quantizer, tile: Array, probe: Probe, slot: int, limit: float) -> int:
    """A mask of the tile's rows that are surely nearer than `limit`."""
    near = 0
    for offset in range(0, TILE, FLOATS):
        near |= bits(bounds_in_tile(quantizer, tile, probe, slot, offset)[1] < limit) << offset
    return near


@inline
def _with_higher_keys(constraint: TreeConstraint, start: int, passed: int, key: float) -> int:
    unchecked = passed
    while unchecked:
        offset, unchecked = first_bit(unchecked), without_first_bit(unchecked)
        passed &= ~(signed(constraint.keys[start + offset] <= key) << offset)
    return passed


@inline
def _admit(
    quantizer: Quantizer,
    counts: Array,
    tile: Array,
    probe: Probe,
    slot: int,
    found: Candidates,
    start: int,
    passed: int,
) -> None:
    """Add the rows of a tile that passed the filter to a query's candidates."""
    query = probe.active[slot]
    size, joined = found.sizes[query], repeat(np.int32(0), FLOATS)
    while passed:
        offset = first_bit(passed) & -FLOATS
        mask = passed >> offset & 0xFFFF
        passed ^= mask << offset
        lower, upper = bounds_in_tile(quantizer, tile, probe, slot, offset)
        positions, copies = load(LANES, (0,), FLOATS) + (start + offset), load(counts, (start + offset,), FLOATS)
        size = append(found, query, size, mask, lower, upper, positions, copies)
        joined += only(copies, mask)
    found.sizes[query] = size
    found.credit[query] -= total(joined)


@inline
def _make_room(
    quantizer: Quantizer,
    table: IndexedTable,
    constraint: TreeConstraint,
    spec: SearchSpec,
    queries: LocatedQueries,
    block: Array,
    found: Candidates,
    scores: Array,
    sizes: Array,
    query: int,
) -> bool:
    """Thin a query's candidates, and return whether its search goes on."""
    scores[query] = tighten(quantizer, spec, found, query)
    if scores[query] < spec.cut:
        return False
    size = found.sizes[query]
    if size > room_of(found) or (found.limits[query] >= TRUSTED and size > spec.k):
        row = block[query]
        reach = settle(quantizer, spec, found, query, queries.rows, row, table.rows, table.first, constraint.radii)
        if len(queries.reaches) and 0 < reach < np.inf:
            if not LEAST_RESOLVED < found.limits[query] < TRUSTED:
                scores[query], sizes[query] = reach, OUT_OF_SCALE
                return False
        if size > room_of(found):
            found.reaches[query] = reach
        reopen(quantizer, found, query)
        if found.sizes[query] > room_of(found) * 3 // 4:
            sizes[query] = UNFINISHED
            return False
    # Tied rows cannot be thinned, so the more of them there are, the rarer the attempts.
    found.credit[query] = max(found.credit[query], found.sizes[query] - spec.k)
    return True
