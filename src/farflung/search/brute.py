"""The searcher for any other metric: every query meets every row, a block at a time."""

import numpy as np

from farflung._util.arrays import Array
from farflung._util.errors import InputError
from farflung._util.threads import in_chunks
from farflung.search.distinct import DistinctRows, distinct_rows
from farflung.search.neighborhoods import Neighborhoods, in_parts
from farflung.search.queries import AtPositions, Constraint, Queries, SearchSpec
from farflung.search.searcher import Searcher
from farflung.search.tolerances import METRIC_ROUNDING, TIE

_QUERIES = 64
_ROWS = 4096
_NEARBY = 256


class BruteSearcher(Searcher):
    def arrange(self) -> DistinctRows:
        return distinct_rows(self.rows, self.threads)

    def distances(self, table: Array, positions: Array) -> Array:
        return self._block(table, positions)[0]

    def scores(self, queries: Queries, spec: SearchSpec) -> Array:
        def job(start: int, stop: int) -> Array:
            return self._scan(queries, np.arange(start, stop), spec)[1]

        return np.concatenate(in_chunks(job, len(queries), self.threads, self._grain(), _QUERIES, "Searching"))

    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        def lists(numbers: Array) -> Neighborhoods:
            return self._scan(queries, numbers, spec, constraint)[0]

        return in_parts(lists, len(queries), spec.k, len(self.distinct), self.threads, self._grain(), _QUERIES)

    def _grain(self) -> int:
        return max(1, min(_QUERIES, (1 << 28) // self.rows.size))

    def _block(self, queries: Array, positions: Array) -> tuple[Array, Array, Array]:
        """The distances from a table of queries to some positions, and where in that block the exact copies are."""
        numbers = self.distinct.first[positions]
        these, those = queries.astype(np.float64), self.rows[numbers].astype(np.float64)
        block = self.metric.between(these, those)
        same = np.nonzero(_digest(these)[:, None] == _digest(those))
        copies = (these[same[0]] == those[same[1]]).all(axis=1)
        query, row = same[0][copies], same[1][copies]
        block[query, row] = 0
        if not (block.min(initial=0) >= -METRIC_ROUNDING and np.isfinite(block.max(initial=0))):
            bad = np.argwhere(~np.isfinite(block) | (block < -METRIC_ROUNDING))[0]
            raise InputError(
                f"the metric gives a distance of {block[tuple(bad)]} between row {numbers[bad[1]]} "
                f"(counted from 0) and the row {np.array2string(these[bad[0]], threshold=8)}"
            )
        return np.maximum(block, 0, out=block), query, row

    def _scan(
        self, queries: Queries, numbers: Array, spec: SearchSpec, constraint: Constraint | None = None
    ) -> tuple[Neighborhoods, Array]:
        """The lists and the scores of some of the queries."""
        table, total = self.rows_of(queries, numbers), len(self.distinct)
        count, k = len(numbers), spec.k
        found = Neighborhoods(numbers, np.zeros(count + 1, np.int64), *(np.empty(0, t) for t in "idi"))
        limits, scores, active = np.full(count, np.inf), np.full(count, np.inf), np.arange(count)

        # Start among the queries' own rows, and with small blocks, since many may then stop early.
        origin = 0
        if isinstance(queries, AtPositions) and count:
            origin = int(queries.positions[numbers[count // 2]]) - _NEARBY // 2
        seen, size = 0, _NEARBY + 2 * min(k, _ROWS)
        while seen < total and len(active):
            positions = (origin + np.arange(seen, min(seen + size, total))) % total
            seen, size = seen + size, max(size, min(4 * size, _ROWS))
            block, copy_query, copy_row = self._block(table[active], positions)
            if constraint is not None:
                block[constraint.excludes(numbers[active], positions, block)] = np.inf
            if k < len(positions) and np.isinf(limits[active]).any():
                limits[active] = np.minimum(limits[active], np.partition(block, k, axis=1)[:, k])
            query, row = np.nonzero((block <= limits[active, None] * (1 + TIE)) & (block < np.inf))
            copy_at = np.full(len(active), -1)
            copy_at[copy_query] = copy_row
            copies = self.distinct.counts[positions[row]] - (spec.skip_copy & (copy_at[query] == row))
            found = _merged(found, active[query], positions[row], block[query, row], copies).narrowed(k, spec.ties)

            full = found.sizes() >= k
            limits = np.where(full, found.knn_scores(k, kth=True), limits)
            scores = np.where(full, found.knn_scores(k, spec.kth), np.inf)
            active = active[(scores[active] >= spec.cut) & (seen < spec.effort)]
        return found, scores


def _digest(rows: Array) -> Array:
    """A number that equal rows share and others rarely do."""
    words = (rows + 0.0).view(np.uint64)
    return ((words ^ words >> 32) * (np.arange(rows.shape[1], dtype=np.uint64) * 2 + 1) ** 7).sum(axis=1)


def _merged(found: Neighborhoods, query: Array, positions: Array, distances: Array, copies: Array) -> Neighborhoods:
    """The lists with some more edges in them."""
    owners = np.append(found.per_edge(np.arange(len(found.queries))), query)
    return Neighborhoods.from_edges(
        found.queries, owners, *map(np.append, found[2:], (positions, distances, copies), strict=True)
    )
