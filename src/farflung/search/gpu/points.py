"""Rows as the device holds them. `bound.py` says what a point is."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from farflung._util.arrays import Array, evenly_spaced
from farflung.search.gpu.bound import HIGHEST_EXPONENT, Precision, bound_for
from farflung.search.gpu.device import Device, download
from farflung.search.kernels.rows import KernelRows

# A block's columns come in multiples of this, so that they can be grouped twice.
WHOLE_GROUPS = 256

_ALIGNED_COLUMNS = 16  # tensor cores need aligned rows
_SAMPLE = 256
_MOST_CELLS_AT_ONCE = 1 << 24
_BYTES_A_CELL = 48  # while it becomes a coordinate


class Rows(NamedTuple):
    """Some rows of a table on the host."""

    table: Array
    for_kernels: KernelRows
    numbers: Array

    def only(self, some: Array | slice) -> Rows:
        return self._replace(numbers=self.numbers[some])

    def sample(self) -> Array:
        """Coordinates, which under cosine have length 1."""
        numbers, factors = self.numbers[evenly_spaced(len(self.numbers), _SAMPLE)], self.for_kernels.factors
        return self.table[numbers].astype(np.float64) * (factors[numbers, None] if len(factors) else 1)


class Frame:
    """A centre and a scale that suit some queries and rows. Any would be right, but would leave more in doubt."""

    def __init__(self, device: Device, precision: Precision, metric: int, threads: int, *samples: Array) -> None:
        """The centre is that of the first sample."""
        self.device, self.threads, self.kind = device, threads, getattr(torch, precision.name)
        centre = np.partition(samples[0], len(samples[0]) // 2, axis=0)[len(samples[0]) // 2]
        self._centre, self.width = device.upload(centre), len(centre)
        self.columns = rounded_up(self.width + 4, _ALIGNED_COLUMNS)
        self.row_bytes = self.columns * self.kind.itemsize
        self.bound = bound_for(precision, metric, self.width, _scale(np.vstack(samples) - centre, precision))

    def points(self, rows: Rows, free: int, spare: int = 0) -> Tensor:
        """The rows' points, and after them some `spare` rows of zeros."""
        count, width = len(rows.numbers), self.width
        points = torch.zeros((count + spare, self.columns), dtype=self.kind, device=self.device.place)
        step = max(1, min(_MOST_CELLS_AT_ONCE, free // 4 // _BYTES_A_CELL) // width)
        for start in range(0, count, step):
            some = slice(start, min(start + step, count))
            cells = self.device.upload_rows(rows.table, rows.numbers[some], self.threads).double()
            if len(factors := rows.for_kernels.factors):  # as the kernels do it, so that both see the same rows
                cells *= self.device.upload(factors[rows.numbers[some], None])
            points[some, :width] = coordinates = self._rounded(self._in_the_ball(cells))
            square = coordinates.double().square().sum(dim=1) / -2
            points[some, width] = high = self._rounded(square)
            points[some, width + 1] = self._rounded(square - high)
        points[:count, width + 2 : width + 4] = 1
        return points

    def _in_the_ball(self, cells: Tensor) -> Tensor:
        """Clamping first keeps the length finite, and moves no two points apart either."""
        radius = self.bound.radius
        cells = cells.sub_(self._centre).mul_(self.bound.scale).clamp_(-radius, radius)
        return cells.div_((torch.linalg.vector_norm(cells, dim=1, keepdim=True) / radius).clamp_(min=1))

    def _rounded(self, values: Tensor) -> Tensor:
        return values.masked_fill(values.abs() < self.bound.least, 0).to(self.kind)

    def as_queries(self, points: Tensor) -> Tensor:
        """Change points in place, so that each side's square meets the other side's ones."""
        extras = points[:, self.width : self.width + 4]
        extras.copy_(extras.roll(2, dims=1))
        return points

    def lengths(self, points: Tensor) -> Tensor:
        """Never too short, though the squares have been rounded."""
        squares = points[:, self.width : self.width + 2].double().sum(dim=1) * -2
        return (squares * (1 + self.bound.adding) + 4 * self.bound.least).sqrt()


def _scale(gaps: Array, precision: Precision) -> float:
    """The power of two that leaves room in the ball for rows well beyond the sample's, unless those are wild."""
    largest = np.abs(gaps).max(axis=1)
    gaps, largest = gaps[largest > 0], largest[largest > 0]
    if not len(gaps):
        return 1.0
    exponents = np.log2(largest) + np.log2(np.square(gaps / largest[:, None]).sum(axis=1)) / 2
    reach = min(exponents.max() + 2, np.median(exponents) + math.log2(precision.headroom))
    return 2.0 ** min(math.floor(math.log2(precision.radius) - reach), HIGHEST_EXPONENT)


class Points:
    """The points of some positions. They stay on the device if they fit, and are otherwise made anew for each pass."""

    def __init__(self, frame: Frame, rows: Rows, positions: Array, free: int) -> None:
        self.frame, self.rows, self.positions = frame, rows, positions
        fits = rounded_up(len(self), WHOLE_GROUPS) * frame.row_bytes <= 0.4 * free  # reordering takes as much again
        self.held = frame.points(rows, free, -len(self) % WHOLE_GROUPS) if fits else None
        tiles = self.tiles(range(len(self)), len(self), free)
        self.lengths = download(torch.cat([frame.lengths(tile[: len(columns)]) for columns, tile in tiles]))
        self.bound = frame.bound._replace(longest=float(self.lengths.max()))

    def __len__(self) -> int:
        return len(self.positions)

    def reorder(self, order: Array) -> None:
        """Give the positions to the held rows in another order."""
        assert self.held is not None
        self.rows, self.lengths = self.rows.only(order), self.lengths[order]
        self.held = self.held[self.frame.device.upload(np.append(order, np.arange(len(self), len(self.held))))]

    def tiles(self, columns: range, most: int, free: int) -> Iterator[tuple[range, Tensor]]:
        """Some columns in tiles of about `most`, each with its points and then any others, up to a round number."""
        if self.held is None:
            most = min(most, free // 8 // self.frame.row_bytes)
        most = rounded_up(max(most, 1), WHOLE_GROUPS)
        for start in range(0, len(columns), most):
            some = columns[start : start + most]
            spare = -len(some) % WHOLE_GROUPS
            if self.held is None:
                yield some, self.frame.points(self.rows.only(as_slice(some)), free, spare)
                continue
            tile = self.held[some.start :: some.step][: len(some) + spare]
            missing = len(some) + spare - len(tile)
            yield some, torch.nn.functional.pad(tile, (0, 0, 0, missing)) if missing else tile


def as_slice(numbers: range) -> slice:
    return slice(numbers.start, numbers.stop, numbers.step)


def rounded_up(count: int, unit: int) -> int:
    return count + -count % unit
