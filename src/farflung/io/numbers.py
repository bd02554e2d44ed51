"""Numbers as people write them: 1,234.5 or 1.234,5, with signs of currency, percent and units."""

import math
import re
from typing import NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.io.cells import tidy_text

BOUND = r"[<>≤≥]=?\s*"  # a value beyond what an instrument can tell counts as that limit
SPAN = "h:m:s"  # the unit of lengths of time, which are read as seconds

_DECORATION = r"(?:r|us|a|c)\$|[\p{Sc}%]|\b(?:usd|eur|gbp|chf|jpy|cad|aud|inr|kr|zł)\b"
_GRAMMAR = r"^[+-]?(?:(?:[1-9]\d{{0,2}}(?:{group}\d\d)*(?:{group}\d{{3}})+|\d+)(?:{mark}\d*)?|{mark}\d+)(?:e[+-]?\d+)?$"
_MARKS = {"point": (r"[, '’]", r"\."), "comma": (r"[. '’]", ",")}
_CLOCKED = (
    r"^(?:(-?[0-9]+) days?,? \+?)?(?:([0-9]+):)?([0-9]+):([0-5][0-9](?:\.[0-9]+)?)$"  # days as pandas writes them
)
_UNIT = r"^[^\pL]*\d\s*([\pL°][\pL°/]{0,7}[23]?)$"


class Readings(NamedTuple):
    """Each cell as a number under either decimal mark, or NaN."""

    point: Array
    comma: Array
    is_blank: Array

    @property
    def is_stray(self) -> Array:
        return np.isnan(self.point) & np.isnan(self.comma) & ~self.is_blank

    @property
    def is_ambiguous(self) -> Array:
        return (self.point < self.comma) | (self.point > self.comma)

    def only(self, decimal: str) -> Array:
        """Which cells make sense with this decimal mark alone."""
        mine, other = (self.point, self.comma) if decimal == "point" else (self.comma, self.point)
        return ~np.isnan(mine) & np.isnan(other)

    def as_thousands(self, decimal: str) -> Array:
        """Which cells, such as 5,125, are whole under this decimal mark, and a thousand times less under the other."""
        return self.is_ambiguous & (np.abs(self.under(decimal)) > np.abs(self.under(other_mark(decimal))))

    def under(self, decimal: str) -> Array:
        mine, other = (self.point, self.comma) if decimal == "point" else (self.comma, self.point)
        return np.where(np.isnan(mine), other, mine)


def other_mark(decimal: str) -> str:
    return "comma" if decimal == "point" else "point"


def plain_numbers(column: pl.Series) -> Array:
    """The cells that are numbers as programs write them, and NaN for the rest."""
    if column.dtype in (pl.Int64, pl.Float64):  # NumPy's cast is quicker to call
        return column.to_numpy().astype(np.float64, copy=False)
    return column.cast(pl.Float64, strict=False).to_numpy()


def read_numbers(column: pl.Series, unit: str = "") -> Readings:
    if column.dtype.is_numeric():
        values = plain_numbers(column)
        return Readings(values, values, np.isnan(values))
    column = column.cast(pl.String)
    distinct = column.fill_null("").unique()
    text = tidy_text(distinct)
    places = column.fill_null("").replace_strict(distinct, np.arange(len(distinct)), return_dtype=pl.Int64).to_numpy()
    is_blank = text.is_null().to_numpy()[places]
    if unit == SPAN:
        days, hours, minutes, seconds = text.str.extract_groups(_CLOCKED).struct.unnest().cast(pl.Float64)
        spans = (86400 * days.fill_null(0) + 3600 * hours.fill_null(0) + 60 * minutes + seconds).to_numpy()[places]
        return Readings(spans, spans, is_blank)

    bare = text.str.strip_suffix(unit).str.replace_all(_DECORATION, "").str.replace_all("[−–]", "-").str.strip_chars()
    bare = bare.str.replace(r"^\(\s*(.*?)\s*\)$", "-$1").str.replace(r"^([^-]+?)\s*-$", "-$1")
    bare = bare.str.replace(r"^([+-])\s+", "$1").str.replace(f"^{BOUND}", "")

    def reading(group: str, mark: str) -> Array:
        valid = bare.str.contains(_GRAMMAR.format(group=group, mark=mark) + "|^[+-]?inf(inity)?$").fill_null(False)
        values = plain_numbers(bare.str.replace_all(group, "").str.replace(mark, "."))
        return np.where(valid.to_numpy(), values, np.nan)[places]

    return Readings(reading(*_MARKS["point"]), reading(*_MARKS["comma"]), is_blank)


def common_unit(column: pl.Series) -> str:
    """The unit, such as "kg", that follows the numbers of a column, if nearly all have the same."""
    if column.dtype != pl.String:
        return ""
    units = tidy_text(column.unique()).str.extract(_UNIT).drop_nulls()
    usual = units.mode().sort().head(1).to_list()
    return usual[0] if len(units) > 2 and (units == usual[0]).sum() > 0.9 * len(units) else ""


def in_percent(column: pl.Series) -> Array:
    if column.dtype != pl.String:
        return np.zeros(len(column), bool)
    return column.str.contains("%", literal=True).fill_null(False).to_numpy()


def is_clocked(text: pl.Series) -> bool:
    """Whether most of some tidy cells look like 1:05 or 12:01:05."""
    return text.str.contains(_CLOCKED).sum() > 0.9 * len(text)


def looks_like_value(cell: str) -> bool:
    """Whether a cell could be a number, a date or a time, and is unlikely to be a column's name."""
    return bool(re.fullmatch(r"(?i)\W*\d[\W\d]*(?:[et][\W\d]+)?(?:[^\W\d]{1,3}[\W\d]*)?", cell.strip()[:80]))


def show_number(value: float) -> str:
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value + 0:.5g}"
    if abs(value - round(value, 2)) < 1e-9 * abs(value):  # as it was probably written
        return f"{value:,.2f}".rstrip("0").rstrip(".")
    digits = max(0, 4 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{digits}f}"
    return text.rstrip("0").rstrip(".") if digits else text
