"""What the kernel finds out about each cell, and the room that it works in."""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.encoding.learned.layout import CHECKS, FOREST_INPUTS, TREES

# A block of rows goes through one forest after another. These keep its notes in the processor's cache.
_ROWS_A_BLOCK, _CELLS_A_BLOCK = 128, 2048


class Notes(NamedTuple):
    surprises: Array  # by row, feature and check; NaN where a check has nothing to say
    expected: Array  # by row and feature: the value by the formula, by the forest (or NaN), and the usual one
    measured: Array  # by row, feature and measure, and last as its own checks see it
    ranks: Array  # by row and feature; a level stands for itself
    is_new: Array  # by row and feature: whether the value is unlike any that a forest was grown on
    hashes: Array


# One cell's notes. The kernel compiles sooner for records than for an array of each.
CELL = np.dtype(
    [
        ("surprises", np.float64, CHECKS),
        ("expected", np.float64, 3),
        ("measured", np.float64, 3),
        ("rank", np.float32),
        ("is_new", np.bool_),
    ],
    align=True,
)

_STATE = np.dtype(
    [
        ("group", np.int64),
        ("fold", np.int32),
        ("is_later", np.bool_),  # than any row that forests were grown on
        ("has_leaves", np.bool_),  # in the forest at hand
        ("inputs", np.float32, FOREST_INPUTS + 1),
        ("leaves", np.uint32, TREES),
        ("votes", np.float32, TREES),
    ],
    align=True,
)


class Scratch(NamedTuple):
    cells: Array  # for every row if the notes are wanted, and else for one block's
    hashes: Array  # likewise
    states: Array  # for each row of a block
    moving: Array  # those that have not reached their leaves


def scratch_for(rows: int, features: int) -> Scratch:
    size = max(min(rows, _ROWS_A_BLOCK, _CELLS_A_BLOCK // features), 1)
    cells, hashes = np.empty((size, features), CELL), np.empty(size, np.uint64)
    return Scratch(cells, hashes, np.empty(size, _STATE), np.empty(size, np.uint32))
