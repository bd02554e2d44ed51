"""A table's cells as the page needs them: as they were read, as they are shown, and as values."""

import math

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.encoding.columns import Column, Number
from farflung.encoding.plan import Plan
from farflung.io.cells import Spelling, find_name
from farflung.io.numbers import BOUND
from farflung.report.text import shown


def columns_of(plan: Plan, cells: pl.DataFrame) -> list[Column]:
    """The plan's column for each of the table's. New rows may spell a name otherwise, or have more columns."""
    known = {cells.name: column for column, cells in zip(plan.compared, plan.select(cells), strict=True)}
    if not known.keys() <= set(cells.columns):  # matched by position
        planned = plan.compared if len(plan.compared) == cells.width else plan.columns
        known = dict(zip(cells.columns, planned, strict=True))
    return [known.get(name) or Column(name, "ignored") for name in cells.columns]


def id_place(plan: Plan, cells: pl.DataFrame) -> int | None:
    name = None if plan.id is None else find_name(plan.id, cells.columns)
    return None if name is None else cells.columns.index(name)


def as_read(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).fill_null("")


def values_of(column: Column, cells: pl.Series) -> Array:
    """A number, a level's place, an instant or a vector's length for each cell."""
    spelling = Spelling(decimal="comma" if getattr(column, "decimal", "") == "comma" else "point")
    values = column.read(cells, spelling).values.astype(np.float64)
    return np.linalg.norm(values, axis=1) if values.ndim == 2 else values


def as_shown(column: Column, cells: pl.Series) -> list[str]:
    """Numbers are written as in the reasons. Whatever else a cell says, such as "<0.01" or "n/a", stays."""
    text = as_read(cells)
    if cells.dtype == pl.Datetime:
        text = text.str.replace(r"\.0+\b", "")
    if not isinstance(column, Number) or cells.dtype == pl.Boolean:
        return list(map(shown, text))
    values = np.where(text.str.contains(BOUND).to_numpy(), np.nan, values_of(column, cells))
    written = {value: column.show(value) for value in np.unique(values[np.isfinite(values)]).tolist()}
    return [
        written[value] if math.isfinite(value) else shown(cell)
        for value, cell in zip(values.tolist(), text, strict=True)
    ]
