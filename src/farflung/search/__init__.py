"""Exact neighbour search. It knows nothing of any outlier method."""

from farflung._util.arrays import Array
from farflung.search.blocked_index import BlockedIndex
from farflung.search.index import Index
from farflung.search.jit import inline, kernel, when_compiling
from farflung.search.members import Members, measure_from, open_members
from farflung.search.metrics import Metric, MetricLike, metric_for
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.question import TIE, Weight
from farflung.search.simd import unsigned
from farflung.search.threads import in_chunks, thread_count
from farflung.search.tree import group_by
from farflung.search.tree_index import TreeIndex

__all__ = [
    "TIE",
    "Index",
    "Members",
    "Metric",
    "MetricLike",
    "Neighborhoods",
    "Weight",
    "build_index",
    "group_by",
    "in_chunks",
    "inline",
    "kernel",
    "measure_from",
    "metric_for",
    "open_members",
    "thread_count",
    "unsigned",
    "when_compiling",
]


def build_index(rows: Array, metric: Metric, threads: int) -> Index:
    """Index a C-ordered table of finite floats."""
    return (BlockedIndex if metric.code is None else TreeIndex)(rows, metric, threads)
