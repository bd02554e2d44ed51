"""Excel workbooks, and OpenDocument's."""

import datetime
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, BinaryIO

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from farflung._util.arrays import require_memory
from farflung._util.errors import InputError
from farflung.io.batch import Batch, Note, Reading, Skips
from farflung.io.cells import chosen_sheet
from farflung.io.frames import series_of
from farflung.io.layout import HEAD_ROWS, find_layout, is_comment, without_fillers
from farflung.io.totals import without_total

_ROW = "the sheet's row"
_MOST_EMPTY_CELLS = 30_000_000
_FILLED_BEYOND_Z = re.compile(rb' r="([A-Z]{2,9})\d+"[^>/]*>')
_LAST_FILLED_ROW = re.compile(rb'(?s).* r="[A-Z]+(\d{1,18})"[^>/]*>')


def read_workbook(stream: BinaryIO, reading: Reading) -> Iterator[Batch]:
    if zipfile.is_zipfile(stream):
        _require_room(zipfile.ZipFile(stream))
    stream.seek(0)
    try:
        sheet, notes = _sheet(CalamineWorkbook.from_filelike(stream), reading.sheet)
        rows = sheet.to_python(skip_empty_area=False)
    except (CalamineError, OverflowError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"it cannot be read as a workbook ({str(error).partition(chr(10))[0]})") from None
    top, left = sheet.start or (0, 0)
    rows = [row[left:] for row in rows] if left else rows
    head = [
        [str(_plain(cell)) for cell in row] if place >= top else [] for place, row in enumerate(rows[: top + HEAD_ROWS])
    ]
    skips = Skips(_ROW)
    names, first_row, header, more = find_layout(
        head, {i for i, row in enumerate(head) if is_comment(row)}, reading, skips
    )
    columns = zip(*rows[first_row:], strict=True) if first_row < len(rows) else [()] * len(names)
    cells = pl.DataFrame([_column(name, column) for name, column in zip(names, columns, strict=True)])
    batch = without_fillers(Batch(cells, lines=np.arange(first_row, len(rows)) + 1), header, skips)
    yield from without_total([batch._replace(notes=[*notes, *more, *skips.notes()])], list, _ROW)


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


def _sheet(book: CalamineWorkbook, wanted: str | None) -> tuple[Any, list[Note]]:
    """The one that is asked for, the only visible one, or one that is by far the largest of those."""
    grids = [said for said in book.sheets_metadata if said.typ == SheetTypeEnum.WorkSheet]
    visible = [said.name for said in grids if said.visible == SheetVisibleEnum.Visible] or book.sheet_names
    names = [chosen_sheet("sheet", book.sheet_names, wanted)] if wanted else visible
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    sizes = {name: sheet.height * sheet.width for name, sheet in sheets.items()}
    if not any(sizes.values()):
        hidden = [said.name for said in grids if said.name not in visible and not wanted]
        raise InputError(
            "it is empty" + f", but for the hidden sheet {''.join(hidden[:1])!r}; see `sheet`" * bool(hidden)
        )
    large = [name for name in sizes if 5 * sizes[name] >= max(sizes.values())]
    name = large[0] if len(large) == 1 else chosen_sheet("sheet", large, None)
    note = Note(f"reading the sheet {name!r}, which is by far the largest; choose another with `sheet`")
    return sheets[name], [note] * (sum(map(bool, sizes.values())) > 1)


def _plain(cell: Any) -> Any:
    """Excel keeps whole numbers as floats."""
    return int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else cell


def _column(name: str, cells: Sequence[Any]) -> pl.Series:
    """An empty cell and an error, such as #NAME?, both come as empty text.

    A time becomes text, since only the plan can tell a lap of 1:05 from five past one.
    """
    kinds = set(map(type, cells))
    values = [None if cell == "" else cell for cell in cells] if str in kinds else cells
    if {datetime.date, datetime.datetime} <= kinds:  # midnight comes as a date
        values = [datetime.datetime(*cell.timetuple()[:3]) if type(cell) is datetime.date else cell for cell in values]
    column = series_of(name, values)
    if column.dtype == pl.Float64 and ((column % 1 == 0) & (column.abs() < 2**53)).all():
        return column.cast(pl.Int64)
    return series_of(name, list(map(_plain, values))) if column.dtype == pl.String and float in kinds else column
