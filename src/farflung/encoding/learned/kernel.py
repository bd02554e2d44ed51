"""From a row's values to its checks and its coordinates, which no other row of its batch has a part in."""

import math

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
from farflung.encoding.learned.extremes import greater, lesser
from farflung.encoding.learned.layout import (
    AXES,
    AXIS_OF_CHECK,
    CHECKS,
    CLOCK,
    FOLDS,
    FOREST,
    FOREST_INPUTS,
    FORMULA,
    FORMULA_INPUTS,
    HIGH,
    LEAF,
    LEVEL,
    LINEAR,
    LOGARITHMIC,
    LOW,
    NONE,
    NUMBER,
    RARITY,
    SMALL,
    TREES,
    UNKNOWN,
    Layout,
    Record,
)
from farflung.encoding.learned.notes import Scratch
from farflung.encoding.learned.within import from_group_scale, group_of, mixed, to_group_scale, within_group

CAP = 5.0  # of a plain coordinate

# By axis. A surprise counts from its edge on: in full up to the knee, and then by its logarithm. Without that limit,
# one wild cell would outweigh any number of odd ones. A wrong cell strains several relations a little, so those count
# early. An odd value has its plain coordinate too, and alone among the three it can be ever more wrong.
_EDGES, _GAINS, _SLOPES = (3.9, 2.8, 4.0), (1.2, 1.85, 2.9), (1.2, 0.2, 0.2)
_KNEE = 4.0
_NARROW = 50  # in more features than this, the plain distances grow, and the three axes must keep up

_FARTHEST = 1e100
_LEAST_CHANCE = 0.005  # of a level, by a forest
_OFF_MIDDLE = 0.4931  # values on a grid lie halfway between two marks, where rounding would decide
_BLANK_MARK = 1 << 30
_AXES = len(AXES)


@inline
def _measured(feature: Record, value: float, measure: int) -> float:
    gap = value - feature["usual"][1]
    if abs(gap) <= feature["noise"]:
        return 0.0
    if feature["unit"][measure] == 0:
        return math.copysign(CAP, gap)  # a constant has no unit, so all other values are equally far
    if measure == LOGARITHMIC:
        gap = math.asinh(value / feature["knee"]) - feature["centre"][measure]
    return lesser(greater(gap / feature["unit"][measure], -_FARTHEST), _FARTHEST)


@inline
def _value_at(feature: Record, measured: float, measure: int) -> float:
    value = feature["centre"][measure] + measured * feature["unit"][measure]
    return math.sinh(value) * feature["knee"] if measure == LOGARITHMIC else value


@inline
def _standing(grouped: Layout | None, feature: Record, group: int, value: float, known: float) -> tuple[float, float]:
    """How far a number lies from what is usual in its column, or in its group, and what is usual there.

    `known` is the value in the feature's own measure, or NaN if that is yet to be worked out.
    """
    if grouped is not None and feature["spans"] != NONE:
        own, centre = within_group(grouped, feature, group, to_group_scale(feature, value))
        return own, from_group_scale(feature, centre)
    future = feature["future"]
    if future[0] < value <= future[1]:
        value, known = future[2], np.nan
    return _measured(feature, value, feature["measure"]) if math.isnan(known) else known, feature["usual"][1]


@inline
def _nearest_mark(marks: Array, feature: Record, value: float, by_rank: bool) -> int:
    low, size = feature["start"], feature["size"]
    while size > 1:
        half = size >> 1
        this, previous = marks[low + half], marks[low + half - 1]
        border = (
            (this["rank"] + previous["rank"]) / 2
            if by_rank
            else this["value"] * _OFF_MIDDLE + previous["value"] * (1 - _OFF_MIDDLE)
        )
        low += half if value > border else 0
        size -= half
    return low


@inline
def _check_alone(marks: Array, grouped: Layout | None, feature: Record, value: float, group: int, cell: Record) -> int:
    """The checks that need no other cell. Return the number of the cell's mark."""
    deviations, measured, expected = cell["surprises"], cell["measured"], cell["expected"]
    for check in range(CHECKS):
        deviations[check] = np.nan
    expected[0] = expected[1] = measured[0] = measured[1] = measured[2] = np.nan
    expected[2] = feature["usual"][1]  # level 0 is the commonest
    cell["rank"], cell["is_new"] = UNKNOWN, False
    if math.isnan(value):
        deviations[RARITY] = feature["blank_rarity"]
        return _BLANK_MARK
    if feature["kind"] == LEVEL:
        cell["is_new"] = value >= feature["size"] - 1
        if value >= feature["size"]:  # a later level of a category that moves on
            value = feature["future"][2]
        level = lesser(greater(np.int64(value), 0), feature["size"] - 1)
        deviations[RARITY], cell["rank"] = marks[feature["start"] + level]["rarity"], level
        return level

    measured[LINEAR] = _measured(feature, value, LINEAR)
    measured[LOGARITHMIC] = logarithmic = _measured(feature, value, LOGARITHMIC)
    own, expected[2] = _standing(grouped, feature, group, value, measured[feature["measure"]])
    measured[2], deviations[HIGH], deviations[LOW] = own, greater(own, 0.0), greater(-own, 0.0)
    if feature["is_positive"] and (feature["spans"] == NONE or value <= 0):  # a group knows sizes alone
        deviations[SMALL] = greater(-logarithmic, 0.0) * feature["unit"][LOGARITHMIC]
    number = _nearest_mark(marks, feature, value, False)
    mark = marks[number]
    has_mark = abs(value - mark["value"]) <= 1e-7 * abs(value) + feature["noise"]  # it may have been a float32
    cell["rank"] = mark["rank"]
    cell["is_new"] = not has_mark and (feature["is_discrete"] or not feature["seen"][0] <= value <= feature["seen"][1])
    if feature["other_rarity"]:
        deviations[RARITY] = mark["rarity"] if has_mark else feature["other_rarity"]
    return number - feature["start"]


@inline
def _check_formula(formula: Record, feature: Record, row: Array, cell: Record, expects: bool) -> None:
    measure, inputs, variant = formula["measure"], formula["inputs"], FORMULA_INPUTS
    for term in range(FORMULA_INPUTS):
        if inputs[term] != NONE and math.isnan(row[inputs[term]]["measured"][measure]):
            if variant != FORMULA_INPUTS:
                return
            variant = term
    trust = formula["trust"][variant]
    if not trust:
        return
    predicted = formula["terms"][variant, FORMULA_INPUTS]
    for term in range(FORMULA_INPUTS):
        if inputs[term] != NONE and term != variant:
            predicted += formula["terms"][variant, term] * row[inputs[term]]["measured"][measure]
    cell["surprises"][FORMULA] = abs(cell["measured"][measure] - predicted) * trust
    if expects:
        cell["expected"][0] = _value_at(feature, predicted, measure)


@inline
def _start_descent(features: Array, orders: Array, forest: Record, row: Array, state: Record) -> bool:
    """False if the forest has nothing to say, as it cannot know a new customer's age or next week's price."""
    fold, inputs = state["fold"], state["inputs"]
    for term in range(FOREST_INPUTS):
        source, rank = forest["inputs"][term], np.float32(UNKNOWN)
        if source != NONE:
            feature, cell = features[source], row[source]
            if cell["is_new"] or (state["is_later"] and feature["tells_time"]):
                return False
            rank = cell["rank"]
            if feature["kind"] == LEVEL:
                level, run = np.int64(rank), forest["ordered"][term]
                rank = orders[forest["orders"][term] + fold * run + level] if 0 <= level < run else np.float32(UNKNOWN)
        inputs[term] = rank
    inputs[LEAF] = -np.inf
    for tree in range(TREES):
        state["leaves"][tree] = forest["roots"][fold, tree]
    return True


@inline
def _descend(nodes: Array, states: Array, moving: Array, count: int) -> None:
    """The trees of all `moving` rows take a step in turn, without branches, so that their waits for memory overlap."""
    while count:
        left = 0
        for turn in range(count):
            slot, has_moved = moving[turn], False
            state = states[slot]
            inputs, leaves = state["inputs"], state["leaves"]
            for tree in range(TREES):
                node = nodes[leaves[tree]]
                source = np.uint32(node["input"])
                leaves[tree] = node["child"] + (inputs[source] > node["value"])
                has_moved |= source != LEAF
            moving[left] = slot
            left += has_moved
        count = left


@inline
def _check_forest(
    nodes: Array, marks: Array, slack: float, feature: Record, state: Record, cell: Record, expects: bool
) -> None:
    own, votes = cell["rank"], state["votes"]
    spread = chance = 0.0
    for tree in range(TREES):
        leaf = nodes[state["leaves"][tree]]
        vote = leaf["value"]
        spread += leaf["spread"]
        chance += 1.0 - leaf["spread"] if vote == own else leaf["spread"]
        for turn in range(tree):  # a sort with no branch to guess wrong
            other = votes[turn]
            votes[turn], vote = lesser(other, vote), greater(other, vote)
        votes[tree] = vote
    if feature["kind"] == LEVEL:
        longest = 0
        for tree in range(TREES * expects):
            if tree >= longest and votes[tree] == votes[tree - longest]:
                longest, cell["expected"][1] = longest + 1, votes[tree]
        if 0 <= own < feature["common"]:
            cell["surprises"][FOREST] = -math.log(lesser(chance / TREES + _LEAST_CHANCE, 1.0))
        return
    middle = (np.float64(votes[TREES // 2 - 1]) + votes[TREES // 2]) / 2
    for tree in range(TREES):
        spread += abs(votes[tree] - middle)
    if expects:
        cell["expected"][1] = marks[_nearest_mark(marks, feature, middle, True)]["value"]
    if own != UNKNOWN:
        cell["surprises"][FOREST] = abs(own - middle) / (spread / TREES + slack)


@inline
def _place_plainly(
    codes: Array, grouped: Layout | None, feature: Record, value: float, group: int, cell: Record, point: Array
) -> None:
    axis, weight = feature["axis"], feature["weight"]
    if feature["kind"] == LEVEL:
        level = np.int64(cell["rank"])
        for step in range(feature["width"]):
            code = feature["codes"] + level * feature["width"] + step
            point[axis + step] = codes[code] * weight if 0 <= level < feature["common"] else 0.0
        return
    measured = cell["measured"][2]
    if math.isnan(value):  # a blank takes the place that the rest of its row suggests, which sets it apart from nothing
        value = cell["expected"][1 if math.isnan(cell["expected"][0]) else 0]
        measured = 0.0 if math.isnan(value) else _standing(grouped, feature, group, value, np.nan)[0]
        value = feature["usual"][1] if math.isnan(value) else value
    if feature["kind"] == NUMBER:
        point[axis] = lesser(greater(measured, -CAP), CAP) * weight + 0.0
    elif feature["kind"] == CLOCK:
        point[axis], point[axis + 1] = math.sin(value * math.pi / 12) * weight, math.cos(value * math.pi / 12) * weight


@inline
def _worst_check(feature: Record, surprises: Array) -> tuple[float, int]:
    """Turn a cell's deviations into surprises. Return how much the worst one counts, and on which axis."""
    worst, axis = 0.0, 0
    for check in range(CHECKS):
        surprises[check] = surprise = feature["tails"][check, 0] + feature["tails"][check, 1] * surprises[check]
        own_axis = AXIS_OF_CHECK[check]
        excess = surprise - _EDGES[own_axis]
        if excess > 0:
            excess = excess if excess < _KNEE else _KNEE + _SLOPES[own_axis] * math.log(excess / _KNEE)
            counted = _GAINS[own_axis] * excess
            if counted > worst:
                worst, axis = counted, own_axis
    return worst, axis


@kernel
def place_rows(layout: Layout, grouped: Layout | None, values: Array, scratch: Scratch, points: Array) -> None:
    """`values` has a column for each feature. Fill `points` with the rows' coordinates, and `scratch` with notes.

    `grouped` is the layout again if it has groups. Their code is not compiled for None.
    """
    features, marks, nodes = layout.features, layout.marks, layout.nodes
    cells, hashes, states, moving = scratch
    width, first_axis = len(features), points.shape[1] - _AXES
    keeps_notes = len(cells) >= len(values)
    gain = greater(width / _NARROW, 1.0) ** 0.4
    for start in range(0, len(values), len(states)):
        size, kept = lesser(len(states), len(values) - start), start if keeps_notes else 0
        for slot in range(size):
            state, digest = states[slot], np.uint64(0)
            state["is_later"], state["group"] = False, NONE
            if grouped is not None:
                state["group"] = group_of(grouped, values[start + slot])
            for place in range(width):
                feature, cell = features[place], cells[kept + slot, place]
                mark = _check_alone(marks, grouped, feature, values[start + slot, place], state["group"], cell)
                state["is_later"] |= feature["tells_time"] != 0 and cell["is_new"]
                if feature["is_hashed"]:  # a sum, which the order of the columns does not change
                    digest += mixed(np.uint64(mark + 1) + (np.uint64(feature["size"]) << np.uint64(32)))
            hashes[kept + slot] = digest = mixed(digest)
            state["fold"] = digest % np.uint64(FOLDS)
            for axis in range(_AXES):
                points[start + slot, first_axis + axis] = 0.0

        for place in range(width):
            feature, slack = features[place], 0.0
            has_forest = feature["forest"] != NONE
            if has_forest:
                forest, count = layout.forests[feature["forest"]], 0
                slack = forest["slack"]
                for slot in range(size):
                    state, moving[count] = states[slot], slot
                    is_known = not (state["is_later"] and feature["tells_time"])
                    state["has_leaves"] = is_known and _start_descent(
                        features, layout.orders, forest, cells[kept + slot], state
                    )
                    count += state["has_leaves"]
                _descend(nodes, states, moving, count)
            for slot in range(size):
                state, cell, point = states[slot], cells[kept + slot, place], points[start + slot]
                value = values[start + slot, place]
                expects = keeps_notes or math.isnan(value)  # else nobody asks what was expected
                if feature["formula"] != NONE:
                    _check_formula(layout.formulas[feature["formula"]], feature, cells[kept + slot], cell, expects)
                if has_forest and state["has_leaves"]:
                    _check_forest(nodes, marks, slack, feature, state, cell, expects)
                _place_plainly(layout.codes, grouped, feature, value, state["group"], cell, point)
                worst, axis = _worst_check(feature, cell["surprises"])
                worst *= feature["weight"]
                point[first_axis + axis] += worst * worst  # a cell counts once, by its worst check
        for slot in range(size):
            for axis in range(first_axis, first_axis + _AXES):
                points[start + slot, axis] = gain * math.sqrt(points[start + slot, axis])
