"""The searcher for the compiled metrics: a k-d tree whose leaves hold rounded rows."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from farflung._util.arrays import Array
from farflung._util.threads import in_chunks
from farflung.search.distinct import DistinctRows
from farflung.search.kernels.grouping import group_by
from farflung.search.kernels.rows import KernelRows, as_kernel_rows
from farflung.search.neighborhoods import Neighborhoods, require_room_for_edges
from farflung.search.queries import (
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
from farflung.search.tree.answers import Answers, IndexedTable, LocatedQueries
from farflung.search.tree.boxes import TreeConstraint, bounding_boxes, highest_in_nodes, leaf_bounds, typical_extent
from farflung.search.tree.build import LEAF, find_leaves, grow_tree
from farflung.search.tree.calls import UNCONSTRAINED, Calls, Order
from farflung.search.tree.rounding import WIDEST_SUBTRACTED, quantizer_for
from farflung.search.tree.screen import screen_leaves, screen_space
from farflung.search.tree.sketch import main_axes
from farflung.search.tree.tiles import pack_tiles

_ONLY_ROW = np.zeros(1, np.uint32)


def _leaf_rows(width: int, has_axes: bool) -> int:
    """Wide rows cost more to bring into a leaf's frame, and their boxes prune less, unless the rows have structure."""
    if width <= WIDEST_SUBTRACTED:
        return 64 if width <= 5 else 128 if width <= 7 else 192
    return 512 if has_axes else 768 if width <= 128 else 2048


class TreeSearcher(Searcher):
    def arrange(self) -> DistinctRows:
        assert self.metric.code is not None
        self._code = self.metric.code
        self._rows = as_kernel_rows(self.rows, self._code, self.threads)
        self._axes = main_axes(self.rows, self._rows)
        sketch = self._axes and as_kernel_rows(self._axes.sketch(self._rows, None, self.threads))
        tree = grow_tree(self._rows, _leaf_rows(self._rows.width, bool(sketch)), self.threads, sketch)
        self._nodes = self._splits = tree.nodes
        if sketch:  # the walk has no sketch by which to choose the nearer child
            self._nodes = tree.nodes.copy()
            self._nodes["value"] = np.inf
        self._boxes = bounding_boxes(tree, self._rows, self.threads)
        self._leaves = np.flatnonzero(tree.nodes["column"] == LEAF).astype(np.uint32)
        self._edges = np.append(tree.nodes["start"][self._leaves].astype(np.int64), len(tree.first))
        self._size = len(tree.first)
        self._quantizer = quantizer_for(self._code, self._rows.width, typical_extent(self._boxes, self._leaves))
        self._tiles = pack_tiles(self._quantizer, self._rows, tree.first, self._edges, self.threads)
        return DistinctRows(tree.first, tree.tally, self.threads)

    def own_rows(self) -> Array:
        self._rows = self._rows._replace(data=as_kernel_rows(super().own_rows()).data)
        vars(self).pop("_calls", None)
        return self.rows

    def without_copies(self) -> Self:
        once = super().without_copies()
        vars(once).pop("_calls", None)
        return once

    @property
    def kernel_rows(self) -> KernelRows:
        return self._rows

    @cached_property
    def _calls(self) -> Calls:
        table = IndexedTable(
            self._rows, self.distinct.first, self.distinct.counts, self._nodes, self._boxes, self._tiles
        )
        depth = int(self._nodes["depth"].max()) | 63  # so that most trees share their workspaces
        return Calls(self._quantizer, table, self._leaves, self._edges, depth, self.threads)

    def stretches(self, knn: KnnScore) -> tuple[Array, Array]:
        diameters = leaf_bounds(self._nodes, self._boxes, self._quantizer.scale, self._code, knn.k + 1)
        return self._edges, diameters * (1 if knn.kth else knn.k / knn.divisor)

    def surely_below(self, other: Searcher, knn: KnnScore, cut: float) -> Array:
        if (theirs := other.kernel_rows) is None:
            return super().surely_below(other, knn, cut)
        lengths, is_below = np.diff(self._edges), np.zeros(self._size, bool)
        leaves = np.flatnonzero(lengths)
        middles = self.distinct.first[self._edges[leaves] + lengths[leaves] // 2]
        parts = other.nearest(FromTable(self.rows, middles), knn.k, ties=False, count_self=True)
        limit = min(cut * knn.divisor * self._quantizer.stretch / (MARGIN + FLOAT32_ADDITION * knn.k), TRUSTED**0.5)

        def job(start: int, stop: int) -> None:
            space = screen_space(self._rows.width, lengths.max())
            for part in parts[start:stop]:
                lists = part._replace(queries=leaves[part.queries]), theirs, other.distinct.first
                screen_leaves(self._quantizer, self._tiles, self._edges, *lists, knn, limit, *space, is_below)

        in_chunks(job, len(parts), self.threads, 1)
        return is_below

    def _leaves_of(self, rows: KernelRows, chosen: Array | None) -> Array:
        if self._axes:
            rows, chosen = as_kernel_rows(self._axes.sketch(rows, chosen, self.threads)), None
        return find_leaves(self._splits, rows, chosen, self.threads)

    def _located(self, queries: Queries) -> tuple[LocatedQueries, Array]:
        """The queries in the order of their leaves, and the number of each among those given."""
        if isinstance(queries, AtPositions):
            return self._calls.located(queries.positions), np.arange(len(queries))
        table, chosen = queries.table, queries.chosen
        rows = self._rows if table is self.rows else as_kernel_rows(table, self._code, self.threads, chosen)
        chosen = None if chosen is None else chosen.astype(np.uint32, copy=False)
        if chosen is not None and len(chosen) == 0:
            return LocatedQueries(rows, chosen, chosen), chosen
        leaves = self._leaves_of(rows, chosen)
        if len(leaves) < 256 + len(self._nodes) // 4:
            order = leaves.argsort().astype(np.uint32)
        else:
            order = group_by(leaves, len(self._nodes), self.threads)[0]
        return LocatedQueries(rows, order if chosen is None else chosen[order], leaves[order]), order

    def _alone(self, queries: Queries, spec: SearchSpec, has_list: bool) -> Answers | None:
        if not (isinstance(queries, FromTable) and queries.chosen is None and len(queries.table) == 1):
            return None
        rows = as_kernel_rows(queries.table, self._code)
        return self._calls.alone(LocatedQueries(rows, _ONLY_ROW, self._leaves_of(rows, None)), spec, has_list)

    def _in_bulk(self, queries: Queries, order: Order) -> tuple[list[Any], LocatedQueries, Array]:
        """If all rows are asked for in full, answer most of them at once. Locate the queries that are left."""
        is_all = isinstance(queries, AtPositions) and len(queries) == self._size
        if is_all and order.spec.cut == 0:
            if bulk := self._calls.in_bulk(order):
                return bulk[0], self._calls.located(bulk[1]), bulk[1]
        return [], *self._located(queries)

    def scores(self, queries: Queries, spec: SearchSpec) -> Array:
        if spec.effort < EVERY_ROW:
            return self._calls.glance(lambda numbers: self._located(queries.only(numbers)), len(queries), spec)
        if alone := self._alone(queries, spec, has_list=False):
            return alone.scores
        scores, room = np.empty(len(queries)), self._calls.room(spec.k)
        order = Order(spec, UNCONSTRAINED, room, 0, lambda numbers, answers: scores.put(numbers, answers.scores))
        self._calls.walks(*self._in_bulk(queries, order)[1:], order)
        return scores

    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        if constraint is None and (alone := self._alone(queries, spec, has_list=True)):
            size = int(alone.sizes[0])
            lists = alone.positions[:size], alone.distances[:size], alone.copies[:size]
            return [Neighborhoods(np.zeros(1, np.int64), np.array((0, size)), *lists)]
        k = 32 if spec.k == EVERY_ROW else min(spec.k, self._size)
        require_room_for_edges(len(queries), k, tied=False)
        edges = k + 2 + k // 4 if spec.ties or spec.k == EVERY_ROW else k + 1
        order = Order(spec, UNCONSTRAINED, self._calls.room(k), edges, lambda numbers, answers: answers.lists(numbers))
        if constraint is None:
            parts, located, numbers = self._in_bulk(queries, order)
        else:
            parts, (located, numbers) = [], self._located(queries)
            order = order._replace(constraint=self._in_tree(constraint, located, numbers))
        return [part for part in parts + self._calls.lists(located, numbers, order) if len(part.queries)]

    def _in_tree(self, constraint: Constraint, located: LocatedQueries, numbers: Array) -> TreeConstraint:
        kind, keys, by_row = constraint.kind, constraint.keys, np.empty(len(located.rows.data))
        if constraint.query_keys is not None:
            by_row[located.chosen] = constraint.query_keys[numbers]
        radii = keys if kind == WITHIN_RADIUS else keys[:0]
        return TreeConstraint(kind, keys, highest_in_nodes(self._nodes, keys), by_row, radii)
