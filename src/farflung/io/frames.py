"""Tables in memory, of any make, as polars frames of simple columns."""

import functools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from farflung._util.checks import check_table, is_on_dask, refuse_sparse
from farflung._util.errors import InputError, RowError
from farflung.io.cells import generated_name, name_key, unique_names

DEEPEST_NESTING = 16


def _text(value: Any) -> str | None:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()
    if isinstance(value, float) and re.fullmatch(r"-?\d{1,3}\.\d{3}", str(value)):
        return f"{value}0"  # or it could be read as thousands
    return None if value is None else str(value).encode(errors="replace").decode()


def series_of(name: str, values: Sequence[Any]) -> pl.Series:
    """Python values as numbers if they all are, and else as text."""
    kinds = set(map(type, values)) - {type(None)}
    try:
        if kinds <= {int, float}:
            return pl.Series(name, values, pl.Int64 if kinds == {int} else pl.Float64)
        if kinds == {str}:
            return pl.Series(name, values, pl.String)
    except (TypeError, OverflowError, UnicodeError):  # an integer too large, or half a surrogate pair
        pass
    return pl.Series(name, [_text(value) for value in values], pl.String)


def flattened(record: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    """A JSON object with its inner objects' fields as `outer.inner`."""
    if dict not in map(type, record.values()):
        return record
    if depth == DEEPEST_NESTING:
        raise InputError(f"objects are nested more than {DEEPEST_NESTING} deep")
    flat: dict[str, Any] = {}
    for name, value in record.items():
        inner = flattened(value, depth + 1) if isinstance(value, dict) else None
        flat |= {name: value} if inner is None else {f"{name}.{key}": cell for key, cell in inner.items()}
    return flat


def frame_of(records: list[dict[str, Any]], names: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame([series_of(_text(name) or "", [record.get(name) for record in records]) for name in names])


def _simple(column: pl.Series) -> list[pl.Series]:
    dtype = column.dtype
    if isinstance(dtype, pl.Struct):
        return [s for inner in column.struct.unnest() for s in _simple(inner.alias(f"{column.name}.{inner.name}"))]
    if dtype == pl.Duration:
        return [column.dt.total_microseconds() / 1e6]
    if dtype.is_nested() or dtype in (pl.Object, pl.Binary):
        return [series_of(column.name, column.to_list())]
    return [column.cast(pl.String) if dtype in (pl.Categorical, pl.Enum, pl.Null) else column]


def _from_pandas(name: str, column: Any) -> pl.Series:
    if column.dtype.kind == "M":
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
    return series_of(name, column.astype(object).where(column.notna(), None).tolist())


def as_frame(table: Any) -> pl.DataFrame:
    """From a polars or pandas frame, an Arrow table, an array, or a list of rows or of dicts."""
    if is_on_dask(table):
        raise InputError(
            "a plan needs a table in memory, or a path and `cluster`. "
            "On Dask, use top_outliers, or a SolvingSet with no plan"
        )
    refuse_sparse(table)
    if isinstance(table, pl.LazyFrame):
        table = table.collect()
    if hasattr(table, "iloc") and table.ndim == 2:
        columns = enumerate(unique_names(table.columns))
        return pl.DataFrame([_from_pandas(name, table.iloc[:, place]) for place, name in columns])
    if isinstance(table, pl.DataFrame | dict) or hasattr(table, "column_names"):
        simple = [simple for column in pl.DataFrame(table).get_columns() for simple in _simple(column)]
        return pl.DataFrame(
            [s.alias(name) for s, name in zip(simple, unique_names(s.name for s in simple), strict=True)]
        )
    if isinstance(table, list) and table and all(isinstance(row, dict) for row in table):
        records = [flattened(row) for row in table]
        return frame_of(records, dict.fromkeys(name for record in records for name in record))
    array = np.array(table, object) if isinstance(table, list) else np.asarray(table)
    if array.dtype.names:
        return as_frame({name: array[name] for name in array.dtype.names})
    check_table(array, fewest_rows=0)
    if array.dtype.kind in "iuf":
        array = array.astype(np.float64 if array.dtype.kind == "f" else array.dtype.newbyteorder("="), copy=False)
        return pl.DataFrame([pl.Series(generated_name(place), column) for place, column in enumerate(array.T)])
    return pl.DataFrame([series_of(generated_name(place), column.tolist()) for place, column in enumerate(array.T)])


def numbered_categories(table: Any) -> list[str]:
    """The categorical columns of a pandas frame whose levels are numbers."""
    if not hasattr(table, "iloc") or table.ndim != 2:
        return []
    columns = zip(unique_names(table.columns), table.dtypes, strict=True)
    return [name for name, dtype in columns if dtype.name == "category" and dtype.categories.dtype.kind in "iuf"]


def complete_records(
    records: list[dict[str, Any]], names: list[str], loose: list[str], optional: str | None = None
) -> pl.DataFrame:
    """JSON records as a frame of `names`. Unless it is `loose`, each must be there, though it may be null."""
    try:
        columns = [[record[name] for record in records] for name in names]
    except KeyError:
        columns = [[] for _ in names]
        key_of = functools.cache(name_key)  # for this call only, since a client chooses the keys
        for row, record in enumerate(map(flattened, records)):
            by_key = {key_of(key): value for key, value in record.items()}
            for name, column in zip(names, columns, strict=True):
                if name not in record and key_of(name) not in by_key and name not in loose:
                    raise RowError(row, f"has no column {name!r}") from None
                column.append(record[name] if name in record else by_key.get(key_of(name)))
    series = list(map(series_of, names, columns))
    for cells, column in zip(series, columns, strict=True):
        if cells.dtype == pl.String and cells.name not in loose and not {list, dict}.isdisjoint(map(type, column)):
            row = [isinstance(value, list | dict) for value in column].index(True)
            raise RowError(row, f"has a list or an object in column {cells.name!r}, where one value is needed")
    if optional is not None and optional not in names:
        series.append(series_of(optional, [record.get(optional) for record in records]))
    return pl.DataFrame(series)
