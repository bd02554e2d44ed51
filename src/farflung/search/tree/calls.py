"""Cutting a search into calls of the kernels, and searching again for the queries that a call leaves unfinished."""

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.jit import for_the_same_types
from farflung._util.threads import in_chunks
from farflung.search.kernels.rows import COSINE
from farflung.search.neighborhoods import Neighborhoods, require_room_for_edges
from farflung.search.queries import ANY, SearchSpec
from farflung.search.tree.answers import OUT_OF_SCALE, UNFINISHED, Answers, IndexedTable, LocatedQueries
from farflung.search.tree.boxes import TreeConstraint
from farflung.search.tree.candidates import Candidates, candidate_space
from farflung.search.tree.glance import glance_at_tiles, glance_in_lanes
from farflung.search.tree.join import join
from farflung.search.tree.lanes import MOST_SLOTS, lanes
from farflung.search.tree.rounding import LARGEST_SCALE, WIDEST_SUBTRACTED, Quantizer, quantizer_for, to_filter_units
from farflung.search.tree.slots import Lanes, lanes_space
from farflung.search.tree.tiles import TILE, pack_tiles
from farflung.search.tree.walk import BLOCK, Scratch, scratch_space, walk

UNCONSTRAINED = TreeConstraint(ANY, *[np.empty(0)] * 4)

# A few seconds' worth of coordinates to compare, should nothing be pruned.
_MOST_COORDINATES_A_CALL = 1 << 37
_MOST_CANDIDATES = 1 << 21
_PROBES = 32
_SCALE_STEP = 32  # powers of two; the filter resolves about 100

_walk_alone = for_the_same_types(walk)


def _workspace(queries: int, room: int, width: int, depth: int) -> tuple[Candidates, Scratch]:
    return candidate_space(queries, room), scratch_space(width, depth)


@functools.lru_cache(maxsize=256)
def _small_workspace(thread: int, *shape: int) -> tuple[Candidates, Scratch]:
    return _workspace(*shape)


@functools.lru_cache(maxsize=256)
def _lanes_space(thread: int, width: int) -> Lanes:
    return lanes_space(width, MOST_SLOTS, 0)


class Order(NamedTuple):
    """What is to be found, and what becomes of it."""

    spec: SearchSpec
    constraint: TreeConstraint
    room: int  # for each query's candidates
    edges: int  # for each query's list, on average; 0 for no lists
    use: Callable[[Array, Answers], Any]  # given the queries' numbers


@dataclass(slots=True)
class Calls:
    quantizer: Quantizer
    table: IndexedTable
    leaves: Array  # their nodes
    edges: Array  # between their positions
    depth: int
    threads: int

    def room(self, k: int) -> int:
        """Integer tiles let more rows through, the more so the wider they are."""
        each = 4 if self.quantizer.multiplied else 2
        return each * min(k, len(self.table.first)) + 96 + min(self.table.rows.width, 512) // 2

    def _workspace(self, count: int, room: int) -> tuple[Candidates, Scratch]:
        shape = room, self.table.rows.width, self.depth
        if room + self.table.rows.width <= 2048:
            return _small_workspace(threading.get_ident(), BLOCK, *shape)
        return _workspace(min(BLOCK, count), *shape)

    def alone(self, query: LocatedQueries, spec: SearchSpec, has_list: bool) -> Answers | None:
        """The short way for one query, unless ties crowd its list."""
        room = self.room(spec.k)
        answers = Answers.space(1, room * has_list)
        _walk_alone(self.quantizer, self.table, UNCONSTRAINED, spec, query, *self._workspace(1, room), answers)
        return answers if answers.sizes[0] >= 0 else None

    def glance(self, locate: Callable[[Array], tuple[LocatedQueries, Array]], count: int, spec: SearchSpec) -> Array:
        """Bounds for `count` queries, which `locate` gives some at a time."""
        bounds, width = np.empty(count), self.table.rows.width
        if width > WIDEST_SUBTRACTED:  # a tile more costs little beside rounding a wide query
            spec = spec._replace(effort=max(spec.effort, spec.k + TILE))

        def job(start: int, stop: int) -> None:
            located, numbers = locate(np.arange(start, stop))
            given, some = (self.quantizer, self.table, spec, located), np.empty(stop - start)
            if width <= WIDEST_SUBTRACTED and spec.k < MOST_SLOTS:
                glance_in_lanes(*given, _lanes_space(threading.get_ident(), width), some)
            else:
                found, scratch = self._workspace(stop - start, self.room(spec.k))
                glance_at_tiles(*given, found, scratch.probe, some)
            bounds[start:stop].put(numbers, some)

        grain = max(BLOCK, (1 << 23) // (spec.effort * (width + 64)) // BLOCK * BLOCK)
        in_chunks(job, count, self.threads, grain, step="Searching")
        return bounds

    def located(self, positions: Array) -> LocatedQueries:
        leaves = self.leaves.take(self.edges[1:].searchsorted(positions, "right"))
        return LocatedQueries(self.table.rows, self.table.first[positions], leaves)

    def _kth(self, spec: SearchSpec, positions: Array) -> Array:
        order = Order(
            SearchSpec(spec.k, spec.skip_copy), UNCONSTRAINED, self.room(spec.k), 0, lambda _, found: found.scores
        )
        with np.errstate(over="ignore"):
            return to_filter_units(
                self.quantizer, np.concatenate(self.walks(self.located(positions), positions, order)[0])
            )

    def in_bulk(self, order: Order) -> tuple[list[Any], Array] | None:
        """Answer most positions by a search for all of them at once, if one suits the table. Give those left too."""
        given = self.quantizer, self.table, order.spec
        kth = functools.partial(self._kth, order.spec)
        if (bulk := lanes(*given, self.leaves, self.edges) or join(*given, self.threads, kth)) is None:
            return None

        def job(start: int, stop: int) -> tuple[Any, Array]:
            count = bulk.edges[stop] - bulk.edges[start]
            answers = Answers.space(count, (count + 4) * order.edges)
            positions = bulk.answer(start, stop, answers)
            return order.use(positions, answers), positions[answers.sizes < 0]

        done = in_chunks(job, len(bulk.edges) - 1, self.threads, bulk.grain, step="Searching")
        return [result for result, _ in done], np.sort(np.concatenate([left for _, left in done]))

    def walks(
        self, queries: LocatedQueries, numbers: Array, order: Order, reaches: Array | None = None
    ) -> tuple[list[Any], Array]:
        """What `order.use` makes of each call's answers, and which of the queries need more room."""
        may_rescale = len(numbers) > _PROBES and self.quantizer.scale < LARGEST_SCALE  # a few are not worth new tiles
        left: list[tuple[Array, Array, Array]] = []

        def job(start: int, stop: int) -> Any:
            some, count = queries.only(slice(start, stop)), stop - start
            if may_rescale:
                some = some._replace(reaches=np.full(count, np.inf) if reaches is None else reaches[start:stop])
            answers = Answers.space(count, count * order.edges + order.room if order.edges else 0)
            space = self._workspace(count, order.room)
            walk(self.quantizer, self.table, order.constraint, order.spec, some, *space, answers)
            if len(unfinished := np.flatnonzero(answers.sizes < 0)):
                left.append((start + unfinished, answers.sizes[unfinished], answers.scores[unfinished]))
            return order.use(numbers[start:stop], answers)

        results = in_chunks(job, len(numbers), self.threads, *self._chunking(len(numbers), order.room), "Searching")
        if not left:
            return results, numbers[:0]
        slots, causes, bounds = map(np.concatenate, zip(*sorted(left, key=lambda found: found[0][0]), strict=True))
        crowded, steps = [slots[causes == UNFINISHED]], np.frexp(bounds)[1] // _SCALE_STEP
        for step in np.unique(steps[causes == OUT_OF_SCALE]):
            chosen = (causes == OUT_OF_SCALE) & (steps == step)
            some, other = slots[chosen], self._rescaled(bounds[chosen].max())
            more, still = other.walks(queries.only(some), numbers[some], order, bounds[chosen])
            results += more
            crowded.append(some[still])
        return results, np.sort(np.concatenate(crowded))

    def _chunking(self, count: int, room: int) -> tuple[int, int]:
        """The fewest and the most queries to a call."""
        coordinates = len(self.table.first) * self.table.rows.width
        grain = min(max(BLOCK, min(512, (1 << 24) // coordinates // BLOCK * BLOCK)), max(1, _MOST_CANDIDATES // room))
        if count * coordinates > 1 << 23:  # a few costly queries are still worth sharing out
            grain = min(grain, max(8, -(-count // self.threads)))
        return grain, grain if grain < BLOCK else min(_MOST_COORDINATES_A_CALL // coordinates, (1 << 22) // room)

    def _rescaled(self, reach: float) -> Calls:
        """With a filter whose units suit distances of about `reach`."""
        metric, table = self.quantizer.metric, self.table
        quantizer = quantizer_for(metric, table.rows.width, reach**0.5 if metric == COSINE else reach)
        tiles = pack_tiles(quantizer, table.rows, table.first, self.edges, self.threads)
        return replace(self, quantizer=quantizer, table=table._replace(tiles=tiles))

    def lists(self, queries: LocatedQueries, numbers: Array, order: Order) -> list[Neighborhoods]:
        """Search again, with more room, for as long as ties crowd any list."""
        parts: list[Neighborhoods] = []
        while True:
            done, left = self.walks(queries, numbers, order)
            parts += done
            if len(left) == 0:
                return parts
            queries, numbers, room = queries.only(left), numbers[left], 4 * order.room
            if len(left) > _PROBES:  # learn how large the ties are before storing them all
                some = evenly_spaced(len(left), _PROBES)
                probed = self.lists(queries.only(some), numbers[some], order._replace(room=room, edges=room))
                lengths = np.sort(np.concatenate([part.lengths for part in probed]))
                require_room_for_edges(len(left), lengths[:-1].mean(), tied=True)
                room = max(room, 2 * int(lengths[_PROBES // 2]))
            order = order._replace(room=room, edges=room)
