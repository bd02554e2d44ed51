"""The filter's low precision: its units, how a row is rounded, and how far an estimate can be from the truth.

The filter works in its own units: distances times `scale`, and squared under Euclidean and cosine. Rows and queries
are rounded relative to a centre near the rows, so a huge value blurs no leaf but its own, and an offset blurs none.

Narrow rows are float32 and are subtracted. With D the true value and q the query, an estimate is within

    relative * D + absolute * size(q) + floor

of D, where size(q) is |q|² (or the sum of |q| for the other metrics). Each coordinate is off by at most u = 2^-24 of
itself, so the distance is off by u(2|q| + distance), and summing adds a share of about width * u. Squaring uses
2ab <= 2^-16 a² + 2^16 b². The row's own size drops out because |x| <= |q| + distance.

Wide rows under Euclidean and cosine are small integers times a step of their own, and are multiplied. Each row knows
how far rounding has moved it, and by the triangle inequality the rounded rows' distance is within the sum of the two
moves of the true one. Their product is exact. Float32 then gets |x|² + |q|² - 2 x·q to within h²(|x|² + |q|²), and so
its root to within h(|x| + |q|), which is added to the moves.

A query far from the leaf moves by more than the leaf's rows differ. It keeps its true length instead, so that its move
m enters only through the product, and the estimate is within a *slack* of 2m|x| + h²|q|². A row's move is counted as
at least `least_move` times its length, which makes the first term a multiple of the move.

Overflow gives infinity or NaN. Limits and sizes beyond TRUSTED count as infinite, and NaN passes the filter.
"""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline
from farflung.search.kernels.products import IN_A_WORD, LARGEST, NARROW, SHIFT, joined
from farflung.search.kernels.rows import COSINE, EUCLIDEAN, KernelRows, coordinates
from farflung.search.kernels.simd import (
    DOUBLES,
    FLOATS,
    Vec,
    convert,
    higher_of,
    highest,
    load,
    lower_of,
    magnitude,
    multiply_add,
    repeat,
    square_root,
    store,
    total,
)
from farflung.search.tolerances import (
    COSINE_NOISE,
    FLOAT32_EXPANSION,
    FLOAT32_ROUNDINGS,
    FLOAT32_UNDERFLOW,
    FLOAT64_UNDERFLOW,
    LEAST_FLOAT32_FACTOR,
    MARGIN,
    TRUSTED,
)

WIDEST_SUBTRACTED = 11
LARGEST_SCALE = 2.0**1000
_LEAST_FLOAT = math.ulp(0.0)
_FAR = 1.5  # times the length of a typical row
_INTEGER_LENGTH = 32000.0  # the product of two such rows fits in an int32

# Before its words, a multiplied row has |x|² - move², its step and its move. A query has more there: what its sums
# start at, its errors, and the three numbers of its test. Fixed places spare the inner loop its arithmetic.
SIZE, STEP, MOVE, START, ERROR, SLACK, SLACK_FACTOR, MOVE_FACTOR, STEP_FACTOR, THRESHOLD, QUERY_HEAD = range(11)
TILE_HEAD = START


class Quantizer(NamedTuple):
    """How rows are brought to low precision: the filter's units, and its error."""

    metric: int
    scale: float
    stretch: float  # what `as_distances` gives for a true distance of 1
    multiplied: bool  # integer products, not float32 differences
    words: int  # the 32-bit words of a row
    levels: float  # the largest integer
    least_move: float
    relative: float
    absolute: float
    floor: float


class Frames(NamedTuple):
    """What the rows of each leaf are rounded relative to."""

    centres: Array
    lengths: Array  # of a typical row, if multiplied


def quantizer_for(metric: int, width: int, extent: float) -> Quantizer:
    """`extent`, the size of a typical leaf, becomes 1, which leaves float32 room for far smaller and larger ones."""
    scale = 1 / max(2.0 ** math.frexp(extent)[1], 2.0**-50 if metric == COSINE else 1 / LARGEST_SCALE)
    stretch = 2 * scale**2 if metric == COSINE else scale
    floor = FLOAT32_UNDERFLOW + (4 * COSINE_NOISE * scale**2 if metric == COSINE else 0)
    if metric <= COSINE and width > WIDEST_SUBTRACTED:
        levels = min(LARGEST, _INTEGER_LENGTH // math.sqrt(width))
        least_move = FLOAT32_EXPANSION + math.sqrt(math.log(width)) / 3 / levels  # a little below the usual one
        return Quantizer(
            metric, scale, stretch, True, -(-width // IN_A_WORD), levels, least_move, MARGIN - 1, 0.0, floor
        )
    summing = (width + 16) * 2.0**-23
    relative, absolute = (summing + 2.0**-15, 2.0**-28) if metric <= COSINE else (summing, 2.0**-21)
    return Quantizer(metric, scale, stretch, False, width, 0.0, 0.0, relative, absolute, floor)


@inline
def to_filter_units[Distances: (float, Array)](quantizer: Quantizer, distance: Distances) -> Distances:
    scaled = distance * quantizer.stretch
    return scaled * scaled if quantizer.metric == EUCLIDEAN else scaled


@inline
def limit_for(quantizer: Quantizer, reach: float) -> float:
    """In the filter's units, the most that a row can truly be if `distance` gives `reach` for it."""
    lost = COSINE_NOISE if quantizer.metric == COSINE else _LEAST_FLOAT
    return to_filter_units(quantizer, reach + lost) * MARGIN + FLOAT64_UNDERFLOW


@inline
def as_distances(quantizer: Quantizer, values: Vec) -> Vec:
    """From the filter's units to a multiple of the true distances."""
    return square_root(values) if quantizer.metric == EUCLIDEAN else values


@inline
def set_limit(quantizer: Quantizer, rounded: Array, query: int, limit: float) -> None:
    """Make a rounded query's test pass every row that may be within `limit`."""
    own, limit = rounded[query], limit * (MARGIN + quantizer.relative)
    if quantizer.multiplied:
        # The test is estimate <= (reach + the row's move)², with what depends on the query alone on the right.
        reach = (math.sqrt(limit) + own[ERROR]) * MARGIN if limit < TRUSTED else np.inf
        own[MOVE_FACTOR], own[THRESHOLD] = -2 * reach - own[SLACK_FACTOR], reach * reach + own[SLACK] - own[SIZE]
    else:
        own[THRESHOLD] = limit + own[ERROR] if limit + own[ERROR] < TRUSTED else np.inf


@inline
def true_bounds(quantizer: Quantizer, query: Array, values: Vec, moves: Vec) -> tuple[Vec, Vec]:
    """The least and the most that a query's estimates can truly be."""
    errors = moves + query[ERROR]
    if quantizer.multiplied:
        slack = moves * query[SLACK_FACTOR] + query[SLACK]
        least = higher_of(square_root(values - slack) - errors, 0)
        most = square_root(magnitude(values + slack)) + errors
        least, most = least * least, most * most
    else:
        least, most = higher_of(values - errors, 0), values + errors
    least = lower_of(least, TRUSTED) * np.float32(1 - quantizer.relative)
    return least, lower_of(most * np.float32(1 / (1 - quantizer.relative) * MARGIN), np.inf)


def rounding_space(count: int, width: int) -> Array:
    """Room for `count` results of `round_row`, and one more for it to work in."""
    return aligned((count + 1, -(-width // FLOATS) * FLOATS + FLOATS), np.float32)


@inline
def _gaps(quantizer: Quantizer, rows: KernelRows, row: int, centres: Array, leaf: int, column: int) -> Vec:
    gaps = coordinates(rows, row, column) - load(centres, (leaf, column), DOUBLES)
    return convert(gaps * quantizer.scale, np.float32)


@inline
def round_row(
    quantizer: Quantizer, rows: KernelRows, row: int, frames: Frames, leaf: int, rounded: Array, slot: int
) -> None:
    """Write a row, relative to a leaf's centre, in low precision to `rounded[slot]`."""
    centres = frames.centres
    if quantizer.multiplied:
        floats, widest = rounded[-1], repeat(np.float32(0), FLOATS)
        for column in range(0, rows.width, FLOATS):
            high = repeat(np.float32(0), DOUBLES)
            if column + DOUBLES < rows.width:
                high = _gaps(quantizer, rows, row, centres, leaf, column + DOUBLES)
            both = joined(_gaps(quantizer, rows, row, centres, leaf, column), high)
            store(floats, (column,), both)
            widest = higher_of(magnitude(both), widest)
        _to_integers(quantizer, floats, rows.width, highest(widest), frames.lengths[leaf], rounded[slot])
        return
    sizes = repeat(np.float32(0), DOUBLES)
    for column in range(0, rows.width, DOUBLES):
        values = _gaps(quantizer, rows, row, centres, leaf, column)
        store(rounded, (slot, QUERY_HEAD + column), values)
        sizes = multiply_add(values, values, sizes) if quantizer.metric <= COSINE else sizes + magnitude(values)
    size = total(sizes)
    rounded[slot, ERROR] = size * quantizer.absolute + quantizer.floor if size < TRUSTED else np.inf


@inline
def _to_integers(
    quantizer: Quantizer, floats: Array, width: int, widest: np.float32, typical: float, own: Array
) -> None:
    widest, levels = np.maximum(widest, np.float32(LEAST_FLOAT32_FACTOR)), np.float32(quantizer.levels)
    step, factor = widest / levels, levels / widest
    misses, squares, sums = repeat(np.float32(0), FLOATS), repeat(np.int32(0), FLOATS), repeat(np.int32(0), FLOATS)
    for column in range(0, width, FLOATS):
        values = higher_of(load(floats, (column,), FLOATS) * factor, -levels)  # which turns NaN into a number
        integers = convert(values, np.int32)
        store(own, (QUERY_HEAD + column // IN_A_WORD,), convert(values, NARROW))
        gaps = values - convert(integers, np.float32)
        misses, squares, sums = multiply_add(gaps, gaps, misses), squares + integers * integers, sums + integers
    length = step * math.sqrt(np.float32(total(squares)))
    move = step * math.sqrt(total(misses)) * np.float32(1 + width * 2.0**-23) + length * np.float32(FLOAT32_EXPANSION)
    move = max(move, length * np.float32(quantizer.least_move)) + np.float32(math.sqrt(quantizer.floor))
    own[SIZE], own[STEP], own[MOVE], own[STEP_FACTOR] = length * length - move * move, step, move, -2 * step
    own[ERROR], own[SLACK], own[SLACK_FACTOR] = move, 0, 0
    if not length < TRUSTED**0.5:
        own[ERROR] = np.inf
        if not length < 100 * TRUSTED**0.5:  # as a row, it is beyond every trusted limit of every trusted query
            own[SIZE], own[STEP], own[MOVE] = np.inf, 0, 0
    elif length > _FAR * typical:
        wide = repeat(0.0, FLOATS)
        for column in range(0, width, FLOATS):
            exact = convert(load(floats, (column,), FLOATS), np.float64)
            wide = multiply_add(exact, exact, wide)
        own[SIZE], own[MOVE], own[ERROR] = total(wide), 0, math.sqrt(quantizer.floor)
        own[SLACK], own[SLACK_FACTOR] = total(wide) * FLOAT32_ROUNDINGS, 2 * move / quantizer.least_move
    store(own, (START,), repeat(np.int32(-SHIFT * total(sums)), 1))
