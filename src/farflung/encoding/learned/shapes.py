"""What can be learned of one feature alone: its shape, its usual values, and how rare each level and blank is."""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.side_by_side import side_by_side
from farflung.encoding.learned.layout import (
    CLOCK,
    FEATURE,
    INSTANT,
    LEVEL,
    LINEAR,
    LOGARITHMIC,
    MARK,
    NONE,
    NUMBER,
    Layout,
    Record,
)
from farflung.encoding.levels import level_codes, level_rarities
from farflung.encoding.reading import threads_for
from farflung.encoding.scaling import centre_and_spread

_MOST_MARKS = 1024
_MARKS_IN_ALL = 1 << 19
_MOST_NAMES = 32
_FEWEST_FOR_A_SHAPE = 11  # distinct values
_FEWEST_OF_A_COMMON_LEVEL = 5
_FLEETING = 0.5  # above this turnover, which level a row has says little about it
_ROUNDING = 1e-12
_SINGLE_ROUNDING = 2e-7
_LARGEST = 1e300
_WIDTHS = {NUMBER: 1, INSTANT: 0, CLOCK: 2}


class Feature(NamedTuple):
    """What a plan knows of a feature before the space is learned."""

    kind: int
    weight: float = 1.0
    counts: Array | None = None  # of a category's levels, the most frequent first
    window: tuple[float, float, float] | None = None  # an instant's earliest and latest ordinary value, and its unit
    horizon: float | None = None  # if a number moves on with time, how far it may go
    wraps: bool = False  # and if it will start again from 1
    latest: int | None = None  # if a category does, the level that stands in for later ones
    turnover: float = 0.0  # the share of a category's later rows whose level the earlier ones did not have
    is_key: bool = False  # it says which group a row is in, and is not judged itself


def quantiles(ordered: Array, *shares: float) -> Array:
    """Values that the column really has."""
    return ordered[np.round(np.array(shares) * (len(ordered) - 1)).astype(int)]


def _noise(ordered: Array, middle: float) -> float:
    """How far from the middle a value may lie by rounding alone."""
    reach = max(middle - ordered[0], ordered[-1] - middle)
    if middle:
        return abs(middle) * (_SINGLE_ROUNDING if reach <= _ROUNDING * abs(middle) else _ROUNDING)
    if not reach:
        return _ROUNDING
    # What is left of a difference that should be 0 is tiny, and has very few binary digits.
    tiny = np.abs(ordered[slice(*np.searchsorted(ordered, [-_ROUNDING, _ROUNDING]))])
    return float(tiny.max(initial=0)) if not (np.frexp(tiny)[0] * 2**12 % 1).any() else 0.0


def _lopsidedness(ordered: Array) -> float:
    """Of the body, so that a far group does not pass for a long tail. A column of mostly one value has no body."""
    ends = (quantiles(ordered, share, 0.5, 1 - share) for share in (0.05, 0.01, 0))
    low, middle, high = next((some for some in ends if some[0] < some[2]), (-1, 0, 1))
    return abs(high + low - 2 * middle) / (high - low)


def _learn_shape(record: Record, ordered: Array, distinct: Array) -> None:
    record["knee"] = 1.0
    # One or two other values give no unit, and a column that had them should judge as one that had none.
    if np.count_nonzero(ordered != record["usual"][1]) <= min(2, len(ordered) // 50):
        return
    record["unit"][LINEAR] = centre_and_spread(ordered - record["centre"][LINEAR], "robust")[1]
    sizes = np.sort(np.abs(ordered[ordered != 0]))
    is_positive = quantiles(ordered, 0.005)[0] > 0 and np.count_nonzero(distinct < 0) < 3
    knee = quantiles(sizes, 0.01)[0] / 1000 if is_positive else quantiles(sizes, 0.25)[0]
    if is_positive and len(least := distinct[distinct > 0][:20]) > 3:
        step = np.median(np.diff(least))
        zeros, is_grid = len(ordered) - len(sizes), np.allclose(least[:3], [step, 2 * step, 3 * step], atol=0)
        if zeros > 2 or is_grid or (zeros and least[2] <= 10 * step):
            knee = max(knee, least[0], step)  # 0 is only the next step down
    if len(distinct) < _FEWEST_FOR_A_SHAPE:
        knee = min(1e4 * sizes[-1], _LARGEST)  # as good as linear
    record["knee"] = knee = max(knee, sizes[-1] / _LARGEST, 1 / _LARGEST)
    logarithms = np.arcsinh(ordered / knee)
    record["centre"][LOGARITHMIC] = centre = math.asinh(record["usual"][1] / knee)
    record["unit"][LOGARITHMIC] = centre_and_spread(logarithms - centre, "robust")[1]
    # Far from 0 the logarithm is as good as linear too, and would only lose digits.
    if len(distinct) >= _FEWEST_FOR_A_SHAPE and record["unit"][LOGARITHMIC] > 0.01:
        # It reins in wild values too, so it must be clearly the better.
        record["measure"] = LOGARITHMIC if _lopsidedness(logarithms) + 0.1 < _lopsidedness(ordered) else LINEAR
        record["is_positive"] = is_positive


def _are_names(distinct: Array, counts: Array) -> bool:
    """A few whole numbers that repeat and follow no scale, such as ports or status codes."""
    is_common = counts >= max(5, counts.sum() / 50)
    if len(distinct) > _MOST_NAMES or counts[is_common].sum() < 0.97 * counts.sum() or is_common.sum() < 2:
        return False
    common = distinct[is_common]
    if (common % 1).any():
        return False
    steps = np.diff(common)
    return bool(np.mean(steps <= 1.01 * steps.min()) < 0.6 if len(steps) > 1 else common[0] > 0 and steps[0] > 1)


def _learn_number(record: Record, feature: Feature, values: Array, most_marks: int) -> Array:
    ordered = np.sort(values[np.abs(values) <= _LARGEST])
    record["blank_rarity"] = math.log(len(values) / (np.count_nonzero(np.isnan(values)) or 0.5))
    record["has_blanks"] = np.isnan(values).any()
    middle = record["centre"][LINEAR] = quantiles(ordered, 0.5)[0]
    record["noise"] = _noise(ordered, middle)
    ordered[np.abs(ordered - middle) <= record["noise"]] = middle
    record["usual"] = quantiles(ordered, 0.02, 0.5, 0.98)
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    distinct, counts = ordered[starts], np.diff(starts, append=len(ordered))
    _learn_shape(record, ordered, distinct)
    if feature.kind != NUMBER:
        record["measure"], record["is_positive"] = LINEAR, False
    if feature.window is not None:
        record["unit"][LINEAR] = feature.window[2]
    if feature.horizon is not None:
        # The future counts as a recent value, and not as the latest, where it would sit at the table's very edge.
        latest = ordered[ordered <= feature.horizon].max(initial=middle)
        record["future"] = latest, feature.horizon, min(quantiles(ordered, 0.9)[0], latest)
        if feature.wraps:
            record["future"][0], record["is_positive"] = 0.5, False

    marks = np.zeros(len(distinct), MARK)
    marks["value"], marks["rank"] = distinct, (starts + counts / 2) / len(ordered)
    if feature.kind == NUMBER and feature.horizon is None and _are_names(distinct, counts):
        *marks["rarity"], record["other_rarity"] = level_rarities(counts)
    record["seen"] = ordered[0], ordered[-1]
    record["is_discrete"] = len(marks) <= most_marks and np.count_nonzero(counts == 1) < len(ordered) / 50
    if len(marks) > most_marks:
        marks = marks[np.unique(np.searchsorted(starts, evenly_spaced(len(ordered), most_marks), "right") - 1)]
    return marks


def _learn_levels(record: Record, counts: Array, turnover: float) -> tuple[Array, Array]:
    """A mark for each level and one for unseen levels, and the plain coordinates of the common ones.

    Rare and unseen levels share the origin, so that a new level is as ordinary as new levels were in training.
    """
    marks = np.zeros(len(counts) + 1, MARK)
    marks["rarity"] = level_rarities(counts)
    fewest = min(_FEWEST_OF_A_COMMON_LEVEL, max(2, counts.sum() // 100))
    codes = level_codes(int(np.count_nonzero(counts >= fewest)))
    if turnover:
        marks["rarity"][-1] = min(marks["rarity"][-1], -math.log(turnover))
        codes = codes[:, : 0 if turnover > _FLEETING else None]
    record["common"], record["width"] = codes.shape
    return marks, codes.ravel()


def learn_features(features: list[Feature], values: Array, threads: int) -> Layout:
    """A space without relations, in which surprises are still bare deviations."""
    records = np.zeros(len(features), FEATURE)
    records["formula"] = records["forest"] = records["spans"] = NONE
    records["tails"][:, :, 1] = records["is_hashed"] = 1
    most_marks = min(_MOST_MARKS, max(_MOST_NAMES, _MARKS_IN_ALL // len(features)))

    def learn(place: int) -> tuple[Array, Array]:
        record, feature = records[place], features[place]
        record["kind"], record["weight"] = feature.kind, feature.weight
        record["tells_time"] = feature.kind == INSTANT or feature.horizon is not None or feature.latest is not None
        if feature.kind == LEVEL:
            assert feature.counts is not None
            own_marks, own_codes = _learn_levels(record, feature.counts, feature.turnover)
            record["future"][2], record["is_key"] = feature.latest or 0, feature.is_key
            if feature.is_key:
                own_marks["rarity"], own_codes, record["width"], record["common"] = 0, own_codes[:0], 0, 0
        else:
            record["width"] = _WIDTHS[feature.kind]
            own_marks, own_codes = _learn_number(record, feature, values[:, place].copy(), most_marks), np.empty(0)
        return own_marks, own_codes

    marks, codes = zip(*side_by_side(learn, range(len(features)), threads_for(len(values), threads)), strict=True)
    records["size"] = list(map(len, marks))
    for field, sizes in (("start", records["size"]), ("axis", records["width"]), ("codes", list(map(len, codes)))):
        records[field] = np.cumsum(sizes) - sizes
    return Layout(records, np.concatenate(marks), np.concatenate(codes))
