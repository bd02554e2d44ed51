"""The searcher for the compiled metrics: it cuts a job into calls of the search kernel."""

import copy
import functools
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from farflung._util.arrays import Array, aligned, evenly_spaced
from farflung._util.threads import in_chunks
from farflung.search.distinct import DistinctRows
from farflung.search.kernels.grouping import group_by
from farflung.search.kernels.rows import COSINE, KernelRows, as_kernel_rows
from farflung.search.neighborhoods import Neighborhoods, require_room_for_edges
from farflung.search.queries import (
    ANY,
    EVERY_ROW,
    WITHIN_RADIUS,
    AtPositions,
    Constraint,
    FromTable,
    KnnScore,
    Queries,
    SearchSpec,
)
from farflung.search.searcher import Searcher
from farflung.search.tolerances import FLOAT32_ADDITION, MARGIN, TRUSTED
from farflung.search.tree.answers import OUT_OF_SCALE, UNFINISHED, Answers, IndexedTable, LocatedQueries
from farflung.search.tree.boxes import TreeConstraint, bounding_boxes, highest_in_nodes, leaf_bounds, typical_extent
from farflung.search.tree.build import LEAF, find_leaves, grow_tree
from farflung.search.tree.candidates import Candidates, candidate_space
from farflung.search.tree.glance import glance_at_tiles, glance_in_lanes
from farflung.search.tree.join import join
from farflung.search.tree.lanes import MOST_SLOTS, lanes
from farflung.search.tree.rounding import LARGEST_SCALE, WIDEST_SUBTRACTED, quantizer_for
from farflung.search.tree.screen import bound_leaves
from farflung.search.tree.slots import Lanes, lanes_space
from farflung.search.tree.tiles import TILE, pack_tiles, probe_space
from farflung.search.tree.walk import BLOCK, Scratch, scratch_space, walk

_UNCONSTRAINED = TreeConstraint(ANY, *[np.empty(0)] * 4)
_NO_REACHES = np.empty(0)

# A few seconds' worth of coordinates to compare, should nothing be pruned.
_MOST_COORDINATES_A_CALL = 1 << 37
_MOST_CANDIDATES = 1 << 21
_PROBES = 32
_FEWEST_GLANCING = 64
_CLOSING = 0.5  # glances widen while each leaves a quarter of the bounds at most this share of their way to the cut
_SCALE_STEP = 32  # powers of two; the filter resolves about 100


def _leaf_rows(width: int) -> int:
    """Wide rows cost more to bring into a leaf's frame, and their boxes prune less."""
    return 64 if width <= 5 else 128 if width <= 7 else 192 if width <= 11 else 768 if width <= 128 else 2048


@functools.lru_cache(maxsize=256)
def _small_workspace(thread: int, *shape: int) -> tuple[Candidates, Scratch]:
    return _workspace(*shape)


@functools.lru_cache(maxsize=256)
def _lanes_space(thread: int, width: int) -> Lanes:
    return lanes_space(width, MOST_SLOTS, 0)


def _workspace(queries: int, room: int, width: int, depth: int) -> tuple[Candidates, Scratch]:
    return candidate_space(queries, room), scratch_space(width, depth)


class _Order(NamedTuple):
    """What the walk is to find, and what becomes of it."""

    spec: SearchSpec
    constraint: TreeConstraint
    room: int  # for each query's candidates
    edges: int  # for each query's list, on average; 0 for no lists
    use: Callable[[Array, Answers], Any]  # given the queries' numbers


class TreeSearcher(Searcher):
    def arrange(self) -> DistinctRows:
        assert self.metric.code is not None
        self._code = self.metric.code
        self._rows = as_kernel_rows(self.rows, self._code, self.threads)
        tree = grow_tree(self._rows, _leaf_rows(self._rows.width), self.threads)
        self._nodes = tree.nodes
        self._boxes = bounding_boxes(tree, self._rows, self.threads)
        self._depth = int(tree.nodes["depth"].max()) | 63
        self._leaves = np.flatnonzero(tree.nodes["column"] == LEAF).astype(np.uint32)
        self._edges = np.append(tree.nodes["start"][self._leaves].astype(np.int64), len(tree.first))
        self._size = len(tree.first)
        self._quantizer = quantizer_for(self._code, self._rows.width, typical_extent(self._boxes, self._leaves))
        self._tiles = pack_tiles(self._quantizer, self._rows, tree.first, self._edges, self.threads)
        return DistinctRows(tree.first, tree.tally, self.threads)

    def own_rows(self) -> Array:
        self._rows = self._rows._replace(data=as_kernel_rows(super().own_rows()).data)
        vars(self).pop("_table", None)
        return self.rows

    def without_copies(self) -> Self:
        once = super().without_copies()
        vars(once).pop("_table", None)
        return once

    @property
    def kernel_rows(self) -> KernelRows:
        return self._rows

    @cached_property
    def _table(self) -> IndexedTable:
        distinct = self.distinct
        return IndexedTable(self._rows, distinct.first, distinct.counts, self._nodes, self._boxes, self._tiles)

    @cached_property
    def _leaf_at(self) -> Array:
        return np.repeat(self._leaves, np.diff(self._edges))

    def stretches(self, knn: KnnScore) -> tuple[Array, Array]:
        diameters = leaf_bounds(self._nodes, self._boxes, self._quantizer.scale, self._code, knn.k + 1)
        return self._edges, diameters * (1 if knn.kth else knn.k / knn.divisor)

    def surely_below(self, other: Searcher, knn: KnnScore, cut: float) -> Array:
        if (theirs := other.kernel_rows) is None:
            return super().surely_below(other, knn, cut)
        lengths, bounds = np.diff(self._edges), aligned((len(self._tiles.words), TILE), np.float32)
        leaves = np.flatnonzero(lengths)
        middles = self.distinct.first[self._edges[leaves] + lengths[leaves] // 2]
        parts = other.nearest(FromTable(self.rows, middles), knn.k, ties=False, count_self=True)

        def job(start: int, stop: int) -> None:
            space = probe_space(TILE, self._rows.width), np.empty(TILE, np.float32)
            for part in parts[start:stop]:
                lists = part._replace(queries=leaves[part.queries])
                bound_leaves(self._quantizer, self._tiles, lists, theirs, other.distinct.first, knn, *space, bounds)

        in_chunks(job, len(parts), self.threads, 1)
        limit = min(cut * knn.divisor * self._quantizer.stretch / (MARGIN + FLOAT32_ADDITION * knn.k), TRUSTED**0.5)
        is_row = np.repeat(np.tile([True, False], len(lengths)), np.column_stack([lengths, -lengths % TILE]).ravel())
        return (bounds.ravel() < np.float32(limit))[is_row]

    def _located(self, queries: Queries) -> tuple[LocatedQueries, Array]:
        """The queries in the order of their leaves, and the number of each among those given."""
        if isinstance(queries, AtPositions):
            positions = queries.positions
            if len(positions) * 16 < self._size:
                leaves = self._leaves[np.searchsorted(self._edges, positions, "right") - 1]
            else:
                leaves = self._leaf_at[positions]
            return LocatedQueries(self._rows, self.distinct.first[positions], leaves, _NO_REACHES), np.arange(
                len(positions)
            )
        table, chosen = queries.table, queries.chosen
        rows = self._rows if table is self.rows else as_kernel_rows(table, self._code, self.threads, chosen)
        chosen = None if chosen is None else chosen.astype(np.uint32, copy=False)
        if chosen is not None and len(chosen) == 0:
            return LocatedQueries(rows, chosen, chosen, _NO_REACHES), chosen
        leaves = find_leaves(self._nodes, rows, chosen, self.threads)
        if len(leaves) < 256 + len(self._nodes) // 4:
            order = leaves.argsort().astype(np.uint32)
        else:
            order = group_by(leaves, len(self._nodes), self.threads)[0]
        return LocatedQueries(rows, order if chosen is None else chosen[order], leaves[order], _NO_REACHES), order

    def _rescaled(self, reach: float) -> Self:
        """The same searcher, with a filter whose units suit distances of about `reach`."""
        other = copy.copy(self)
        other._quantizer = quantizer_for(self._code, self._rows.width, reach**0.5 if self._code == COSINE else reach)
        other._tiles = pack_tiles(other._quantizer, self._rows, self.distinct.first, self._edges, self.threads)
        vars(other).pop("_table", None)
        return other

    def _walks(
        self, queries: LocatedQueries, numbers: Array, order: _Order, reaches: Array | None = None
    ) -> tuple[list[Any], Array]:
        """What `order.use` makes of each call's answers, and which of the queries need more room."""
        if len(numbers) > _PROBES and self._quantizer.scale < LARGEST_SCALE:  # a few are not worth new tiles
            queries = queries._replace(reaches=np.full(len(numbers), np.inf) if reaches is None else reaches)
        left: list[tuple[Array, Array, Array]] = []

        def job(start: int, stop: int) -> Any:
            answers = self._walk(queries.only(slice(start, stop)), order)
            if len(unfinished := np.flatnonzero(answers.sizes < 0)):
                left.append((start + unfinished, answers.sizes[unfinished], answers.scores[unfinished]))
            return order.use(numbers[start:stop], answers)

        results = in_chunks(job, len(numbers), *self._chunking(len(numbers), order.room), step="Searching")
        if not left:
            return results, numbers[:0]
        slots, causes, bounds = map(np.concatenate, zip(*sorted(left, key=lambda found: found[0][0]), strict=True))
        crowded, steps = [slots[causes == UNFINISHED]], np.frexp(bounds)[1] // _SCALE_STEP
        for step in np.unique(steps[causes == OUT_OF_SCALE]):
            chosen = (causes == OUT_OF_SCALE) & (steps == step)
            some, other = slots[chosen], self._rescaled(bounds[chosen].max())
            again = queries._replace(reaches=_NO_REACHES).only(some)
            more, still = other._walks(again, numbers[some], order, bounds[chosen])
            results += more
            crowded.append(some[still])
        return results, np.sort(np.concatenate(crowded))

    def _workspace(self, count: int, room: int) -> tuple[Candidates, Scratch]:
        shape = room, self._rows.width, self._depth
        if room + self._rows.width <= 2048:
            return _small_workspace(threading.get_ident(), BLOCK, *shape)
        return _workspace(min(BLOCK, count), *shape)

    def _glance(self, queries: LocatedQueries, spec: SearchSpec) -> Array:
        bounds, width = np.empty(len(queries.leaves)), self._rows.width

        def job(start: int, stop: int) -> None:
            given = self._quantizer, self._table, spec, queries.only(slice(start, stop))
            if width <= WIDEST_SUBTRACTED and spec.k < MOST_SLOTS:
                glance_in_lanes(*given, _lanes_space(threading.get_ident(), width), bounds[start:stop])
            else:
                found, scratch = self._workspace(stop - start, self._room(spec.k))
                glance_at_tiles(*given, found, scratch.probe, bounds[start:stop])

        grain = max(BLOCK, (1 << 24) // (spec.effort * (self._rows.width + 64)) // BLOCK * BLOCK)
        in_chunks(job, len(bounds), self.threads, grain, step="Searching")
        return bounds

    def _walk(self, queries: LocatedQueries, order: _Order) -> Answers:
        """One call of the kernel."""
        spec, constraint, room, edges, _ = order
        count = len(queries.leaves)
        found, scratch = self._workspace(count, room)
        answers = Answers.space(count, count * edges + room if edges else 0)
        walk(self._quantizer, self._table, constraint, spec, queries, found, scratch, answers)
        return answers

    def _chunking(self, count: int, room: int) -> tuple[int, int, int]:
        """Threads, and the fewest and the most queries to a call."""
        coordinates = self._size * self._rows.width
        grain = min(max(BLOCK, min(512, (1 << 24) // coordinates // BLOCK * BLOCK)), max(1, _MOST_CANDIDATES // room))
        if count * coordinates > 1 << 23:  # a few costly queries are still worth sharing out
            grain = min(grain, max(8, -(-count // self.threads)))
        return (
            self.threads,
            grain,
            grain if grain < BLOCK else min(_MOST_COORDINATES_A_CALL // coordinates, (1 << 22) // room),
        )

    def _first_effort(self, k: int) -> int:
        return min(k, self._size) + (TILE if self._quantizer.multiplied else 8)

    def _room(self, k: int) -> int:
        return (2 + 2 * self._quantizer.multiplied) * min(k, self._size) + 96 + min(self._rows.width, 512) // 2

    def _in_bulk(self, queries: Queries, order: _Order) -> tuple[list[Any], LocatedQueries, Array]:
        """If all rows are asked for in full, answer most by a quicker search. Locate the queries that are left."""
        spec, bulk = order.spec, None
        if isinstance(queries, AtPositions) and len(queries) == self._size and order.constraint is _UNCONSTRAINED:
            if spec.cut == 0 and spec.effort == EVERY_ROW:
                given = self._quantizer, self._table, spec
                bulk = lanes(*given, self._leaves, self._edges) or join(*given, self.threads)
        if bulk is None:
            return [], *self._located(queries)

        def job(start: int, stop: int) -> tuple[Any, Array]:
            numbers = bulk.positions[bulk.edges[start] : bulk.edges[stop]]
            answers = Answers.space(len(numbers), (len(numbers) + 4) * order.edges)
            bulk.answer(start, stop, answers)
            return order.use(numbers, answers), numbers[answers.sizes < 0]

        done = in_chunks(job, len(bulk.edges) - 1, self.threads, bulk.grain, step="Searching")
        left = np.sort(np.concatenate([left for _, left in done]))
        return [result for result, _ in done], self._located(AtPositions(left))[0], left

    def scores(self, queries: Queries, spec: SearchSpec) -> Array:
        scores = np.empty(len(queries))
        order = _Order(spec, _UNCONSTRAINED, self._room(spec.k), 0, lambda at, answers: scores.put(at, answers.scores))
        _, located, numbers = self._in_bulk(queries, order)
        if spec.effort < EVERY_ROW:
            scores[numbers] = self._glance(located, spec._replace(effort=max(spec.effort, self._first_effort(spec.k))))
            return scores
        # Most queries fall below a cut long before their search would end, and glances are cheaper.
        effort, gaps = 2 * self._first_effort(spec.k), None
        while spec.cut > 0 and len(numbers) >= _FEWEST_GLANCING and 2 * effort < self._size:
            scores[numbers] = bounds = self._glance(located, spec._replace(effort=effort))
            is_closing = gaps is None or 4 * np.count_nonzero(bounds - spec.cut < _CLOSING * gaps) > len(gaps)
            left = np.flatnonzero(bounds >= spec.cut)
            located, numbers, gaps, effort = located.only(left), numbers[left], bounds[left] - spec.cut, 4 * effort
            if not (is_closing and self._quantizer.multiplied):
                break
        self._walks(located, numbers, order)
        return scores

    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        k = 32 if spec.k == EVERY_ROW else min(spec.k, self._size)
        require_room_for_edges(len(queries), k, tied=False)
        edges = k + 2 + k // 4 if spec.ties or spec.k == EVERY_ROW else k + 1
        order = _Order(spec, _UNCONSTRAINED, self._room(k), edges, lambda numbers, answers: answers.lists(numbers))
        if constraint is not None:
            kind, keys = constraint.kind, constraint.keys
            in_tree = TreeConstraint(kind, keys, highest_in_nodes(self._nodes, keys), keys[:0], keys[:0])
            order = order._replace(constraint=in_tree._replace(radii=keys) if kind == WITHIN_RADIUS else in_tree)
        parts, located, numbers = self._in_bulk(queries, order)
        if constraint is not None and constraint.query_keys is not None:
            by_row = np.empty(len(located.rows.data))
            by_row[located.chosen] = constraint.query_keys[numbers]
            order = order._replace(constraint=in_tree._replace(query_keys=by_row))
        return [part for part in parts + self._lists(located, numbers, order) if len(part.queries)]

    def _lists(self, queries: LocatedQueries, numbers: Array, order: _Order) -> list[Neighborhoods]:
        """Search again, with more room, for as long as ties crowd any list."""
        parts: list[Neighborhoods] = []
        while True:
            done, left = self._walks(queries, numbers, order)
            parts += done
            if len(left) == 0:
                return parts
            queries, numbers, room = queries.only(left), numbers[left], 4 * order.room
            if len(left) > _PROBES:  # learn how large the ties are before storing them all
                some = evenly_spaced(len(left), _PROBES)
                probed = self._lists(queries.only(some), numbers[some], order._replace(room=room, edges=room))
                lengths = np.sort(np.concatenate([part.lengths for part in probed]))
                require_room_for_edges(len(left), lengths[:-1].mean(), tied=True)
                room = max(room, 2 * int(lengths[_PROBES // 2]))
            order = order._replace(room=room, edges=room)
