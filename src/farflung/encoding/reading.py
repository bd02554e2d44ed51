"""Reading the cells of many columns on all cores."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from farflung._util.errors import rows_from
from farflung._util.side_by_side import side_by_side
from farflung.encoding.columns import Column, Read
from farflung.encoding.wholes import Vector
from farflung.io.cells import Spelling

_ROWS_A_PIECE = 1 << 14  # for fewer, the time in Python, on one core, would outweigh that in polars


def threads_for(rows: int, threads: int) -> int:
    """How many to share out the columns of a table among."""
    return threads if rows >= _ROWS_A_PIECE else 1


def read_columns(pairs: list[tuple[Column, pl.Series]], spelling: Spelling, threads: int) -> Iterator[Read]:
    """Each column's values in turn. Text is read in pieces, as a column of dates may outlast all others."""
    if threads == 1:
        return (column.read(own, spelling) for column, own in pairs)

    def read(task: tuple[Column, pl.Series, int, int]) -> Read:
        column, own, start, stop = task
        with rows_from(start):
            return column.read(own[start:stop], spelling)

    counts = [
        1 if own.dtype != pl.String or isinstance(column, Vector) else min(max(len(own) // _ROWS_A_PIECE, 1), threads)
        for column, own in pairs
    ]
    tasks = [
        (column, own, len(own) * piece // count, len(own) * (piece + 1) // count)
        for (column, own), count in zip(pairs, counts, strict=True)
        for piece in range(count)
    ]
    pieces = side_by_side(read, tasks, threads)
    return (_joined([next(pieces) for _ in range(count)]) for count in counts)


def _joined(pieces: list[Read]) -> Read:
    if len(pieces) == 1:
        return pieces[0]
    unreadable = [np.zeros(len(values), bool) if some is None else some for values, some in pieces]
    return Read(np.concatenate([piece.values for piece in pieces]), np.concatenate(unreadable))
