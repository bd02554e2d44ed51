"""A partitioned table, as the driver sees it: it sends out rounds of work, and gets back a few rows."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed, delayed
lazy from distributed import get_client

from farflung._util import progress
from farflung._util.arrays import Array
from farflung._util.checks import column_names
from farflung._util.errors import InputError
from farflung.cluster import partitions
from farflung.cluster.partitions import Near, Part
from farflung.cluster.recipes import Applier, applier_of, fusing_appliers
from farflung.methods.base import Method
from farflung.methods.knn import KNN
from farflung.search import KnnScore, Metric
from farflung.search.gpu import uses_torch
from farflung.search.tolerances import FLOAT64_ROUNDINGS

_MERGED_AT_ONCE = 8


def require_distributable(method: Method) -> KNN:
    if uses_torch(method.device):
        raise InputError("`device` searches on one machine, and this table is on a cluster; leave one of them out")
    if not isinstance(method, KNN) or getattr(method, "kind", None) == "minimal" or method.is_automatic:
        raise InputError(
            "a cluster can list the top rows by knn, and fit a plain or robust solving set with a fixed cut. "
            f"This {method.name} cannot run on a cluster: fit it on a sample, and then predict on the cluster."
        )
    return method


def blocks_of(table: Any) -> list[Delayed]:
    """The partitions of a Dask array or data frame."""
    if table.ndim != 2:
        raise InputError(f"expected a table of rows and columns, got a Dask collection of {table.ndim} dimensions")
    if hasattr(table, "columns"):
        return [delayed(_in_order)(block, list(table.columns)) for block in table.to_delayed()]
    return list(table.rechunk({1: -1}).to_delayed().ravel())


def _in_order(block: Any, columns: list[Any]) -> Any:
    """Dask leaves each partition's columns as its file had them."""
    return block if list(block.columns) == columns else block[columns]


def _client() -> Any:
    try:
        return get_client()
    except ValueError:
        return None


def _as_part(block: Any, metric: Metric, threads: int, number: int, job: Callable[..., Any], *arguments: Any) -> Any:
    return job(Part(block, metric, threads, f"partition {number}"), *arguments)


def _itself(part: Part) -> Part:
    return part


class PartitionedTable:
    def __init__(self, blocks: list[Delayed], method: Method, size: float, columns: list[str] | None = None) -> None:
        """`size` is in bytes, or NaN if it is not known."""
        self.method, self.columns, self.client = require_distributable(method), columns, _client()
        self.metric = method.metric_on(None)
        if self.metric.is_precomputed:
            raise InputError("a cluster needs the table itself, and not its distances")
        threads = method.n_jobs or 1  # Dask runs one task for each of a worker's threads
        self.parts: list[Applier] = [
            partial(apply, _as_part, self.metric, threads, number)
            for number, apply in enumerate(fusing_appliers(blocks))
        ]
        if self.client:
            workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
            if 8 * size < sum(worker["memory_limit"] or 0 for worker in workers):  # otherwise each round reads again
                self.parts = list(map(applier_of, self.client.persist([apply(_itself) for apply in self.parts])))
        self.starts = np.zeros(len(blocks) + 1, np.int64)  # the first round fills these in
        self.rounds = 0

    @staticmethod
    def of(table: Any, method: Method) -> PartitionedTable:
        size = np.nan if hasattr(table, "columns") else float(table.nbytes)
        return PartitionedTable(blocks_of(table), method, size, column_names(table))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def shared(self, value: Any) -> Delayed:
        """A value that goes to each worker once, and not with every task."""
        return delayed(value, traverse=False)

    def shared_rows(self, points: Array) -> Delayed:
        return delayed(Part)(self.shared(points), self.metric, self.method.n_jobs or 1)

    def tasks(self, job: Callable[..., Any], *arguments: Any, only: Iterable[int] | None = None) -> list[Delayed]:
        numbers = range(len(self.parts)) if only is None else only
        return [self.parts[i](job, int(self.starts[i]), *arguments) for i in numbers]

    def run(self, *tasks: Any) -> tuple[Any, ...]:
        self.rounds += 1
        with progress.step(f"Round {self.rounds} on the cluster") as report:
            report(0, 1)
            return dask.compute(*tasks, optimize_graph=False)

    def near(self, queries: Delayed, radii: Array, count: int, with_points: bool = False) -> Delayed:
        """The whole table's nearest rows to some queries, merged on the workers."""
        return merged(self.tasks(partitions.near, queries, self.shared(radii), count, with_points), count)


def merged(found: list[Delayed], count: int) -> Delayed:
    """The `count` nearest of all that the partitions found."""
    while len(found) > 1:
        groups = (found[start : start + _MERGED_AT_ONCE] for start in range(0, len(found), _MERGED_AT_ONCE))
        found = [delayed(Near.merged)(group, count) for group in groups]
    return found[0]


def radii_within(known: Part, queries: Array, count: int) -> Array:
    """How far each query's `count` nearest rows lie at most, judging by some rows of the table."""
    return known.knn_scores(queries, KnnScore(count, kth=True, count_self=True), 0) * (1 + FLOAT64_ROUNDINGS)


def scores_from(found: Near, queries: int, knn: KnnScore) -> Array:
    """The scores of rows of the table from their k + 1 nearest, of which the first is the row itself."""
    places = np.searchsorted(found.queries, np.arange(queries))[:, None] + np.arange(knn.k) + (not knn.count_self)
    nearest = found.distances[places]
    return knn.of(lambda k, kth: (nearest if kth else nearest.cumsum(axis=1))[:, k - 1])
