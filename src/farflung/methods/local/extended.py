"""Sums over extended neighbourhoods: a query's neighbours, its reverse neighbours, and the rows that share one.

Around hubs these sets are huge, so they are listed for a few blocks of queries at a time, used and dropped.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.graph import Graph, Lists
from farflung.search import Neighborhoods, Pairs, inline, kernel, unsigned
from farflung.search.kernels.blocks import BLOCK
from farflung.search.kernels.simd import first_bit, low_bits, signed, without_first_bit
from farflung.search.neighborhoods import add_exactly

_ENTRIES_AT_ONCE = 1 << 13
_SHORT_LIST = 32
_NO_VALUES = np.empty(0)

# Given a part of the graph, a function that has a value for each of some of its pairs.
PairValues = Callable[[Neighborhoods], Callable[[Pairs], Array]]


class _Marks(NamedTuple):
    """For each position, which queries of the open block have it as a neighbour, and which have it in their set."""

    near: Array
    extended: Array
    neighbors: Array  # the positions whose mark in `near` is not 0


def extended_sums(graph: Graph, is_mutual: bool, values: Array | PairValues) -> tuple[Array, Array]:
    """The sum over each query's set of a value for each position or pair, and the set's size, with all copies counted.

    If the sets and the pairs' values are `is_mutual`, as among training rows, each pair is listed once for both:
    with the query whose turn comes first.
    """
    incoming, reverse, counts = graph.training.incoming, graph.reverse_lists, graph.distinct.counts
    totals, lock = np.zeros((graph.size, 3)), threading.Lock()  # a sum in two floats, and a size
    turns = np.empty(graph.size * is_mutual, np.int32)
    if is_mutual:
        turns[np.concatenate([part.queries for part in graph.parts])] = np.arange(graph.size, dtype=np.int32)

    def run(part: Neighborhoods) -> None:
        size, most = len(counts), len(counts) + _ENTRIES_AT_ONCE + 1
        marks = _Marks(np.zeros(size, np.int64), np.zeros(size, np.int64), np.empty(size + 1, np.int32))
        listed = Pairs(np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.int64))
        numbers = part.queries.astype(np.int32)
        own, theirs = np.zeros((len(part.queries), 3)), np.empty((_ENTRIES_AT_ONCE if is_mutual else 0, 3))
        by_position, by_pair = (_NO_VALUES, values(part)) if callable(values) else (values, None)
        block = 0
        while block * BLOCK < len(part.queries):
            block, count = _extend(Lists.of(part), numbers, block, reverse, incoming, turns, marks, listed)
            for start in range(0, count, _ENTRIES_AT_ONCE):
                pairs = listed.only(slice(start, min(count, start + _ENTRIES_AT_ONCE)))
                _add_up(pairs, numbers, counts, by_position, by_pair(pairs) if by_pair else _NO_VALUES, own, theirs)
                if is_mutual:
                    with lock:
                        _merge(totals, pairs.positions, theirs)
        with lock:
            _merge(totals, numbers, own)

    graph.map(run)
    return totals[:, 0] + totals[:, 1], totals[:, 2]


@inline
def _mark(marks: Array, marked: Array, size: int, position: int, mask: int) -> int:
    """Add to a position's mark. `marked` lists the positions that have one, up to `size`, which is returned anew."""
    marked[size] = position
    size += unsigned(marks[position] == 0)
    marks[position] |= mask
    return size


@inline
def _before(positions: Array, turns: Array, turn: int) -> int:
    """How many of a long list, which is in the order of the turns, can be passed over for having had theirs."""
    low, high = 0, len(positions) if len(turns) else 0
    while high - low > _SHORT_LIST:
        middle = (low + high) // 2
        low, high = (middle, high) if turns[positions[middle]] < turn else (low, middle)
    return low


@kernel
def _extend(
    near: Lists,
    numbers: Array,
    block: int,
    reverse: Lists,
    incoming: Lists,
    turns: Array,
    marks: _Marks,
    listed: Pairs,
) -> tuple[int, int]:
    """List the sets of the queries from `block` on. Return the first block that did not fit, and the entries."""
    end, queries = unsigned(0), len(near.offsets) - 1
    while block * BLOCK < queries and end + unsigned(len(marks.near)) < len(listed.masks):
        start, neighbors = end, unsigned(0)
        turn = turns[numbers[block * BLOCK]] if len(turns) else 0
        for query in range(block * BLOCK, min((block + 1) * BLOCK, queries)):
            bit = 1 << (query % BLOCK)
            for position in near.positions[near.offsets[query] : near.offsets[query + 1]]:
                neighbors = _mark(marks.near, marks.neighbors, neighbors, position, bit)
            for position in reverse.positions[reverse.offsets[numbers[query]] : reverse.offsets[numbers[query] + 1]]:
                end = _mark(marks.extended, listed.positions, end, position, bit)
        for number in marks.neighbors[:neighbors]:
            neighbor = unsigned(number)
            mask, marks.near[neighbor] = marks.near[neighbor], 0
            end = _mark(marks.extended, listed.positions, end, neighbor, mask)
            sharing = incoming.positions[incoming.offsets[neighbor] : incoming.offsets[neighbor + 1]]
            for position in sharing[_before(sharing, turns, turn) :]:
                end = _mark(marks.extended, listed.positions, end, position, mask)
        marked, end = listed.positions[start:end], start
        for number in marked:
            mask, marks.extended[unsigned(number)] = marks.extended[unsigned(number)], 0
            sooner = min(turns[unsigned(number)] - turn + 1, BLOCK) if len(turns) else BLOCK
            mask &= low_bits(sooner) if sooner > 0 else 0
            listed.blocks[end], listed.positions[end], listed.masks[end] = block, number, mask
            end += unsigned(mask != 0)
        block += 1
    return block, signed(end)


@kernel
def _add_up(
    pairs: Pairs, numbers: Array, counts: Array, by_position: Array, by_pair: Array, own: Array, theirs: Array
) -> None:
    """Add each pair to its query's `own` totals, and the other way round to its entry in `theirs`, if any."""
    pair = unsigned(0)
    for entry in range(len(pairs.masks)):
        mask, position, base = pairs.masks[entry], unsigned(pairs.positions[entry]), BLOCK * pairs.blocks[entry]
        high = low = size = 0.0
        copies, value = np.float64(counts[position]), by_position[position] if len(by_position) else 0.0
        while mask:
            query, mask = unsigned(base + first_bit(mask)), without_first_bit(mask)
            if not len(by_position):
                value = by_pair[pair]
                pair += unsigned(1)
            own[query, 0], own[query, 1] = add_exactly(own[query, 0], own[query, 1], copies * value)
            own[query, 2] += copies
            if len(theirs):
                number = unsigned(numbers[query])
                weight = np.float64(counts[number] * (number != position))
                high, low = add_exactly(high, low, weight * (by_position[number] if len(by_position) else value))
                size += weight
        if len(theirs):
            theirs[entry, 0], theirs[entry, 1], theirs[entry, 2] = high, low, size


@kernel
def _merge(totals: Array, numbers: Array, more: Array) -> None:
    for place in range(len(numbers)):
        own = totals[unsigned(numbers[place])]
        own[0], own[1] = add_exactly(own[0], own[1] + more[place, 1], more[place, 0])
        own[2] += more[place, 2]
