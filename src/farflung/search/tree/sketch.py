"""A wide table's coordinates along its main axes, for the tree to cut by.

No single column of an embedding says much, so cuts across columns scatter a row's neighbours over all the leaves. A
sketch only steers: boxes and distances are those of the rows themselves.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned, evenly_spaced
from farflung._util.jit import inline, kernel
from farflung._util.threads import in_chunks
from farflung.search.kernels.rows import KernelRows, as_kernel_rows, coordinates, grain_for
from farflung.search.kernels.simd import (
    DOUBLES,
    FLOATS,
    Vec,
    convert,
    higher_of,
    load,
    lower_of,
    repeat,
    store,
    unsigned,
)
from farflung.search.tolerances import FLOAT64_UNDERFLOW
from farflung.search.tree.boxes import padded

_FEWEST_COLUMNS, _FEWEST_ROWS = 24, 8192
_SAMPLE = 256
_ROUNDS = 2  # of the power method
_LEAST_GAIN = 1.25  # in spread, of the first axis over the widest column
_LARGEST = 1e30  # so that no sum overflows
_WILD = 30  # times the usual gap


class Axes(NamedTuple):
    centre: Array
    scale: float
    directions: Array  # [column, axis]

    @staticmethod
    def along(directions: Array, centre: Array | float = 0.0, scale: float = 1.0) -> Axes:
        width = len(directions)
        axes = Axes(np.zeros(padded(width)), scale, aligned((padded(width), FLOATS), np.float32))
        axes.centre[:width], axes.directions[:width] = centre, directions
        return axes

    def sketch(self, rows: KernelRows, chosen: Array | None = None, threads: int = 1) -> Array:
        chosen = np.arange(len(rows.data), dtype=np.uint32) if chosen is None else chosen
        sketch = np.empty((len(chosen), FLOATS), np.float32)

        def job(start: int, stop: int) -> None:
            _project(self, rows, chosen[start:stop], np.empty(len(self.centre), np.float32), sketch[start:stop])

        in_chunks(job, len(chosen), threads, grain_for(rows))
        return sketch


def main_axes(table: Array, rows: KernelRows) -> Axes | None:
    """None where cuts across columns do as well. Those keep the boxes tight."""
    if rows.width < _FEWEST_COLUMNS or len(table) < _FEWEST_ROWS:
        return None
    chosen = evenly_spaced(len(table), _SAMPLE)
    sample = table[chosen] * rows.factors[chosen, None] if len(rows.factors) else table[chosen].astype(np.float64)
    centre = np.sort(sample[:: _SAMPLE // 32], axis=0)[16]
    sample -= centre
    sizes = np.abs(sample[:: _SAMPLE // 32]).ravel()
    if not (usual := np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) > FLOAT64_UNDERFLOW:
        return None  # most cells repeat their column's value, as in one-hot columns, which cut cleanly
    gaps = (np.clip(sample, -_WILD * usual, _WILD * usual) / usual).astype(np.float32)
    gaps -= gaps.mean(axis=0)
    # Products by the kernel, since the threads of BLAS would spin on through the search.
    across, down = as_kernel_rows(gaps[::2].copy()), as_kernel_rows(gaps[::2].T.copy())
    directions = gaps[: 2 * FLOATS : 2].T
    for _ in range(_ROUNDS):
        directions = _orthonormal(Axes.along(Axes.along(directions).sketch(across)).sketch(down))
    unseen = Axes.along(directions).sketch(as_kernel_rows(gaps[1::2].copy()))
    if not np.abs(unseen).mean(axis=0).max() > _LEAST_GAIN * np.abs(gaps).mean(axis=0).max():
        return None
    return Axes.along(directions, centre, float(1 / usual))


def _orthonormal(columns: Array) -> Array:
    axes = columns.T.astype(np.float64)
    for number, axis in enumerate(axes):
        axis -= (axes[:number] @ axis) @ axes[:number]
        axis /= np.sqrt(axis @ axis) or 1
    return axes.T


@inline
def _term(axes: Axes, gaps: Array, column: int) -> Vec:
    return load(axes.directions, (column, 0), FLOATS) * gaps[unsigned(column)]


@kernel
def _project(axes: Axes, rows: KernelRows, chosen: Array, gaps: Array, sketch: Array) -> None:
    for number in range(len(chosen)):
        for column in range(0, rows.width, DOUBLES):
            values = (coordinates(rows, chosen[number], column) - load(axes.centre, (column,), DOUBLES)) * axes.scale
            store(gaps, (column,), convert(lower_of(higher_of(values, -_LARGEST), _LARGEST), np.float32))
        a = b = c = d = repeat(np.float32(0), FLOATS)
        for four in range(len(gaps) >> 2):
            a += _term(axes, gaps, 4 * four)
            b += _term(axes, gaps, 4 * four + 1)
            c += _term(axes, gaps, 4 * four + 2)
            d += _term(axes, gaps, 4 * four + 3)
        store(sketch, (number, 0), (a + b) + (c + d))
