"""The exact distances from one query to a list of positions: those of `distance`, to the bit, eight at a time."""

from farflung._util.arrays import Array
from farflung._util.jit import inline
from farflung.search.kernels.prefetch import prefetch
from farflung.search.kernels.products import highest_of_each, total_of_each
from farflung.search.kernels.rows import (
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    KernelRows,
    add_gaps,
    coordinates,
    distance,
    stored_values,
)
from farflung.search.kernels.simd import (
    DOUBLES,
    Vec,
    bits,
    first_bit,
    low_bits,
    repeat,
    square_root,
    store,
    unsigned,
    where,
    without_first_bit,
)
from farflung.search.tolerances import COSINE_NOISE, LEAST_SAFE_SQUARES, MOST_SAFE_SQUARES

_CACHE_LINE = 64


@inline
def fetch_ahead(rows: KernelRows, chosen: Array, place: int) -> None:
    """Start to read the row `chosen[place]`, if there is one. Rows lie in no order that the processor could guess."""
    if place < len(chosen):
        for start in range(0, rows.data.shape[1], _CACHE_LINE):
            prefetch(rows.data, chosen[unsigned(place)], start)


@inline
def measure(
    metric: int, queries: KernelRows, row: int, rows: KernelRows, first: Array, positions: Array, lengths: Array
) -> None:
    """`lengths` needs room for a whole number of vectors."""
    last, is_own = len(positions) - 1, queries.data.ctypes.data == rows.data.ctypes.data
    for start in range(0, len(positions), DOUBLES):
        eight = (
            first[unsigned(positions[unsigned(start)])],
            first[unsigned(positions[unsigned(min(start + 1, last))])],
            first[unsigned(positions[unsigned(min(start + 2, last))])],
            first[unsigned(positions[unsigned(min(start + 3, last))])],
            first[unsigned(positions[unsigned(min(start + 4, last))])],
            first[unsigned(positions[unsigned(min(start + 5, last))])],
            first[unsigned(positions[unsigned(min(start + 6, last))])],
            first[unsigned(positions[unsigned(min(start + 7, last))])],
        )
        # The common cases are spelled out, so that the compiler takes their tests out of the loop over the columns.
        if metric == EUCLIDEAN and rows.single:
            sums = _sums(EUCLIDEAN, queries, row, KernelRows(rows.data, rows.width, True, rows.factors), eight)
        elif metric == EUCLIDEAN:
            sums = _sums(EUCLIDEAN, queries, row, KernelRows(rows.data, rows.width, False, rows.factors), eight)
        elif metric == COSINE and rows.single:
            sums = _sums(COSINE, queries, row, KernelRows(rows.data, rows.width, True, rows.factors), eight)
        else:
            sums = _sums(metric, queries, row, rows, eight)
        if metric != EUCLIDEAN:
            store(lengths, (start,), where(sums > 2 * COSINE_NOISE, sums * 0.5, 0) if metric == COSINE else sums)
            continue
        store(lengths, (start,), square_root(sums))
        unsafe = ~(bits(sums > LEAST_SAFE_SQUARES) & bits(sums < MOST_SAFE_SQUARES))
        unsafe &= low_bits(min(DOUBLES, last + 1 - start))
        while unsafe:
            entry, unsafe = unsigned(start + first_bit(unsafe)), without_first_bit(unsafe)
            other = first[unsigned(positions[entry])]
            if not (is_own and other == row):
                lengths[entry] = distance(EUCLIDEAN, queries, row, rows, other)


@inline
def _add(metric: int, sums: Vec, query: Vec, rows: KernelRows, row: int, column: int) -> Vec:
    values = stored_values(rows, row, column)
    return add_gaps(metric, sums, query - (values * rows.factors[row] if metric == COSINE else values))


@inline
def _sums(metric: int, queries: KernelRows, row: int, rows: KernelRows, eight: tuple[int, ...]) -> Vec:
    a = b = c = d = e = f = g = h = repeat(0.0, DOUBLES)
    for step in range((rows.width + DOUBLES - 1) >> 3):
        column = DOUBLES * step
        query = coordinates(queries, unsigned(row), column)
        a, b = _add(metric, a, query, rows, eight[0], column), _add(metric, b, query, rows, eight[1], column)
        c, d = _add(metric, c, query, rows, eight[2], column), _add(metric, d, query, rows, eight[3], column)
        e, f = _add(metric, e, query, rows, eight[4], column), _add(metric, f, query, rows, eight[5], column)
        g, h = _add(metric, g, query, rows, eight[6], column), _add(metric, h, query, rows, eight[7], column)
    return highest_of_each((a, b, c, d, e, f, g, h)) if metric == CHEBYSHEV else total_of_each((a, b, c, d, e, f, g, h))
