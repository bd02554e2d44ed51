"""Distances between given rows, with no search: by the kernels where a searcher allows it, or else by its own."""

from collections.abc import Iterator

import numpy as np

from farflung._util.arrays import Array, require_memory
from farflung.search.kernels.grouping import group_by
from farflung.search.kernels.members import Members, member_space
from farflung.search.kernels.rows import EUCLIDEAN, as_kernel_rows, edge_distances
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.searcher import Searcher


def measure_edges(searcher: Searcher, table: Array, offsets: Array, positions: Array) -> tuple[Array, Array]:
    """The distances and copies of given edges from a table's rows. A row's own copy counts only if it is novel."""
    distinct, rows, code = searcher.distinct, searcher.kernel_rows, searcher.metric.code
    if rows is None or code is None:
        return _measure_by_blocks(searcher, table, offsets, positions)
    distances, copies = np.empty(len(positions)), np.empty(len(positions), np.int32)
    queries, owners = as_kernel_rows(table, code), np.repeat(np.arange(len(table), dtype=np.uint32), np.diff(offsets))
    order = owners[:0]
    if rows.width >= 32 and len(positions) > 2 * len(distinct):  # fetch each wide row once for all queries
        order = group_by(positions.view(np.uint32), len(distinct), threads=1)[0]
    edge_distances(code, queries, rows, distinct.first, distinct.counts, owners, positions, order, distances, copies)
    return distances, distinct.counts[positions] if searcher.queries_are_novel else copies


def _measure_by_blocks(searcher: Searcher, table: Array, offsets: Array, positions: Array) -> tuple[Array, Array]:
    distances, copies = np.empty(len(positions)), searcher.distinct.counts[positions]
    for query in np.flatnonzero(np.diff(offsets)):
        edges = slice(offsets[query], offsets[query + 1])
        distances[edges] = searcher.distances(table[query : query + 1], positions[edges])
    if not searcher.queries_are_novel:
        searcher.drop_own_copies(table, Neighborhoods(np.arange(len(table)), offsets, positions, distances, copies))
    return distances, copies


def can_measure(searcher: Searcher) -> bool:
    """Whether it gives the distances between given rows, in any of the ways."""
    has_rows = searcher.kernel_rows is not None or searcher.sparse_rows is not None
    return has_rows or type(searcher).distances is not Searcher.distances


def members_of(searcher: Searcher, lists: Neighborhoods) -> Iterator[tuple[Members, int, int]]:
    """What a kernel needs to measure within the neighbourhoods, for each of some stretches of the queries."""
    first, rows, code = searcher.distinct.first, searcher.kernel_rows, searcher.metric.code
    if rows is not None and code is not None:
        yield member_space(code, rows, first, int(lists.lengths.max())), 0, len(lists.queries)
        return
    rows = as_kernel_rows(searcher.tie_order)
    if (sparse := searcher.sparse_rows) is not None and code is not None:
        yield member_space(code, rows, first, int(lists.lengths.max()))._replace(sparse=sparse), 0, len(lists.queries)
        return
    for query, length in enumerate(lists.lengths.tolist()):
        require_memory(32.0 * length**2, f"The distances among {length:,} tied neighbours", "Use another method.")
        positions = lists.positions[lists.offsets[query] : lists.offsets[query + 1]]
        given = np.ascontiguousarray(searcher.distances(searcher.rows[first[positions]], positions))
        yield member_space(EUCLIDEAN, rows, first, length, given), query, query + 1
