"""Exact neighbour search. It knows nothing of any outlier method."""

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
from farflung._util.sparse import SparseRows
from farflung._util.threads import in_chunks, thread_count
from farflung.search.brute import BruteSearcher
from farflung.search.distinct import DistinctRows
from farflung.search.kernels.blocks import Pairs
from farflung.search.kernels.grouping import group_by
from farflung.search.kernels.members import Members, measure_from, open_members
from farflung.search.kernels.simd import unsigned
from farflung.search.metrics import Metric, MetricLike, metric_for
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.pairs import members_of, pair_measure
from farflung.search.precomputed import ListSearcher, MatrixSearcher
from farflung.search.queries import AtPositions, FromTable, KnnScore, Queries
from farflung.search.route import use_kernels
from farflung.search.row_lists import row_lists
from farflung.search.searcher import Searcher
from farflung.search.sparse import SparseSearcher
from farflung.search.tolerances import TIE
from farflung.search.uncompiled import UncompiledSearcher, index_with_tree, suits
lazy from farflung.search.mapped import MappedSearcher

__all__ = [
    "TIE",
    "AtPositions",
    "DistinctRows",
    "FromTable",
    "KnnScore",
    "Members",
    "Metric",
    "MetricLike",
    "Neighborhoods",
    "Pairs",
    "Queries",
    "Searcher",
    "build_index",
    "group_by",
    "in_chunks",
    "inline",
    "kernel",
    "measure_from",
    "members_of",
    "metric_for",
    "open_members",
    "pair_measure",
    "row_lists",
    "thread_count",
    "unsigned",
    "use_kernels",
]


def build_index(rows: Array, metric: Metric, threads: int) -> Searcher:
    """Index sparse rows or a C-ordered table of finite floats, with the searcher that suits the metric."""
    if metric.code is not None and not isinstance(rows, SparseRows):
        return (UncompiledSearcher if suits(rows, metric) else index_with_tree)(rows, metric, threads)
    use_kernels()
    if metric.is_precomputed:
        return (ListSearcher if isinstance(rows, SparseRows) else MatrixSearcher)(rows, metric, threads)
    if isinstance(rows, SparseRows):
        return SparseSearcher(rows, metric, threads)
    if metric.linear is not None or metric.name == "haversine":
        return MappedSearcher(rows, metric, threads)
    return BruteSearcher(rows, metric, threads)
