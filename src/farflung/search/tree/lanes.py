"""Every row's neighbours in a narrow table, with one query in each lane of a vector.

The rows of a leaf have much the same neighbours, so they search together, in the sorted slots of `slots.py`. A query is
finished if its exact k-th distance is below all that its last slot can truly be, since every row outside the slots is
at least that far.
"""

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.jit import inline, kernel
from farflung._util.threads import for_each_thread
from farflung.search.kernels.simd import (
    FLOATS,
    convert,
    higher_of,
    load,
    low_bits,
    lower_of,
    signed,
    store,
    unsigned,
)
from farflung.search.queries import SearchSpec
from farflung.search.tolerances import MARGIN, TRUSTED
from farflung.search.tree.answers import UNFINISHED, Answers, Bulk, IndexedTable, give_answer
from farflung.search.tree.boxes import near_box
from farflung.search.tree.build import LEAF
from farflung.search.tree.candidates import LANES, finish_sorting, ranks_among
from farflung.search.tree.measure import measure
from farflung.search.tree.rounding import WIDEST_SUBTRACTED, Quantizer, to_filter_units
from farflung.search.tree.slots import BLUR, MOST_LEAF_ROWS, TAGS, Lanes, lanes_space, meet_leaf, open_block
from farflung.search.tree.tiles import TILE

_SURE_COLUMNS = 5  # wider tables are tried first
_MOST_MET_A_QUERY = 10_000  # rows; beyond it, the walk's pruning for each query is worth more
MOST_SLOTS = 128
_STEPS = 1 << 14  # across a leaf
_FEWEST_SPARE, _MOST_SPARE = 2, 32  # slots beyond the k-th, for rows that nearly tie with it


def lanes(quantizer: Quantizer, table: IndexedTable, spec: SearchSpec, leaves: Array, edges: Array) -> Bulk | None:
    """None where the walk will do better."""
    count, width, needed = len(table.first), table.rows.width, spec.k + spec.skip_copy
    if width > WIDEST_SUBTRACTED or needed > MOST_SLOTS or count < 2 * (needed + _MOST_SPARE):
        return None
    spare, depth = _FEWEST_SPARE, int(table.nodes["depth"].max())
    space = for_each_thread(lambda: lanes_space(width, needed + _MOST_SPARE, depth))

    if width > _SURE_COLUMNS and count > _MOST_MET_A_QUERY:
        some = evenly_spaced(len(leaves), min(8, 2 + len(leaves) // 64))
        trial = Answers.space(int((edges[some + 1] - edges[some]).sum()), 0)
        met = _answer_leaves(
            quantizer, table, spec, leaves[some], needed + spare, space(), np.empty_like(trial.sizes), trial
        )
        if met > _MOST_MET_A_QUERY * len(trial.sizes):
            return None

    def answer(start: int, stop: int, answers: Answers) -> Array:
        nonlocal spare
        order = np.arange(edges[start], edges[stop])
        if (tried := spare) > _MOST_SPARE:
            answers.sizes[:] = UNFINISHED
            return order
        _answer_leaves(quantizer, table, spec, leaves[start:stop], needed + tried, space(), order, answers)
        if 6 * np.count_nonzero(answers.sizes == UNFINISHED) > len(answers.sizes) > 256:  # many ties
            spare = 2 * tried
        return order

    return Bulk(edges, 1 + 1024 * len(leaves) // count, answer)


@kernel
def _answer_leaves(
    quantizer: Quantizer,
    table: IndexedTable,
    spec: SearchSpec,
    leaves: Array,
    slots: int,
    own: Lanes,
    order: Array,
    answers: Answers,
) -> int:
    """`order` gets the position of each answer. Return how many rows the queries met, in all."""
    number = written = met = 0
    for leaf in leaves:
        end = number + signed(table.nodes[leaf]["stop"]) - signed(table.nodes[leaf]["start"])
        _group_closely(quantizer, table, leaf, own, order[number:end])
        while number < end:
            block = own.block[: min(TILE, end - number)]
            for query in range(len(block)):
                block[query] = table.first[order[number + query]]
            filled = _fill_slots(quantizer, table, signed(leaf), block, slots, own)
            for query in range(len(block)):
                answers.sizes[number] = UNFINISHED
                if filled >> query & 1 and own.limits[query] < TRUSTED:
                    written = _answer(quantizer, table, spec, block[query], query, slots, own, answers, number, written)
                number, met = number + 1, met + own.met[query // FLOATS]
    return met


@inline
def _group_closely(quantizer: Quantizer, table: IndexedTable, leaf: int, own: Lanes, order: Array) -> None:
    """Order a leaf's positions by further cuts at the median, so that the queries of each group lie close together."""
    node, sides, keys, ranks = table.nodes[leaf], own.limits, own.ranks[0], own.ranks[1]
    for column in range(table.rows.width):
        sides[column] = table.boxes[leaf, 1, column] - table.boxes[leaf, 0, column]
    for start in range(0, len(order), FLOATS):
        store(ranks, (start,), load(LANES, (0,), FLOATS) + start)
    for level in range(7, 3, -1):  # halves of 2^level rows
        if len(order) <= 1 << level:
            continue
        widest = 0
        for column in range(table.rows.width):
            widest = column if sides[column] > sides[widest] else widest
        sides[widest] /= 2
        factor = _STEPS / ((table.boxes[leaf, 1, widest] - table.boxes[leaf, 0, widest]) * quantizer.scale)
        for start in range(0, len(order), FLOATS):
            place = table.tiles.starts[node["leaf"]] + start // TILE, widest * TILE + start % TILE
            steps = lower_of(higher_of(load(table.tiles.words, place, FLOATS) * factor, -_STEPS), _STEPS)
            within = (load(ranks, (start,), FLOATS) >> level + 1) * (4 * _STEPS) + convert(steps, np.int32)
            store(keys, (start,), within * MOST_LEAF_ROWS + load(LANES, (0,), FLOATS) + start)
        for start in range(0, len(order), FLOATS):
            store(ranks, (start,), ranks_among(keys, start, len(order)))
    for row in range(len(order)):
        order[ranks[row]] = node["start"] + row


@inline
def _fill_slots(quantizer: Quantizer, table: IndexedTable, home: int, block: Array, slots: int, own: Lanes) -> int:
    """Search the tree for a block of one leaf's rows. Return the mask of those whose groups did not give up."""
    open_block(table.rows, block, slots, own)
    alive, pending, own.stack[0] = low_bits(len(block)), 1, 0
    while pending:
        pending -= 1
        number, asking = own.stack[pending], alive
        node = table.nodes[number]
        if not number <= home < node["end"]:
            asking = near_box(
                table.boxes, number, quantizer.metric, quantizer.scale, own.columns, own.limits, np.inf, alive
            )
        if asking and node["column"] != LEAF:
            near, far = number + 1, signed(node["right"])
            if far <= home < node["end"] or (not near <= home < far and own.columns[node["column"], 0] > node["value"]):
                near, far = far, near
            own.stack[pending], own.stack[pending + 1] = far, near
            pending += 2
        elif asking:
            alive &= ~meet_leaf(quantizer, table, number, asking, slots, own)
    return alive


@inline
def _answer(
    quantizer: Quantizer,
    table: IndexedTable,
    spec: SearchSpec,
    row: int,
    query: int,
    slots: int,
    own: Lanes,
    answers: Answers,
    number: int,
    written: int,
) -> int:
    group, place = unsigned(query) // unsigned(FLOATS), unsigned(query) % unsigned(FLOATS)
    distances, positions, copies = own.distances[: slots - 1], own.positions[: slots - 1], own.copies
    for slot in range(unsigned(slots - 1)):
        positions[slot] = own.tagged[group, unsigned(own.slots[group, slot, place] & TAGS - 1)]
        copies[slot] = table.counts[unsigned(positions[slot])]
    measure(quantizer.metric, table.rows, row, table.rows, table.first, positions, own.distances)
    finish_sorting(distances, positions, copies, table.first, spec.by_row)  # the tags blur the order a little
    missing, reach = spec.k + spec.skip_copy, np.inf
    for slot in range(unsigned(slots - 1)):
        reach = distances[slot] if missing > 0 else reach
        missing -= copies[slot]
    error = own.errors[query] + quantizer.floor
    others = own.limits[query] * (1 - BLUR) - error
    if not to_filter_units(quantizer, reach) * (MARGIN + quantizer.relative) < others:
        return written
    return give_answer(quantizer, table, spec, table.rows, row, distances, positions, copies, answers, number, written)
