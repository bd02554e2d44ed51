"""The searchers for distances that the user gives: all of them as a matrix, or each row's nearest as a sparse one.

A query is a row of distances to the training rows. One that equals a row of the training matrix is that row, and
any other is a copy of the first training row that it lies at distance 0 from.
"""

import hashlib
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from farflung._util.arrays import Array, ranges
from farflung._util.errors import InputError, RowError
from farflung._util.sparse import SparseRows
from farflung.search.distinct import DistinctRows
from farflung.search.neighborhoods import Neighborhoods, in_parts
from farflung.search.queries import AtPositions, Constraint, Queries, SearchSpec
from farflung.search.searcher import Searcher
from farflung.search.tolerances import GIVEN_DIAGONAL, GIVEN_ROUNDING, TIE

_CELLS_AT_ONCE = 1 << 20


def _digest(*arrays: Array) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()


def _require_distances(values: Array, largest: float) -> None:
    if (least := values.min(initial=0)) < -GIVEN_ROUNDING * largest:
        raise InputError(f"Negative values in data: the given distances go down to {least:g}")


def _require_square(shape: tuple[int, ...], diagonal: Array, largest: float) -> None:
    if shape[0] != shape[1]:
        raise InputError(f'`metric="precomputed"` takes a square matrix of distances; got the shape {shape}')
    if (highest := diagonal.max(initial=0)) > GIVEN_DIAGONAL * largest:
        raise InputError(f"a row lies {highest:g} from itself, so these are not distances; are they similarities?")


class MatrixSearcher(Searcher):
    def arrange(self) -> DistinctRows:
        self._largest = float(self.rows.max())
        _require_distances(self.rows, self._largest)
        _require_square(self.rows.shape, self.rows.diagonal(), self._largest)
        self._positions: dict[bytes, int] = {}
        labels = [self._positions.setdefault(self._key(row), len(self._positions)) for row in self.rows]
        return DistinctRows.from_labels(np.array(labels), self.threads)

    @staticmethod
    def _key(row: Array) -> bytes:
        return _digest(row.astype(np.float64) + 0.0)

    def _own(self, table: Array) -> Array:
        own = np.array([self._positions.get(self._key(row), -1) for row in table], np.int64)
        return np.where((own < 0) & (table.min(axis=1) <= 0), self.distinct.position[table.argmin(axis=1)], own)

    def _block(self, table: Array, own: Array, positions: Array) -> Array:
        block = table[:, self.distinct.first[positions]].astype(np.float64)
        _require_distances(block, self._largest)
        block[own[:, None] == positions] = 0
        return np.maximum(block, 0, out=block)

    def distances(self, table: Array, positions: Array) -> Array:
        return self._block(table, self._own(table), positions)

    def are_copies(self, table: Array, positions: Array) -> Array:
        return self._own(table) == positions

    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        everything = np.arange(len(self.distinct))

        def lists(numbers: Array) -> Neighborhoods:
            table = self.rows_of(queries, numbers)
            own = queries.positions[numbers] if isinstance(queries, AtPositions) else self._own(table)
            block = self._block(table, own, everything)
            if constraint is not None:
                block[constraint.excludes(numbers, everything, block)] = np.inf
            place = min(spec.k, len(everything) - 1)
            limits = np.partition(block, place, axis=1)[:, place, None] * (1 + TIE)
            owners, positions = np.nonzero((block <= limits) & (block < np.inf))
            copies = self.distinct.counts[positions] - (spec.skip_copy & (positions == own[owners]))
            found = Neighborhoods.from_edges(numbers, owners, positions, block[owners, positions], copies)
            return found.narrowed(spec.k, spec.ties)

        grain = 1 + _CELLS_AT_ONCE // len(self.rows)
        return in_parts(lists, len(queries), spec.k, len(everything), self.threads, grain, grain)


class ListSearcher(Searcher):
    """Rows that list each other at distance 0 are copies, and pool their lists."""

    knows_every_distance = False
    _for_piles = False

    def arrange(self) -> DistinctRows:
        rows = self._lists(self.rows)
        owners, self._largest = rows.owners(), float(rows.values.max(initial=0))
        _require_distances(rows.values, self._largest)
        _require_square(rows.shape, rows.values[owners == rows.columns], self._largest)
        zeros = np.flatnonzero(rows.values <= 0)
        touching = coo_array((np.ones(len(zeros)), (owners[zeros], rows.columns[zeros])), shape=rows.shape)
        distinct = DistinctRows.from_labels(connected_components(touching, directed=False)[1], self.threads)
        own = np.arange(len(distinct))
        sources, targets = (np.append(own, distinct.position[ends]) for ends in (owners, rows.columns))
        self._graph = _shortest_edges(len(own), sources, targets, np.append(np.zeros(len(own)), rows.values))
        return distinct

    @staticmethod
    def _lists(table: Array | SparseRows) -> SparseRows:
        if isinstance(table, SparseRows):
            return table
        count, width = table.shape
        columns = np.tile(np.arange(width, dtype=np.uint32), count)
        return SparseRows(np.arange(count + 1) * width, columns, table.astype(np.float64).ravel(), width)

    @staticmethod
    def _keys(rows: SparseRows) -> list[bytes]:
        ends = rows.offsets.tolist()
        return [_digest(rows.columns[a:b], rows.values[a:b]) for a, b in pairwise(ends)]

    @cached_property
    def _positions(self) -> dict[bytes, int]:
        return dict(zip(self._keys(self._lists(self.rows)), self.distinct.position.tolist(), strict=True))

    @property
    def magnitude(self) -> float:
        return self._largest

    def without_copies(self) -> Self:
        """A pile's own lists may hold nothing but copies, so its spacing also goes by the rows that list it."""
        once, graph = super().without_copies(), self._graph
        ends = graph.per_edge(graph.queries), graph.positions
        both_ways = np.append(*ends), np.append(*ends[::-1]), np.tile(graph.distances, 2)
        once._graph, once._for_piles = _shortest_edges(len(graph.queries), *both_ways), True
        return once

    def scores(self, queries: Queries, spec: SearchSpec) -> Array:
        scores = super().scores(queries, spec)
        if self._for_piles and len(apart := self._graph.distances[self._graph.distances > 0]):
            scores[scores == 0] = np.median(apart)  # no list joins such a pile to the other rows
        return scores

    def _edges_at(self, positions: Array) -> tuple[Array, Array, Array]:
        graph = self._graph
        edges = ranges(graph.offsets[positions], graph.offsets[positions + 1])
        lengths = graph.offsets[positions + 1] - graph.offsets[positions]
        return np.repeat(np.arange(len(positions)), lengths), graph.positions[edges], graph.distances[edges]

    def _found(self, queries: Queries, numbers: Array, skip_copy: bool) -> Neighborhoods:
        if isinstance(queries, AtPositions):
            return _shortest_edges(len(numbers), *self._edges_at(queries.positions[numbers]))
        rows = self._lists(self.rows_of(queries, numbers))
        _require_distances(rows.values, self._largest)
        edges = rows.owners(), self.distinct.position[rows.columns], rows.values
        if skip_copy:
            own = np.array([self._positions.get(key, -1) for key in self._keys(rows)], np.int64)
            known = np.flatnonzero(own >= 0)
            owners, *pooled = self._edges_at(own[known])
            edges = tuple(map(np.append, edges, (known[owners], *pooled), strict=True))  # type: ignore[assignment]
        return _shortest_edges(len(numbers), *edges)

    def search(self, queries: Queries, spec: SearchSpec, constraint: Constraint | None = None) -> list[Neighborhoods]:
        assert constraint is None

        def lists(numbers: Array) -> Neighborhoods:
            found = self._found(queries, numbers, spec.skip_copy)
            copies, nearest = self.distinct.counts[found.positions], found.offsets[:-1][found.lengths > 0]
            copies[nearest] -= spec.skip_copy & (found.distances[nearest] == 0)
            found = found._replace(queries=numbers, copies=copies).keeping(copies > 0)
            if not self._for_piles and (sizes := found.sizes()).min() < spec.k:
                row = numbers[sizes.argmin()]
                raise RowError(
                    int(self.distinct.first[queries.positions[row]] if isinstance(queries, AtPositions) else row),
                    f"has only {sizes.min()} neighbours in the graph"
                    + " besides itself" * spec.skip_copy
                    + f", and {spec.k} are needed. Give longer lists, or a smaller `n_neighbors`",
                )
            return found.narrowed(spec.k, spec.ties)

        return in_parts(lists, len(queries), 1, len(self.distinct), self.threads, 4096, 4096)


def _shortest_edges(count: int, owners: Array, positions: Array, distances: Array) -> Neighborhoods:
    """Lists with one edge from each owner to each position."""
    pairs = owners.astype(np.int64) << 32 | positions
    order = np.lexsort((distances, pairs))
    kept = order[np.diff(pairs[order], prepend=-1) > 0]
    edges = owners[kept], positions[kept], np.maximum(distances[kept], 0), np.ones(len(kept), np.int32)
    return Neighborhoods.from_edges(np.arange(count), *edges)
