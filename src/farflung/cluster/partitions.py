"""What a worker does with one partition. Every function is pure, so Dask may run it again."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from farflung._util.arrays import Array, evenly_spaced, ranges
from farflung._util.checks import as_numbers
from farflung._util.errors import within
from farflung.methods.top import find_leaders
from farflung.search import Index, Metric, Weight, build_index


class Rows(NamedTuple):
    """Some rows of the table, with their numbers in it."""

    numbers: Array
    cells: Array

    @staticmethod
    def union(parts: list["Rows"]) -> "Rows":
        numbers, first = np.unique(np.concatenate([part.numbers for part in parts]), return_index=True)
        return Rows(numbers, np.concatenate([part.cells for part in parts])[first])

    def only(self, chosen: Any) -> "Rows":
        return Rows(self.numbers[chosen], self.cells[chosen])


class Part:
    """A partition, or rows that the driver shares. Its index is built where it is used, and never travels."""

    def __init__(self, table: Any, metric: Metric, threads: int, name: str = "") -> None:
        with within(name):
            self.rows, self.metric, self.threads = as_numbers(table, fewest_rows=0), metric, threads

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "index"}

    def __sizeof__(self) -> int:
        return 2 * self.rows.nbytes

    @cached_property
    def index(self) -> Index:
        return build_index(self.rows, self.metric, self.threads)

    def pick(self, rows: Array, start: int = 0) -> Rows:
        return Rows(rows + start, self.rows[rows])

    def weights(self, rows: Array, weight: Weight, cut: float) -> Array:
        """Upper bounds on the scores of some rows of the table."""
        return self.index.weights(rows, weight, cut) if len(self.rows) > weight.k else np.full(len(rows), np.inf)


def fringe(part: Part, weight: Weight, count: int, sampled: int) -> tuple[int, float, Rows, Rows]:
    """The number of rows, a bound on the scores of all but the locally most outlying, those, and an even sample."""
    size = len(part.rows)
    sample = part.pick(evenly_spaced(size, sampled))
    if size <= max(count, weight.k):
        return size, -np.inf, part.pick(np.arange(size)), sample
    leaders = find_leaders(part.index, weight, count)
    return size, leaders.cut.threshold, part.pick(leaders.ranked(part.index)[0][:count]), sample


def contenders(
    part: Part, start: int, fringes: Part, settled: Array, weight: Weight, cut: float, most: int
) -> tuple[Rows, bool]:
    """Distinct rows that neither this partition nor all fringes together put below the cut, and whether more remain."""
    index = part.index
    has_own_bounds, positions = len(part.rows) > weight.k, np.arange(len(index))
    if has_own_bounds:
        edges, bounds = index.stretches(weight)
        positions = ranges(edges[:-1][bounds >= cut], edges[1:][bounds >= cut])
        positions = positions[index.rough_weights(positions, weight, cut) >= cut]
    positions = positions[~np.isin(index.first[positions] + np.int64(start), settled)]
    bounds = fringes.weights(part.rows[index.first[positions]], weight, cut)
    positions, bounds = positions[bounds >= cut], bounds[bounds >= cut]
    if has_own_bounds:
        bounds = np.minimum(bounds, index.weights(positions, weight, cut))
    positions, bounds = positions[bounds >= cut], bounds[bounds >= cut]
    return part.pick(index.first[positions[np.argsort(-bounds)[:most]]].astype(np.int64), start), len(positions) > most


def uncovered(
    part: Part, start: int, subset: Part, members: Array, weight: Weight, cut: float, most: int
) -> tuple[Rows, int]:
    """Some of the rows outside a set that it does not put below the cut, and how many there are."""
    rows = np.arange(len(part.rows))
    if len(rows) and len(subset.rows) > weight.k:
        index = part.index
        is_open = ~index.surely_below(subset.index, weight, cut)
        for lists in index.nearest(subset.rows, 1, count_self=True):
            is_open[lists.positions[lists.distances == 0]] = True  # the set may hold their own copies
        is_open[is_open] = subset.index.weights_of(index, np.flatnonzero(is_open), weight, cut) >= cut
        rows = rows[index.by_row(is_open)]
    rows = rows[~np.isin(rows + start, members)]
    return part.pick(rows[evenly_spaced(len(rows), most)], start), len(rows)


class Near(NamedTuple):
    """Pairs of a query and a row of the table, by query, nearest first, and then by row."""

    queries: Array
    distances: Array
    numbers: Array
    cells: Array  # with no columns, unless asked for

    @staticmethod
    def merged(parts: list["Near"], count: int) -> "Near":
        whole = Near(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
        order = np.lexsort((whole.numbers, whole.distances, whole.queries))
        queries = whole.queries[order]
        order = order[np.arange(len(order)) - np.searchsorted(queries, queries) < count]
        return Near(*(array[order] for array in whole))


def near(part: Part, start: int, queries: Array, radii: Array, count: int, with_cells: bool) -> Near:
    """Each query's `count` nearest rows, its own copies included, as far as they lie within its radius."""
    found = [
        Near(np.empty(0, np.int32), np.empty(0), np.empty(0, np.int64), part.rows[:0, : None if with_cells else 0])
    ]
    if len(part.rows):
        index = part.index
        for lists in index.nearest(queries, count, ties=False, count_self=True):
            lists = lists.keeping(lists.distances <= lists.spread(radii[lists.queries]))
            edges, rows = first_copies(index, lists.positions, count)
            owners = lists.spread(lists.queries).astype(np.int32)
            found.append(
                Near(owners[edges], lists.distances[edges], rows + start, part.rows[rows, : None if with_cells else 0])
            )
    return Near.merged(found, count)


def first_copies(index: Index, positions: Array, most: int) -> tuple[Array, Array]:
    """Up to `most` rows for each of some positions: which of the positions each is for, and the rows."""
    distinct, back = np.unique(positions, return_inverse=True)
    counts = np.minimum(index.counts[distinct], most)
    rows, owners = index.rows_at(distinct, counts)
    ends, grouped = counts.cumsum()[back], rows[np.argsort(owners, kind="stable")]
    return np.repeat(np.arange(len(positions)), counts[back]), grouped[ranges(ends - counts[back], ends)]


class Copies(NamedTuple):
    counted: Array  # the queries that have exact copies here
    counts: Array
    queries: Array  # the first few copies, as pairs of a query and a row
    numbers: Array


def _copies(part: Part, start: int, queries: Array, most: int) -> Copies:
    found = [Copies(*np.empty((4, 0), np.int64))]
    for lists in part.index.nearest(queries, 1, count_self=True) if len(part.rows) else ():
        query = lists.spread(lists.queries).astype(np.int64)
        same = (lists.distances == 0) & (queries[query] == part.rows[part.index.first[lists.positions]]).all(axis=1)
        edges, rows = first_copies(part.index, lists.positions[same], most)
        found.append(Copies(query[same], lists.copies[same], query[same][edges], rows + start))
    return Copies(*map(np.concatenate, zip(*found, strict=True)))


def near_and_copies(part: Part, start: int, queries: Array, radii: Array, count: int, most: int) -> tuple[Near, Copies]:
    """Both in one task, so that the partition is read once."""
    return near(part, start, queries, radii, count, with_cells=False), _copies(part, start, queries, most)
