"""Each query's list of rows that may be among its nearest.

Rows join with a lower and an upper bound from the filter. `tighten` thins the list using the bounds alone, and
`settle` replaces them with exact distances. That is usually needed once, at the end, for barely more than k rows.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline
from farflung.search.kernels.rows import KernelRows, distance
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
from farflung.search.queries import WITHIN_RADIUS, SearchSpec
from farflung.search.tolerances import (
    FLOAT32_LANE_SUM,
    FLOAT32_ROUNDINGS,
    FLOAT64_UNDERFLOW,
    MARGIN,
    RAMP_OVERSHOOT,
    TIE,
    TRUSTED,
)
from farflung.search.tree.boxes import TreeConstraint
from farflung.search.tree.tiles import TILE, Quantizer, as_distances, to_filter_units

_RAMP = np.linspace(0, 1, FLOATS, dtype=np.float32)
LANES = np.arange(FLOATS, dtype=np.int32)
_MOST_RANKED = 256


class Candidates(NamedTuple):
    lower: Array  # [query, candidate], in the filter's units
    upper: Array
    positions: Array
    copies: Array
    sizes: Array  # [query]
    credit: Array  # how many more rows may join before `tighten` is worth its time
    limits: Array  # no row beyond this matters, in the filter's units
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
def tighten(quantizer: Quantizer, spec: SearchSpec, found: Candidates, query: int) -> float:
    """Lower a query's limit and drop the rows beyond it. Return an upper bound on its score."""
    needed, size = spec.k + spec.skip_copy, found.sizes[query]
    upper, copies = found.upper[query], found.copies[query]
    found.credit[query] = 2 + needed // 3
    store(upper, (size,), repeat(np.float32(np.inf), FLOATS))
    least, most = repeat(np.float32(np.inf), FLOATS), repeat(np.float32(0), FLOATS)
    for start in range(0, size, FLOATS):
        values = load(upper, (start,), FLOATS)
        least, most = lower_of(values, least), higher_of(where(values < TRUSTED, values, 0), most)
    low, high = lowest(least), highest(most)
    if low > high:
        return np.inf

    # Count the rows under 16 trial limits at once, and zoom in on the first that has enough.
    for attempt in range(32):
        trials = lower_of(load(_RAMP, (0,), FLOATS) * ((high - low) * np.float32(RAMP_OVERSHOOT)) + low, high)
        even = odd = repeat(np.int32(0), FLOATS)
        for pair in range((size + 1) // 2):
            even = where(trials >= upper[2 * pair], even + copies[2 * pair], even)
            odd = where(trials >= upper[2 * pair + 1], odd + copies[2 * pair + 1], odd)
        enough = bits(even + odd >= needed)
        if enough == 0:
            return np.inf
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
        if bound < spec.cut:
            return bound

    limit = found.limits[query] = min(found.limits[query], high * MARGIN)
    kept = 0
    for start in range(0, size, FLOATS):
        lower = load(found.lower, (query, start), FLOATS)
        near = bits(lower <= limit) & low_bits(min(FLOATS, size - start))
        positions, counts = load(found.positions, (query, start), FLOATS), load(copies, (start,), FLOATS)
        kept = append(found, query, kept, near, lower, load(upper, (start,), FLOATS), positions, counts)
    found.sizes[query] = kept
    return bound


@inline
def _sort(found: Candidates, query: int, size: int) -> None:
    """Put the rows measured into `exact[1]` and `scratch[1:]` in order, into `exact[0]` and the query's list."""
    ordered, positions, copies, ranks = (
        found.exact[0],
        found.positions[query],
        found.copies[query],
        found.lower[query],
    )
    if size <= _MOST_RANKED:
        # Ranking by rough keys has no branches, and leaves the insertion sort below next to nothing to move.
        keys = found.scratch[0]
        for start in range(0, size, FLOATS):
            mine, smaller = load(keys, (start,), FLOATS), repeat(np.int32(0), FLOATS)
            for other in range(size):
                smaller = where(mine > keys[other], smaller + 1, smaller)
            store(ranks, (start,), convert(smaller, np.float32))
    for entry in range(size):
        rank = unsigned(np.int32(ranks[entry]) if size <= _MOST_RANKED else entry)
        ordered[rank] = found.exact[1, entry]
        positions[rank], copies[rank] = found.scratch[1, entry], found.scratch[2, entry]
    gap = 1 if size <= _MOST_RANKED else size // 3
    while gap:
        for entry in range(gap, size):
            place = entry
            while place >= gap and ordered[place - gap] > ordered[place]:
                before = place - gap
                ordered[place], ordered[before] = ordered[before], ordered[place]
                positions[place], positions[before] = positions[before], positions[place]
                copies[place], copies[before] = copies[before], copies[place]
                place = before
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
    constraint: TreeConstraint,
) -> None:
    """Measure a query's candidates exactly, sort them, and keep the nearest and their ties."""
    size = unsigned(0)
    for entry in range(found.sizes[query]):
        position = np.uint32(found.positions[query, entry])
        length = distance(quantizer.metric, queries, row, rows, first[position])
        found.exact[1, size], found.upper[query, size] = length, to_filter_units(quantizer, length)
        found.scratch[1, size], found.scratch[2, size] = position, found.copies[query, entry]
        size += unsigned(constraint.kind != WITHIN_RADIUS or length <= constraint.keys[position])
    count = signed(size)
    for start in range(0, min(count, _MOST_RANKED), FLOATS):
        rough = reinterpret(load(found.upper, (query, start), FLOATS), np.int32) >> 8
        store(found.scratch, (0, start), rough * _MOST_RANKED + load(LANES, (0,), FLOATS) + start)
    _sort(found, query, count)

    kept, missing = 0, spec.k + spec.skip_copy
    while kept < count and missing > 0:
        missing -= found.copies[query, kept]
        kept += 1
    if missing <= 0:
        reach = found.exact[0, kept - 1] * (1 + TIE)
        while spec.ties and kept < count and found.exact[0, kept] <= reach:
            kept += 1
        found.limits[query] = to_filter_units(quantizer, reach) * MARGIN + FLOAT64_UNDERFLOW
    found.sizes[query] = kept


@inline
def reopen(quantizer: Quantizer, found: Candidates, query: int) -> None:
    """Give the rows that `settle` kept their bounds again, so that the search can go on."""
    for entry in range(found.sizes[query]):
        value = to_filter_units(quantizer, found.exact[0, entry])
        found.lower[query, entry] = min(value, TRUSTED) / MARGIN - quantizer.floor
        found.upper[query, entry] = value * MARGIN + quantizer.floor
