"""The scan that finds exact neighbours in an inverted index.

Each distance follows from a *key*: the two rows' half sizes, less what they share. Under Euclidean distance and cosine
a size is a squared length, and rows share their product. Under Manhattan it is a sum of magnitudes, and in each column
they share the smaller one, if the signs agree. So only the query's own columns have to be read.

Keys are added up in float32. What two rows share is at most the sum of their half sizes, so a key is off by at most
that sum times the roundings of as many additions as the query has entries. Rows that this leaves in doubt are measured.
"""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned
from farflung._util.jit import inline, kernel
from farflung.search.kernels.postings import CHUNK, FIRST_TILE, LARGEST_TILE, Postings, half_size_of
from farflung.search.kernels.rows import COSINE, EUCLIDEAN, MANHATTAN
from farflung.search.kernels.simd import (
    DOUBLES,
    FLOATS,
    Vec,
    bits,
    first_bit,
    higher_of,
    load,
    lower_of,
    multiply_add,
    repeat,
    signed,
    store,
    unsigned,
    without_first_bit,
)
from farflung.search.kernels.sparse_rows import SparseKernelRows, sparse_distance
from farflung.search.queries import HIGHER_KEY, WITHIN_RADIUS, Constraint, SearchSpec
from farflung.search.tolerances import FLOAT32_ADDITION, FLOAT32_ROUNDINGS, FLOAT32_UNDERFLOW, MARGIN, TIE


class Block(NamedTuple):
    """Some queries."""

    rows: SparseKernelRows
    terms: Array  # for each entry of `rows`
    chosen: Array
    own: Array  # the position of each one's exact copy, or -1
    limits: Array  # a key within which each is known to have k neighbours
    is_positive: bool  # under cosine, a product of 0 proves a distance of 1, and no distance is larger


_STATE = np.dtype(
    [(name, "i8") for name in ("start", "middle", "stop")]  # its common terms, and then its others
    + [(name, "f8") for name in ("half_size", "error", "limit")]
    + [("is_active", "?")],
    align=True,
)


class Workspace(NamedTuple):
    states: Array
    cursors: Array
    weights: Array
    best: Array  # for each query, -inf and then its k smallest keys or distances so far
    sums: Array
    chunk: Array
    owners: Array  # these three list the candidates, and in the end the neighbours
    positions: Array
    distances: Array


def workspace(queries: int, entries: int, k: int, positions: int) -> Workspace:
    """Only the start of the room for candidates is usually touched."""
    room = queries * positions
    return Workspace(
        states=np.empty(queries, _STATE),
        cursors=np.empty(entries, np.int64),
        weights=np.empty(entries, np.float32),
        best=np.full((queries, 1 + k + -k % DOUBLES), -np.inf),
        sums=aligned((LARGEST_TILE,), np.float32),
        chunk=aligned((CHUNK,), np.float32),
        owners=np.empty(room, np.int32),
        positions=np.empty(room, np.int32),
        distances=np.empty(room),
    )


@inline
def _distance_of(postings: Postings, key: float) -> float:
    if postings.metric == COSINE:
        return key
    return (math.sqrt(2 * key) if postings.metric == EUCLIDEAN else 2 * key) / postings.scale


@inline
def _insert(best: Array, query: int, k: int, value: float, copies: int) -> None:
    for _ in range(min(copies, k)):
        if not value < best[query, k]:
            return
        for start in range(best.shape[1] - DOUBLES, 0, -DOUBLES):
            shifted = higher_of(load(best, (query, start - 1), DOUBLES), value)
            store(best, (query, start), lower_of(load(best, (query, start), DOUBLES), shifted))


@inline
def _fill_best(best: Array, query: int, value: float) -> None:
    for slot in range(1, best.shape[1]):
        best[query, slot] = value


@inline
def _open(postings: Postings, block: Block, query: int, start: int, space: Workspace) -> int:
    """Look up a query's terms, and return where the next query's go."""
    row, state = block.chosen[query], space.states[query]
    low, high = block.rows.offsets[row], block.rows.offsets[row + 1]
    state.half_size = half_size_of(postings, block.rows, row)
    state.error = FLOAT32_ROUNDINGS + FLOAT32_ADDITION * (high - low)
    if state.half_size < 0 or state.error > 0.5:
        state.half_size, state.error, high = -np.inf, 0.0, low
    state.start, state.stop, state.limit, state.is_active = start, start + high - low, block.limits[query], True
    middle, last = start, state.stop
    for entry in range(low, high):
        cursor = postings.starts[block.terms[entry]]
        slot = middle if cursor < 0 else last - 1
        middle, last = middle + (cursor < 0), last - (cursor >= 0)
        space.cursors[slot] = -1 - cursor if cursor < 0 else cursor
        space.weights[slot] = block.rows.values[entry] * postings.scale
    state.middle = middle
    _fill_best(space.best, query, block.limits[query])
    return state.stop


@inline
def _add_rare_terms(postings: Postings, space: Workspace, query: int, start: int, stop: int) -> None:
    for slot in range(unsigned(space.states[query].middle), unsigned(space.states[query].stop)):
        cursor, weight = unsigned(space.cursors[slot]), space.weights[slot]
        sign = np.float32(1 if weight > 0 else -1)
        while postings.positions[cursor] < stop:
            theirs, place = postings.weights[cursor], unsigned(postings.positions[cursor] - start)
            if postings.metric == MANHATTAN:
                space.sums[place] += max(min(theirs * sign, weight * sign), np.float32(0))
            else:
                space.sums[place] += theirs * weight
            cursor = unsigned(cursor + unsigned(1))
        space.cursors[slot] = cursor


@inline
def _with_term(postings: Postings, sums: Vec, chunk: int, term: int, lane: int, weight: float) -> Vec:
    theirs = load(postings.common, (chunk, term, lane), FLOATS)
    if postings.metric == MANHATTAN:
        return sums + higher_of(lower_of(theirs * np.float32(1 if weight > 0 else -1), abs(weight)), 0)
    return multiply_add(theirs, repeat(weight, FLOATS), sums)


@inline
def _near(postings: Postings, sums: Vec, at: int, shrink: float, bar: float, least: float) -> int:
    return signed(bits(load(postings.half_sizes, (at,), FLOATS) * shrink - sums <= bar) & bits(sums > least))


@inline
def _next_candidates(
    postings: Postings, space: Workspace, query: int, at: int, start: int, stop: int, least: float
) -> tuple[int, int]:
    """The first chunk from `at` on with keys that may be within the limit, and those as bits.

    What its rows share with the query, which must be above `least`, is left in `space.chunk`.
    """
    state, sums = space.states[query], space.sums
    low, high, shrink = unsigned(state.start), unsigned(state.middle), 1 - state.error
    bar = state.limit - state.half_size * shrink + FLOAT32_UNDERFLOW
    while at < stop:
        place, chunk = at - start, at // CHUNK
        a, b = load(sums, (place,), FLOATS), load(sums, (place + FLOATS,), FLOATS)
        c, d = load(sums, (place + 2 * FLOATS,), FLOATS), load(sums, (place + 3 * FLOATS,), FLOATS)
        for lane in range(0, CHUNK, FLOATS):
            store(sums, (place + lane,), repeat(np.float32(0), FLOATS))
        for slot in range(low, high):
            term, weight = space.cursors[slot], space.weights[slot]
            a = _with_term(postings, a, chunk, term, 0, weight)
            b = _with_term(postings, b, chunk, term, FLOATS, weight)
            c = _with_term(postings, c, chunk, term, 2 * FLOATS, weight)
            d = _with_term(postings, d, chunk, term, 3 * FLOATS, weight)
        near = (
            _near(postings, a, at, shrink, bar, least)
            | _near(postings, b, at + FLOATS, shrink, bar, least) << FLOATS
            | _near(postings, c, at + 2 * FLOATS, shrink, bar, least) << 2 * FLOATS
            | _near(postings, d, at + 3 * FLOATS, shrink, bar, least) << 3 * FLOATS
        )
        if near:
            store(space.chunk, (0,), a)
            store(space.chunk, (FLOATS,), b)
            store(space.chunk, (2 * FLOATS,), c)
            store(space.chunk, (3 * FLOATS,), d)
            return at, near
        at += CHUNK
    return at, 0


@inline
def _note(
    space: Workspace, found: int, query: int, position: int, lower: float, upper: float, copies: int, k: int
) -> int:
    space.owners[found], space.positions[found], space.distances[found] = query, position, lower
    if k:
        _insert(space.best, query, k, upper, copies)
        space.states[query].limit = space.best[query, k] * MARGIN
    return found + 1


@inline
def _admits(constraint: Constraint, query: int, position: int, distance: float) -> bool:
    if constraint.kind == HIGHER_KEY:
        return constraint.keys[position] > constraint.query_keys[query]  # type: ignore[index]
    return constraint.kind != WITHIN_RADIUS or distance <= constraint.keys[position]


@inline
def _bound(postings: Postings, best: Array, query: int, spec: SearchSpec, k: int) -> float:
    bound = 0.0
    for slot in range(k if spec.kth else 1, k + 1):
        bound += _distance_of(postings, best[query, slot])
    return bound * MARGIN


@kernel
def scan(
    postings: Postings,
    rows: SparseKernelRows,
    first: Array,
    counts: Array,
    block: Block,
    spec: SearchSpec,
    constraint: Constraint,
    space: Workspace,
    scores: Array,
) -> int:
    """Fill `scores`, list the queries' neighbours and their ties in `space`, and return how many those are.

    A `spec.k` of 0 asks for all rows.
    """
    k, found, entries, active = spec.k, 0, 0, len(scores)
    for query in range(len(scores)):
        entries, own = _open(postings, block, query, entries, space), block.own[query]
        if own >= 0 and counts[own] > spec.skip_copy and _admits(constraint, query, own, 0.0):
            found = _note(space, found, query, own, 0.0, 0.0, counts[own] - spec.skip_copy, k)
    start, size = 0, FIRST_TILE
    while start < len(first) and active:
        stop = min(start + size, len(first))
        for query in range(len(scores)):
            state = space.states[query]
            if not state.is_active:
                continue
            _add_rare_terms(postings, space, query, start, stop)
            at = start
            while at < stop:
                least = 0.0 if block.is_positive and not spec.ties and state.limit < np.inf else -np.inf
                at, near = _next_candidates(postings, space, query, at, start, stop, least)
                while near:
                    lane, near = first_bit(near), signed(without_first_bit(near))
                    position, sizes = at + lane, state.half_size + postings.half_sizes[at + lane]
                    lower = sizes * (1 - state.error) - space.chunk[lane] - FLOAT32_UNDERFLOW
                    upper = abs(sizes) * (1 + state.error) - space.chunk[lane] + FLOAT32_UNDERFLOW
                    if lower > state.limit or position == block.own[query]:
                        continue
                    nearest = _distance_of(postings, max(lower, 0.0)) if constraint.kind == WITHIN_RADIUS else 0.0
                    if _admits(constraint, query, position, nearest):
                        found = _note(space, found, query, position, lower, upper, counts[position], k)
                at += CHUNK
            if k and (spec.cut > 0 or stop >= spec.effort):
                scores[query] = _bound(postings, space.best, query, spec, k)
                if scores[query] < spec.cut or stop >= spec.effort:
                    state.is_active, active = False, active - 1
        start, size = stop, min(2 * size, postings.tile)
    return _measure(postings, rows, first, counts, block, spec, constraint, space, scores, found)


@inline
def _measure(
    postings: Postings,
    rows: SparseKernelRows,
    first: Array,
    counts: Array,
    block: Block,
    spec: SearchSpec,
    constraint: Constraint,
    space: Workspace,
    scores: Array,
    found: int,
) -> int:
    k, kept = spec.k, 0
    for query in range(len(scores)):
        _fill_best(space.best, query, np.inf)
    for slot in range(found):
        query, position = signed(space.owners[slot]), signed(space.positions[slot])
        if not space.states[query].is_active or space.distances[slot] > space.states[query].limit:
            continue
        distance = sparse_distance(postings.metric, block.rows, block.chosen[query], rows, signed(first[position]))
        if _admits(constraint, query, position, distance) and not (k and distance > space.best[query, k] * (1 + TIE)):
            _insert(
                space.best, query, k, distance, counts[position] - (spec.skip_copy and position == block.own[query])
            )
            space.owners[kept], space.positions[kept], space.distances[kept] = query, position, distance
            kept += 1
    for query in range(len(scores)):
        if space.states[query].is_active:
            scores[query] = 0.0 if k else np.inf
            for slot in range(max(k, 1) if spec.kth else 1, k + 1):
                scores[query] += space.best[query, slot]
    return kept
