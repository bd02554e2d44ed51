"""Growing one extremely randomised tree (Geurts, Ernst and Wehenkel, 2006) on ranks."""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
from farflung.encoding.learned.extremes import greater, lesser
from farflung.encoding.learned.layout import LEAF, UNKNOWN, Record
from farflung.encoding.learned.within import mixed

DEEPEST = 48
_LEAST_GAIN = 2.503  # rows' worth of the node's variance; a split that gains less is as good as chance
_DRAWS = 7
_FEWEST_TRIES = 6  # thresholds, before a node is given up


class Lesson(NamedTuple):
    inputs: Array  # a row for each input
    targets: Array  # rising
    levels: int  # or 0 for a number
    fewest: int  # rows in a leaf


class Bench(NamedTuple):
    """Scratch space, all zero at first."""

    rows: Array  # each node's are in rising order, and so are their targets
    spare: Array
    pending: Array
    counts: Array  # by level
    gains: Array  # by input, added up over the trees


def bench_for(lesson: Lesson) -> Bench:
    return Bench(
        rows=np.zeros(len(lesson.targets), np.uint32),
        spare=np.zeros(len(lesson.targets), np.uint32),
        pending=np.zeros((DEEPEST + 2, 4), np.int64),
        counts=np.zeros((2, lesson.levels)),
        gains=np.zeros(len(lesson.inputs)),
    )


@inline
def _threshold(inputs: Array, rows: Array, seed: np.uint64) -> float:
    """Halfway between two random rows that differ, or NaN."""
    first = inputs[rows[mixed(seed) % np.uint64(len(rows))]]
    for draw in range(1, _DRAWS):
        other = inputs[rows[mixed(seed + np.uint64(draw)) % np.uint64(len(rows))]]
        if other != first:
            return UNKNOWN / 2 if lesser(first, other) == UNKNOWN else (first + other) / np.float32(2)
    return np.nan


@inline
def _gain(lesson: Lesson, bench: Bench, inputs: Array, rows: Array, threshold: float, total: float) -> float:
    """By how much a split lowers the squared error, which for levels is Gini's impurity."""
    left, own, shared = 0, 0.0, 0.0
    if lesson.levels:
        for row in rows:
            level, goes_left = np.uint32(lesson.targets[row]), inputs[row] <= threshold
            left += goes_left
            own += goes_left * (2 * bench.counts[1, level] + 1)
            shared += goes_left * bench.counts[0, level]
            bench.counts[1, level] += goes_left
        for row in rows:
            bench.counts[1, np.uint32(lesson.targets[row])] = 0
    else:
        for row in rows:
            left += inputs[row] <= threshold
            own += (inputs[row] <= threshold) * np.float64(lesson.targets[row])
        own, shared, total = own * own, own * total, total * total
    right = len(rows) - left
    if lesser(left, right) < lesson.fewest:
        return 0.0
    return own / left + (total - 2 * shared + own) / right - total / len(rows)


@inline
def _make_leaf(lesson: Lesson, bench: Bench, rows: Array, node: Record) -> None:
    """The median and the mean distance from it, or the commonest level and the share of the others."""
    targets, size = lesson.targets, len(rows)
    if lesson.levels:
        most = 0.0
        for row in rows:
            if bench.counts[0, np.uint32(targets[row])] > most:
                most, node["value"] = bench.counts[0, np.uint32(targets[row])], targets[row]
        node["spread"] = (size - most + 0.1) / (size + 0.2)
        return
    node["value"] = middle = (targets[rows[size // 2]] + targets[rows[(size - 1) // 2]]) / 2
    spread = 0.0
    for row in rows:
        spread += abs(targets[row] - middle)
    node["spread"] = spread / greater(size - 1, 1)


@kernel
def grow_tree(lesson: Lesson, bench: Bench, seed: int, nodes: Array) -> int:
    """Fill `nodes`, and return how many there are."""
    for place in range(len(bench.rows)):
        bench.rows[place] = place
    pending, waiting, used = bench.pending, 1, 1
    pending[0, 0], pending[0, 1], pending[0, 2], pending[0, 3] = 0, 0, len(bench.rows), 0
    while waiting:
        waiting -= 1
        number, start, stop, depth = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2], pending[waiting, 3]
        rows, node = bench.rows[start:stop], nodes[number]
        total = squares = 0.0
        for row in rows:
            if lesson.levels:
                total += 2 * bench.counts[0, np.uint32(lesson.targets[row])] + 1
                bench.counts[0, np.uint32(lesson.targets[row])] += 1
            else:
                target = np.float64(lesson.targets[row])
                total += target
                squares += target * target
        error = len(rows) - total / len(rows) if lesson.levels else squares - total * total / len(rows)

        best, chosen = _LEAST_GAIN * error / len(rows), -1
        if len(rows) >= 2 * lesson.fewest and lesson.targets[rows[0]] != lesson.targets[rows[-1]] and depth < DEEPEST:
            for turn in range(greater(len(lesson.inputs), _FEWEST_TRIES)):
                source = turn % len(lesson.inputs)
                if turn and not source and chosen >= 0:
                    break
                inputs = lesson.inputs[source]
                threshold = _threshold(inputs, rows, np.uint64((seed << 40) + (number << 12) + (turn << 4)))
                gain = _gain(lesson, bench, inputs, rows, threshold, total) if threshold == threshold else 0.0
                if gain > best + 1e-9:  # rounding must not settle a tie
                    best, chosen, node["value"] = gain, source, threshold
        if chosen < 0:
            node["input"], node["child"] = LEAF, number
            _make_leaf(lesson, bench, rows, node)
        for row in rows[: len(rows) if lesson.levels else 0]:
            bench.counts[0, np.uint32(lesson.targets[row])] = 0
        if chosen < 0:
            continue

        node["input"], node["child"], node["spread"] = chosen, used, 0
        bench.gains[chosen] += best
        left = right = 0
        for row in rows:
            rows[left] = bench.spare[right] = row
            goes_right = lesson.inputs[chosen, row] > node["value"]
            left, right = left + 1 - goes_right, right + goes_right
        for place in range(right):
            rows[left + place] = bench.spare[place]
        for child, begin, end in ((used + 1, start + left, stop), (used, start, start + left)):
            pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = child, begin, end
            pending[waiting, 3] = depth + 1
            waiting += 1
        used += 2
    return used
