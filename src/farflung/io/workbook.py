"""Excel workbooks."""

import logging
import re
import zipfile
from collections.abc import Sequence
from functools import reduce
from typing import BinaryIO

import fastexcel
import polars as pl

from farflung._util.arrays import require_memory
from farflung._util.checks import warn
from farflung._util.errors import InputError
from farflung.io.cells import chosen_sheet
from farflung.io.frames import as_frame
from farflung.io.layout import HEAD_ROWS, find_layout

_MOST_EMPTY_CELLS = 30_000_000
_FILLED_BEYOND_Z = re.compile(rb' r="([A-Z]{2,9})\d+"[^>/]*>')
_LAST_FILLED_ROW = re.compile(rb'(?s).* r="[A-Z]+(\d{1,18})"[^>/]*>')


def read_workbook(stream: BinaryIO, sheet: str | None, header: bool | None, expected: Sequence[str]) -> pl.DataFrame:
    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it remarks on every empty column
    if zipfile.is_zipfile(stream):
        _require_room(zipfile.ZipFile(stream))
    stream.seek(0)
    try:
        book = fastexcel.read_excel(stream.read())
        sheet = _sheet(book, sheet)
        head = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string").to_polars()
        names, first_row = find_layout([[cell or "" for cell in row] for row in head.iter_rows()], header, expected)
        if first_row >= len(head):
            return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
        frame = book.load_sheet(sheet, header_row=None, skip_rows=first_row, schema_sample_rows=None).to_polars()
    except fastexcel.FastExcelError as error:
        raise InputError(f"it cannot be read as a workbook ({str(error).splitlines()[0]})") from None
    return as_frame(pl.DataFrame([_as_shown(column).alias(name) for column, name in zip(frame, names, strict=True)]))


def _require_room(book: zipfile.ZipFile) -> None:
    """The library fills the rectangle up to a sheet's farthest cell, and ends the process if that does not fit."""
    require_memory(5 * sum(part.file_size for part in book.infolist()), "This workbook", "Save it as CSV.")
    for xml in (book.read(name) for name in book.namelist() if "worksheets/" in name):
        filled = _LAST_FILLED_ROW.match(xml)
        last_row = int(filled[1]) if filled else 0
        last_column = max(set(_FILLED_BEYOND_Z.findall(xml)), key=lambda name: (len(name), name), default=b"Z").decode()
        columns = reduce(lambda number, letter: 26 * number + ord(letter) - ord("A") + 1, last_column, 0)
        if columns * last_row > max(_MOST_EMPTY_CELLS, len(xml)):
            raise InputError(
                f"a sheet reaches column {last_column} and row {last_row:,}, but is nearly empty; clear its stray cells"
            )


def _sheet(book: fastexcel.ExcelReader, wanted: str | None) -> str:
    if wanted or len(book.sheet_names) == 1:
        return chosen_sheet("sheet", book.sheet_names, wanted or book.sheet_names[0])
    sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in book.sheet_names)
    sizes = {sheet.name: sheet.height * sheet.width for sheet in sheets}
    large = [name for name in sizes if 5 * sizes[name] >= max(sizes.values())]
    if len(large) == 1 and sum(map(bool, sizes.values())) > 1:
        warn(f"reading the sheet {large[0]!r}, which is by far the largest; choose another with `sheet`")
    return large[0] if len(large) == 1 else chosen_sheet("sheet", large, None)


def _as_shown(column: pl.Series) -> pl.Series:
    """Excel keeps whole numbers as floats, and dates and times as moments."""
    if column.dtype == pl.Float64 and ((column % 1 == 0) & (column.abs() < 2**53)).all():
        return column.cast(pl.Int64)
    if column.dtype == pl.Datetime and (column.dt.year() < 1900).all():
        return column.dt.time()
    if column.dtype == pl.Datetime and (column == column.dt.truncate("1d")).all():
        return column.dt.date()
    return column
