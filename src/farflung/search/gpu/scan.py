"""The device's share: products of queries with points, a block at a time, and what is picked from them.

Within a pass over points that the device holds, nothing waits for it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from farflung._util.arrays import Array
from farflung.search.gpu.bound import Bound, lowest_products
from farflung.search.gpu.device import download, multiply
from farflung.search.gpu.points import Points, Rows, as_slice
from farflung.search.queries import WITHIN_RADIUS, Constraint

_GROUP = 16
_MOST_PRODUCTS = 1 << 30  # in a block: its places fit an int32
_BLOCK_QUERIES = 2048  # with so many, multiplying takes longer than reading the points
_COPIES_OF_A_BLOCK = 8  # what masks and picking may take, with room to spare

# A batch is the queries of one pass. Points that must be made anew for each need a long one to repay that.
_BATCH, _LONG_BATCH = 1 << 14, 1 << 17
_MOST_PROPOSALS = 1 << 23
_BYTES_A_PROPOSAL = 64


@dataclass
class Asking:
    """Some queries."""

    rows: Rows
    numbers: Array  # among those that the caller gave
    columns: Array | None  # if they are among the points

    def __len__(self) -> int:
        return len(self.numbers)

    def only(self, some: Array | slice) -> Asking:
        return Asking(self.rows.only(some), self.numbers[some], None if self.columns is None else self.columns[some])


class _Batch(NamedTuple):
    points: Tensor
    lengths: Tensor
    keys: Tensor | None


def largest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each row's `count` largest values and their places, in any order.

    They lie in the groups with the largest maxima, which one quick pass finds. Groups are strided, so that
    neighbouring threads read neighbouring values.
    """
    width = values.shape[1]
    if width % _GROUP or width < 4 * _GROUP * count:
        return values.topk(min(count, width), dim=1, sorted=False)
    groups = values.view(len(values), _GROUP, -1)
    best = largest(groups.amax(dim=1), count)[1]
    members = groups.gather(2, best[:, None].expand(-1, _GROUP, -1))
    top, places = members.flatten(1).topk(count, dim=1, sorted=False)
    return top, places // count * (width // _GROUP) + best.gather(1, places % count)


class Scan:
    """Passes over some points, in `free` bytes. A pair that the constraint surely rules out has no product."""

    def __init__(self, points: Points, free: int, constraint: Constraint | None = None) -> None:
        self.points, self.free, self._frame, self._upload = points, free, points.frame, points.frame.device.upload
        self._keys = self._query_keys = self._floors = None
        if constraint is not None and constraint.kind == WITHIN_RADIUS:
            self._floors = self._lowest(self._frame.bound, points.lengths, constraint.keys[points.positions])
        elif constraint is not None:
            self._keys, self._query_keys = self._upload(constraint.keys[points.positions]), constraint.query_keys

    def _lowest(self, bound: Bound, lengths: Array, distances: Array) -> Tensor:
        """Rounding keeps order, so a product that reaches one of these still does when it has the same type."""
        floors = np.empty(len(lengths))
        lowest_products(bound, lengths, distances, floors)
        return self._upload(np.maximum(floors, torch.finfo(self._frame.kind).min)).to(self._frame.kind)

    def batches(self, count: int, room: int = 1, most: int = _LONG_BATCH) -> list[slice]:
        proposals = min(_MOST_PROPOSALS, self.free // 8 // _BYTES_A_PROPOSAL)
        most = min(most, _LONG_BATCH if self.points.held is None else _BATCH)
        size = max(1, min(most, proposals // room, self.free // 8 // self._frame.row_bytes))
        return [slice(start, start + size) for start in range(0, count, size)]

    def _batch(self, asking: Asking) -> _Batch:
        keys = None if self._query_keys is None else self._upload(self._query_keys[asking.numbers])
        if asking.columns is None or self.points.held is None:
            points = self._frame.points(asking.rows, self.free)
        else:
            points = self.points.held[self._upload(asking.columns.astype(np.int64))]
        lengths = self._frame.lengths(points)
        return _Batch(self._frame.as_queries(points), lengths, keys)

    def _blocks(self, batch: _Batch, columns: range, edges: list[int]) -> Iterator[tuple[slice, range, Tensor]]:
        """Queries, columns and their products. No block has queries from both sides of one of the `edges`."""
        most = max(1, min(_MOST_PRODUCTS, self.free // _COPIES_OF_A_BLOCK // 2 // self._frame.kind.itemsize))
        queries = min(len(batch.points), _BLOCK_QUERIES, math.isqrt(most))
        for some, tile in self.points.tiles(columns, most // queries, self.free):
            step = max(1, most // len(tile))
            for first, last in zip([0, *edges], [*edges, len(batch.points)], strict=True):
                for start in range(first, last, step):
                    block = slice(start, min(start + step, last))
                    products = multiply(batch.points[block], tile)
                    products[:, len(some) :] = -math.inf
                    real = products[:, : len(some)]
                    if self._floors is not None:
                        real.masked_fill_(real < self._floors[as_slice(some)], -math.inf)
                    if self._keys is not None and batch.keys is not None:
                        real.masked_fill_(self._keys[as_slice(some)] <= batch.keys[block, None], -math.inf)
                    yield block, some, products

    def nearest(self, asking: Asking, room: int, columns: range) -> tuple[Tensor, Tensor, Tensor]:
        """The queries' lengths, and each one's highest products among some columns, in order, with their columns."""
        batch, place = self._batch(asking), self._frame.device.place
        shape = len(asking), min(room, len(columns))
        best = torch.full(shape, -math.inf, dtype=self._frame.kind, device=place)
        found = torch.zeros(shape, dtype=torch.int64, device=place)
        for block, some, products in self._blocks(batch, columns, []):
            top, places = largest(products, shape[1])
            places = places * some.step + some.start
            if some.start > columns.start or top.shape[1] < shape[1]:
                top, kept = torch.cat([best[block], top], dim=1).topk(shape[1], dim=1, sorted=False)
                places = torch.cat([found[block], places], dim=1).gather(1, kept)
            best[block], found[block] = top, places
        best, order = best.sort(dim=1, descending=True)
        return batch.lengths, best.double(), found.gather(1, order).int()

    def _within(self, asking: Asking, distances: Array, edges: list[int]) -> Iterator[tuple[slice, range, Tensor]]:
        """Blocks with 1 for each row that may lie within its query's distance, and 0 for the others."""
        batch = self._batch(asking)
        floors = self._lowest(self.points.bound, download(batch.lengths), distances)
        for block, some, products in self._blocks(batch, range(len(self.points)), edges):
            yield block, some, products.ge_(floors[block, None])

    def survey(self, asking: Asking, distances: Array) -> tuple[Array, Array]:
        """About how many rows may lie within each query's distance, and the first column that may."""
        counts, firsts = np.empty(len(asking)), np.empty(len(asking), np.int64)
        for some in self.batches(len(asking)):
            count, first = (self._upload(np.zeros_like(values[some])) for values in (counts, firsts))
            for block, columns, marks in self._within(asking.only(some), distances[some], []):
                first[block] = torch.where(count[block] > 0, first[block], marks.argmax(dim=1) + columns.start)
                count[block] += marks.sum(dim=1, dtype=torch.float32)
            counts[some], firsts[some] = download(count), download(first)
        return counts, firsts

    def around(self, asking: Asking, distances: Array, crowds: Array) -> list[Array]:
        """For each crowd, the columns that may lie within the distance of any of its queries. `crowds` is rising."""
        found: list[list[Array]] = [[] for _ in range(crowds[-1] + 1)]
        for some in self.batches(len(asking)):
            edges = (1 + np.flatnonzero(np.diff(crowds[some]))).tolist()
            for block, columns, marks in self._within(asking.only(some), distances[some], edges):
                pieces = found[crowds[some][block.start]]
                pieces.append(download(marks.amax(dim=0).nonzero()[:, 0]) + columns.start)
                if len(pieces) > _GROUP:  # a crowd's blocks mostly repeat each other
                    pieces[:] = [np.unique(np.concatenate(pieces))]
        return [np.unique(np.concatenate(pieces)) for pieces in found]
