"""A learned space as flat arrays, which the kernel reads and the model file stores."""

from typing import Any, NamedTuple

import numpy as np

from farflung._util.arrays import Array

Record = Any  # one element of a structured array

# A column gives one *feature*, and a date up to two: its instant and its time of day.
NUMBER, LEVEL, INSTANT, CLOCK = range(4)

# The checks on a cell: too high or too low for its column, many times too small for a positive one, off a formula,
# unlike similar rows, and rare or blank.
HIGH, LOW, SMALL, FORMULA, FOREST, RARITY = range(6)
CHECKS = 6
AXES = ("odd value", "broken relation", "rarity")
AXIS_OF_CHECK = (0, 0, 0, 1, 1, 2)

# The two ways to measure a number. The second is a logarithm that also takes 0 and negative values.
LINEAR, LOGARITHMIC = range(2)

# A check's result is a *surprise*, on the scale of a normal distribution's z. Up to about this much is no news.
EDGE = 3.5

FORMULA_INPUTS, FOREST_INPUTS = 8, 6
FOLDS, TREES = 4, 8
NONE = -1

FEATURE = np.dtype(
    [
        ("kind", np.int32),
        ("axis", np.int32),  # its first plain coordinate
        ("width", np.int32),
        ("weight", np.float64),
        ("usual", np.float64, 3),  # the low end, the middle and the high end of its ordinary values
        ("noise", np.float64),  # a value this near the middle differs from it by rounding alone
        ("knee", np.float64),  # below which the logarithm is linear
        ("centre", np.float64, 2),  # by measure
        ("unit", np.float64, 2),  # by measure; 0 for a constant
        ("measure", np.int32),  # the one under which it is the more symmetric
        ("is_positive", np.int32),
        ("future", np.float64, 3),  # time moves on: a value above the first and up to the second counts as the third
        ("tails", np.float64, (CHECKS, 2)),  # the offset and the slope that turn a deviation into a surprise
        ("tells_time", np.int32),
        ("seen", np.float64, 2),  # the range of the values that forests have met
        ("is_discrete", np.int32),  # its values repeat and each has a mark, so that any other is new
        ("start", np.int32),  # of its `marks`
        ("size", np.int32),
        ("blank_rarity", np.float64),
        ("has_blanks", np.int32),
        ("other_rarity", np.float64),  # of a value with no mark, where numbers are names
        ("codes", np.int32),  # where the plain coordinates of its common levels start
        ("common", np.int32),  # the number of those levels
        ("is_hashed", np.int32),  # whether it helps to choose a row's fold
        ("is_key", np.int32),  # whether it says which group a row is in
        ("spans", np.int32),  # where its groups' spans start, if it is judged within groups; or NONE
        ("in_group", np.float64, 3),  # there: the knee of the logarithm of its size (0 if linear), a centre and a unit
        ("pooled", np.float64, 2),  # the usual spread within a group, and that between groups
        ("formula", np.int32),  # or NONE
        ("forest", np.int32),  # or NONE
    ]
)

# One for each level of a category, and for some values of a number, in rising order.
MARK = np.dtype([("value", np.float64), ("rank", np.float32), ("rarity", np.float32)])

# Variant i is for a row whose input i is blank, and the last is for a whole row.
FORMULA_TERMS = np.dtype(
    [
        ("measure", np.int32),
        ("inputs", np.int32, FORMULA_INPUTS),  # padded with NONE
        ("terms", np.float64, (FORMULA_INPUTS + 1, FORMULA_INPUTS + 1)),  # by variant: the factors, then the constant
        ("trust", np.float64, FORMULA_INPUTS + 1),  # the whole formula's error over the variant's
    ]
)

FOREST_ROOTS = np.dtype(
    [
        ("inputs", np.int32, FOREST_INPUTS),  # padded with NONE
        ("orders", np.int32, FOREST_INPUTS),  # for a category, where its levels' places start, a run for each fold
        ("ordered", np.int32, FOREST_INPUTS),  # the length of a run
        ("roots", np.int32, (FOLDS, TREES)),
        ("slack", np.float64),  # added to the leaves' spread, as a few rows may agree by chance; or a level's misses
    ]
)

# A row goes on to `child`, or to the node after it if its input is above `value`. A leaf is its own child, and has
# the input LEAF, which is below everything. Its value is the prediction.
NODE = np.dtype([("input", np.int32), ("value", np.float32), ("child", np.int32), ("spread", np.float32)])
LEAF = FOREST_INPUTS

# The rank of a blank, and the place of a level that a forest has not met.
UNKNOWN = -1.0


class Layout(NamedTuple):
    features: Array
    marks: Array
    codes: Array = np.empty(0)
    formulas: Array = np.empty(0, FORMULA_TERMS)
    forests: Array = np.empty(0, FOREST_ROOTS)
    orders: Array = np.empty(0, np.float32)
    nodes: Array = np.empty(0, NODE)
    keys: Array = np.empty(0, np.uint64)  # of the groups, rising
    spans: Array = np.empty(0, np.int64)  # for each number, where each group's members start, and where they end
    members: Array = np.empty(0, np.float32)  # some of each group's values, measured, and rising


_TYPES = FEATURE, MARK, np.float64, FORMULA_TERMS, FOREST_ROOTS, np.float32, NODE, np.uint64, np.int64, np.float32


def _within(values: Array, low: float | Array, high: float | Array) -> bool:
    return bool(((low <= values) & (values <= high)).all())


def is_sound(layout: Layout) -> bool:
    """Whether the kernel, which checks no bounds, will stay inside the arrays and come to an end."""
    if any(array.dtype != kind or array.ndim != 1 for array, kind in zip(layout, _TYPES, strict=True)):
        return False
    parts = [array[name] if name else array for array in layout for name in array.dtype.names or [""]]
    if not len(layout.features) or not all(np.isfinite(part).all() for part in parts):
        return False
    features, marks, codes, formulas, forests, orders, nodes, keys, spans, members = layout
    kinds, widths, numbers = features["kind"], features["width"].astype(np.int64), np.arange(len(nodes))
    fixed_widths = np.select([kinds == NUMBER, kinds == INSTANT, kinds == CLOCK], [1, 0, 2], widths)
    is_leaf = nodes["input"] == LEAF
    return (
        _within(kinds, NUMBER, CLOCK)
        and _within(widths, np.maximum(fixed_widths, 0), fixed_widths)
        and np.array_equal(features["axis"], widths.cumsum() - widths)
        and all(_within(m, 0, 1) for m in (features["measure"], formulas["measure"]))
        and _within(features["size"], 1, len(marks))
        and _within(features["start"], 0, len(marks) - features["size"])
        and _within(features["common"], 0, features["size"])
        and _within(features["codes"], 0, len(codes) - widths * features["common"])
        and _within(features["formula"], NONE, len(formulas) - 1)
        and _within(features["forest"], NONE, len(forests) - 1)
        and all(_within(relations["inputs"], NONE, len(features) - 1) for relations in (formulas, forests))
        and _within(features["spans"], NONE, max(len(spans) - len(keys) - 1, NONE))
        and _within(spans, np.append(0, spans[:-1])[: len(spans)], len(members))
        and _within(forests["ordered"], 0, len(orders) // FOLDS)
        and _within(forests["orders"], 0, len(orders) - FOLDS * forests["ordered"])
        and _within(forests["roots"], 0, len(nodes) - 1)
        and _within(nodes["input"], 0, LEAF)
        and _within(nodes["child"], numbers + ~is_leaf, np.where(is_leaf, numbers, len(nodes) - 2))
    )
