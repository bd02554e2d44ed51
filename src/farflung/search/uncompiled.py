"""The searcher for small jobs under the tree's metrics. It needs no kernel, and gives the tree's distances to the bit.

A matrix product bounds every distance from below, and the few rows that it leaves in doubt are measured. Once the
kernels pay, it hands its queries on to a tree.
"""

from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.spatial.distance import cdist

from farflung._util.arrays import Array
from farflung._util.threads import in_chunks
from farflung.search import route
from farflung.search.distinct import DistinctRows
from farflung.search.kernels.rows import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN, KernelRows, as_kernel_rows
from farflung.search.kernels.simd import DOUBLES
from farflung.search.metrics import Metric
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.queries import AtPositions, Constraint, FromTable, Queries, SearchSpec
from farflung.search.searcher import Searcher
from farflung.search.tolerances import COSINE_NOISE, LEAST_SAFE_GAP, MAP_ROUNDING, MOST_SAFE_GAP, TIE
lazy from farflung.search.tree.searcher import TreeSearcher

_MOST_CELLS = 1 << 22
_TILE_ROWS, _TILE_QUERIES = 32, 16  # BLAS starts no threads of its own for so small a product
_MOST_PAIRS_A_CALL = 1 << 22  # all of them may be in doubt
_USUAL_K = 20
_FAR = 1e300  # the bound of a place that holds no row


def suits(rows: Array, metric: Metric) -> bool:
    """Whether to start without a tree."""
    seconds = _seconds(len(rows), rows, metric, _USUAL_K)
    return rows.size <= _MOST_CELLS and route.starts_without_kernels(seconds) and _is_tame(rows, metric)


def index_with_tree(rows: Array, metric: Metric, threads: int, counts: Array | None = None) -> Searcher:
    route.use_kernels()
    return TreeSearcher(rows, metric, threads, counts)


def _seconds(queries: int, rows: Array, metric: Metric, k: int) -> float:
    """About how long a search takes."""
    count, width = rows.shape
    a_pair = 1 + width / 16 if metric.code in (EUCLIDEAN, COSINE) else 4 + width
    return 1e-9 * queries * (count * a_pair + min(k, count) * (1000 + 5 * width))


def _is_tame(table: Array, metric: Metric) -> bool:
    """Whether no square can overflow or underflow, and every row has a direction if it needs one."""
    sizes = np.abs(table, dtype=np.float64)
    is_safe = ((sizes < MOST_SAFE_GAP) & ((sizes > LEAST_SAFE_GAP) | (sizes == 0))).all()
    return bool(is_safe and (metric.code != COSINE or sizes.any(axis=1).all()))


class UncompiledSearcher(Searcher):
    def arrange(self) -> DistinctRows:
        keys = (self.rows + 0.0).view(f"V{self.rows.shape[1] * self.rows.itemsize}").ravel()  # -0.0 is 0.0
        _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
        distinct = DistinctRows.from_labels(first[labels], self.threads)  # in the rows' order, which settles ties
        self._points = self._coordinates(self.rows[distinct.first])
        self._centre = np.sort(self._points, axis=0)[len(distinct) // 2]
        self._rounding = (self.rows.shape[1] + 8) * MAP_ROUNDING
        self._tiles: Array = np.empty((0, 1))
        return distinct

    def in_fixed_order(self) -> Searcher:
        return index_with_tree(self.rows, self.metric, self.threads)

    def own_rows(self) -> Array:
        vars(self).pop("kernel_rows", None)
        return super().own_rows()

    def without_copies(self) -> Self:
        once = super().without_copies()
        vars(once).pop("_tree", None)
        return once

    @cached_property
    def kernel_rows(self) -> KernelRows:
        assert self.metric.code is not None
        return as_kernel_rows(self.rows, self.metric.code)

    def scores(self, queries: Queries, spec: SearchSpec) -> Array:
        parts, left = self._lists(queries, spec)
        if len(left) == len(queries):
            return self._scores_by_tree(queries, spec) if len(left) else np.empty(0)
        scores = np.empty(len(queries))
        for part in parts:
            scores[part.queries] = part.knn_scores(spec.k, spec.kth)
        if len(left):
            scores[left] = self._scores_by_tree(queries.only(left), spec)
        return scores

    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        parts, left = self._lists(queries, spec) if constraint is None else ([], np.arange(len(queries)))
        parts = [part.narrowed(spec.k, spec.ties) for part in parts]
        if len(left):
            ours = self._tree.distinct.first.view(np.int32)
            among = constraint and constraint._replace(keys=constraint.keys[ours])
            for part in self._tree.search(self._for_tree(queries.only(left) if parts else queries), spec, among):
                parts.append(part._replace(queries=left[part.queries], positions=ours.take(part.positions)))
        return parts

    # By a tree, whose row i is our position i

    @cached_property
    def _tree(self) -> Searcher:
        return index_with_tree(self.rows[self.distinct.first], self.metric, self.threads, self.distinct.counts)

    def _for_tree(self, queries: Queries) -> FromTable:
        return FromTable(self._tree.rows, queries.positions) if isinstance(queries, AtPositions) else queries

    def _scores_by_tree(self, queries: Queries, spec: SearchSpec) -> Array:
        return self._tree.scores(self._for_tree(queries), spec)

    # Without one

    def _lists(self, queries: Queries, spec: SearchSpec) -> tuple[list[Neighborhoods], Array]:
        """Lists that hold at least the nearest rows and their ties, and the queries that are left to the tree."""
        count = len(queries)
        if not count or route.kernels_pay(_seconds(count, self._points, self.metric, spec.k)):
            return [], np.arange(count)

        def job(start: int, stop: int) -> Neighborhoods | Array:
            numbers = np.arange(start, stop)
            if pay_by_now() or not _is_tame(table := self.rows_of(queries, numbers), self.metric):
                return numbers
            return self._nearest(numbers, table, spec)

        most = _MOST_PAIRS_A_CALL // max(self._points.shape)
        with route.without_kernels() as pay_by_now:
            results = in_chunks(job, count, self.threads, 4 * _TILE_QUERIES, most, "Searching")
        left = [np.empty(0, np.int64), *(some for some in results if not isinstance(some, Neighborhoods))]
        return [some for some in results if isinstance(some, Neighborhoods)], np.concatenate(left)

    def _nearest(self, numbers: Array, table: Array, spec: SearchSpec) -> Neighborhoods:
        points, pairs = self._coordinates(table), []
        for start in range(0, len(points), _TILE_QUERIES):
            positions, owners = self._in_doubt(points[start : start + _TILE_QUERIES], spec.k + spec.skip_copy)
            pairs.append((positions, start + owners))
        positions, owners = map(np.concatenate, zip(*pairs, strict=True))
        distances = _distances(self.metric, points, owners, self._points, positions)
        copies = self.distinct.counts[positions]
        if spec.skip_copy:
            touching = np.flatnonzero(distances == 0)
            copies[touching] -= self.are_copies(table[owners[touching]], positions[touching])
        return Neighborhoods.from_edges(numbers, owners, positions, distances, copies)

    def _coordinates(self, table: Array) -> Array:
        """As `coordinates` gives them to the kernels, with zeros up to a whole number of vectors."""
        points = np.zeros((len(table), table.shape[1] + -table.shape[1] % DOUBLES))
        points[:, : table.shape[1]] = table
        if self.metric.code == COSINE:
            squares = (points * points).reshape(len(points), -1, DOUBLES)
            points *= 1 / np.sqrt(_folded(np.add, squares.cumsum(axis=1)[:, -1]))[:, None]
        return points

    def _in_doubt(self, points: Array, k: int) -> tuple[Array, Array]:
        """The positions that may be among a query's k nearest or tie with them, rising, and whose each is.

        Position i is in group i % `groups`. The k-th lowest of the groups' lowest bounds has k positions within it.
        """
        size, k = len(self.distinct), min(k, len(self.distinct) + 1)
        groups = _TILE_ROWS * max(6, k // 8 + 1)
        bounds, slack = self._lower_bounds(points, size + -size % groups)
        bounds = bounds.reshape(-1, groups, len(points))
        lowest = bounds.min(axis=0)
        limits = (np.partition(lowest, k - 1, axis=0)[k - 1] + slack) * (1 + 3 * TIE + 8 * self._rounding)
        limits = np.minimum(limits, _FAR / 2)
        group, owners = np.nonzero(lowest <= limits)
        layer, pair = np.nonzero(bounds[:, group, owners] <= limits[owners])
        return layer * groups + group[pair], owners[pair]

    def _lower_bounds(self, points: Array, places: int) -> tuple[Array, Array | float]:
        """A bound for each of so many places and each query, and how far below the truth a query's may lie.

        The product for a query q and a row x, both centred, is off by less than r (|q|² + |x|²), where r is the share
        `_rounding`. That much is taken off it. As |x|² <= 2 |q|² + 2 d², it then lies within r (6 |q|² + 4 d²) of d².
        """
        size = len(self.distinct)
        if self.metric.code in (MANHATTAN, CHEBYSHEV):
            block = np.full((places, len(points)), _FAR)
            cdist(self._points, points, "cityblock" if self.metric.code == MANHATTAN else "chebyshev", out=block[:size])
            return block, 0.0
        if (tiles := self._tiles).size != places * tiles.shape[-1]:
            centred, squares = self._centred(self._points)
            tiles = np.zeros((places, centred.shape[1] + 2))
            tiles[:size], tiles[size:, -1] = np.column_stack([-2 * centred, np.ones(size), squares]), _FAR
            self._tiles = tiles = tiles.reshape(-1, _TILE_ROWS, tiles.shape[1])
        centred, squares = self._centred(points)
        bounds = tiles @ np.vstack([centred.T, squares, np.ones(len(points))])
        return bounds, 8 * self._rounding * squares + 4 * COSINE_NOISE * (self.metric.code == COSINE)

    def _centred(self, points: Array) -> tuple[Array, Array]:
        centred = (points - self._centre)[:, : self.rows.shape[1]]
        return centred, np.einsum("ij,ij->i", centred, centred) * (1 - self._rounding)


def _folded(combine: np.ufunc, lanes: Array) -> Array:
    """Half against half, as the kernels' `total` and `highest` do."""
    while half := lanes.shape[1] // 2:
        lanes = combine(lanes[:, :half], lanes[:, half:])
    return lanes[:, 0]


def _distances(metric: Metric, these: Array, this: Array, those: Array, that: Array) -> Array:
    """What the kernels' `distance` gives for pairs of tame rows: the same operations, in the same order."""
    combine, sums = np.maximum if metric.code == CHEBYSHEV else np.add, np.zeros((len(this), DOUBLES))
    for column in range(0, these.shape[1], DOUBLES):
        gaps = these[this, column : column + DOUBLES] - those[that, column : column + DOUBLES]
        combine(sums, gaps * gaps if metric.code in (EUCLIDEAN, COSINE) else np.abs(gaps), out=sums)
    totals = _folded(combine, sums)
    if metric.code == COSINE:
        return np.where(totals > 2 * COSINE_NOISE, totals / 2, 0.0)
    return np.sqrt(totals) if metric.code == EUCLIDEAN else totals
