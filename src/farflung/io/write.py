"""Writing results as CSV, Parquet, JSON Lines or Excel. A cell's text never becomes a formula."""

import datetime
import gzip
import io
import math
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO, cast

import polars as pl
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy import xlsxwriter

from farflung._util.checks import warn
from farflung._util.errors import InputError
from farflung._util.files import replacing

FORMULA = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r])"
HARMLESS = r"^\s*(?:[+-]\s*\p{Sc}?[\d\s.,']*(?:[eE][+-]?\d+)?\s*[%\p{Sc}]?|-inf)\s*$"
_PARQUET_GROUP = 1 << 17  # rows
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767
_EXCEL_WIDEST = 80  # characters
_EXCEL_FORMATS = {datetime.datetime: "yyyy-mm-dd hh:mm:ss", datetime.date: "yyyy-mm-dd", datetime.time: "hh:mm:ss"}


def _is_risky(text: pl.Series) -> bool:
    return not text.filter(text.str.contains(FORMULA)).str.contains(HARMLESS).all()


def defused(text: pl.Series) -> pl.Series:
    """With an apostrophe before whatever a spreadsheet would run."""
    if not (risky := text.str.contains(FORMULA)).any():
        return text
    return ("'" + text).zip_with((risky & ~text.str.contains(HARMLESS)).fill_null(False), text).alias(text.name)


def rearmed(frame: pl.DataFrame) -> pl.DataFrame:
    """A table that was written here, without the apostrophes that kept its text from running."""

    def bare(text: pl.Series) -> pl.Series:
        rest = text.str.strip_prefix("'")
        return rest.zip_with((defused(rest) == text).fill_null(False), text)

    columns = (bare(column) if column.dtype == pl.String else column for column in frame.get_columns())
    return pl.DataFrame([c.alias(name) for c, name in zip(columns, bare(pl.Series(frame.columns)), strict=True)])


def csv_bytes(frame: pl.DataFrame, header: bool, separator: str = ",") -> bytes:
    safe = frame
    if texts := [column for column in frame.get_columns() if column.dtype == pl.String]:
        if _is_risky(pl.concat(texts, rechunk=False)):  # one look at them all, since each call has its price
            safe = frame.with_columns(map(defused, texts))
    names = pl.DataFrame([defused(pl.Series(frame.columns))]).transpose() if header else pl.DataFrame()
    parts = (part.write_csv(include_header=False, separator=separator) for part in (names, safe) if part.width)
    return "".join(parts).encode()


def _csv(frames: Iterable[pl.DataFrame], stream: BinaryIO, separator: str = ",") -> None:
    for number, frame in enumerate(frames):
        stream.write(csv_bytes(frame, number == 0, separator))


def _json_lines(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    for frame in frames:
        stream.write(frame.write_ndjson().encode())


def _parquet(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    batches = iter(frames)
    first = next(batches)
    held, rows = [first], len(first)
    with pq.ParquetWriter(pa.PythonFile(stream, "w"), first.to_arrow().schema, compression="zstd") as writer:
        for frame in batches:
            if rows >= _PARQUET_GROUP:
                writer.write_table(pl.concat(held, rechunk=True).to_arrow())
                held, rows = [], 0
            held, rows = [*held, frame.cast(first.schema)], rows + len(frame)
            if len(held) > 100:  # a stream's frames are so small that each costs far more than its rows
                held = [pl.concat(held, rechunk=True)]
        writer.write_table(pl.concat(held, rechunk=True).to_arrow())


def _for_excel(cell: Any) -> Any:
    """As text, whatever Excel cannot hold as it is: a long number, a moment with a zone, or a date before its time."""
    if isinstance(cell, Decimal):
        return float(cell) if len(cell.normalize().as_tuple().digits) <= 15 else str(cell)
    if isinstance(cell, datetime.date):
        return str(cell) if getattr(cell, "tzinfo", None) or (cell.year, cell.month) < (1900, 3) else cell
    if isinstance(cell, int | float):
        return cell if math.isfinite(cell) and (isinstance(cell, float) or abs(cell) < 1e15) else str(cell)
    return cell if cell is None or isinstance(cell, datetime.time) else str(cell)


def _excel(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    zipped = io.BytesIO()  # the library leaves its archive open if a write fails
    with xlsxwriter.Workbook(zipped, {"in_memory": True}) as book:
        sheet, line, widths, cut = book.add_worksheet("outliers"), 0, list[int](), list[str]()
        formats = {kind: book.add_format({"num_format": form}) for kind, form in _EXCEL_FORMATS.items()}
        bold = book.add_format({"bold": True})
        for frame in frames:
            if line + len(frame) > _EXCEL_ROWS + (line > 0) or frame.width > _EXCEL_COLUMNS:
                raise InputError(
                    f"a sheet holds {_EXCEL_ROWS:,} rows and {_EXCEL_COLUMNS:,} columns; write CSV or Parquet"
                )
            names = frame.columns
            widths = widths or [len(name) + 2 for name in names]  # with room for the filter's button
            for row in [names] * (line == 0) + frame.rows():
                for place, cell in enumerate(map(_for_excel, row)):
                    if isinstance(cell, str):  # plain `write` would run "=1+1" and "{=1+1}"
                        sheet.write_string(line, place, cell[:_EXCEL_CHARACTERS], None if line else bold)
                        cut += [f"row {line + 1} of column {names[place]!r}"] * (len(cell) > _EXCEL_CHARACTERS)
                    elif cell is not None:
                        sheet.write(line, place, cell, formats.get(type(cell)))
                    shown = cell if isinstance(cell, str) else _EXCEL_FORMATS.get(type(cell)) or str(cell)[:12]
                    widths[place] = max(widths[place], len(shown))
                line += 1
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, line - 1, len(widths) - 1)
        for place, width in enumerate(widths):
            sheet.set_column(place, place, min(width + 2, _EXCEL_WIDEST))
    if cut:
        more = f" (and {len(cut) - 1:,} more)" * (len(cut) > 1)
        warn(f"the cell in {cut[0]}{more} is cut to the {_EXCEL_CHARACTERS:,} characters that Excel holds")
    stream.write(zipped.getbuffer())


_WRITERS: dict[str, Any] = {
    "": _csv,
    ".csv": _csv,
    ".txt": _csv,
    ".tsv": lambda frames, stream: _csv(frames, stream, "\t"),
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _excel,
}


def output_format(path: Path) -> str:
    """The extension that decides how `path` is written."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in _WRITERS or (suffix in (".xlsx", ".parquet") and path.suffix.lower() == ".gz"):
        raise InputError(f"{path}: the output can be .csv, .tsv, .jsonl (each also .gz), .parquet or .xlsx")
    return suffix


def has_types(path: Path) -> bool:
    """Whether its format tells numbers from text."""
    return output_format(path) in (".parquet", ".xlsx", ".jsonl", ".ndjson")


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> None:
    write = _WRITERS[output_format(path)]
    with replacing(path) as stream:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 6, stream) as zipped:
                write(frames, cast(BinaryIO, zipped))
        else:
            write(frames, stream)
