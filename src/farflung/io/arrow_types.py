"""Arrow's columns as polars' own. Only plain types are handed over, since polars panics at some of the others."""

import json
import re
import uuid
import zoneinfo
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from farflung.io.frames import in_calendar, series_of

_PERIOD_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "m", "min": "m", "s": "s", "ms": "ms"}
_PLAIN = (
    *(pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null, pa.types.is_duration),
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view, pa.types.is_date),
)
_LISTS = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
_MONTH = 30 * 86_400  # as databases count it


def from_arrow(table: Any, intervals: Collection[str] = ()) -> list[pl.Series]:
    """The columns of a table or a batch. Arrow leaves Parquet's `intervals` as bytes."""
    columns = []
    for field, cells in zip(table.schema, table.columns, strict=True):
        if field.name in intervals:
            spans = [cell and np.frombuffer(cell, "<u4").tolist() for cell in cells.to_pylist()]
            columns.append(_seconds(field.name, spans, 1e3))
        else:
            columns += _columns(field, cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells)
    return columns


def _seconds(name: str, spans: list[Any], per_second: float) -> pl.Series:
    seconds = [span and span[0] * _MONTH + span[1] * 86_400 + span[2] / per_second for span in spans]
    return pl.Series(name, seconds, pl.Float64)


def _columns(field: Any, cells: Any) -> list[pl.Series]:
    name, kind, said = field.name, cells.type, field.metadata or {}
    extension, details = said.get(b"ARROW:extension:name", b"").decode(), said.get(b"ARROW:extension:metadata")
    if isinstance(kind, pa.BaseExtensionType):
        extension, details = kind.extension_name, getattr(kind, "__arrow_ext_serialize__", bytes)()
        cells, kind = cells.storage, kind.storage_type
    if extension == "arrow.uuid":
        return [series_of(name, [cell and str(uuid.UUID(bytes=cell)) for cell in cells.to_pylist()])]
    if extension == "pandas.period":
        return [series_of(name, _periods(cells.to_pylist(), json.loads(details or "")["freq"]))]
    if extension == "pandas.interval":
        closed = json.loads(details or "")["closed"]
        form = "(["[closed in ("left", "both")] + "{left}, {right}" + ")]"[closed in ("right", "both")]
        return [series_of(name, [cell and form.format(**cell) for cell in cells.to_pylist()])]
    if pa.types.is_dictionary(kind):
        cells.validate(full=True)
        places = _handed_over(name, cells.indices)
        return [levels.gather(places) for levels in _columns(pa.field(name, kind.value_type), cells.dictionary)]
    if pa.types.is_struct(kind):
        inner = zip(kind, cells.flatten(), strict=True)
        return [one for part, some in inner for one in _columns(part.with_name(f"{name}.{part.name}"), some)]
    if pa.types.is_timestamp(kind):
        return [_moments(name, cells)]
    if pa.types.is_interval(kind):
        return [_seconds(name, cells.to_pylist(), 1e9)]
    if pa.types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision:
        return [_handed_over(name, cells)]
    if pa.types.is_time(kind):
        cells.validate(full=True)
    if pa.types.is_time(kind) or any(is_kind(kind) for is_kind in _PLAIN):
        return [in_calendar(_handed_over(name, cells))]
    if any(is_kind(kind) for is_kind in _LISTS) and pa.types.is_floating(kind.value_type):
        return [_handed_over(name, cells)]
    values = cells.to_pylist()
    if pa.types.is_map(kind):
        values = [None if pairs is None else {str(key): value for key, value in pairs} for pairs in values]
    return [series_of(name, values)]


def _handed_over(name: str, cells: Any) -> pl.Series:
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        cells.validate(full=True)  # polars takes it on trust that text is UTF-8
    return pl.Series(_Capsule(cells)).alias(name)


class _Capsule:
    """Handed an Arrow array as such, polars imports Arrow's compute functions, which is slow."""

    def __init__(self, cells: Any) -> None:
        self.__arrow_c_array__ = cells.__arrow_c_array__


def _moments(name: str, cells: Any) -> pl.Series:
    """With their zone. polars knows only zones that have a name, so a bare offset is kept in ISO text."""
    zone = cells.type.tz
    unit: Any = cells.type.unit
    counts = _handed_over(name, cells.view(pa.int64()))
    counts, unit = (counts.clip(-(10**15), 10**15) * 1000, "ms") if unit == "s" else (counts, unit)
    moments = in_calendar(counts.cast(pl.Datetime(unit)))
    if zone is None:
        return moments
    if offset := re.fullmatch(r"([+-])(\d\d):?(\d\d)", zone):
        sign, hours, minutes = offset.groups()
        local = moments.dt.offset_by(f"{sign.strip('+')}{int(hours)}h{int(minutes)}m")
        return local.dt.to_string(f"%Y-%m-%d %H:%M:%S%.f{sign}{hours}:{minutes}")
    instants = moments.dt.replace_time_zone("UTC")
    try:
        return instants.dt.convert_time_zone(str(zoneinfo.ZoneInfo(zone)))
    except zoneinfo.ZoneInfoNotFoundError, ValueError, pl.exceptions.PolarsError:
        return instants


def _periods(counts: list[int | None], frequency: str) -> list[Any]:
    """As pandas shows them. It counts them from 1970."""
    base, _, end = frequency.lstrip("0123456789").partition("-")

    def shown(count: int) -> object:
        if base == "Q":
            return f"{1970 + count // 4}Q{count % 4 + 1}"
        if base == "W":
            last = np.datetime64(
                7 * count - 10 + ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"].index(end or "SUN"), "D"
            )
            return f"{last - np.timedelta64(6, 'D')}/{last}"
        if base not in _PERIOD_UNITS:
            return count
        unit: Any = _PERIOD_UNITS[base]
        return str(np.datetime64(count * (60 if base == "h" else 1), unit)).replace("T", " ")

    return [None if count is None else shown(count) for count in counts]
