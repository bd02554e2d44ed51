"""The index for any other metric: every query meets every row, a block at a time."""

from collections.abc import Iterator

import numpy as np

from farflung._util.arrays import Array, evenly_spaced, require_memory
from farflung._util.errors import InputError
from farflung.search.index import Index
from farflung.search.members import Members, member_space
from farflung.search.neighborhoods import Neighborhoods, require_room_for_edges
from farflung.search.question import EVERY_ROW, MARKED_HIGHER, TIE, WITHIN_MARK, Question
from farflung.search.rows import EUCLIDEAN, as_rows
from farflung.search.threads import in_chunks
from farflung.search.tree import grow_tree

_QUERIES = 64
_ROWS = 4096
_NEARBY = 256

# Under some metrics rounding leaves a row this far from its own copy.
_ROUNDING = 1e-14


class BlockedIndex(Index):
    def _arrange(self) -> tuple[Array, Array]:
        # The tree collapses copies, and its order puts similar rows side by side under most metrics.
        tree = grow_tree(as_rows(self.rows), _QUERIES, self.threads)
        return tree.first, tree.tally

    def measure(self, table: Array, offsets: Array, positions: Array) -> tuple[Array, Array]:
        distances, copies = np.empty(len(positions)), self.counts[positions]
        for query in np.flatnonzero(np.diff(offsets)):
            edges = slice(offsets[query], offsets[query + 1])
            distances[edges], _, own = self._block(table[query : query + 1], positions[edges])
            copies[edges][own] -= 1
        return distances, copies

    def members(self, lists: Neighborhoods) -> Iterator[tuple[Members, int, int]]:
        rows = as_rows(self.rows)
        for query, length in enumerate(lists.lengths.tolist()):
            require_memory(32.0 * length**2, f"The distances among {length:,} tied neighbours", "Use another method.")
            positions = lists.positions[lists.offsets[query] : lists.offsets[query + 1]]
            given = np.ascontiguousarray(self._block(self.rows[self.first[positions]], positions)[0])
            yield member_space(EUCLIDEAN, rows, self.first, length, given), query, query + 1

    def _scores(self, queries: Array, chosen: Array | None, question: Question) -> Array:
        def job(start: int, stop: int) -> Array:
            return self._search(queries, chosen, np.arange(start, stop), question, None, None)[1]

        count = len(queries if chosen is None else chosen)
        return np.concatenate(in_chunks(job, count, self.threads, self._grain(), _QUERIES, "Searching"))

    def _lists(
        self,
        queries: Array,
        chosen: Array | None,
        question: Question,
        marks: Array | None = None,
        query_marks: Array | None = None,
    ) -> list[Neighborhoods]:
        def lists(numbers: Array) -> Neighborhoods:
            return self._search(queries, chosen, numbers, question, marks, query_marks)[0]

        count = len(queries if chosen is None else chosen)
        if question.k < EVERY_ROW:
            require_room_for_edges(count, min(question.k, len(self)), tied=False)
        if count > 16 * _QUERIES:
            require_room_for_edges(count, np.sort(lists(evenly_spaced(count, 16)).lengths)[:-1].mean(), tied=True)
        return in_chunks(lambda a, b: lists(np.arange(a, b)), count, self.threads, self._grain(), _QUERIES, "Searching")

    def _grain(self) -> int:
        return max(1, min(_QUERIES, (1 << 28) // self.rows.size))

    def _block(self, queries: Array, positions: Array) -> tuple[Array, Array, Array]:
        """The distances from a table of queries to some positions, and where in that block the exact copies are."""
        these, those = queries.astype(np.float64), self.rows[self.first[positions]].astype(np.float64)
        block = self.metric.between(these, those)
        same = np.nonzero(_digest(these)[:, None] == _digest(those))
        copies = (these[same[0]] == those[same[1]]).all(axis=1)
        query, row = same[0][copies], same[1][copies]
        block[query, row] = 0
        if not (block.min(initial=0) >= -_ROUNDING and np.isfinite(block.max(initial=0))):
            bad = np.argwhere(~np.isfinite(block) | (block < -_ROUNDING))[0]
            raise InputError(
                f"the metric gives a distance of {block[tuple(bad)]} between row {self.first[positions[bad[1]]]} "
                f"(counted from 0) and the row {np.array2string(these[bad[0]], threshold=8)}"
            )
        return np.maximum(block, 0, out=block), query, row

    def _search(
        self,
        queries: Array,
        chosen: Array | None,
        numbers: Array,
        question: Question,
        marks: Array | None,
        query_marks: Array | None,
    ) -> tuple[Neighborhoods, Array]:
        own = queries.ndim == 1
        table = (
            self.rows[self.first[queries[numbers]]] if own else queries[numbers if chosen is None else chosen[numbers]]
        )
        count, k = len(numbers), question.k
        found = Neighborhoods(numbers, np.zeros(count + 1, np.int64), *(np.empty(0, t) for t in "idi"))
        limits, scores, active = np.full(count, np.inf), np.full(count, np.inf), np.arange(count)

        # Start among the queries' own rows, and with small blocks, since many may then stop early.
        origin = int(queries[numbers[count // 2]]) - _NEARBY // 2 if own and count else 0
        seen, size = 0, _NEARBY + 2 * min(k, _ROWS)
        while seen < len(self) and len(active):
            positions = (origin + np.arange(seen, min(seen + size, len(self)))) % len(self)
            seen, size = seen + size, max(size, min(4 * size, _ROWS))
            block, copy_query, copy_row = self._block(table[active], positions)
            if question.admits == MARKED_HIGHER:
                assert marks is not None and query_marks is not None
                block[marks[positions] <= query_marks[numbers[active], None]] = np.inf
            elif question.admits == WITHIN_MARK:
                assert marks is not None
                block[block > marks[positions]] = np.inf
            if k < len(positions) and np.isinf(limits[active]).any():
                limits[active] = np.minimum(limits[active], np.partition(block, k, axis=1)[:, k])
            query, row = np.nonzero((block <= limits[active, None] * (1 + TIE)) & (block < np.inf))
            copy_at = np.full(len(active), -1)
            copy_at[copy_query] = copy_row
            copies = self.counts[positions[row]] - (question.skip_copy & (copy_at[query] == row))
            found = _merged(found, active[query], positions[row], block[query, row], copies).narrowed(k, question.ties)

            full = found.sizes() >= k
            limits = np.where(full, found.weights(k, True), limits)
            scores = np.where(full, found.weights(k, question.kth), np.inf)
            active = active[(scores[active] >= question.cut) & (seen < question.effort)]
        return found, scores


def _digest(rows: Array) -> Array:
    """A number that equal rows share and others rarely do."""
    words = (rows + 0.0).view(np.uint64)
    return ((words ^ words >> 32) * (np.arange(rows.shape[1], dtype=np.uint64) * 2 + 1) ** 7).sum(axis=1)


def _merged(found: Neighborhoods, query: Array, positions: Array, distances: Array, copies: Array) -> Neighborhoods:
    """The lists with some more edges in them."""
    owners = np.append(found.spread(np.arange(len(found.queries))), query)
    positions, distances, copies = (
        np.append(old, new).astype(old.dtype)
        for old, new in zip(found[2:], (positions, distances, copies), strict=True)
    )
    order = np.lexsort((distances, owners))
    order = order[copies[order] > 0]
    offsets = np.searchsorted(owners[order], np.arange(len(found.queries) + 1))
    return Neighborhoods(found.queries, offsets, positions[order], distances[order], copies[order])
