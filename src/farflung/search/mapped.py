"""The searcher for metrics that are Euclidean after a map: haversine, Mahalanobis and `seuclidean`.

The tree searches the mapped points. The map rounds, so it only proposes rows, and those are measured from the rows'
own differences. A list is sure once the last row proposed lies beyond its k-th by more than that rounding.
"""

import math
from functools import cached_property

import numpy as np

from farflung._util.arrays import Array, on_the_globe, ranges
from farflung._util.checks import LARGEST
from farflung._util.errors import InputError, RowError
from farflung._util.jit import inline, kernel
from farflung.search.distinct import DistinctRows, distinct_rows
from farflung.search.kernels.rows import EUCLIDEAN, rescaling
from farflung.search.metrics import Metric
from farflung.search.neighborhoods import Neighborhoods, in_parts
from farflung.search.queries import EVERY_ROW, WITHIN_RADIUS, Constraint, FromTable, Queries, SearchSpec
from farflung.search.searcher import Searcher
from farflung.search.tolerances import FLOAT64_ROUNDINGS, MAP_ROUNDING, MARGIN, TIE
from farflung.search.tree.searcher import TreeSearcher

_MOST_EDGES = 1 << 20  # proposed at once
_ON_THE_SPHERE = np.empty((0, 0))


class MappedSearcher(Searcher):
    def arrange(self) -> DistinctRows:
        self._is_sphere = self.metric.linear is None
        self._linear = _ON_THE_SPHERE if self.metric.linear is None else self.metric.linear
        distinct = distinct_rows(self.rows, self.threads)
        self._distinct_rows = self.rows.take(distinct.first, axis=0).astype(np.float64, copy=False)
        self._centre = np.median(self._distinct_rows[:: 1 + len(distinct) // 1000], axis=0)
        points, errors = self._mapped(self._distinct_rows, distinct.first)
        self._tree, self._error = TreeSearcher(points, Metric("euclidean", {}, EUCLIDEAN), self.threads), errors.max()
        return distinct

    def _mapped(self, rows: Array, numbers: Array) -> tuple[Array, Array]:
        """Some rows' points, and how far rounding may have moved each."""
        if self._is_sphere:
            _check_places(rows, numbers)
            return on_the_globe(rows), np.full(len(rows), 4 * MAP_ROUNDING)
        points = np.empty(rows.shape)
        _map_each(self._linear, rows - self._centre, points)
        with np.errstate(over="ignore"):
            sizes = np.abs(rows - self._centre) @ np.abs(self._linear).sum(axis=int(len(self._linear) > 1))
        if not (usable := sizes <= LARGEST).all():
            raise RowError(int(numbers[usable.argmin()]), f"lies too far out for the metric {self.metric.name}")
        return points, sizes * (MAP_ROUNDING * (2 + len(self._linear)))

    def _points_of(self, queries: Queries, numbers: Array) -> tuple[Array, Array, Array]:
        """The rows, their points, and how far off a distance between points may be."""
        rows = self.rows_of(queries, numbers).astype(np.float64, copy=False)
        points, errors = self._mapped(rows, numbers)
        return rows, points, 2 * (errors + self._error)

    def _straight(self, distances: Array) -> Array:
        """How far apart the points of rows lie."""
        return 2 * np.sin(np.minimum(distances, math.pi) / 2) if self._is_sphere else distances

    def _curved(self, lengths: Array) -> Array:
        """The inverse of `_straight`, and an upper bound where a length is a sum of several."""
        if not self._is_sphere:
            return lengths
        return np.where(lengths < 2, 2 * np.arcsin(np.minimum(lengths / 2, 1)), lengths * (math.pi / 2))

    @cached_property
    def _groups(self) -> tuple[Array, Array]:
        """Our positions in the order of the tree's, which are fewer if rows share a point, and where each starts."""
        theirs = self._tree.distinct
        return np.argsort(theirs.position, kind="stable").astype(np.int32), np.append(0, theirs.counts.cumsum())

    def distances(self, table: Array, positions: Array) -> Array:
        count = len(table)
        offsets, each = np.arange(count + 1) * len(positions), np.tile(positions.astype(np.int32), count)
        return self._measured(table.astype(np.float64), offsets, each, sort=False).reshape(count, -1)

    def _measured(self, rows: Array, offsets: Array, positions: Array, sort: bool) -> Array:
        distances, gaps = np.empty(len(positions)), np.empty((2, rows.shape[1]))
        _measure(self._linear, rows, self._distinct_rows, offsets, positions, sort, gaps, distances)
        return distances

    def scores(self, queries: Queries, spec: SearchSpec) -> Array:
        scores, left = np.empty(len(queries)), np.arange(len(queries))
        if spec.cut > 0 and spec.k < len(self.distinct) and len(left):  # the tree counts no copies, which is safe
            _, points, errors = self._points_of(queries, left)
            cut = float(self._straight(np.array(spec.cut))) / MARGIN
            lengths = self._tree.scores(FromTable(points), spec._replace(cut=cut, skip_copy=True))
            scores = self._curved(lengths + spec.k * errors) * (1 + FLOAT64_ROUNDINGS)
            left = left[(scores >= spec.cut) & (spec.effort == EVERY_ROW)]
        scores[left] = super().scores(queries.only(left), spec)
        return scores

    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        def lists(numbers: Array) -> Neighborhoods:
            parts, asked = [], min(spec.k + 2, EVERY_ROW)
            while len(numbers):
                step = len(numbers) if asked == EVERY_ROW else 1 + _MOST_EDGES // asked
                tried = [
                    self._attempt(queries, numbers[start : start + step], spec, constraint, asked)
                    for start in range(0, len(numbers), step)
                ]
                parts += [part for part, _ in tried]
                numbers, asked = np.concatenate([left for _, left in tried]), 3 * asked
            return parts[0] if len(parts) == 1 else Neighborhoods.joined(parts)

        return in_parts(lists, len(queries), spec.k, len(self.distinct), self.threads, 1024, 8192)

    def _attempt(
        self, queries: Queries, numbers: Array, spec: SearchSpec, constraint: Constraint | None, asked: int
    ) -> tuple[Neighborhoods, Array]:
        """The lists that `asked` distinct rows settle, and the queries that need more."""
        rows, points, errors = self._points_of(queries, numbers)
        (members, starts), among = self._groups, None
        if constraint is not None:
            keys = np.maximum.reduceat(constraint.keys[members], starts[:-1])
            if constraint.kind == WITHIN_RADIUS:
                among = Constraint(WITHIN_RADIUS, self._straight(keys) * MARGIN + errors.max())
            else:
                assert constraint.query_keys is not None
                among = Constraint(constraint.kind, keys, constraint.query_keys[numbers])
        found = Neighborhoods.joined(self._tree.search(FromTable(points), SearchSpec(asked, skip_copy=False), among))
        order, offsets = found.queries, found.offsets
        unseen = np.where(found.sizes() < asked, np.inf, np.append(0, found.distances)[offsets[1:]] - errors[order])
        if len(members) == len(starts) - 1:
            positions = members[found.positions]
        else:
            positions = members[ranges(starts[found.positions], starts[found.positions + 1])]
            offsets = np.append(0, found.copies.cumsum())[offsets]
        distances = self._measured(rows[order], offsets, positions, sort=True)
        lists = Neighborhoods(numbers[order], offsets, positions, distances, self.distinct.counts[positions])
        if spec.skip_copy:
            self.drop_own_copies(rows[order], lists)
        if constraint is not None:
            lists.copies[constraint.excludes_edges(lists.per_edge(lists.queries), positions, distances)] = 0
        kth = np.where(lists.sizes() < spec.k, np.inf, lists.knn_scores(spec.k, kth=True))
        is_sure = (unseen == np.inf) | (unseen > self._straight(kth * (1 + TIE)) * (1 + FLOAT64_ROUNDINGS))
        lists = lists.keeping((lists.copies > 0) & lists.per_edge(is_sure)).narrowed(spec.k, spec.ties)
        sure_offsets = np.append(0, lists.offsets[1:][is_sure])
        return lists._replace(queries=lists.queries[is_sure], offsets=sure_offsets), lists.queries[~is_sure]


def _check_places(rows: Array, numbers: Array) -> None:
    if rows.shape[1] != 2:
        raise InputError(f"the metric haversine takes two columns, a latitude and a longitude; got {rows.shape[1]}")
    if not (usable := np.abs(rows) <= np.array([0.5, 2]) * (math.pi * MARGIN)).all():
        row = min(np.flatnonzero(~usable.all(axis=1)), key=numbers.__getitem__)
        raise RowError(
            int(numbers[row]),
            f"is {rows[row].tolist()}, and haversine takes a latitude and a longitude in radians: use numpy.radians",
        )


@inline
def _map_gaps(linear: Array, gaps: Array, point: Array) -> None:
    """A map of one row scales each column. Not by BLAS, so that a row gets the same point in any batch."""
    for axis in range(len(point)):
        point[axis] = gaps[axis] * linear[0, axis] if len(linear) == 1 else 0.0
    for column in range(len(linear) if len(linear) > 1 else 0):
        gap = gaps[column]
        for axis in range(len(point)):
            point[axis] += gap * linear[column, axis]


@kernel
def _map_each(linear: Array, gaps: Array, points: Array) -> None:
    for row in range(len(gaps)):
        _map_gaps(linear, gaps[row], points[row])


@inline
def _length(point: Array) -> float:
    squares = 0.0
    for value in point:
        squares += value * value
    unit = rescaling(squares)
    if unit != 1:
        squares = 0.0
        for value in point:
            squares += (value * unit) ** 2
    return math.sqrt(squares) / unit


@inline
def _arc(this: Array, that: Array) -> float:
    north, east = math.sin(abs(this[0] - that[0]) / 2), math.sin(abs(this[1] - that[1]) / 2)
    haversine = north * north + math.cos(this[0]) * math.cos(that[0]) * (east * east)
    return 2 * math.asin(math.sqrt(min(max(haversine, 0.0), 1.0)))


@kernel
def _measure(
    linear: Array, queries: Array, rows: Array, offsets: Array, positions: Array, sort: bool, gaps: Array, out: Array
) -> None:
    """Sorting is by insertion, since the edges come nearly in order."""
    for query in range(len(queries)):
        for edge in range(offsets[query], offsets[query + 1]):
            position = positions[edge]
            if len(linear):
                for column in range(rows.shape[1]):
                    gaps[0, column] = queries[query, column] - rows[position, column]
                _map_gaps(linear, gaps[0], gaps[1])
                distance = _length(gaps[1])
            else:
                distance = _arc(queries[query], rows[position])
            slot = edge
            while sort and slot > offsets[query] and out[slot - 1] > distance:
                out[slot], positions[slot], slot = out[slot - 1], positions[slot - 1], slot - 1
            out[slot], positions[slot] = distance, position
