"""The searcher for the compiled metrics: it cuts a job into calls of the search kernel."""

import functools
import threading
from functools import cached_property
from typing import Self

import numpy as np

from farflung._util.arrays import Array, aligned, evenly_spaced
from farflung._util.threads import in_chunks
from farflung.search.distinct import DistinctRows
from farflung.search.kernels.grouping import group_by
from farflung.search.kernels.rows import KernelRows, as_kernel_rows
from farflung.search.neighborhoods import Neighborhoods, require_room_for_edges
from farflung.search.queries import ANY, EVERY_ROW, AtPositions, Constraint, FromTable, KnnScore, Queries, SearchSpec
from farflung.search.searcher import Searcher
from farflung.search.tolerances import FLOAT32_ADDITION, MARGIN, TRUSTED
from farflung.search.tree.boxes import TreeConstraint, bounding_boxes, highest_in_nodes, leaf_bounds
from farflung.search.tree.build import LEAF, find_leaves, grow_tree
from farflung.search.tree.candidates import Candidates, candidate_space
from farflung.search.tree.screen import bound_leaves
from farflung.search.tree.tiles import TILE, pack_tiles, quantizer_for
from farflung.search.tree.walk import (
    BLOCK,
    UNFINISHED,
    Answers,
    IndexedTable,
    LocatedQueries,
    Scratch,
    scratch_space,
    walk,
)

_UNCONSTRAINED = TreeConstraint(ANY, np.empty(0), np.empty(0), np.empty(0))
_NO_LISTS = np.empty(0, np.int32), np.empty(0), np.empty(0, np.int32)

# A few seconds' worth of coordinates to compare, should nothing be pruned.
_MOST_COORDINATES_A_CALL = 1 << 37
_MOST_CANDIDATES = 1 << 21
_PROBES = 32


def _leaf_rows(width: int) -> int:
    """Wide rows cost more to bring into a leaf's frame, and their boxes prune less."""
    return 64 if width <= 5 else 128 if width <= 7 else 192 if width <= 11 else 768 if width <= 128 else 2048


@functools.lru_cache(maxsize=256)
def _small_workspace(thread: int, *shape: int) -> tuple[Candidates, Scratch]:
    return _workspace(*shape)


def _workspace(queries: int, room: int, width: int, depth: int) -> tuple[Candidates, Scratch]:
    return candidate_space(queries, room), scratch_space(width, depth)


class TreeSearcher(Searcher):
    def arrange(self) -> DistinctRows:
        assert self.metric.code is not None
        self._code = self.metric.code
        self._rows = as_kernel_rows(self.rows, self._code, self.threads)
        tree = grow_tree(self._rows, _leaf_rows(self._rows.width), self.threads)
        self._nodes = tree.nodes
        self._boxes = bounding_boxes(tree, self._rows, self.threads)
        self._quantizer = quantizer_for(self._code, self._rows.width, tree, self._boxes)
        self._tiles = pack_tiles(self._quantizer, tree, self._rows, self.threads)
        self._depth = int(tree.nodes["depth"].max()) | 63
        self._leaves = np.flatnonzero(tree.nodes["column"] == LEAF).astype(np.uint32)
        self._edges = np.append(tree.nodes["start"][self._leaves].astype(np.int64), len(tree.first))
        self._size = len(tree.first)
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
            scratch = scratch_space(self._rows.width, 0)
            for part in parts[start:stop]:
                lists = part._replace(queries=leaves[part.queries])
                bound_leaves(self._quantizer, self._tiles, lists, theirs, other.distinct.first, knn, scratch, bounds)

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
            return LocatedQueries(self._rows, self.distinct.first[positions], leaves), np.arange(len(positions))
        table, chosen = queries.table, queries.chosen
        rows = self._rows if table is self.rows else as_kernel_rows(table, self._code, self.threads, chosen)
        chosen = None if chosen is None else chosen.astype(np.uint32, copy=False)
        if chosen is not None and len(chosen) == 0:
            return LocatedQueries(rows, chosen, chosen), chosen
        leaves = find_leaves(self._nodes, rows, chosen, self.threads)
        if len(leaves) < 256 + len(self._nodes) // 4:
            order = leaves.argsort().astype(np.uint32)
        else:
            order = group_by(leaves, len(self._nodes), self.threads)[0]
        return LocatedQueries(rows, order if chosen is None else chosen[order], leaves[order]), order

    def _walk(
        self, queries: LocatedQueries, spec: SearchSpec, constraint: TreeConstraint, room: int, edges: int
    ) -> Answers:
        """One call of the kernel, with `room` for each query's candidates and on average `edges` for its list."""
        count = len(queries.leaves)
        shape = room, self._rows.width, self._depth
        if room + self._rows.width <= 1024:
            found, scratch = _small_workspace(threading.get_ident(), BLOCK, *shape)
        else:
            found, scratch = _workspace(min(BLOCK, count), *shape)
        lists = tuple(np.empty(count * edges + room, kind.dtype) for kind in _NO_LISTS) if edges else _NO_LISTS
        answers = Answers(np.empty(count), np.empty(count, np.int64), *lists)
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

    def _room(self, k: int) -> int:
        return 2 * min(k, self._size) + 96

    def scores(self, queries: Queries, spec: SearchSpec) -> Array:
        located, numbers = self._located(queries)
        scores = np.empty(len(numbers))
        room = self._room(spec.k)

        def job(start: int, stop: int) -> None:
            answers = self._walk(_some(located, slice(start, stop)), spec, _UNCONSTRAINED, room, edges=0)
            scores[numbers[start:stop]] = answers.scores

        in_chunks(job, len(scores), *self._chunking(len(scores), room), step="Searching")
        return scores

    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        located, numbers = self._located(queries)
        in_tree = _UNCONSTRAINED
        if constraint is not None:
            by_row = np.empty(len(located.rows.data))
            if constraint.query_keys is not None:
                by_row[located.chosen] = constraint.query_keys[numbers]
            in_tree = TreeConstraint(
                constraint.kind, constraint.keys, highest_in_nodes(self._nodes, constraint.keys), by_row
            )

        def attempt(some: Array, room: int, edges: int) -> tuple[list[Neighborhoods], Array]:
            """The lists that fit, and which of `some` need more room."""

            def job(start: int, stop: int) -> tuple[Neighborhoods, Array]:
                slots = some[start:stop]
                answers = self._walk(_some(located, slots), spec, in_tree, room, edges)
                done = answers.sizes != UNFINISHED
                offsets = np.zeros(np.count_nonzero(done) + 1, np.int64)
                np.cumsum(answers.sizes[done], out=offsets[1:])
                lists = (values[: offsets[-1]] for values in answers[2:])
                return Neighborhoods(numbers[slots[done]], offsets, *lists), slots[~done]

            results = in_chunks(job, len(some), *self._chunking(len(some), room), step="Searching")
            return [part for part, _ in results], np.concatenate([left for _, left in results])

        def complete(some: Array, room: int, edges: int) -> list[Neighborhoods]:
            parts: list[Neighborhoods] = []
            while True:
                done, some = attempt(some, room, edges)
                parts += [part for part in done if len(part.queries)]
                if len(some) == 0:
                    return parts
                room = edges = 4 * room
                if len(some) > _PROBES:  # learn how large the ties are before storing them all
                    probed = complete(some[evenly_spaced(len(some), _PROBES)], room, edges)
                    lengths = np.sort(np.concatenate([part.lengths for part in probed]))
                    require_room_for_edges(len(some), lengths[:-1].mean(), tied=True)
                    room = edges = max(room, 2 * int(lengths[_PROBES // 2]))

        k = 32 if spec.k == EVERY_ROW else min(spec.k, self._size)
        require_room_for_edges(len(numbers), k, tied=False)
        room = self._room(k)
        return complete(
            np.arange(len(numbers)),
            room,
            k + 2 + k // 4 if spec.ties or spec.k == EVERY_ROW else k + 1,
        )


def _some(queries: LocatedQueries, which: Array | slice) -> LocatedQueries:
    return LocatedQueries(queries.rows, queries.chosen[which], queries.leaves[which])
