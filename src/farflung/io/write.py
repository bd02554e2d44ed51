"""Writing results as CSV, Parquet, JSON Lines or Excel. A cell's text never becomes a formula."""

import datetime
import gzip
import io
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, cast

import polars as pl

from farflung._util.errors import InputError
from farflung._util.files import replacing

FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
HARMLESS = r"^\s*(?:[+-]\s*\p{Sc}?[\d\s.,']*(?:[eE][+-]?\d+)?\s*[%\p{Sc}]?|-inf)\s*$"
_EXCEL_ROWS, _EXCEL_COLUMNS = 1_048_575, 16_384


def defused(text: pl.Series) -> pl.Series:
    """With an apostrophe before whatever a spreadsheet would run."""
    if not (risky := text.str.contains(FORMULA)).any():
        return text
    return ("'" + text).zip_with((risky & ~text.str.contains(HARMLESS)).fill_null(False), text).alias(text.name)


def csv_bytes(frame: pl.DataFrame, header: bool, separator: str = ",") -> bytes:
    safe = pl.DataFrame([defused(column) if column.dtype == pl.String else column for column in frame.get_columns()])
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
    from polars.io.plugins import register_io_source

    batches, failures = iter(frames), []
    first = next(batches)

    def source(*_: Any) -> Any:
        yield first
        try:
            yield from (frame.cast(first.schema) for frame in batches)
        except Exception as error:  # polars would wrap it in an error of its own
            failures.append(error)

    try:
        register_io_source(source, schema=first.schema).sink_parquet(stream)
    except pl.exceptions.PolarsError as error:
        raise OSError(f"the Parquet file could not be written: {error}") from None
    if failures:
        raise failures[0]


def _excel(frames: Iterable[pl.DataFrame], stream: BinaryIO) -> None:
    import xlsxwriter

    zipped = io.BytesIO()  # the library leaves its archive open if a write fails
    with xlsxwriter.Workbook(zipped, {"in_memory": True}) as book:
        sheet, line = book.add_worksheet("outliers"), 0
        sheet.freeze_panes(1, 0)
        for frame in frames:
            if line + len(frame) > _EXCEL_ROWS or frame.width > _EXCEL_COLUMNS:
                raise InputError(
                    f"a sheet holds {_EXCEL_ROWS:,} rows and {_EXCEL_COLUMNS:,} columns; write CSV or Parquet"
                )
            for row in [frame.columns] * (line == 0) + frame.rows():
                for place, cell in enumerate(row):
                    if isinstance(cell, bool):
                        sheet.write_boolean(line, place, cell)
                    elif (isinstance(cell, float) and math.isfinite(cell)) or (
                        isinstance(cell, int) and abs(cell) < 1e15
                    ):
                        sheet.write_number(line, place, cell)
                    elif cell is not None:  # plain `write` would run "=1+1" and "{=1+1}"
                        sheet.write_string(
                            line, place, cell.isoformat(" ") if isinstance(cell, datetime.datetime) else str(cell)
                        )
                line += 1
        sheet.autofit()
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


def write_table(frames: Iterable[pl.DataFrame], path: Path) -> None:
    write = _WRITERS[output_format(path)]
    with replacing(path) as stream:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile("", "wb", 6, stream) as zipped:
                write(frames, cast(BinaryIO, zipped))
        else:
            write(frames, stream)
