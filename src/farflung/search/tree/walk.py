"""The search kernel: a block of up to 64 queries walks the tree together.

Each query starts in its own leaf and climbs, sweeping the sibling at every level, and queries join up as their
paths meet. A query drops out of a subtree whose box is too far. Where boxes prune nothing, the whole block meets
every tile, and the walk is a dense blocked scan. So no choice between a tree and brute force is ever made.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline, kernel
from farflung.search.kernels.rows import COSINE, KernelRows, are_copies, coordinate
from farflung.search.kernels.simd import (
    FLOATS,
    bit_count,
    bits,
    first_bit,
    higher_of,
    load,
    low_bits,
    lower_of,
    only,
    repeat,
    signed,
    store,
    total,
    without_first_bit,
)
from farflung.search.neighborhoods import add_nearest
from farflung.search.queries import EVERY_ROW, HIGHER_KEY, WITHIN_RADIUS, SearchSpec
from farflung.search.tolerances import FLOAT64_UNDERFLOW, JUST_BELOW, MARGIN, TRUSTED
from farflung.search.tree.boxes import TreeConstraint, near_box
from farflung.search.tree.build import LEAF
from farflung.search.tree.candidates import LANES, Candidates, append, reopen, room_of, settle, tighten
from farflung.search.tree.tiles import (
    TILE,
    Quantizer,
    Tiles,
    error_for,
    estimates,
    round_row,
    rounding_space,
    sum_over_tile,
    to_filter_units,
    upper_bounds,
)

BLOCK = 64
UNFINISHED = -1


class IndexedTable(NamedTuple):
    rows: KernelRows
    first: Array
    counts: Array  # readable for a vector past its end
    nodes: Array
    boxes: Array
    tiles: Tiles


class LocatedQueries(NamedTuple):
    rows: KernelRows
    chosen: Array  # which rows to search for, in the order of their leaves
    leaves: Array


class Answers(NamedTuple):
    scores: Array
    sizes: Array  # of each query's list; UNFINISHED if it ran out of room
    positions: Array  # the lists, end to end; empty if only the scores are wanted
    distances: Array
    copies: Array


class Scratch(NamedTuple):
    columns: Array  # the block's coordinates
    rounded: Array
    errors: Array  # each query's absolute error in the current leaf
    thresholds: Array
    active: Array
    sums: Array
    estimates: Array
    stack: Array


def scratch_space(width: int, depth: int) -> Scratch:
    return Scratch(
        columns=aligned((width, BLOCK), np.float64),
        rounded=rounding_space(BLOCK, width),
        errors=np.zeros(BLOCK, np.float32),
        thresholds=np.zeros(BLOCK, np.float32),
        active=np.zeros(BLOCK, np.uint32),
        sums=aligned((BLOCK, TILE), np.float32),
        estimates=aligned((TILE,), np.float32),
        stack=np.zeros((3, depth + 2), np.int64),
    )


@inline
def _threshold(quantizer: Quantizer, limit: float, error: float) -> float:
    """The largest estimate that a row within `limit` can have."""
    threshold = limit * (MARGIN + quantizer.relative) + error
    return threshold if threshold < TRUSTED else np.inf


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
        for query in range(len(block)):
            for column in range(queries.rows.width):
                scratch.columns[column, query] = coordinate(queries.rows, block[query], column)
            found.sizes[query], found.credit[query] = 0, spec.k + spec.skip_copy
            found.limits[query] = scores[query] = np.inf
            sizes[query] = 0

        alive, query = low_bits(len(block)), 0
        while query < len(block):
            node = target = signed(leaves[begin + query])
            group = 0
            while query < len(block) and leaves[begin + query] == node:
                group |= 1 << query
                query += 1
            following = signed(leaves[begin + query]) if query < len(block) else -1
            wanted = True
            while True:
                if wanted and group & alive:
                    alive &= ~_sweep(
                        quantizer, table, constraint, spec, queries.rows, block, found, scratch, scores, sizes,
                        target, group & alive,
                    )  # fmt: skip
                depth = nodes[node]["depth"]
                group, waiting[depth] = group | waiting[depth], 0
                if node == 0:
                    break
                if node < following < nodes[node]["end"]:
                    waiting[depth] = group
                    break
                wanted = nodes[node]["stop"] - nodes[node]["start"] < spec.effort
                parent = signed(nodes[node]["parent"])
                target = signed(nodes[parent]["right"]) if node == parent + 1 else parent + 1
                node = parent

        while alive:
            query, alive = first_bit(alive), without_first_bit(alive)
            if spec.effort < EVERY_ROW or found.sizes[query] > 2 * (spec.k + 4):
                scores[query] = tighten(quantizer, spec, found, query)
            if scores[query] < spec.cut or spec.effort < EVERY_ROW:
                continue
            row = block[query]
            settle(quantizer, spec, found, query, queries.rows, row, table.rows, table.first, constraint)
            if 0 < len(answers.positions) < written + found.sizes[query]:
                sizes[query] = UNFINISHED
                continue
            scores[query], sizes[query] = _answer(
                quantizer, table, spec, queries.rows, row, found, query, answers, written
            )
            written += sizes[query]


@inline
def _sweep(
    quantizer: Quantizer,
    table: IndexedTable,
    constraint: TreeConstraint,
    spec: SearchSpec,
    rows: KernelRows,
    block: Array,
    found: Candidates,
    scratch: Scratch,
    scores: Array,
    sizes: Array,
    root: int,
    asking: int,
) -> int:
    """Search a subtree for the queries in the mask `asking`. Return the mask of those that have stopped for good."""
    stack, stopped, pending = scratch.stack, 0, 1
    stack[0, 0], stack[1, 0] = root, asking
    each = spec.cut / (1 if spec.kth else spec.k)
    surely_near = (
        min(to_filter_units(quantizer, each), TRUSTED) * (1 - quantizer.relative) / MARGIN**2 - quantizer.floor
    )
    surely_near = surely_near if each > FLOAT64_UNDERFLOW else -np.inf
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
            size = round_row(quantizer, rows, block[query], table.tiles.centres, leaf, scratch.rounded, query)
            error = error_for(quantizer, size)
            scratch.errors[query] = error
            scratch.thresholds[query] = _threshold(quantizer, min(found.limits[query], cap), error)
            scratch.active[count] = query
            count += 1

        start = signed(node["start"])
        for tile_number in range(table.tiles.starts[leaf], table.tiles.starts[leaf + 1]):
            tile, present = table.tiles.words[tile_number], low_bits(min(TILE, node["stop"] - start))
            sum_over_tile(quantizer, tile, scratch.rounded, scratch.active, count, scratch.sums)
            stopped_before = stopped
            for slot in range(count):
                query = scratch.active[slot]
                values = estimates(quantizer, tile, scratch.rounded, query, scratch.sums, slot)
                passed = ~bits(values > scratch.thresholds[query]) & present
                if passed == 0:
                    continue
                if bit_count(bits(values < surely_near - scratch.errors[query]) & present) > spec.k:
                    scores[query] = spec.cut * JUST_BELOW  # this tile alone puts it below the cut
                    stopped |= 1 << query
                    continue
                _admit(quantizer, table, constraint, spec, block, found, scratch, query, start, values, passed)
                if found.credit[query] <= 0 or found.sizes[query] > room_of(found):
                    if not _make_room(quantizer, table, constraint, spec, rows, block, found, scores, sizes, query):
                        stopped |= 1 << query
                    limit = min(found.limits[query], cap)
                    scratch.thresholds[query] = _threshold(quantizer, limit, scratch.errors[query])
            start += TILE
            if start - node["start"] > 2 * TILE + spec.effort:
                break
            if stopped != stopped_before:
                still = 0
                for query in scratch.active[:count]:
                    scratch.active[still] = query
                    still += ~stopped >> query & 1
                count = still
    return stopped


@inline
def _admit(
    quantizer: Quantizer,
    table: IndexedTable,
    constraint: TreeConstraint,
    spec: SearchSpec,
    block: Array,
    found: Candidates,
    scratch: Scratch,
    query: int,
    start: int,
    values: Array,
    passed: int,
) -> None:
    """Add the rows of a tile that passed the filter to a query's candidates."""
    if constraint.kind == HIGHER_KEY:
        unchecked = passed
        while unchecked:
            offset, unchecked = first_bit(unchecked), without_first_bit(unchecked)
            passed &= ~(signed(constraint.keys[start + offset] <= constraint.query_keys[block[query]]) << offset)
    error = scratch.errors[query]
    store(scratch.estimates, (0,), values)
    size, joined = found.sizes[query], repeat(np.int32(0), FLOATS)
    while passed:
        offset = first_bit(passed) & -FLOATS
        mask = passed >> offset & 0xFFFF
        passed ^= mask << offset
        some, copies = load(scratch.estimates, (offset,), FLOATS), load(table.counts, (start + offset,), FLOATS)
        lower = lower_of(higher_of(some - error, 0), TRUSTED) * np.float32(1 - quantizer.relative)
        upper, positions = upper_bounds(quantizer, some, error), load(LANES, (0,), FLOATS) + (start + offset)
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
    rows: KernelRows,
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
    if size > room_of(found) or (found.limits[query] == np.inf and size > spec.k):
        settle(quantizer, spec, found, query, rows, block[query], table.rows, table.first, constraint)
        reopen(quantizer, found, query)
        if found.sizes[query] > room_of(found) * 3 // 4:
            sizes[query] = UNFINISHED
            return False
    # Tied rows cannot be thinned, so the more of them there are, the rarer the attempts.
    found.credit[query] = max(found.credit[query], found.sizes[query] - spec.k)
    return True


@inline
def _answer(
    quantizer: Quantizer,
    table: IndexedTable,
    spec: SearchSpec,
    rows: KernelRows,
    row: int,
    found: Candidates,
    query: int,
    answers: Answers,
    written: int,
) -> tuple[float, int]:
    """A settled query's score, and the length of the list written for it."""
    distances, positions, copies, size = (
        found.exact[0],
        found.positions[query],
        found.copies[query],
        found.sizes[query],
    )
    if spec.skip_copy:
        for entry in range(size):
            if distances[entry] > 0:
                break
            if quantizer.metric != COSINE or are_copies(rows, row, table.rows, table.first[positions[entry]]):
                copies[entry] -= 1
                break
    score, members = add_nearest(distances, copies, 0, size, spec.k, spec.kth, spec.ties)
    end = written
    for entry in range(members if len(answers.positions) else 0):
        if copies[entry]:
            answers.positions[end], answers.distances[end] = positions[entry], distances[entry]
            answers.copies[end] = copies[entry]
            end += 1
    return score, end - written
