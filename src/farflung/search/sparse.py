"""The searcher for sparse rows, under Euclidean distance, cosine and Manhattan. It cuts a job into scans."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from farflung._util.arrays import Array
from farflung._util.threads import in_chunks
from farflung.search.distinct import DistinctRows
from farflung.search.kernels.postings import largest_products, postings_of, top_weights
from farflung.search.kernels.rows import COSINE
from farflung.search.kernels.sparse_rows import (
    SparseKernelRows,
    as_sparse_kernel_rows,
    find_copies,
    rank_rows,
    sparse_distances,
)
from farflung.search.kernels.sparse_scan import Block, Workspace, scan, workspace
from farflung.search.neighborhoods import Neighborhoods, in_parts
from farflung.search.queries import ANY, AtPositions, Constraint, KnnScore, Queries, SearchSpec
from farflung.search.searcher import Searcher
from farflung.search.tolerances import FLOAT32_ROUNDINGS, LEAST_FLOAT32_FACTOR

_FEW_COLUMNS = 1 << 16
_MOST_PAIRS = 1 << 22  # of queries and positions, in one scan
_MOST_SEEDED = 200  # neighbours; for more, a single term tells little
_NO_KEYS = np.empty(0)


class SparseSearcher(Searcher):
    def arrange(self) -> DistinctRows:
        assert self.metric.code is not None
        self._code = self.metric.code
        self._rows = rows = as_sparse_kernel_rows(self.rows, self._code)
        self._ranks = np.empty(count := len(self.rows), np.int64)
        rank_rows(rows, np.arange(count), np.empty(count, np.int64), self._ranks)
        # In a shuffled order, the first rows of a scan are a fair sample, and give a good limit.
        self._by_rank = np.random.default_rng(0).permutation(int(self._ranks.max()) + 1)
        distinct = DistinctRows.from_labels(self._by_rank[self._ranks], self.threads)
        is_mostly_unused = self.rows.shape[1] > _FEW_COLUMNS + 2 * len(rows.columns)
        self._vocabulary = np.unique(rows.columns) if is_mostly_unused else None
        n_terms = self.rows.shape[1] if self._vocabulary is None else len(self._vocabulary) + 1
        self._terms, self._is_positive = self._terms_of(rows), self._positive(rows)
        self._postings = postings_of(self._code, rows, self._terms, n_terms, distinct.first)
        self._top_weights: dict[int, tuple[Array, Array]] = {}
        return distinct

    def _terms_of(self, rows: SparseKernelRows) -> Array:
        if (known := self._vocabulary) is None:
            return rows.columns
        terms = known.searchsorted(rows.columns).astype(np.uint32)
        if len(known):
            terms[known.take(terms, mode="clip") != rows.columns] = len(known)
        return terms

    def _positive(self, rows: SparseKernelRows) -> bool:
        return self._code == COSINE and bool(rows.values.min(initial=1) > LEAST_FLOAT32_FACTOR)

    @property
    def sparse_rows(self) -> SparseKernelRows:
        return self._rows

    @cached_property
    def tie_order(self) -> Array:
        return self._ranks.astype(np.float64)[:, None]

    @property
    def magnitude(self) -> float:
        return float(np.abs(self._rows.stored[: self._rows.offsets[1]]).max(initial=0))

    def distances(self, table: Array, positions: Array) -> Array:
        block, queries = np.empty((len(table), len(positions))), as_sparse_kernel_rows(table, self._code)
        sparse_distances(self._code, queries, self._rows, self.distinct.first[positions], block)
        return block

    def are_copies(self, table: Array, positions: Array) -> Array:
        return self._copies_of(as_sparse_kernel_rows(table, self._code)) == positions

    def _copies_of(self, rows: SparseKernelRows) -> Array:
        found = np.empty(len(rows.offsets) - 1, np.int64)
        find_copies(rows, self._rows, self.distinct.first, self._by_rank, found)
        return found

    def _shared(self, rows: SparseKernelRows, terms: Array, chosen: Array, k: int, kth: bool) -> Array:
        """Where all values are positive: the least that some rows' k-th, or their k nearest, share with them.

        It goes by the one term that shows the most, and needs no scan.
        """
        if k not in self._top_weights:
            floors, sums = np.zeros((2, len(self._postings.starts)))
            top_weights(self._postings, np.flatnonzero(self._postings.starts), np.empty(k + 1), floors, sums)
            self._top_weights[k] = floors, sums
        largest_products(rows, terms, chosen, self._top_weights[k][not kth], products := np.empty(len(chosen)))
        return products

    def stretches(self, knn: KnnScore) -> tuple[Array, Array]:
        if not self._is_positive or knn.k > _MOST_SEEDED:
            return super().stretches(knn)
        shared = self._shared(self._rows, self._terms, self.distinct.first.astype(np.int64), knn.k, knn.kth)
        bounds = (1 if knn.kth else knn.k) * (1 + FLOAT32_ROUNDINGS) - shared
        return np.arange(len(shared) + 1), bounds / knn.divisor

    def _block(self, queries: Queries, numbers: Array, k: int) -> Block:
        if isinstance(queries, AtPositions):
            rows, terms, own = self._rows, self._terms, queries.positions[numbers].astype(np.int64)
            chosen, is_positive = self.distinct.first[own].astype(np.int64), self._is_positive
        else:
            rows = as_sparse_kernel_rows(self.rows_of(queries, numbers), self._code)
            terms, own, chosen = self._terms_of(rows), self._copies_of(rows), np.arange(len(numbers))
            is_positive = self._is_positive and self._positive(rows)
        limits = np.full(len(numbers), np.inf)
        if is_positive and 0 < k <= _MOST_SEEDED:
            shared = self._shared(rows, terms, chosen, k, kth=True)
            limits = np.where(shared > 0, 1 + FLOAT32_ROUNDINGS - shared, np.inf)
        return Block(rows, terms, chosen, own, limits, is_positive)

    @property
    def _grain(self) -> int:
        return int(np.clip(_MOST_PAIRS // len(self.distinct), 4, 64))

    def _scans(
        self, queries: Queries, numbers: Array, spec: SearchSpec, constraint: Constraint | None = None
    ) -> Iterator[tuple[Array, Array, Array, Workspace, int]]:
        """For a few queries at a time: their numbers, own positions and scores, and the edges that were found."""
        whole, distinct, grain = self._block(queries, numbers, 0 if constraint else spec.k), self.distinct, self._grain
        spec = spec._replace(k=spec.k if spec.k <= len(distinct) or spec.k <= distinct.counts.sum() else 0)
        kind, keys, query_keys = constraint or Constraint(ANY, _NO_KEYS)
        lengths = whole.rows.offsets[whole.chosen + 1] - whole.rows.offsets[whole.chosen]
        space = workspace(min(grain, len(numbers)), int(np.sort(lengths)[-grain:].sum()), spec.k, len(distinct))
        for start in range(0, len(numbers), grain):
            some = slice(start, start + grain)
            block = whole._replace(chosen=whole.chosen[some], own=whole.own[some], limits=whole.limits[some])
            among = Constraint(kind, keys, _NO_KEYS if query_keys is None else query_keys[numbers[some]])
            scores = np.empty(len(block.own))
            found = scan(self._postings, self._rows, distinct.first, distinct.counts, block, spec, among, space, scores)
            yield numbers[some], block.own, scores, space, found

    def scores(self, queries: Queries, spec: SearchSpec) -> Array:
        scores = np.empty(len(queries))

        def job(start: int, stop: int) -> None:
            for numbers, _, found, _, _ in self._scans(queries, np.arange(start, stop), spec):
                scores[numbers] = found

        in_chunks(job, len(queries), self.threads, self._grain, step="Searching")
        return scores

    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        def lists(numbers: Array) -> Neighborhoods:
            parts = []
            for some, own, _, space, found in self._scans(queries, numbers, spec, constraint):
                owners, positions = space.owners[:found], space.positions[:found]
                copies = self.distinct.counts[positions] - (spec.skip_copy & (positions == own[owners]))
                unsorted = owners, positions, space.distances[:found], copies
                parts.append(Neighborhoods.from_edges(some, *unsorted).narrowed(spec.k, spec.ties))
            return Neighborhoods.joined(parts)

        return in_parts(lists, len(queries), spec.k, len(self.distinct), self.threads, self._grain, 1024)
