"""Dates and times as people write them, as seconds since 1970 on the clock that they were written by."""

import re

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.io.cells import tidy_text

DAY = 86_400

_FEW = 100  # cells, for which a short cut does not pay
_ISO = r"(?-u)^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d+)?"
_ISO_ZONE = r"(?:Z|[+-]\d\d(?::?\d\d)?)?$"
_ZONE = r"z|(?:utc|gmt)?[+-]\d\d?(?::?\d\d)?|utc|[a-z]{2,3}t"
_OFFSET = r"(?-u):\d\d(?:[.,]\d+)?\s*(?:[ap]m)?\s*(?:(?:utc|gmt)?([+-])(\d\d?):?(\d\d)?|([a-z]{1,4}))$"
# Only names that mean one thing.
_NAMED_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_NAMED_ZONES |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
# Programs' spellings, put as a day, a space and a time with colons.
_RESPELLINGS = (
    (r"^(\d{4}[-/._]?\d\d[-/._]?\d\d)[-_t ](\d\d)[-.:_]?(\d\d)[-.:_]?(\d\d)", "$1 $2:$3:$4"),
    (r"^(\d\d?[-/]?[a-z]{3}[-/]?\d{4}):(\d\d:)", "$1 $2"),
    (r"^(.*?) (\d\d?:\d\d:\d\d(?: \S+)?) (\d{4})$", "$1 $3 $2"),
)
_CLOCK = rf"(?-u)(?:^|[\st,_@-]+)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([ap]m)?\s*(?:{_ZONE})?$"
_SHAPE = re.compile(
    r"(?i)\d{1,2}:\d\d|\d{4}([-/._])\d\d?\1\d\d?|^\d{8}[t_ -]\d{6}|\d\d?([-/.])\d\d?\2\d\d|"
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b\W*\d"
)


def looks_like_dates(column: pl.Series) -> bool:
    if column.dtype.is_temporal():
        return column.dtype != pl.Duration
    cells = tidy_text(column.drop_nulls().gather_every(1 + column.count() // 300)).drop_nulls()
    return sum(bool(_SHAPE.search(cell[:60])) for cell in cells) > len(cells) / 2


def _respelled(column: pl.Series) -> pl.Series:
    text = tidy_text(column)
    if len(text) > _FEW and not text.str.contains(r"[^\d/.-]|.{11}").any():  # days alone
        return text
    cell = pl.first()
    for pattern, usual in _RESPELLINGS:
        cell = cell.str.replace(pattern, usual)
    return text.to_frame().select(cell).to_series()


def _all_match(column: pl.Series, pattern: str) -> bool:
    return column.dtype == pl.String and bool(column.str.contains(pattern).all())


def _iso_zone() -> pl.Expr:
    return pl.first().str.slice(19).str.strip_chars_start(".0123456789")


def _iso_seconds(column: pl.Series) -> Array:
    """Summed in the same order as for any other spelling, so that a fraction is rounded alike."""
    cell = pl.first()
    day = cell.str.slice(0, 10).str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64)
    hour, minute = (cell.str.slice(start, 2).cast(pl.Float64) for start in (11, 14))
    second = cell.str.slice(17, cell.str.len_bytes() - 17 - _iso_zone().str.len_bytes()).cast(pl.Float64)
    seconds = day * DAY + (hour * 3600 + minute * 60 + second)
    return column.to_frame("cell").select(seconds).to_series().to_numpy()


def zone_offsets(column: pl.Series) -> Array:
    """How many seconds each cell's clock is ahead of UTC, or NaN if it does not say."""
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        return _typed_seconds(column) - column.dt.epoch("ms").cast(pl.Float64).to_numpy() / 1e3
    if column.dtype.is_temporal() or _all_match(column, f"{_ISO}$"):
        return np.full(len(column), np.nan)
    if len(column) > _FEW and _all_match(column, _ISO + _ISO_ZONE):
        zones = column.to_frame("cell").select(_iso_zone()).to_series()
        distinct = zones.drop_nulls().unique()
        offsets = _written_offsets("00:00:00" + distinct)
        return zones.replace_strict(distinct, offsets, default=None, return_dtype=pl.Float64).to_numpy()
    return _written_offsets(column)


def _written_offsets(column: pl.Series) -> Array:
    cell, zone = pl.first(), pl.first().str.extract_groups(_OFFSET).struct
    hours = zone[1].cast(pl.Float64) + zone[2].cast(pl.Float64).fill_null(0) / 60
    named = zone[3].replace_strict(_NAMED_ZONES, default=None, return_dtype=pl.Float64)
    since_1970 = pl.when(cell.str.contains(r"^\d{9,13}(\.\d+)?$")).then(0)
    offsets = pl.coalesce(pl.when(zone[0] == "-").then(-hours).otherwise(hours), named, since_1970)
    return _respelled(column).to_frame().select((offsets * 3600).round()).to_series().to_numpy()


def read_dates(column: pl.Series) -> tuple[Array, Array, Array]:
    """Each cell read day first and read month first (NaN if it cannot be), and which cells are blank."""
    if column.dtype.is_temporal():
        seconds = _typed_seconds(column)
        return seconds, seconds, np.isnan(seconds)
    if len(column) > _FEW and _all_match(column, _ISO + _ISO_ZONE):  # ten times as fast
        seconds = _iso_seconds(column)
        if np.count_nonzero(is_blank := np.isnan(seconds)) == column.null_count():
            return seconds, seconds, is_blank
    cell = pl.col("cell")
    clock = cell.str.extract_groups(_CLOCK).struct
    hour, minute, second = (clock[part].str.replace(",", ".").cast(pl.Float64) for part in range(3))
    hour = pl.when(clock[3].is_null()).then(hour).otherwise(hour % 12 + 12 * (clock[3] == "pm"))
    day = cell.str.replace(_CLOCK, "").str.replace(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", "")
    parts = (
        _respelled(column)
        .to_frame("cell")
        .select(cell, day=day, time=(hour * 3600 + minute * 60 + second.fill_null(0)).fill_null(0))
    )

    days = parts["day"].drop_nulls().unique()
    plain = days.str.replace(r"(\d)(st|nd|rd|th)\b", "$1").str.replace(r"([a-z]{3})[a-z]+", "$1")
    plain = (
        plain.str.replace_all(r"[\s,/._-]+", " ")
        .str.replace(r"^(\d\d?)([a-z]{3})(\d+)$", "$1 $2 $3")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1 $2 $3")
    )
    plain = plain.str.replace(r"^(\w{1,3} \w{1,3}) ([0-4]\d)$", "$1 20$2").str.replace(
        r"^(\w{1,3} \w{1,3}) (\d\d)$", "$1 19$2"
    )
    is_iso = plain.str.contains(r"^\d{4} ").to_numpy()

    def parsed(*formats: str) -> Array:
        attempts = (plain.str.to_date(format, strict=False).cast(pl.Float64).to_numpy() for format in formats)
        return np.fmax.reduce(list(attempts)) * DAY

    certain = np.where(is_iso, parsed("%Y %m %d", "%Y %b %d"), parsed("%d %b %Y", "%b %d %Y"))
    certain[(days == "").to_numpy()] = 0  # a time alone
    certain = np.fmax(
        certain, np.where(days.str.contains(r"^(\d{9,13}|\d{5})(\.\d+)?$").to_numpy(), _counted_seconds(days), np.nan)
    )
    day_first, month_first = (np.where(is_iso, np.nan, parsed(format)) for format in ("%d %m %Y", "%m %d %Y"))
    month_first[days.str.contains(".", literal=True).to_numpy()] = np.nan  # nobody puts dots after the month first

    def by_cell(seconds: Array) -> Array:
        found = parts["day"].replace_strict(days, np.fmax(certain, seconds), default=None, return_dtype=pl.Float64)
        return (found + parts["time"]).to_numpy()

    return by_cell(day_first), by_cell(month_first), parts["cell"].is_null().to_numpy()


def _typed_seconds(column: pl.Series) -> Array:
    if column.dtype == pl.Time:
        return column.to_physical().cast(pl.Float64).to_numpy() / 1e9
    moments = column.cast(pl.Datetime("ms")) if column.dtype == pl.Date else column.dt.replace_time_zone(None)
    return moments.dt.epoch("ms").cast(pl.Float64).to_numpy() / 1e3


def _counted_seconds(column: pl.Series) -> Array:
    """From a spreadsheet's day numbers, or from seconds or milliseconds since 1970."""
    count = column.cast(pl.Float64, strict=False).to_numpy()
    with np.errstate(over="ignore"):
        return np.where(count < 1e5, ((count - 25_569) * DAY).round(), np.where(count > 1e11, count / 1e3, count))
