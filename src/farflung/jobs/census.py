"""Some rows from every group of a table that is too large to plan from whole. A sample would miss small groups."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from farflung.encoding.columns import Column, Number
from farflung.encoding.learned.groups import MOST_MEMBERS
from farflung.io.cells import Spelling
from farflung.io.source import compact

_LOT = "\0lot"
_ROWS_BETWEEN_THINNINGS = 3_000_000


def _thinned(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return rows.filter(pl.col(_LOT).rank("ordinal").over(keys) <= MOST_MEMBERS)


def counted(columns: list[Column], spelling: Spelling, cells: pl.DataFrame, start: int) -> pl.DataFrame:
    """A batch's keys as text and its numbers, with a lot for each row that no batch or partition has a part in."""
    keys = [cells[column.name].cast(pl.String) for column in columns if column.role == "group"]
    numbers = [pl.Series(c.name, c.read(cells[c.name], spelling).values) for c in columns if isinstance(c, Number)]
    lots = np.arange(start, start + len(cells), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return compact(pl.DataFrame([*keys, *numbers, pl.Series(_LOT, lots)]))


def census(batches: Iterable[pl.DataFrame], keys: list[str]) -> pl.DataFrame:
    """Of each group, the rows with the lowest lots."""
    held, most = list[pl.DataFrame](), _ROWS_BETWEEN_THINNINGS
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) > most:
            held = [compact(_thinned(pl.concat(held), keys))]
            most = max(most, 2 * len(held[0]))
    return _thinned(pl.concat(held), keys).drop(_LOT)
