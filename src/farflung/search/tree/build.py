"""A k-d tree over the distinct rows of a table, built on all cores.

A tree of a small sample cuts the table into buckets that fit in cache. Each bucket then drops its copies and grows
its own subtree. Splits only steer the search; what it may skip is decided by the nodes' boxes alone.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
from farflung._util.threads import in_chunks
from farflung.search.kernels.copies import drop_copies, hash_table
from farflung.search.kernels.grouping import group_by
from farflung.search.kernels.prefetch import prefetch
from farflung.search.kernels.rows import KernelRows, coordinate, coordinates, grain_for
from farflung.search.kernels.simd import DOUBLES, bits, first_bit, highest, lane, magnitude, repeat, signed, unsigned

LEAF = -1

# Nodes are numbered in preorder: a node's left child follows it, and its right child follows the left subtree.
NODE = np.dtype(
    [
        ("value", np.float64),  # rows above this go right
        ("column", np.int32),  # or LEAF
        ("right", np.uint32),  # the right child
        ("end", np.uint32),  # one past the last node of the subtree
        ("parent", np.uint32),
        ("depth", np.uint32),
        ("start", np.uint32),  # the positions of the node's rows
        ("stop", np.uint32),
        ("leaf", np.uint32),  # the number of leaves before this node
    ]
)

_BUCKET_ROWS = 4096
_SAMPLED_ROWS_A_BUCKET = 24
_SPLIT_SAMPLE = 16
_ROUTED_TOGETHER = 32
_OTHER_SCALE = 1e9  # rows so far beyond the sample would stretch the box of every leaf that they fell in


class Tree(NamedTuple):
    nodes: Array
    first: Array  # for each position, the first row of the table that holds that distinct row
    tally: Array  # see drop_copies


def grow_tree(rows: KernelRows, leaf_rows: int, threads: int, sketch: KernelRows | None = None) -> Tree:
    """Split, by the columns of a `sketch` if there is one, until no leaf has more than `leaf_rows` distinct rows."""
    count, sketch = len(rows.data), sketch or rows
    tally = np.zeros(count, np.int32)
    bucket_rows = max(_BUCKET_ROWS, 4 * leaf_rows)
    if count <= bucket_rows:
        nodes, first = _subtree(rows, sketch, np.arange(count, dtype=np.uint32), leaf_rows, tally)
        return Tree(_linked(nodes), first, tally)

    stride = bucket_rows // _SAMPLED_ROWS_A_BUCKET
    sample = np.arange(0, count - stride, stride)
    sample += _jitter(len(sample), stride)
    top = _linked(
        _subtree(rows, sketch, sample.astype(np.uint32), _SAMPLED_ROWS_A_BUCKET, np.zeros(count, np.int32))[0]
    )
    order, edges = group_by(find_leaves(top, sketch, None, threads), len(top), threads)

    def grow(start: int, stop: int) -> list[tuple[Array, Array]]:
        return [
            _subtree(rows, sketch, order[edges[node] : edges[node + 1]], leaf_rows, tally)
            if top["column"][node] == LEAF
            else (top[node : node + 1], order[:0])
            for node in range(start, stop)
        ]

    pieces = [piece for chunk in in_chunks(grow, len(top), threads, 1, step="Indexing") for piece in chunk]
    nodes = np.concatenate([piece.view(np.uint8) for piece, _ in pieces]).view(NODE)
    copies = sum(len(first) for _, first in pieces) < count
    return Tree(_linked(nodes), np.concatenate([first for _, first in pieces]) if copies else order, tally)


def _jitter(count: int, stride: int) -> Array:
    """Offsets that keep a strided sample from falling in step with a periodic table."""
    return (np.arange(count) * 0.6180339887 % 1 * stride).astype(np.int64)


def _subtree(rows: KernelRows, sketch: KernelRows, order: Array, leaf_rows: int, tally: Array) -> tuple[Array, Array]:
    """Unlinked nodes over `order`, which is rearranged in place, and the part of it that is distinct rows."""
    count = len(order)
    nodes = np.empty(2 * count + 1, NODE)
    scratch = np.empty((2, count + 2), np.uint32)
    used, distinct = _split(rows, sketch, order, leaf_rows, tally, hash_table(count), scratch, nodes)
    return nodes[:used].view(np.uint8).copy().view(NODE), order[:distinct]


@inline
def _widest_column(rows: KernelRows, order: Array, start: int, stop: int, stride: int) -> tuple[int, float, float]:
    """The column in which every `stride`-th row deviates most from the mean, that mean, and that deviation."""
    share = 1 / len(range(start, stop, stride))
    widest, best, middle = 0.0, 0, 0.0
    for column in range(0, rows.width, DOUBLES):
        origin = coordinates(rows, order[start], column)
        means = deviations = repeat(0.0, DOUBLES)
        for position in range(start, stop, stride):
            means += coordinates(rows, order[position], column) - origin
        means = means * share + origin
        for position in range(start, stop, stride):
            deviations += magnitude(coordinates(rows, order[position], column) - means)
        if highest(deviations) > widest:
            widest = highest(deviations)
            offset = first_bit(bits(deviations >= widest))
            best, middle = column + offset, lane(means, offset)
    return best, middle, widest * share


@kernel
def _split(
    rows: KernelRows,
    sketch: KernelRows,
    order: Array,
    leaf_rows: int,
    tally: Array,
    table: Array,
    scratch: Array,
    nodes: Array,
) -> tuple[int, int]:
    for row in order[: len(order) * (rows.width < 2 * DOUBLES)]:  # narrow rows would each wait for memory in turn
        prefetch(rows.data, row, 0)
    distinct = drop_copies(rows, order, table, tally)
    right_rows, stops = scratch[0], scratch[1]
    stops[0] = distinct
    pending, start, used = 1, 0, 0
    while pending:
        stop = signed(stops[pending - 1])
        node = nodes[used]
        used += 1
        if stop - start <= leaf_rows:
            node["column"], node["start"], node["stop"] = LEAF, start, stop
            start = stop
            pending -= 1
            continue
        stride = max(1, (stop - start) // _SPLIT_SAMPLE)
        while True:
            column, value, spread = _widest_column(sketch, order, start, stop, stride)
            left, right, is_mixed = unsigned(start), unsigned(0), False
            for position in range(unsigned(start), unsigned(stop)):
                row = order[position]
                gap = coordinate(sketch, row, column) - value
                goes_right = gap > 0
                is_mixed |= abs(gap) > _OTHER_SCALE * spread
                order[left] = right_rows[right] = row
                left += unsigned(not goes_right)
                right += unsigned(goes_right)
            for moved in range(right):
                order[left + moved] = right_rows[moved]
            middle = signed(left)
            if (start < middle < stop and not is_mixed) or stride == 1:
                break
            stride = 1
        node["column"], node["value"] = column, value
        stops[pending] = middle if start < middle < stop else (start + stop) // 2
        pending += 1
    return used, distinct


def _linked(nodes: Array) -> Array:
    _link(nodes)
    return nodes


@kernel
def _link(nodes: Array) -> None:
    """Fill in all that follows from the splits and the leaves' sizes."""
    position = leaves = 0
    for number in range(len(nodes)):
        node = nodes[number]
        size = signed(node["stop"]) - signed(node["start"]) if node["column"] == LEAF else 0
        node["start"], node["stop"], node["leaf"] = position, position + size, leaves
        position += size
        leaves += node["column"] == LEAF
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        if node["column"] == LEAF:
            node["right"], node["end"] = number, number + 1
        else:
            node["right"] = nodes[number + 1]["end"]
            right = nodes[node["right"]]
            node["end"], node["stop"] = right["end"], right["stop"]
            nodes[number + 1]["parent"] = right["parent"] = number
    nodes[0]["parent"] = nodes[0]["depth"] = 0
    for number in range(1, len(nodes)):
        nodes[number]["depth"] = nodes[nodes[number]["parent"]]["depth"] + 1


_ALL_ROWS = np.empty(0, np.uint32)


def find_leaves(nodes: Array, rows: KernelRows, chosen: Array | None, threads: int) -> Array:
    """The leaf that each chosen row (or every row) falls in."""
    leaves = np.empty(len(rows.data if chosen is None else chosen), np.uint32)
    ids = _ALL_ROWS if chosen is None else chosen
    in_chunks(lambda a, b: _descend(nodes, rows, ids, a, b, leaves), len(leaves), threads, grain_for(rows))
    return leaves


@kernel
def _descend(nodes: Array, rows: KernelRows, chosen: Array, start: int, stop: int, leaves: Array) -> None:
    for slot in range(unsigned(start), unsigned(stop)):
        leaves[slot] = 0
    # Rows go down level by level in small groups, without branches, so that their loads overlap.
    for group in range(start, stop, _ROUTED_TOGETHER):
        moving = True
        while moving:
            moving = False
            for slot in range(unsigned(group), unsigned(min(group + _ROUTED_TOGETHER, stop))):
                node = nodes[leaves[slot]]
                inner = node["column"] != LEAF
                row = unsigned(chosen[slot]) if len(chosen) else slot
                goes_left = inner & (coordinate(rows, row, max(node["column"], 0)) <= node["value"])
                right = signed(node["right"])
                leaves[slot] = right + goes_left * (leaves[slot] + 1 - right)
                moving |= inner
