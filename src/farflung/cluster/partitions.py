"""What a worker does with one partition. Every function is pure, so Dask may run it again."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from farflung._util.arrays import Array, evenly_spaced, ranges
from farflung._util.checks import as_numbers
from farflung._util.errors import within
from farflung.methods.top import find_top
from farflung.search import AtPositions, DistinctRows, FromTable, KnnScore, Metric, Searcher, build_index


class NumberedRows(NamedTuple):
    """Some rows of the table, with their numbers in it."""

    numbers: Array
    points: Array

    @staticmethod
    def union(parts: list[NumberedRows]) -> NumberedRows:
        numbers, first = np.unique(np.concatenate([part.numbers for part in parts]), return_index=True)
        return NumberedRows(numbers, np.concatenate([part.points for part in parts])[first])

    def only(self, chosen: Any) -> NumberedRows:
        return NumberedRows(self.numbers[chosen], self.points[chosen])


class Part:
    """A partition, or rows that the driver shares. Its searcher is built where it is used, and never travels."""

    def __init__(self, table: Any, metric: Metric, threads: int, name: str = "") -> None:
        with within(name):
            self.rows, self.metric, self.threads = as_numbers(table, fewest_rows=0), metric, threads

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "searcher"}

    def __sizeof__(self) -> int:
        return 2 * self.rows.nbytes

    @cached_property
    def searcher(self) -> Searcher:
        return build_index(self.rows, self.metric, self.threads).in_fixed_order()

    def pick(self, rows: Array, start: int = 0) -> NumberedRows:
        return NumberedRows(rows + start, self.rows[rows])

    def knn_scores(self, rows: Array, knn: KnnScore, cut: float) -> Array:
        """Upper bounds on the scores of some rows of the table."""
        if len(self.rows) <= knn.k:
            return np.full(len(rows), np.inf)
        return self.searcher.knn_scores(FromTable(rows), knn, cut)


def fringe(part: Part, knn: KnnScore, count: int, sampled: int) -> tuple[int, float, NumberedRows, NumberedRows]:
    """The number of rows, a bound on the scores of all but the locally most outlying, those, and an even sample."""
    size = len(part.rows)
    sample = part.pick(evenly_spaced(size, sampled))
    if size <= max(count, knn.k):
        return size, -np.inf, part.pick(np.arange(size)), sample
    top = find_top(part.searcher, knn, count)
    return size, top.cut.threshold, part.pick(top.ranked(part.searcher.distinct)[0][:count]), sample


def contenders(
    part: Part, start: int, fringes: Part, settled: Array, knn: KnnScore, cut: float, most: int
) -> tuple[NumberedRows, bool]:
    """Distinct rows that neither this partition nor all fringes together put below the cut, and whether more remain."""
    searcher = part.searcher
    has_own_bounds, positions = len(part.rows) > knn.k, np.arange(len(searcher.distinct))
    if has_own_bounds:
        edges, bounds = searcher.stretches(knn)
        positions = ranges(edges[:-1][bounds >= cut], edges[1:][bounds >= cut])
        positions = positions[searcher.rough_bounds(positions, knn, cut) >= cut]
    positions = positions[~np.isin(searcher.distinct.first[positions] + np.int64(start), settled)]
    bounds = fringes.knn_scores(part.rows[searcher.distinct.first[positions]], knn, cut)
    positions, bounds = positions[bounds >= cut], bounds[bounds >= cut]
    if has_own_bounds:
        bounds = np.minimum(bounds, searcher.knn_scores(AtPositions(positions), knn, cut))
    positions, bounds = positions[bounds >= cut], bounds[bounds >= cut]
    highest = positions[np.argsort(-bounds)[:most]]
    return part.pick(searcher.distinct.first[highest].astype(np.int64), start), len(positions) > most


def uncovered(
    part: Part, start: int, subset: Part, members: Array, knn: KnnScore, cut: float, most: int
) -> tuple[NumberedRows, int]:
    """Some of the rows outside a set that it does not put below the cut, and how many there are."""
    rows = np.arange(len(part.rows))
    if len(rows) and len(subset.rows) > knn.k:
        searcher = part.searcher
        is_open = ~searcher.surely_below(subset.searcher, knn, cut)
        for lists in searcher.nearest(FromTable(subset.rows), 1, count_self=True):
            is_open[lists.positions[lists.distances == 0]] = True  # the set may hold their own copies
        is_open[is_open] = subset.searcher.knn_scores(searcher.as_table(np.flatnonzero(is_open)), knn, cut) >= cut
        rows = rows[searcher.distinct.by_row(is_open)]
    rows = rows[~np.isin(rows + start, members)]
    return part.pick(rows[evenly_spaced(len(rows), most)], start), len(rows)


class Near(NamedTuple):
    """Pairs of a query and a row of the table, by query, nearest first, and then by row."""

    queries: Array
    distances: Array
    numbers: Array
    points: Array  # with no columns, unless asked for

    @staticmethod
    def merged(parts: list[Near], count: int) -> Near:
        whole = Near(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
        order = np.lexsort((whole.numbers, whole.distances, whole.queries))
        queries = whole.queries[order]
        order = order[np.arange(len(order)) - np.searchsorted(queries, queries) < count]
        return Near(*(array[order] for array in whole))


def near(part: Part, start: int, queries: Array, radii: Array, count: int, with_points: bool) -> Near:
    """Each query's `count` nearest rows, its own copies included, as far as they lie within its radius."""
    found = [
        Near(np.empty(0, np.int32), np.empty(0), np.empty(0, np.int64), part.rows[:0, : None if with_points else 0])
    ]
    if len(part.rows):
        searcher = part.searcher
        for lists in searcher.nearest(FromTable(queries), count, ties=False, count_self=True):
            lists = lists.keeping(lists.distances <= lists.per_edge(radii[lists.queries]))
            edges, rows = first_copies(searcher.distinct, lists.positions, count)
            owners = lists.per_edge(lists.queries).astype(np.int32)
            found.append(
                Near(owners[edges], lists.distances[edges], rows + start, part.rows[rows, : None if with_points else 0])
            )
    return Near.merged(found, count)


def first_copies(distinct: DistinctRows, positions: Array, most: int) -> tuple[Array, Array]:
    """Up to `most` rows for each of some positions: which of the positions each is for, and the rows."""
    unique, back = np.unique(positions, return_inverse=True)
    counts = np.minimum(distinct.counts[unique], most)
    rows, owners = distinct.rows_at(unique, counts)
    ends, grouped = counts.cumsum()[back], rows[np.argsort(owners, kind="stable")]
    return np.repeat(np.arange(len(positions)), counts[back]), grouped[ranges(ends - counts[back], ends)]


class Copies(NamedTuple):
    counted: Array  # the queries that have exact copies here
    counts: Array
    queries: Array  # the first few copies, as pairs of a query and a row
    numbers: Array


def _copies(part: Part, start: int, queries: Array, most: int) -> Copies:
    found = [Copies(*np.empty((4, 0), np.int64))]
    for lists in part.searcher.nearest(FromTable(queries), 1, count_self=True) if len(part.rows) else ():
        query = lists.per_edge(lists.queries).astype(np.int64)
        points = part.rows[part.searcher.distinct.first[lists.positions]]
        same = (lists.distances == 0) & (queries[query] == points).all(axis=1)
        edges, rows = first_copies(part.searcher.distinct, lists.positions[same], most)
        found.append(Copies(query[same], lists.copies[same], query[same][edges], rows + start))
    return Copies(*map(np.concatenate, zip(*found, strict=True)))


def near_and_copies(part: Part, start: int, queries: Array, radii: Array, count: int, most: int) -> tuple[Near, Copies]:
    """Both in one task, so that the partition is read once."""
    return near(part, start, queries, radii, count, with_points=False), _copies(part, start, queries, most)
