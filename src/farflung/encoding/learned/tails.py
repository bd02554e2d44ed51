"""Putting every check on one scale: a deviation is as surprising as it lies far along its own tail."""

import math
from statistics import NormalDist

import numpy as np

from farflung._util.arrays import Array
from farflung.encoding.learned.layout import EDGE, FOREST, FORMULA, HIGH, LOW, SMALL

# The tail is measured below the highest few deviations, which may well be the errors that are looked for.
_FEW, _FEW_SHARE = 8, 0.003
_BODY = 0.8
_WIDE_GAP, _MOST_BEYOND_A_GAP = 2.5, 0.03

# The least deviation for one unit of surprise, without which any departure from an exact rule would be boundless.
_FLOORS = {HIGH: 0.3, LOW: 0.3, SMALL: 0.45, FORMULA: 0.03, FOREST: 0.5}

# A formula's errors have heavier tails than the fit sees, and a forest's are bounded, for a level most of all.
_TRUST = {HIGH: 1.0, LOW: 1.0, SMALL: 1.1, FORMULA: 0.72, FOREST: 1.1}
_LEVEL_TRUST = (0.03, 0.2), (1.55, 0.95)  # shares of misses, and the trust at each

CONSTANT_TAIL = 0.0, 1.5
_USUAL_ROWS = 2000
_DATE_SLOPE = 3.0


def _z(share_beyond: float) -> float:
    return -NormalDist().inv_cdf(share_beyond / 2)


def _without_a_far_group(ordered: Array, floor: float) -> Array:
    """Without a small group beyond a wide gap, or ten equal errors would set the scale and pass as usual."""
    start = len(ordered) - 1 - int(_MOST_BEYOND_A_GAP * len(ordered))
    tail = ordered[start:]
    gaps = np.flatnonzero((tail[1:] > _WIDE_GAP * tail[:-1]) & (tail[:-1] > floor))
    return ordered[: start + gaps[0] + 1] if len(gaps) else ordered


def tail_of(deviations: Array, check: int, misses: float | None = None) -> tuple[float, float]:
    """The offset and the slope of the line that gives the tail the z-scores of a normal distribution.

    `misses` is how often a forest gets a level wrong. One that often does is sure only by chance.
    """
    floor, ordered = _FLOORS[check], np.sort(deviations[~np.isnan(deviations)])
    if not len(ordered):
        return 0.0, 0.0
    if check in (HIGH, LOW, SMALL):
        ordered = _without_a_far_group(ordered, floor)
    count = len(ordered)
    few = min(max(_FEW, int(_FEW_SHARE * count)), count // 10)
    body = min(_BODY, 1 - 4 * (few + 0.5) / count)
    if few == 0:  # too few rows to show a tail
        return 0.0, 1.0
    low, high = ordered[int(body * count)], ordered[-1 - few]
    low_z, high_z = _z(1 - body), _z((few + 0.5) / count)
    step = max(0.7 * (high - low) / (high_z - low_z) + 0.3 * high / high_z, floor)
    trust = _TRUST[check] if misses is None else float(np.interp(misses, *_LEVEL_TRUST))
    return trust * (min(high_z, high / step) - high / step), trust / step


def tail_of_rarity(rows: int) -> tuple[float, float]:
    """A large table has many levels that are rare and right, so there a rarity counts for less."""
    return -0.5 * math.log(max(rows / _USUAL_ROWS, 1)), 1.0


def tail_of_window(reach: float) -> tuple[float, float]:
    """For a date, which is no news within `reach` units of its middle."""
    return EDGE - _DATE_SLOPE * reach, _DATE_SLOPE
