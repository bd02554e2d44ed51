"""From a row's values to its checks and its coordinates, one row at a time, so that no batch leaves a trace."""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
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


class Notes(NamedTuple):
    """What the kernel finds out about each cell. With room for one row only, that row is scratch space."""

    surprises: Array  # by row, feature and check; NaN where a check has nothing to say
    expected: Array  # by row and feature: the value by the formula, by the forest (or NaN), and the usual one
    measured: Array  # by row, feature and measure, and last as its own checks see it
    ranks: Array  # by row and feature; a level stands for itself
    is_new: Array  # by row and feature: whether the value is unlike any that a forest was grown on
    hashes: Array
    inputs: Array  # scratch space for one forest
    leaves: Array


def room_for_notes(rows: int, features: int) -> Notes:
    return Notes(
        surprises=np.empty((rows, features, CHECKS)),
        expected=np.empty((rows, features, 3)),
        measured=np.empty((rows, features, 3)),
        ranks=np.empty((rows, features), np.float32),
        is_new=np.empty((rows, features), bool),
        hashes=np.empty(rows, np.uint64),
        inputs=np.empty(FOREST_INPUTS + 1 + TREES, np.float32),
        leaves=np.empty(TREES, np.uint32),
    )


@inline
def _measured(feature: Record, value: float, measure: int) -> float:
    gap = value - feature["usual"][1]
    if abs(gap) <= feature["noise"]:
        return 0.0
    if feature["unit"][measure] == 0:
        return math.copysign(CAP, gap)  # a constant has no unit, so all other values are equally far
    if measure == LOGARITHMIC:
        gap = math.asinh(value / feature["knee"]) - feature["centre"][measure]
    return min(max(gap / feature["unit"][measure], -_FARTHEST), _FARTHEST)


@inline
def _value_at(feature: Record, measured: float, measure: int) -> float:
    value = feature["centre"][measure] + measured * feature["unit"][measure]
    return math.sinh(value) * feature["knee"] if measure == LOGARITHMIC else value


@inline
def _standing(layout: Layout, feature: Record, group: int, value: float) -> tuple[float, float]:
    """How far a number lies from what is usual in its column, or in its group, and what is usual there."""
    if feature["spans"] == NONE:
        value = feature["future"][2] if feature["future"][0] < value <= feature["future"][1] else value
        return _measured(feature, value, feature["measure"]), feature["usual"][1]
    own, centre = within_group(layout, feature, group, to_group_scale(feature, value))
    return own, from_group_scale(feature, centre)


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
def _check_alone(layout: Layout, place: int, value: float, group: int, notes: Notes, slot: int) -> int:
    """The checks that need no other cell. Return the number of the cell's mark."""
    feature, deviations, measured = layout.features[place], notes.surprises[slot, place], notes.measured[slot, place]
    for check in range(CHECKS):
        deviations[check] = np.nan
    notes.expected[slot, place, 0] = notes.expected[slot, place, 1] = measured[0] = measured[1] = measured[2] = np.nan
    notes.expected[slot, place, 2] = feature["usual"][1]  # level 0 is the commonest
    notes.ranks[slot, place], notes.is_new[slot, place] = UNKNOWN, False
    if math.isnan(value):
        deviations[RARITY] = feature["blank_rarity"]
        return _BLANK_MARK
    if feature["kind"] == LEVEL:
        notes.is_new[slot, place] = value >= feature["size"] - 1
        if value >= feature["size"]:  # a later level of a category that moves on
            value = feature["future"][2]
        level = min(max(int(value), 0), feature["size"] - 1)
        deviations[RARITY], notes.ranks[slot, place] = layout.marks[feature["start"] + level]["rarity"], level
        return level

    for measure in (LINEAR, LOGARITHMIC):
        measured[measure] = _measured(feature, value, measure)
    measured[2], notes.expected[slot, place, 2] = _standing(layout, feature, group, value)
    deviations[HIGH], deviations[LOW] = max(measured[2], 0.0), max(-measured[2], 0.0)
    if feature["is_positive"] and (feature["spans"] == NONE or value <= 0):  # a group knows sizes alone
        deviations[SMALL] = max(-measured[LOGARITHMIC], 0.0) * feature["unit"][LOGARITHMIC]
    number = _nearest_mark(layout.marks, feature, value, False)
    mark = layout.marks[number]
    has_mark = abs(value - mark["value"]) <= 1e-7 * abs(value) + feature["noise"]  # it may have been a float32
    notes.ranks[slot, place] = mark["rank"]
    notes.is_new[slot, place] = not has_mark and (
        feature["is_discrete"] or not feature["seen"][0] <= value <= feature["seen"][1]
    )
    if feature["other_rarity"]:
        deviations[RARITY] = mark["rarity"] if has_mark else feature["other_rarity"]
    return number - feature["start"]


@inline
def _check_formula(layout: Layout, place: int, notes: Notes, slot: int) -> None:
    feature = layout.features[place]
    formula, variant = layout.formulas[feature["formula"]], FORMULA_INPUTS
    measure = formula["measure"]
    for term in range(FORMULA_INPUTS):
        if formula["inputs"][term] != NONE and math.isnan(notes.measured[slot, formula["inputs"][term], measure]):
            if variant != FORMULA_INPUTS:
                return
            variant = term
    if not formula["trust"][variant]:
        return
    predicted = formula["terms"][variant, FORMULA_INPUTS]
    for term in range(FORMULA_INPUTS):
        if formula["inputs"][term] != NONE and term != variant:
            predicted += formula["terms"][variant, term] * notes.measured[slot, formula["inputs"][term], measure]
    gap = notes.measured[slot, place, measure] - predicted
    notes.surprises[slot, place, FORMULA] = abs(gap) * formula["trust"][variant]
    notes.expected[slot, place, 0] = _value_at(feature, predicted, measure)


@inline
def _find_leaves(layout: Layout, forest: Record, notes: Notes, slot: int) -> None:
    fold, inputs, leaves = np.int64(notes.hashes[slot] % np.uint64(FOLDS)), notes.inputs, notes.leaves
    for term in range(FOREST_INPUTS):
        source = forest["inputs"][term]
        inputs[term] = UNKNOWN if source == NONE else notes.ranks[slot, source]
        if source != NONE and layout.features[source]["kind"] == LEVEL:
            level, run = int(inputs[term]), forest["ordered"][term]
            inputs[term] = layout.orders[forest["orders"][term] + fold * run + level] if 0 <= level < run else UNKNOWN
    inputs[LEAF] = -np.inf
    for tree in range(TREES):
        leaves[tree] = forest["roots"][fold, tree]
    moving = True
    while moving:  # the trees descend side by side and without branches, so that their waits for memory overlap
        moving = False
        for tree in range(TREES):
            node = layout.nodes[leaves[tree]]
            leaves[tree] = node["child"] + (inputs[np.uint32(node["input"])] > node["value"])
            moving |= node["input"] != LEAF


@inline
def _check_forest(layout: Layout, place: int, notes: Notes, slot: int, is_later: bool) -> None:
    """A forest cannot know a new customer's age or next week's price, so there it says nothing."""
    feature, own = layout.features[place], notes.ranks[slot, place]
    forest, votes = layout.forests[feature["forest"]], notes.inputs[FOREST_INPUTS + 1 :]
    if is_later and feature["tells_time"]:
        return
    for source in forest["inputs"]:
        if source != NONE and (notes.is_new[slot, source] or (is_later and layout.features[source]["tells_time"])):
            return
    _find_leaves(layout, forest, notes, slot)
    spread = chance = 0.0
    for tree in range(TREES):
        leaf, turn = layout.nodes[notes.leaves[tree]], tree
        while turn and votes[turn - 1] > leaf["value"]:
            votes[turn] = votes[turn - 1]
            turn -= 1
        votes[turn] = leaf["value"]
        spread += leaf["spread"]
        chance += 1.0 - leaf["spread"] if leaf["value"] == own else leaf["spread"]
    if feature["kind"] == LEVEL:
        longest = 0
        for tree in range(TREES):
            if tree >= longest and votes[tree] == votes[tree - longest]:
                longest, notes.expected[slot, place, 1] = longest + 1, votes[tree]
        if 0 <= own < feature["common"]:
            notes.surprises[slot, place, FOREST] = -math.log(min(chance / TREES + _LEAST_CHANCE, 1.0))
        return
    middle = (np.float64(votes[TREES // 2 - 1]) + votes[TREES // 2]) / 2
    for tree in range(TREES):
        spread += abs(votes[tree] - middle)
    notes.expected[slot, place, 1] = layout.marks[_nearest_mark(layout.marks, feature, middle, True)]["value"]
    if own != UNKNOWN:
        notes.surprises[slot, place, FOREST] = abs(own - middle) / (spread / TREES + forest["slack"])


@inline
def _place_plainly(layout: Layout, place: int, value: float, group: int, notes: Notes, slot: int, point: Array) -> None:
    feature = layout.features[place]
    axis, weight = feature["axis"], feature["weight"]
    if feature["kind"] == LEVEL:
        level = int(notes.ranks[slot, place])
        for step in range(feature["width"]):
            code = feature["codes"] + level * feature["width"] + step
            point[axis + step] = layout.codes[code] * weight if 0 <= level < feature["common"] else 0.0
        return
    measured = notes.measured[slot, place, 2]
    if math.isnan(value):  # a blank takes the place that the rest of its row suggests, which sets it apart from nothing
        value = notes.expected[slot, place, 0]
        value = notes.expected[slot, place, 1] if math.isnan(value) else value
        measured = 0.0 if math.isnan(value) else _standing(layout, feature, group, value)[0]
        value = feature["usual"][1] if math.isnan(value) else value
    if feature["kind"] == NUMBER:
        point[axis] = min(max(measured, -CAP), CAP) * weight + 0.0
    elif feature["kind"] == CLOCK:
        point[axis], point[axis + 1] = math.sin(value * math.pi / 12) * weight, math.cos(value * math.pi / 12) * weight


@kernel
def place_rows(layout: Layout, values: Array, notes: Notes, points: Array) -> None:
    """`values` has a column for each feature. Fill `points` with the rows' coordinates, and `notes`."""
    features = layout.features
    gain = max(len(features) / _NARROW, 1.0) ** 0.4
    for row in range(len(values)):
        slot, point = min(row, len(notes.hashes) - 1), points[row]
        digest, is_later, group = np.uint64(0), False, group_of(layout, values[row]) if len(layout.keys) else NONE
        for place in range(len(features)):
            mark = _check_alone(layout, place, values[row, place], group, notes, slot)
            is_later |= features[place]["tells_time"] != 0 and notes.is_new[slot, place]
            if features[place]["is_hashed"]:  # a sum, which the order of the columns does not change
                digest += mixed(np.uint64(mark + 1) + (np.uint64(features[place]["size"]) << np.uint64(32)))
        notes.hashes[slot] = mixed(digest)

        axes = point[len(point) - _AXES :]
        for axis in range(_AXES):
            axes[axis] = 0.0
        for place in range(len(features)):
            feature, surprises = features[place], notes.surprises[slot, place]
            if feature["formula"] != NONE:
                _check_formula(layout, place, notes, slot)
            if feature["forest"] != NONE:
                _check_forest(layout, place, notes, slot, is_later)
            _place_plainly(layout, place, values[row, place], group, notes, slot, point)
            worst, axis = 0.0, 0
            for check in range(CHECKS):
                surprises[check] = feature["tails"][check, 0] + feature["tails"][check, 1] * surprises[check]
                own_axis = AXIS_OF_CHECK[check]
                if surprises[check] > _EDGES[own_axis]:
                    excess = surprises[check] - _EDGES[own_axis]
                    excess = excess if excess < _KNEE else _KNEE + _SLOPES[own_axis] * math.log(excess / _KNEE)
                    if _GAINS[own_axis] * excess > worst:
                        worst, axis = _GAINS[own_axis] * excess, own_axis
            axes[axis] += (worst * feature["weight"]) ** 2  # a cell counts once, by its worst check
        for axis in range(_AXES):
            axes[axis] = gain * math.sqrt(axes[axis])
