"""Each query's list of rows that may be among its nearest.

Rows join with a lower and an upper bound from the filter. `tighten` thins the list using the bounds alone, and
`settle` replaces them with exact distances. That is usually needed once, at the end, for barely more than k rows.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline
from farflung.search.kernels.rows import KernelRows
from farflung.search.kernels.simd import (
    FLOATS,
    Vec,
    bit_count,
    bits,
    convert,
    first_bit,
    higher_of,
    highest,
    lane,
    load,
    low_bits,
    lower_of,
    lowest,
    reinterpret,
    repeat,
    signed,
    store,
    store_packed,
    total,
    unsigned,
    where,
)
from farflung.search.queries import SearchSpec
from farflung.search.tolerances import (
    FLOAT32_LANE_SUM,
    FLOAT32_ROUNDINGS,
    MARGIN,
    RAMP_OVERSHOOT,
    TIE,
    TRUSTED,
)
from farflung.search.tree.measure import measure
from farflung.search.tree.rounding import Quantizer, as_distances, limit_for, to_filter_units
from farflung.search.tree.tiles import TILE

_RAMP = np.linspace(0, 1, FLOATS, dtype=np.float32)
LANES = np.arange(FLOATS, dtype=np.int32)
_MOST_RANKED = 512


class Candidates(NamedTuple):
    lower: Array  # [query, candidate], in the filter's units
    upper: Array
    positions: Array
    copies: Array
    sizes: Array  # [query]
    credit: Array  # how many more rows may join before `tighten` is worth its time
    limits: Array  # no row beyond this matters, in the filter's units
    reaches: Array  # the k-th distance so far, once ties have crowded the list
    exact: Array  # [0] is the settled query's distances in order, and [1] is scratch
    scratch: Array


def candidate_space(queries: int, room: int) -> Candidates:
    """Lists for a block of queries that each hold `room` rows, and then one more tile."""
    length = (room + TILE) // FLOATS * FLOATS + 3 * FLOATS
    lanes = -(-queries // FLOATS) * FLOATS
    return Candidates(
        lower=aligned((queries, length), np.float32),
        upper=aligned((queries, length), np.float32),
        positions=aligned((queries, length), np.int32),
        copies=aligned((queries, length), np.int32),
        sizes=np.zeros(lanes, np.int64),
        credit=np.zeros(lanes, np.int64),
        limits=aligned((lanes,), np.float64),
        reaches=np.full(queries, np.inf),
        exact=aligned((2, length), np.float64),
        scratch=aligned((3, length), np.int32),
    )


@inline
def room_of(found: Candidates) -> int:
    return found.lower.shape[1] - TILE - 2 * FLOATS


@inline
def append(
    found: Candidates, query: int, end: int, mask: int, lower: Vec, upper: Vec, positions: Vec, copies: Vec
) -> int:
    """Write the lanes in `mask` to a query's list from `end` on, and return its new end."""
    store_packed(found.lower, (query, end), lower, mask)
    store_packed(found.upper, (query, end), upper, mask)
    store_packed(found.positions, (query, end), positions, mask)
    store_packed(found.copies, (query, end), copies, mask)
    return end + bit_count(mask)


@inline
def score_bound(quantizer: Quantizer, spec: SearchSpec, found: Candidates, query: int) -> tuple[float, float]:
    """Upper bounds on a query's score, if there is a cut, and on its k-th distance, in the filter's units."""
    needed, size = spec.k + spec.skip_copy, found.sizes[query]
    upper, copies = found.upper[query], found.copies[query]
    store(upper, (size,), repeat(np.float32(np.inf), FLOATS))
    least, most = repeat(np.float32(np.inf), FLOATS), repeat(np.float32(0), FLOATS)
    for start in range(0, size, FLOATS):
        values = load(upper, (start,), FLOATS)
        least, most = lower_of(values, least), higher_of(where(values < TRUSTED, values, 0), most)
    low, high = lowest(least), highest(most)
    if low > high:
        return np.inf, np.inf

    # Count the rows under 16 trial limits at once, and zoom in on the first that has enough.
    for attempt in range(32):
        trials = lower_of(load(_RAMP, (0,), FLOATS) * ((high - low) * np.float32(RAMP_OVERSHOOT)) + low, high)
        even = odd = repeat(np.int32(0), FLOATS)
        for pair in range((size + 1) // 2):
            even = where(trials >= upper[2 * pair], even + copies[2 * pair], even)
            odd = where(trials >= upper[2 * pair + 1], odd + copies[2 * pair + 1], odd)
        enough = bits(even + odd >= needed)
        if enough == 0:
            return np.inf, np.inf
        best = first_bit(enough)
        low, high = lane(trials, max(best - 1, 0)), lane(trials, best)
        if best == 0 or lane(even + odd, best) <= needed + 2 + needed // 8 or (attempt >= 2 and best > 1):
            break

    bound = np.inf
    if spec.cut > 0:
        last = as_distances(quantizer, repeat(high, FLOATS))
        bound = np.float64(lane(last, 0))
        if not spec.kth:
            saved = repeat(np.float32(0), FLOATS)
            for start in range(0, size, FLOATS):
                values = load(upper, (start,), FLOATS)
                gains = (last - as_distances(quantizer, values)) * convert(load(copies, (start,), FLOATS), np.float32)
                saved += where(values <= low, gains, 0)
            bound = bound * needed * (1 + FLOAT32_ROUNDINGS + size * FLOAT32_LANE_SUM) - total(saved)
            bound -= lowest(as_distances(quantizer, least)) * spec.skip_copy
        bound *= MARGIN / quantizer.stretch
    return bound, high * MARGIN


@inline
def tighten(quantizer: Quantizer, spec: SearchSpec, found: Candidates, query: int) -> float:
    """Lower a query's limit and drop the rows beyond it. Return an upper bound on its score."""
    found.credit[query] = 2 + (spec.k + spec.skip_copy) // 3
    bound, limit = score_bound(quantizer, spec, found, query)
    if bound < spec.cut or limit == np.inf:
        return bound
    size, upper, copies = found.sizes[query], found.upper[query], found.copies[query]
    limit = found.limits[query] = min(found.limits[query], limit)
    kept = 0
    for start in range(0, size, FLOATS):
        lower = load(found.lower, (query, start), FLOATS)
        near = bits(lower <= limit) & low_bits(min(FLOATS, size - start))
        positions, counts = load(found.positions, (query, start), FLOATS), load(copies, (start,), FLOATS)
        kept = append(found, query, kept, near, lower, load(upper, (start,), FLOATS), positions, counts)
    found.sizes[query] = kept
    return bound


@inline
def ranks_among(keys: Array, start: int, size: int) -> Vec:
    """For 16 of some distinct keys, how many of them all are smaller."""
    mine, smaller = load(keys, (start,), FLOATS), repeat(np.int32(0), FLOATS)
    for other in range(size):
        smaller = where(mine > keys[other], smaller + 1, smaller)
    return smaller


@inline
def _sort_roughly(found: Candidates, query: int, size: int) -> None:
    """Put the rows measured into `exact[1]` and `scratch[1:]` nearly in order, into `exact[0]` and the query's list."""
    ordered, positions, copies, ranks = (
        found.exact[0],
        found.positions[query],
        found.copies[query],
        found.lower[query],
    )
    if size <= _MOST_RANKED:
        # Ranking by rough keys has no branches, and leaves `finish_sorting` next to nothing to move.
        keys = found.scratch[0]
        for start in range(0, size, FLOATS):
            store(ranks, (start,), convert(ranks_among(keys, start, size), np.float32))
    for entry in range(size):
        rank = unsigned(np.int32(ranks[entry]) if size <= _MOST_RANKED else entry)
        ordered[rank] = found.exact[1, entry]
        positions[rank], copies[rank] = found.scratch[1, entry], found.scratch[2, entry]


@inline
def finish_sorting(distances: Array, positions: Array, copies: Array, first: Array, by_row: bool) -> None:
    """Shell's sort, for a list that is nearly in order if it is short."""
    gap = 1 if len(distances) <= _MOST_RANKED else len(distances) // 3
    while gap:
        for entry in range(unsigned(gap), unsigned(len(distances))):
            place, before = entry, entry - unsigned(gap)
            while distances[before] >= distances[place]:
                is_tied = distances[before] == distances[place]
                if is_tied and not (by_row and first[positions[before]] > first[positions[place]]):
                    break
                distances[place], distances[before] = distances[before], distances[place]
                positions[place], positions[before] = positions[before], positions[place]
                copies[place], copies[before] = copies[before], copies[place]
                if before < unsigned(gap):
                    break
                place, before = before, before - unsigned(gap)
        gap = (gap * 3 // 7) | 1 if gap > 1 else 0


@inline
def settle(
    quantizer: Quantizer,
    spec: SearchSpec,
    found: Candidates,
    query: int,
    queries: KernelRows,
    row: int,
    rows: KernelRows,
    first: Array,
    radii: Array,
) -> float:
    """Measure a query's candidates exactly, sort them, and keep the nearest and their ties. Return the k-th distance.

    If there are `radii`, which are by position, a row counts only if the query is within its own.
    """
    # Measured first, the rows that set the limit lower it, since their upper bounds are loose.
    limit = found.limits[query] if quantizer.multiplied else np.inf
    count, missing, farthest = 0, spec.k + spec.skip_copy, 0.0
    for is_first in (True, False):
        done = count
        for start in range(0, found.sizes[query], FLOATS):
            chosen = bits(load(found.upper, (query, start), FLOATS) <= limit)
            if not is_first:
                chosen = ~chosen & bits(load(found.lower, (query, start), FLOATS) <= farthest)
            chosen &= low_bits(min(FLOATS, found.sizes[query] - start))
            store_packed(found.scratch, (1, count), load(found.positions, (query, start), FLOATS), chosen)
            store_packed(found.scratch, (2, count), load(found.copies, (query, start), FLOATS), chosen)
            count += bit_count(chosen)
        measure(quantizer.metric, queries, row, rows, first, found.scratch[1, done:count], found.exact[1, done:])
        if count == found.sizes[query] or not is_first:
            break
        for entry in range(count):
            missing, farthest = missing - found.scratch[2, entry], max(farthest, found.exact[1, entry])
        farthest = to_filter_units(quantizer, farthest) * MARGIN if missing <= 0 else np.inf
    # Rows that crowd a list are too alike for the rough sort, so those that cannot be kept must not reach it.
    size, within = unsigned(0), found.reaches[query] * (1 + TIE if spec.ties else 1)
    for entry in range(unsigned(count)):
        position, length = np.uint32(found.scratch[1, entry]), found.exact[1, entry]
        found.exact[1, size], found.upper[query, size] = length, to_filter_units(quantizer, length)
        found.scratch[1, size], found.scratch[2, size] = position, found.scratch[2, entry]
        size += unsigned((length <= within) & (len(radii) == 0 or length <= radii[position]))
    count = signed(size)
    for start in range(0, min(count, _MOST_RANKED), FLOATS):
        rough = reinterpret(load(found.upper, (query, start), FLOATS), np.int32) >> 9
        store(found.scratch, (0, start), rough * _MOST_RANKED + load(LANES, (0,), FLOATS) + start)
    _sort_roughly(found, query, count)
    finish_sorting(found.exact[0, :count], found.positions[query], found.copies[query], first, spec.by_row)

    kept, missing, reach = 0, spec.k + spec.skip_copy, np.inf
    while kept < count and missing > 0:
        missing -= found.copies[query, kept]
        kept += 1
    if missing <= 0:
        reach = found.exact[0, kept - 1]
        while spec.ties and kept < count and found.exact[0, kept] <= reach * (1 + TIE):
            kept += 1
        found.limits[query] = min(found.limits[query], limit_for(quantizer, reach))
    found.sizes[query] = kept
    return reach


@inline
def reopen(quantizer: Quantizer, found: Candidates, query: int) -> None:
    """Give the rows that `settle` kept their bounds again, so that the search can go on."""
    for entry in range(found.sizes[query]):
        value = to_filter_units(quantizer, found.exact[0, entry])
        found.lower[query, entry] = min(value, TRUSTED) / MARGIN - quantizer.floor
        found.upper[query, entry] = value * MARGIN + quantizer.floor
