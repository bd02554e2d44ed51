"""Tables in memory, of any make, as polars frames of simple columns."""

import datetime
import json
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import repeat, starmap
from typing import Any

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import check_table, from_tensor, is_on_dask, refuse_sparse
from farflung._util.errors import InputError, RowError
from farflung._util.forks import require_threads
from farflung.io.cells import Names, bytes_as_text, generated_name, unique_names
lazy from farflung.io.arrow_types import from_arrow

DEEPEST_NESTING = 16
_SHORTEST_VECTOR = 8

_CALENDAR = -719_162, 2_932_896  # 1 January of the year 1 and 31 December 9999, in days since 1970


def _text(value: Any) -> str | None:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()
    if isinstance(value, bytes | memoryview):
        return bytes_as_text(bytes(value))
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float | Decimal) and re.fullmatch(r"-?\d{1,3}\.\d{3}", str(value)):
        return f"{value}0"  # or it could be read as thousands
    return None if value is None else str(value).encode(errors="replace").decode()


def _vectors(name: str, values: Sequence[Any]) -> pl.Series | None:
    """Long lists of floats, all of one length, as such. Their text would be slow, and several times as large."""
    given = [value for value in values if value is not None]
    try:
        table = np.array(given) if np.ndim(given[0]) == 1 and len(given[0]) >= _SHORTEST_VECTOR else None
    except ValueError:
        return None
    if table is None or table.dtype.kind != "f":
        return None
    lists = pl.Series(name, table.astype(np.float32 if table.itemsize <= 4 else np.float64, copy=False)).arr.to_list()
    places = pl.Series([value is not None for value in values])
    return lists if places.all() else lists.gather((places.cum_sum().cast(pl.Int64) - 1).set(~places, None))


def as_text(column: pl.Series) -> pl.Series:
    """A column of lists as their JSON, and any other as it is."""
    return pl.Series(column.name, list(map(_text, column.to_list())), pl.String) if column.dtype == pl.List else column


def without_lists(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(as_text(frame[name]) for name, dtype in frame.schema.items() if dtype == pl.List)


def series_of(name: str, values: Sequence[Any]) -> pl.Series:
    """Python values as numbers or dates if they all are, and else as text."""
    kinds = set(map(type, values)) - {type(None)}
    try:
        if kinds <= {int, float}:
            return pl.Series(name, values, pl.Int64 if kinds == {int} else pl.Float64)
        if kinds == {str}:
            return pl.Series(name, values, pl.String)
        if kinds and kinds <= {list, np.ndarray} and (vectors := _vectors(name, values)) is not None:
            return vectors
        if kinds == {datetime.date}:
            return pl.Series(name, values, pl.Date)
        if kinds == {datetime.datetime} and not any(value and value.tzinfo for value in values):
            return pl.Series(name, values, pl.Datetime("us"))
        if kinds == {datetime.timedelta}:
            return pl.Series(name, [None if span is None else span.total_seconds() for span in values], pl.Float64)
    except TypeError, OverflowError, UnicodeError:  # an integer too large, or half a surrogate pair
        pass
    try:
        return pl.Series(name, [_text(value) for value in values], pl.String)
    except RecursionError:  # `json` reads deeper than it writes
        raise InputError(f"the column {name!r} has a cell that is nested too deep") from None


def flattened(record: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    """A JSON object with its inner objects' fields as `outer.inner`."""
    if dict not in map(type, record.values()):
        return record
    if depth == DEEPEST_NESTING:
        raise InputError(f"has objects that are nested more than {DEEPEST_NESTING} deep")
    flat: dict[str, Any] = {}
    for name, value in record.items():
        inner = flattened(value, depth + 1) if isinstance(value, dict) else None
        flat |= {name: value} if inner is None else {f"{name}.{key}": cell for key, cell in inner.items()}
    return flat


def frame_of(records: list[dict[str, Any]], names: Iterable[str]) -> pl.DataFrame:
    columns = ((_text(name) or "", list(map(dict.get, records, repeat(name)))) for name in names)
    return pl.DataFrame(list(starmap(series_of, columns)))


def _simple(column: pl.Series) -> list[pl.Series]:
    dtype = column.dtype
    if dtype.is_numeric() or dtype == pl.String:
        return [column]
    require_threads()
    if isinstance(dtype, pl.Struct):
        return [s for inner in column.struct.unnest() for s in _simple(inner.alias(f"{column.name}.{inner.name}"))]
    if isinstance(dtype, pl.BaseExtension):
        return _simple(column.ext.storage())
    if dtype == pl.Duration:
        return [column.dt.total_microseconds() / 1e6]
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_float():
        lists = column.arr.to_list() if isinstance(dtype, pl.Array) else column
        return [lists if dtype.inner == pl.Float64 else lists.cast(pl.List(pl.Float32))]
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        return [series_of(column.name, column.to_list())]
    return [column.cast(pl.String) if dtype in (pl.Categorical, pl.Enum, pl.Null) else column]


def named(columns: list[pl.Series]) -> pl.DataFrame:
    """A frame of simple columns, each with a name of its own."""
    simple = [simple for column in columns for simple in _simple(column)]
    return pl.DataFrame([s.alias(name) for s, name in zip(simple, unique_names(s.name for s in simple), strict=True)])


def _from_records(table: list[dict[str, Any]]) -> pl.DataFrame:
    names, records = Names(), []
    for row, nested in enumerate(table):
        try:
            record = flattened(nested)
        except InputError as error:
            raise RowError(row, str(error)) from None
        renames = {} if record.keys() <= names.known.keys() else names.adopt(record)
        records.append({renames.get(key, key): value for key, value in record.items()} if renames else record)
    return frame_of(records, names.known)


def from_numpy(name: str, column: Array) -> list[pl.Series]:
    """A column, or a field of a structured array."""
    kind = column.dtype.kind
    if column.dtype.names:
        return [one for inner in column.dtype.names for one in from_numpy(f"{name}.{inner}", column[inner])]
    if column.ndim == 1 and kind in "iuf":
        return [pl.Series(name, column.astype(np.float64 if kind == "f" else column.dtype.newbyteorder("=")))]
    if column.ndim == 1 and kind == "M":
        is_days = np.datetime_data(column.dtype)[0] in ("Y", "M", "W", "D")
        return [in_calendar(pl.Series(name, column.astype("datetime64[D]" if is_days else "datetime64[us]")))]
    if column.ndim == 1 and kind == "m":
        return [pl.Series(name, column.astype("timedelta64[us]") / np.timedelta64(1, "s"))]
    return [series_of(name, list(column) if column.ndim == 2 and kind == "f" else column.tolist())]


def in_calendar(moments: pl.Series) -> pl.Series:
    """Dates beyond the years 1 to 9999, such as a database's infinity, as the nearest that Python and polars show."""
    require_threads()
    per_day = 86_400 * {"ms": 10**3, "us": 10**6}.get(getattr(moments.dtype, "time_unit", ""), 0)
    if moments.dtype == pl.Date or per_day:
        counts, (low, high) = moments.to_physical(), (day * (per_day or 1) for day in _CALENDAR)
        if not (counts.is_between(low, high)).all():
            return counts.clip(low, high).cast(moments.dtype)
    return moments


def _from_pandas(name: str, column: Any) -> pl.Series:
    if column.dtype.kind == "M":
        require_threads()
        has_zone = getattr(getattr(column.dtype, "pyarrow_dtype", column.dtype), "tz", None)
        moments = column.dt.tz_localize(None) if has_zone else column
        clock = pl.Series(name, moments.astype("datetime64[us]").to_numpy())
        if not has_zone:
            return clock
        # As text, since polars does not know every zone that pandas does.
        utc = pl.Series(column.dt.tz_convert("UTC").dt.tz_localize(None).astype("datetime64[us]").to_numpy())
        ahead = (clock - utc).dt.total_minutes()
        zones = {m: f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in ahead.drop_nulls().unique()}
        return clock.dt.to_string("%Y-%m-%d %H:%M:%S%.f") + ahead.replace_strict(
            zones, default=None, return_dtype=pl.String
        )
    if column.dtype.kind == "m":
        return pl.Series(name, column.dt.total_seconds().to_numpy())
    if column.dtype.kind in "iuf" and (column.dtype.kind == "f" or not column.hasnans):
        return pl.Series(
            name, column.to_numpy(np.float64, na_value=np.nan) if column.dtype.kind == "f" else column.to_numpy()
        )
    if column.dtype.name in ("str", "string"):
        return series_of(name, column.to_numpy(object, na_value=None).tolist())
    return series_of(name, column.astype(object).where(column.notna(), None).tolist())


def as_frame(table: Any) -> pl.DataFrame:
    """From a polars or pandas frame, an Arrow table, an array, or a list of rows or of dicts."""
    if is_on_dask(table):
        raise InputError(
            "a plan needs a table in memory, or a path and `cluster`. "
            "On Dask, use top_outliers, or a SolvingSet with no plan"
        )
    refuse_sparse(table)
    table = from_tensor(table)
    if isinstance(table, pl.LazyFrame):
        require_threads()
        table = table.collect()
    if hasattr(table, "iloc") and table.ndim == 2:
        columns = zip(unique_names(table.columns), table.items(), strict=True)
        return pl.DataFrame([_from_pandas(name, column) for name, (_, column) in columns])
    if type(table).__module__.startswith("pyarrow") and hasattr(table, "column_names"):
        require_threads()
        return named(from_arrow(table))
    if isinstance(table, pl.DataFrame | dict) or hasattr(table, "column_names"):
        return named(pl.DataFrame(table).get_columns())
    if isinstance(table, list) and table and all(isinstance(row, dict) for row in table):
        return _from_records(table)
    array = np.array(table, object) if isinstance(table, list) else np.asarray(table)
    if array.dtype.names:
        return named([column for name in array.dtype.names for column in from_numpy(name, array[name])])
    check_table(array, fewest_rows=0)
    if array.dtype.kind in "iuf":
        array = array.astype(np.float64 if array.dtype.kind == "f" else array.dtype.newbyteorder("="), copy=False)
        return pl.DataFrame([pl.Series(generated_name(place), column) for place, column in enumerate(array.T)])
    return named([one for place, column in enumerate(array.T) for one in from_numpy(generated_name(place), column)])


def numbered_categories(table: Any) -> list[str]:
    """The categorical columns of a pandas frame whose levels are numbers."""
    if not hasattr(table, "iloc") or table.ndim != 2:
        return []
    columns = zip(unique_names(table.columns), table.dtypes, strict=True)
    return [name for name, dtype in columns if dtype.name == "category" and dtype.categories.dtype.kind in "iuf"]
