"""The bounding box of each node, and which queries come near enough to it."""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned, evenly_spaced
from farflung._util.jit import inline, kernel
from farflung._util.threads import in_chunks
from farflung.search.kernels.rows import (
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    KernelRows,
    add_gaps,
    as_kernel_rows,
    coordinate,
    coordinates,
    distance,
    grain_for,
)
from farflung.search.kernels.simd import DOUBLES, bits, higher_of, highest, load, lower_of, repeat, signed, store, total
from farflung.search.tolerances import FLOAT64_ROUNDINGS, FLOAT64_UNDERFLOW
from farflung.search.tree.build import LEAF, Tree

_ENCLOSED_TOGETHER = 16  # rows, whose reads from memory overlap


def padded(width: int) -> int:
    return -(-width // DOUBLES) * DOUBLES


class Point(NamedTuple):
    """Room for one row that kernels both write and measure."""

    values: Array
    rows: KernelRows

    @staticmethod
    def space(width: int) -> Point:
        values = np.zeros((1, padded(width)))
        return Point(values, as_kernel_rows(values))


def bounding_boxes(tree: Tree, rows: KernelRows, threads: int) -> Array:
    """For each node, the lowest and the highest value in each column."""
    nodes = tree.nodes
    boxes = aligned((len(nodes), 2, padded(rows.width)), np.float64, zeroed=False)
    in_chunks(
        lambda a, b: _enclose_rows(nodes, tree.first, rows, a, b, boxes),
        len(nodes),
        threads,
        1 + len(nodes) * grain_for(rows) // len(tree.first),
    )
    _enclose_children(nodes, boxes)
    return boxes


@kernel
def _enclose_rows(nodes: Array, first: Array, rows: KernelRows, start: int, stop: int, boxes: Array) -> None:
    for number in range(start, stop):
        if nodes[number]["column"] != LEAF:
            continue
        for column in range(0, rows.width, DOUBLES):
            store(boxes, (number, 0, column), repeat(np.inf, DOUBLES))
            store(boxes, (number, 1, column), repeat(-np.inf, DOUBLES))
        for begin in range(nodes[number]["start"], nodes[number]["stop"], _ENCLOSED_TOGETHER):
            some = first[begin : min(begin + _ENCLOSED_TOGETHER, nodes[number]["stop"])]
            for column in range(0, rows.width, DOUBLES):
                low, high = repeat(np.inf, DOUBLES), repeat(-np.inf, DOUBLES)
                for row in some:
                    values = coordinates(rows, row, column)
                    low, high = lower_of(values, low), higher_of(values, high)
                _widen(boxes, number, number, column, low, high)


@inline
def _widen(boxes: Array, target: int, source: int, column: int, low: Array, high: Array) -> None:
    store(boxes, (target, 0, column), lower_of(low, load(boxes, (source, 0, column), DOUBLES)))
    store(boxes, (target, 1, column), higher_of(high, load(boxes, (source, 1, column), DOUBLES)))


@kernel
def _enclose_children(nodes: Array, boxes: Array) -> None:
    for number in range(len(nodes) - 1, -1, -1):
        if nodes[number]["column"] != LEAF:
            right = nodes[number]["right"]
            for column in range(0, boxes.shape[2], DOUBLES):
                low, high = load(boxes, (right, 0, column), DOUBLES), load(boxes, (right, 1, column), DOUBLES)
                _widen(boxes, number, number + 1, column, low, high)


def typical_extent(boxes: Array, leaves: Array) -> float:
    """The longest side of a typical leaf's box."""
    sampled = boxes[leaves[evenly_spaced(len(leaves), 15)]]
    sides = sorted(side for side in (sampled[:, 1] - sampled[:, 0]).max(axis=1).tolist() if side > 0) or [1.0]
    return float(sides[len(sides) // 2])


@inline
def fill_columns(rows: KernelRows, block: Array, columns: Array) -> None:
    for column in range(rows.width):
        for query in range(len(block)):
            columns[column, query] = coordinate(rows, block[query], column)


@inline
def near_box(
    boxes: Array, node: int, metric: int, scale: float, columns: Array, limits: Array, cap: float, asking: int
) -> int:
    """Those of the queries in the mask `asking` that lie within their limit, and within `cap`, of a node's box.

    `columns` holds the queries' coordinates column by column. Limits are in the filter's units.
    """
    near = 0
    for query in range(0, columns.shape[1], 2 * DOUBLES):
        if (asking >> query) & 0xFFFF == 0:
            continue
        sums = repeat(0.0, 16)
        for column in range(len(columns)):
            values = load(columns, (column, query), 16)
            gaps = (values - lower_of(higher_of(values, boxes[node, 0, column]), boxes[node, 1, column])) * scale
            sums = add_gaps(metric, sums, gaps)
        near |= bits(sums <= lower_of(load(limits, (query,), 16), cap)) << query
    return near & asking


@inline
def distance_to_box(boxes: Array, node: int, metric: int, rows: KernelRows, row: int, point: Point) -> float:
    """A bound to the last bit: no row in the box has a smaller `distance`, since each step of that is monotonic."""
    if metric == COSINE:
        return 0.0
    for column in range(0, rows.width, DOUBLES):
        values = higher_of(coordinates(rows, row, column), load(boxes, (node, 0, column), DOUBLES))
        store(point.values, (0, column), lower_of(values, load(boxes, (node, 1, column), DOUBLES)))
    return distance(metric, rows, row, point.rows, 0)


def leaf_bounds(nodes: Array, boxes: Array, scale: float, metric: int, rows: int) -> Array:
    """For each leaf, a distance within which each of its rows has `rows` rows of the table."""
    bounds = np.empty(nodes[-1]["leaf"] + 1)
    _diameters(nodes, boxes, scale, metric, rows, bounds)
    return bounds


@kernel
def _diameters(nodes: Array, boxes: Array, scale: float, metric: int, rows: int, bounds: Array) -> None:
    for leaf in range(len(nodes)):
        if nodes[leaf]["column"] != LEAF:
            continue
        number = leaf
        while number and nodes[number]["stop"] - nodes[number]["start"] < rows:
            number = signed(nodes[number]["parent"])
        sums = repeat(0.0, DOUBLES)
        for column in range(0, boxes.shape[2], DOUBLES):
            sides = load(boxes, (number, 1, column), DOUBLES) - load(boxes, (number, 0, column), DOUBLES)
            sums = add_gaps(metric, sums, sides * scale)
        across = (highest(sums) if metric == CHEBYSHEV else total(sums)) * (1 + FLOAT64_ROUNDINGS) + FLOAT64_UNDERFLOW
        across = math.sqrt(across) if metric == EUCLIDEAN else across / 2 / scale if metric == COSINE else across
        bounds[nodes[leaf]["leaf"]] = across / scale


class TreeConstraint(NamedTuple):
    """A `Constraint` as the walk reads it."""

    kind: int
    keys: Array  # by position
    node_keys: Array  # the highest in each node
    query_keys: Array  # by row of the queries' table
    radii: Array  # the keys, if they are radii; otherwise empty


def highest_in_nodes(nodes: Array, keys: Array) -> Array:
    """The highest of the keys, which are by position, in each node."""
    in_nodes = np.empty(len(nodes))
    _highest_in_nodes(nodes, keys, in_nodes)
    return in_nodes


@kernel
def _highest_in_nodes(nodes: Array, keys: Array, in_nodes: Array) -> None:
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        if node["column"] == LEAF:
            in_nodes[number] = -np.inf
            for position in range(node["start"], node["stop"]):
                in_nodes[number] = max(in_nodes[number], keys[position])
        else:
            in_nodes[number] = max(in_nodes[number + 1], in_nodes[node["right"]])
