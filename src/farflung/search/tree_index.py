"""The index for the compiled metrics: it cuts a job into calls of the search kernel."""

import functools
import threading
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from farflung._util.arrays import Array, aligned, evenly_spaced
from farflung.search.boxes import bounding_boxes, highest_in_nodes, leaf_bounds
from farflung.search.candidates import Candidates, candidate_space
from farflung.search.index import Index
from farflung.search.members import Members, member_space
from farflung.search.neighborhoods import Neighborhoods, require_room_for_edges
from farflung.search.question import EVERY_ROW, Question, Weight
from farflung.search.rows import as_rows, measure_edges
from farflung.search.screen import bound_leaves
from farflung.search.threads import in_chunks
from farflung.search.tiles import MARGIN, TILE, TRUSTED, gauge_for, pack_tiles
from farflung.search.tree import LEAF, find_leaves, group_by, grow_tree
from farflung.search.walk import (
    BLOCK,
    UNFINISHED,
    Answers,
    Marks,
    Queries,
    Scratch,
    Table,
    scratch_space,
    search,
)

_NO_MARKS = Marks(np.empty(0), np.empty(0), np.empty(0))
_NO_LISTS = np.empty(0, np.int32), np.empty(0), np.empty(0, np.int32)

# A few seconds' worth of cells to compare, should nothing be pruned.
_MOST_CELLS_A_CALL = 1 << 37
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


class TreeIndex(Index):
    def _arrange(self) -> tuple[Array, Array]:
        assert self.metric.code is not None
        self._code = self.metric.code
        self._rows = as_rows(self.rows, self._code, self.threads)
        tree = grow_tree(self._rows, _leaf_rows(self._rows.width), self.threads)
        self._nodes = tree.nodes
        self._boxes = bounding_boxes(tree, self._rows, self.threads)
        self._gauge = gauge_for(self._code, self._rows.width, tree, self._boxes)
        self._tiles = pack_tiles(self._gauge, tree, self._rows, self.threads)
        self._depth = int(tree.nodes["depth"].max()) | 63
        self._leaves = np.flatnonzero(tree.nodes["column"] == LEAF).astype(np.uint32)
        self._edges = np.append(tree.nodes["start"][self._leaves].astype(np.int64), len(tree.first))
        return tree.first, tree.tally

    def own_rows(self) -> Array:
        self._rows = self._rows._replace(cells=as_rows(super().own_rows()).cells)
        return self.rows

    @property
    def _table(self) -> Table:
        return Table(self._rows, self.first, self.counts, self._nodes, self._boxes, self._tiles)

    @cached_property
    def _leaf_at(self) -> Array:
        return np.repeat(self._leaves, np.diff(self._edges))

    def stretches(self, weight: Weight) -> tuple[Array, Array]:
        diameters = leaf_bounds(self._nodes, self._boxes, self._gauge.scale, self._code, weight.k + 1)
        return self._edges, diameters * (1 if weight.kth else weight.k)

    def surely_below(self, other: Index, weight: Weight, cut: float) -> Array:
        assert isinstance(other, TreeIndex)
        lengths, bounds = np.diff(self._edges), aligned((len(self._tiles.words), TILE), np.float32)
        leaves = np.flatnonzero(lengths)
        middles = self.first[self._edges[leaves] + lengths[leaves] // 2]
        parts = other.nearest(self.rows, weight.k, ties=False, count_self=True, chosen=middles)

        def job(start: int, stop: int) -> None:
            scratch = scratch_space(self._rows.width, 0)
            for part in parts[start:stop]:
                lists = part._replace(queries=leaves[part.queries])
                bound_leaves(self._gauge, self._tiles, lists, other._rows, other.first, weight, scratch, bounds)

        in_chunks(job, len(parts), self.threads, 1)
        limit = min(cut * self._gauge.stretch / (MARGIN + 2e-7 * weight.k), TRUSTED**0.5)
        is_row = np.repeat(np.tile([True, False], len(lengths)), np.column_stack([lengths, -lengths % TILE]).ravel())
        return (bounds.ravel() < np.float32(limit))[is_row]

    def measure(self, table: Array, offsets: Array, positions: Array) -> tuple[Array, Array]:
        distances, copies = np.empty(len(positions)), np.empty(len(positions), np.int32)
        queries, owners = (
            as_rows(table, self._code),
            np.repeat(np.arange(len(table), dtype=np.uint32), np.diff(offsets)),
        )
        order = owners[:0]
        if self._rows.width >= 32 and len(positions) > 2 * len(self):  # fetch each wide row once for all queries
            order = group_by(positions.view(np.uint32), len(self), 1)[0]
        measure_edges(
            self._code, queries, self._rows, self.first, self.counts, owners, positions, order, distances, copies
        )
        return distances, copies

    def members(self, lists: Neighborhoods) -> Iterator[tuple[Members, int, int]]:
        yield member_space(self._code, self._rows, self.first, int(lists.lengths.max())), 0, len(lists.queries)

    def _located(self, queries: Array, chosen: Array | None) -> tuple[Queries, Array]:
        """The queries in the order of their leaves, and the number of each among those given."""
        if queries.ndim == 1:
            if len(queries) * 16 < len(self):
                leaves = self._leaves[np.searchsorted(self._edges, queries, "right") - 1]
            else:
                leaves = self._leaf_at[queries]
            return Queries(self._rows, self.first[queries], leaves), np.arange(len(queries))
        rows = self._rows if queries is self.rows else as_rows(queries, self._code, self.threads, chosen)
        chosen = None if chosen is None else chosen.astype(np.uint32, copy=False)
        if chosen is not None and len(chosen) == 0:
            return Queries(rows, chosen, chosen), chosen
        leaves = find_leaves(self._nodes, rows, chosen, self.threads)
        if len(leaves) < 256 + len(self._nodes) // 4:
            order = leaves.argsort().astype(np.uint32)
        else:
            order = group_by(leaves, len(self._nodes), self.threads)[0]
        return Queries(rows, order if chosen is None else chosen[order], leaves[order]), order

    def _search(self, queries: Queries, question: Question, marks: Marks, room: int, edges: int) -> Answers:
        """One call of the kernel, with `room` for each query's candidates and `edges` for its list, on average."""
        count = len(queries.leaves)
        shape = room, self._rows.width, self._depth
        if room + self._rows.width <= 1024:
            found, scratch = _small_workspace(threading.get_ident(), BLOCK, *shape)
        else:
            found, scratch = _workspace(min(BLOCK, count), *shape)
        lists = tuple(np.empty(count * edges + room, kind.dtype) for kind in _NO_LISTS) if question.lists else _NO_LISTS
        answers = Answers(np.empty(count), np.empty(count, np.int64), *lists)
        search(self._gauge, self._table, marks, question, queries, found, scratch, answers)
        return answers

    def _chunking(self, count: int, room: int) -> tuple[int, int, int]:
        """Threads, and the fewest and the most queries to a call."""
        cells = len(self) * self._rows.width
        grain = min(max(BLOCK, min(512, (1 << 24) // cells // BLOCK * BLOCK)), max(1, _MOST_CANDIDATES // room))
        if count * cells > 1 << 23:  # a few costly queries are still worth sharing out
            grain = min(grain, max(8, -(-count // self.threads)))
        return (
            self.threads,
            grain,
            grain if grain < BLOCK else min(_MOST_CELLS_A_CALL // cells, (1 << 22) // room),
        )

    def _room(self, k: int) -> int:
        return 2 * min(k, len(self)) + 96

    def _scores(self, queries: Array, chosen: Array | None, question: Question) -> Array:
        located, numbers = self._located(queries, chosen)
        scores = np.empty(len(numbers))
        room = self._room(question.k)

        def job(start: int, stop: int) -> None:
            answers = self._search(_some(located, slice(start, stop)), question, _NO_MARKS, room, 0)
            scores[numbers[start:stop]] = answers.scores

        in_chunks(job, len(scores), *self._chunking(len(scores), room), step="Searching")
        return scores

    def _lists(
        self,
        queries: Array,
        chosen: Array | None,
        question: Question,
        marks: Array | None = None,
        query_marks: Array | None = None,
    ) -> list[Neighborhoods]:
        located, numbers = self._located(queries, chosen)
        marked = _NO_MARKS
        if marks is not None:
            by_row = np.empty(len(located.rows.cells))
            if query_marks is not None:
                by_row[located.chosen] = query_marks[numbers]
            marked = Marks(marks, highest_in_nodes(self._nodes, marks), by_row)

        def attempt(some: Array, room: int, edges: int) -> tuple[list[Neighborhoods], Array]:
            """The lists that fit, and which of `some` need more room."""

            def job(start: int, stop: int) -> tuple[Neighborhoods, Array]:
                slots = some[start:stop]
                answers = self._search(_some(located, slots), question, marked, room, edges)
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

        k = 32 if question.k == EVERY_ROW else min(question.k, len(self))
        require_room_for_edges(len(numbers), k, tied=False)
        room = self._room(k)
        return complete(
            np.arange(len(numbers)),
            room,
            k + 2 + k // 4 if question.ties or question.k == EVERY_ROW else k + 1,
        )


def _some(queries: Queries, which: Array | slice) -> Queries:
    return Queries(queries.rows, queries.chosen[which], queries.leaves[which])
