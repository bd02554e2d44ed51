"""Which rows of a table are copies of each other. Copies become a count, so that they cost one search."""

import copy
from functools import cached_property

import numpy as np

from farflung._util.arrays import Array, made_in_pieces
from farflung._util.threads import in_chunks
from farflung.search.kernels.rows import as_kernel_rows
from farflung.search.kernels.simd import FLOATS
lazy from farflung.search.tree.build import grow_tree


class DistinctRows:
    """The distinct rows of a table, each at a *position*, with its number of copies. It holds no coordinates."""

    def __init__(self, first: Array, tally: Array, threads: int = 1) -> None:
        """`first` has each position's first row of the table, and `tally` is as `drop_copies` leaves it."""
        self.first, self._tally, self.threads, self.n_rows = first, tally, threads, len(tally)
        self.counts = _ones(len(first), threads)
        if len(first) < self.n_rows:
            self.counts += tally.take(first)

    @staticmethod
    def from_labels(labels: Array, threads: int = 1) -> DistinctRows:
        """From a label for each row, which only its copies share. The positions follow the labels' order."""
        _, first, position, counts = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
        tally = (-1 - first[position]).astype(np.int32)
        tally[first] = counts - 1
        return DistinctRows(first.astype(np.uint32), tally, threads)

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def position(self) -> Array:
        """The position of each row of the table."""
        position = np.empty(self.n_rows, np.int32)
        in_chunks(
            lambda a, b: position.put(self.first[a:b], np.arange(a, b, dtype=np.int32)),
            len(self),
            self.threads,
            1 << 15,
        )
        if len(self) < self.n_rows:
            later = np.flatnonzero(self._tally < 0)
            position[later] = position[-1 - self._tally[later]]
        return position

    def by_row(self, values: Array) -> Array:
        """From a value for each position to one for each row of the table."""
        by_row, position = np.empty(self.n_rows, values.dtype), self.position
        in_chunks(
            lambda a, b: values.take(position[a:b], out=by_row[a:b], mode="clip"), self.n_rows, self.threads, 1 << 15
        )
        return by_row

    def rows_at(self, positions: Array, most: Array | None = None) -> tuple[Array, Array]:
        """The rows of the table at some distinct positions (the first `most` of each), rising, and whose each is."""
        wanted = self.counts[positions] if most is None else most
        if (wanted == 1).all():
            owners: Array = np.argsort(self.first[positions])
            return self.first[positions[owners]].astype(np.int64), owners
        owner_at = np.full(len(self), -1, np.int32)
        owner_at[positions] = np.arange(len(positions))
        rows = np.flatnonzero(owner_at[self.position] >= 0)
        owners = owner_at[self.position[rows]]
        if most is not None:
            grouped = np.argsort(owners, kind="stable")
            counts = self.counts[positions]
            kept = np.sort(grouped[np.arange(len(rows)) < np.repeat(counts.cumsum() - counts + most, counts)])
            rows, owners = rows[kept], owners[kept]
        return rows, owners

    def counted_once(self) -> DistinctRows:
        """The same positions, as if no row had a copy."""
        once = copy.copy(self)
        once.counts = _ones(len(self), self.threads)
        return once


def distinct_rows(rows: Array, threads: int) -> DistinctRows:
    """A tree collapses the copies, and its order puts similar rows side by side under most metrics."""
    tree = grow_tree(as_kernel_rows(rows), 64, threads)
    return DistinctRows(tree.first, tree.tally, threads)


def _ones(count: int, threads: int) -> Array:
    """Kernels load whole vectors of counts."""
    return made_in_pieces((count + FLOATS,), np.int32, lambda piece, _: piece.fill(1), threads)[:count]
