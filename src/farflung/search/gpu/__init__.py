"""The exact search on a GPU: the device filters with matrix products, and the host measures what is left.

Nothing here imports PyTorch until a device is asked for.
"""

import contextlib
import re
from typing import Any

from farflung._util.arrays import Array
from farflung._util.errors import InputError, needs_extra
from farflung._util.sparse import SparseRows
from farflung.search.kernels.rows import COSINE, EUCLIDEAN
from farflung.search.metrics import Metric, MetricLike, metric_for
from farflung.search.route import use_kernels
from farflung.search.searcher import Searcher
lazy from farflung.search.gpu.device import Device
lazy from farflung.search.gpu.searcher import GpuSearcher


def uses_torch(device: object) -> bool:
    """Whether a `device` names this search, and not the usual one. One that cannot be used is refused."""
    if device is None or str(device) == "cpu":
        return False
    if not re.fullmatch(r"cuda(:(0|[1-9]\d{0,2}))?|torch:cpu", str(device), re.ASCII):
        raise InputError(f"`device` must be 'cpu', 'cuda', 'cuda:1' or the like, or 'torch:cpu'; got {device!r}")
    with needs_extra("gpu"):
        Device(str(device))
    return True


def require_gpu_metric(name: MetricLike, params: dict[str, Any] | None) -> None:
    with contextlib.suppress(InputError):  # from a metric that needs the table
        if metric_for(name, params, None).code in (EUCLIDEAN, COSINE):
            return
    given = "a function" if callable(name) else f"{name!r}{' with these parameters' if params else ''}"
    raise InputError(f'`device` needs `metric="euclidean"` or `metric="cosine"`, and the metric is {given}')


def gpu_index(rows: Array, metric: Metric, threads: int, device: object) -> Searcher:
    """Like `build_index`, for a device that `uses_torch`."""
    require_gpu_metric(metric.name, metric.params)
    if isinstance(rows, SparseRows):
        raise InputError("`device` needs a dense table, and this is a sparse matrix")
    use_kernels()
    return GpuSearcher(rows, metric, threads, device=Device(str(device)))
