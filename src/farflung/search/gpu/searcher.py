"""The searcher on a PyTorch device, for Euclidean and cosine."""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.errors import TooLargeError
from farflung.search.distinct import DistinctRows
from farflung.search.gpu.bound import HALF, MOST_COLUMNS
from farflung.search.gpu.device import Device, download
from farflung.search.gpu.points import WHOLE_GROUPS, Frame, Points, Rows
from farflung.search.gpu.rounds import Rounds
from farflung.search.gpu.scan import Asking, Scan
from farflung.search.kernels.rows import KernelRows, as_kernel_rows
from farflung.search.metrics import Metric
from farflung.search.neighborhoods import Neighborhoods, require_room_for_edges
from farflung.search.queries import EVERY_ROW, AtPositions, Constraint, Queries, SearchSpec
from farflung.search.searcher import Searcher
from farflung.search.tree.build import grow_tree

_LEAF_ROWS = 1 << 14
_ROWS_A_PIVOT = 512
_GLANCES = 64  # a glance takes in one row of this many
_FEWEST_GLANCED = 1024
_STRIDES = (16, 4)  # of the samples that may put a query below a cut, before it meets every row
_TRIAL = 1024


class GpuSearcher(Searcher):
    def __init__(
        self, rows: Array, metric: Metric, threads: int, counts: Array | None = None, *, device: Device
    ) -> None:
        if rows.shape[1] > MOST_COLUMNS:
            raise TooLargeError(f"`device` takes up to {MOST_COLUMNS:,} columns, and the table has {rows.shape[1]:,}")
        assert metric.code is not None
        self.device, self._code = device, metric.code
        super().__init__(rows, metric, threads, counts)

    def arrange(self) -> DistinctRows:
        tree = grow_tree(as_kernel_rows(self.rows), _LEAF_ROWS, self.threads)  # only to find the copies
        for_kernels = as_kernel_rows(self.rows, self._code, self.threads)
        rows = Rows(self.rows, for_kernels, np.sort(tree.first).astype(np.int64))  # a mapped file is read in order

        def job(free: int) -> Points:
            frame = Frame(self.device, HALF, self._code, self.threads, rows.sample())
            points = Points(frame, rows, np.arange(len(tree.first), dtype=np.int32), free)
            if points.held is not None:
                points.reorder(_by_nearest_pivot(Scan(points, free // 2)))
            return points

        self._points = self.device.run(job)
        return DistinctRows(self._points.rows.numbers.astype(np.uint32), tree.tally, self.threads)

    @property
    def kernel_rows(self) -> KernelRows:
        return self._points.rows.for_kernels

    def own_rows(self) -> Array:
        rows, self._points = super().own_rows(), copy.copy(self._points)
        for_kernels = self.kernel_rows._replace(data=as_kernel_rows(rows).data)
        self._points.rows = Rows(rows, for_kernels, self._points.rows.numbers)
        return rows

    def over(self, positions: Array, counts: Array) -> Self:
        rows = self.rows.take(self.distinct.first[positions], axis=0)
        return type(self)(rows, self.metric, self.threads, counts, device=self.device)

    def _asking(self, queries: Queries) -> Asking:
        numbers = np.arange(len(queries))
        if isinstance(queries, AtPositions):
            return Asking(self._points.rows.only(queries.positions), numbers, queries.positions)
        table, chosen = queries.table, queries.chosen
        rows = self.kernel_rows if table is self.rows else as_kernel_rows(table, self._code, self.threads, chosen)
        return Asking(Rows(table, rows, numbers if chosen is None else chosen.astype(np.int64)), numbers, None)

    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        if spec.k < EVERY_ROW:
            require_room_for_edges(len(queries), min(spec.k, len(self.distinct)), tied=False)
        asking, rounds = self._asking(queries), Rounds(self.distinct, _typed(spec), constraint)

        def job(free: int) -> list[Neighborhoods]:
            parts: list[Neighborhoods] = []
            rounds.settle(Scan(self._points, free, constraint), asking, parts.append)
            return sorted(parts, key=lambda part: part.queries[0])

        return self.device.run(job)

    def scores(self, queries: Queries, spec: SearchSpec) -> Array:
        asking, rounds = self._asking(queries), Rounds(self.distinct, _typed(spec._replace(ties=False)))
        scores = np.empty(len(asking))

        def deliver(part: Neighborhoods) -> None:
            scores[part.queries] = np.where(part.sizes() < spec.k, np.inf, part.knn_scores(spec.k, spec.kth))

        def job(free: int) -> Array:
            scan, left = Scan(self._points, free), asking
            if spec.effort < EVERY_ROW:
                size = max(len(self.distinct) // _GLANCES, _FEWEST_GLANCED + 2 * spec.k)
                return rounds.glance(scan, asking, _nearby(len(self.distinct), size), size // 2)
            for stride in _STRIDES if spec.cut > 0 else ():
                left = _not_cleared(rounds, scan, left, range(0, len(self.distinct), stride), scores)
            rounds.settle(scan, left, deliver)
            return scores

        return self.device.run(job)


def _typed(spec: SearchSpec) -> SearchSpec:
    """So that one compiled kernel serves every caller."""
    return spec._replace(k=int(spec.k), skip_copy=bool(spec.skip_copy), kth=bool(spec.kth), cut=float(spec.cut))


def _by_nearest_pivot(scan: Scan) -> Array:
    """An order that puts similar rows side by side. Those of one pivot are shuffled, which crowds rely on."""
    count = len(scan.points)
    order = np.random.default_rng(0).permutation(count)
    if count < 2 * _ROWS_A_PIVOT:
        return order
    pivots, asking = range(0, count, _ROWS_A_PIVOT), Asking(scan.points.rows, order, order)
    nearest = [download(scan.nearest(asking.only(some), 1, pivots)[2])[:, 0] for some in scan.batches(count)]
    return order[np.argsort(np.concatenate(nearest), kind="stable")]


def _nearby(count: int, size: int) -> Callable[[Asking], range]:
    """About `size` of `count` columns for a batch: those around its own, or else an even sample."""

    def columns(asking: Asking) -> range:
        if asking.columns is None:
            return range(0, count, max(1, count // size))
        start = max(0, min(int(asking.columns[len(asking) // 2]) - size // 2, count - size))
        return range(start - start % WHOLE_GROUPS, min(start + size, count))

    return columns


def _not_cleared(rounds: Rounds, scan: Scan, asking: Asking, sample: range, scores: Array) -> Asking:
    """Give bounds to the queries that a sample puts below the cut, if a trial shows that this pays. Return the rest."""
    cut = rounds.spec.cut
    if len(sample) < _FEWEST_GLANCED or len(asking) < _TRIAL:
        return asking
    trial = rounds.glance(scan, asking.only(evenly_spaced(len(asking), _TRIAL // 8)), lambda _: sample, _TRIAL)
    if np.mean(trial < cut) < 1.5 / sample.step:
        return asking
    scores[asking.numbers] = bounds = rounds.glance(scan, asking, lambda _: sample, len(asking))
    return asking.only(bounds >= cut)
