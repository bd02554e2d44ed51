"""The functions of the Python interface."""

from typing import Any

from farflung._util.checks import check_count, is_on_dask
from farflung._util.errors import needs_extra
from farflung._util.sparse import as_rows
from farflung.api.notebook import with_progress
from farflung.methods.base import TopOutliers
from farflung.methods.knn import KNN
from farflung.search import MetricLike, thread_count
lazy from farflung.cluster.table import PartitionedTable
lazy from farflung.cluster.top import partitioned_top


@with_progress
def top_outliers(
    X: Any,
    n_outliers: int = 20,
    n_neighbors: int = 20,
    *,
    aggregate: str = "sum",
    metric: MetricLike = "euclidean",
    metric_params: dict[str, Any] | None = None,
    p: float | None = None,
    count_self: bool = False,
    n_jobs: int | None = None,
    device: str | None = None,
) -> TopOutliers:
    """The exact top n rows by KNN score, far sooner than scoring every row. The options are those of `KNN`."""
    check_count("n_outliers", n_outliers)
    method = KNN(
        n_neighbors,
        n_outliers=n_outliers,
        aggregate=aggregate,
        metric=metric,
        metric_params=metric_params,
        p=p,
        count_self=count_self,
        n_jobs=n_jobs,
        device=device,
    )
    if is_on_dask(X):
        with needs_extra("cluster"):
            return partitioned_top(PartitionedTable.of(X, method)).top
    rows = as_rows(X, metric, fewest_rows=2, flat_is_column=True, threads=thread_count(n_jobs))
    return method.ranking(method.index(rows)).top
