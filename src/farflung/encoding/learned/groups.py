"""Learning each group's usual values, for a plan with `by`."""

import numpy as np

from farflung._util.arrays import Array, evenly_spaced, ranges
from farflung._util.jit import kernel
from farflung.encoding.learned.layout import LINEAR, LOGARITHMIC, NUMBER, Layout, Record
from farflung.encoding.learned.within import FARTHEST, key_of, to_group_scale
from farflung.encoding.scaling import centre_and_spread

MOST_MEMBERS = 32  # values that a group keeps of each number
_SCALED_FROM = 20_000  # values
_LEAST_SPREAD = 0.05  # of the whole column's


@kernel
def _keys(features: Array, values: Array, keys: Array) -> None:
    for row in range(len(keys)):
        keys[row] = key_of(features, values[row])


@kernel
def _measure(features: Array, place: int, values: Array, measured: Array) -> None:
    for row in range(len(measured)):
        measured[row] = np.nan if np.isnan(values[row, place]) else to_group_scale(features[place], values[row, place])


def _by_group(groups: Array, measured: Array, count: int) -> tuple[Array, Array]:
    """The values group by group, each group's rising, and where the groups start."""
    is_known = np.abs(measured) < FARTHEST / 2
    bits = measured[is_known].view(np.uint32)
    rising = np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))  # these integers sort as the floats do
    packed = np.sort(groups[is_known].astype(np.uint64) << np.uint64(32) | rising)
    rising = packed.astype(np.uint32)
    ordered = np.where(rising >> 31, rising ^ np.uint32(1 << 31), ~rising).view(np.float32)
    return ordered, np.append(0, np.bincount(groups[is_known], minlength=count).cumsum())


def _pooled(members: Array, spans: Array) -> tuple[float, float]:
    """The usual spread within a group, and the spread of the groups' centres."""
    sizes = np.diff(spans)
    starts, sizes = spans[:-1][sizes > 1], sizes[sizes > 1]
    if not len(sizes):
        return 1.0, _LEAST_SPREAD
    middles = (members[starts + sizes // 2] / 2 + members[starts + (sizes - 1) // 2] / 2).astype(np.float64)
    gaps = np.abs(members[ranges(starts, starts + sizes)] - np.repeat(middles, sizes))
    within = max(float(np.quantile(gaps * np.repeat(np.sqrt(sizes / (sizes - 1)), sizes), 0.9)) / 1.645, _LEAST_SPREAD)
    between = np.mean(np.minimum(middles**2, 25) - 1.3 * within**2 / sizes)
    return within, float(np.sqrt(max(between, _LEAST_SPREAD**2)))


def _scale(feature: Record, values: Array) -> tuple[float, float, float]:
    """Amounts differ between groups by factors. A refund among them is judged by its size."""
    values = np.sort(values[np.abs(values) < 1e300])
    values = values[evenly_spaced(len(values), _SCALED_FROM)]
    refunds = np.mean(values < 0)
    if not (feature["is_positive"] or feature["measure"] == LOGARITHMIC) or refunds > 0.25:
        return 0.0, feature["centre"][LINEAR], feature["unit"][LINEAR]
    sizes = np.sort(np.abs(values))
    knee = max(
        np.quantile(sizes[sizes > 0], 0.25 if np.mean(sizes == 0) > 0.005 else 0.005, method="lower"), sizes[-1] / 1e300
    )
    return knee, *centre_and_spread(np.arcsinh(sizes / knee), "robust")


def is_grouped(feature: Record) -> bool:
    return bool(feature["kind"] == NUMBER and feature["unit"][LINEAR] and not feature["tells_time"])


def with_groups(layout: Layout, values: Array) -> Layout:
    """`values` has the keys and the numbers of all rows, or of enough from each group."""
    features, keys = layout.features.copy(), np.empty(len(values), np.uint64)
    _keys(features, values, keys)
    keys, groups = np.unique(keys, return_inverse=True)
    members, spans, measured = [layout.members], [layout.spans], np.empty(len(values), np.float32)
    for place in [place for place, feature in enumerate(features) if is_grouped(feature)]:
        feature = features[place]
        feature["in_group"] = _scale(feature, values[:, place])
        _measure(features, place, values, measured)
        ordered, starts = _by_group(groups, measured, len(keys))
        sizes = np.diff(starts)
        kept = np.minimum(sizes, MOST_MEMBERS)
        steps, each = ranges(0 * kept, kept), np.repeat(np.arange(len(keys)), kept)
        own, own_spans = (
            ordered[starts[each] + (2 * steps + 1) * sizes[each] // (2 * kept[each])],
            np.append(0, kept.cumsum()),
        )
        feature["pooled"], feature["spans"] = _pooled(own, own_spans), sum(map(len, spans))
        spans.append(own_spans + sum(map(len, members)))
        members.append(own)
    return layout._replace(features=features, keys=keys, members=np.concatenate(members), spans=np.concatenate(spans))


def members_of(layout: Layout, place: int, values: Array) -> Array:
    """The values of a number that a row's group keeps, rising."""
    feature, key = layout.features[place], np.empty(1, np.uint64)
    _keys(layout.features, values[None], key)
    group = int(np.searchsorted(layout.keys, key[0]))
    if group == len(layout.keys) or layout.keys[group] != key[0]:
        return np.empty(0)
    knee, centre, unit = feature["in_group"]
    own = centre + unit * layout.members[slice(*layout.spans[feature["spans"] + group :][:2])].astype(np.float64)
    return np.sinh(own) * knee if knee else own
