"""Judging a number within its row's group: the kernel's part.

A group keeps some of its values. As in the search, one copy of the judged value is left out, so that a wrong value
cannot vouch for itself in a small group, and training rows and new rows are on one scale.
"""

import math

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline
from farflung.encoding.learned.layout import NONE, Layout, Record

FARTHEST = 1e30
_BORROWED_ROWS = 3.0  # a group's spread is blended with the usual one, which counts as this many rows


@inline
def mixed(bits: np.uint64) -> np.uint64:
    bits = (bits ^ bits >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ bits >> np.uint64(32)


@inline
def key_of(features: Array, values: Array) -> np.uint64:
    key = np.uint64(0)
    for place in range(len(values)):
        if features[place]["is_key"]:
            key = mixed(key + np.uint64(np.int64(values[place]) + 1))
    return key


@inline
def group_of(layout: Layout, values: Array) -> int:
    """The number of a row's group, or NONE if it is unseen."""
    key = key_of(layout.features, values)
    low, size = 0, len(layout.keys)
    while size > 1:
        half = size >> 1
        low += half if key >= layout.keys[low + half] else 0
        size -= half
    return low if size and layout.keys[low] == key else NONE


@inline
def to_group_scale(feature: Record, value: float) -> float:
    knee, centre, unit = feature["in_group"][0], feature["in_group"][1], feature["in_group"][2]
    return min(max(((math.asinh(abs(value) / knee) if knee else value) - centre) / unit, -FARTHEST), FARTHEST)


@inline
def from_group_scale(feature: Record, measured: float) -> float:
    knee, value = feature["in_group"][0], feature["in_group"][1] + measured * feature["in_group"][2]
    return math.sinh(value) * knee if knee else value


@inline
def within_group(layout: Layout, feature: Record, group: int, measured: float) -> tuple[float, float]:
    """How far a value lies from its group's centre, in the group's spreads, and that centre."""
    start = stop = 0
    if group != NONE:
        start, stop = layout.spans[feature["spans"] + group], layout.spans[feature["spans"] + group + 1]
    own = start
    while own < stop and layout.members[own] != np.float32(measured):
        own += 1
    count = stop - start - (own < stop)
    usual, between = feature["pooled"][0] ** 2, feature["pooled"][1] ** 2
    if count == 0:
        return measured / math.sqrt(usual + between), 0.0

    end = (count - 1) // 20
    a, b, c, d = start + end, start + (count - 1) // 2, start + count // 2, start + count - 1 - end
    low, high = np.float64(layout.members[a + (a >= own)]), np.float64(layout.members[d + (d >= own)])
    middle = (np.float64(layout.members[b + (b >= own)]) + layout.members[c + (c >= own)]) / 2
    side = high - middle if measured > middle else middle - low
    spread = (
        (side + (high - low) / 2) / 2 / min(0.8 + count / 12, 1.7)
    )  # how far out those ends lie in a normal distribution
    freedom = count - 1 + _BORROWED_ROWS
    variance = ((count - 1) * spread**2 + _BORROWED_ROWS * usual) / freedom
    doubt = 1.5 * variance / count  # of a median
    trust = between / (between + doubt)
    t = (measured - trust * middle) / math.sqrt(variance + trust * doubt)
    # A spread from few rows is often too small, which gives t heavy tails. This takes them off again.
    return math.copysign(math.sqrt((freedom + 6) * math.log1p(t * t / (freedom + 6))), t), trust * middle
