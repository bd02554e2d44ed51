"""Collapsing the copies of a row into one counted row."""

import numpy as np

from farflung._util.arrays import Array
from farflung._util.jit import inline
from farflung.search.kernels.rows import KernelRows, are_copies, stored_values
from farflung.search.kernels.simd import DOUBLES, load, reinterpret, repeat, signed, total, unsigned

_MIXERS = np.random.default_rng(0).integers(1 << 62, size=DOUBLES) * 2 + 1
_FREE = np.uint32(0xFFFFFFFF)


def hash_table(rows: int) -> Array:
    """Scratch space for `drop_copies` on up to `rows` rows."""
    return np.empty((8 * rows + 8, 2), np.uint32)


@inline
def _hash(rows: KernelRows, row: int) -> int:
    mixed = repeat(np.int64(0), DOUBLES)
    for column in range(0, rows.width, DOUBLES):
        # Adding 0 turns -0.0 into 0.0. Folding brings the bits of whole numbers, which are all high, down.
        words = reinterpret(stored_values(rows, row, column) + 0.0, np.int64)
        mixed = (mixed + words) * load(_MIXERS, (0,), DOUBLES)
        mixed += mixed >> 32
    return unsigned(total(mixed)) * unsigned(0x9E3779B97F4A7C15)


@inline
def drop_copies(rows: KernelRows, order: Array, table: Array, tally: Array) -> int:
    """Move the first of each set of equal rows to the front of `order`, and return how many there are.

    `tally`, zero at first, gets the number of later copies for a first row, and -1 - first for a later copy.
    """
    slots = 4
    while slots < 4 * len(order):
        slots *= 2
    for slot in range(slots):
        table[slot, 0] = _FREE
    kept = 0
    for row in order:
        code = _hash(rows, row)
        check = np.uint32(code >> unsigned(8))
        slot = signed(code >> unsigned(32)) & (slots - 1)
        while table[slot, 0] != _FREE:
            first = table[slot, 0]
            if table[slot, 1] == check and are_copies(rows, row, rows, first):
                tally[first] += 1
                tally[row] = -1 - first
                break
            slot = (slot + 1) & (slots - 1)
        else:
            table[slot, 0], table[slot, 1] = row, check
            order[kept] = row
            kept += 1
    return kept
