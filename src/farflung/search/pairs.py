"""Distances between given rows, with no search: by the kernels where a searcher allows it, or else by its own."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from farflung._util.arrays import Array, require_memory
from farflung.search.kernels.blocks import BLOCK, Pairs, pair_distances, workspace
from farflung.search.kernels.members import Members, member_space
from farflung.search.kernels.rows import EUCLIDEAN, as_kernel_rows
from farflung.search.neighborhoods import Neighborhoods
from farflung.search.searcher import Searcher


def pair_measure(searcher: Searcher, table: Array) -> Callable[[Pairs], Array]:
    """A function that measures pairs of a table's rows and positions. Its next call may overwrite what it returns."""
    rows, code = searcher.kernel_rows, searcher.metric.code
    if rows is None or code is None:
        return partial(_measure_by_query, searcher, table)
    queries, space, distances = as_kernel_rows(table, code), workspace(code, rows.width), np.empty(0)

    def measure(pairs: Pairs) -> Array:
        nonlocal distances
        if len(distances) < (most := min(BLOCK, len(table)) * len(pairs.masks)):
            distances = np.empty(most)
        return distances[: pair_distances(code, queries, rows, searcher.distinct.first, pairs, space, distances)]

    return measure


def _measure_by_query(searcher: Searcher, table: Array, pairs: Pairs) -> Array:
    owners, positions = pairs.listed()
    distances, order = np.empty(len(owners)), np.argsort(owners, kind="stable")
    for some in np.split(order, 1 + np.flatnonzero(np.diff(owners[order]))):
        distances[some] = searcher.distances(table[owners[some[0]] : owners[some[0]] + 1], positions[some])
    return distances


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
