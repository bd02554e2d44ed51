"""Finding the header and the first data row among a file's first rows."""

import itertools
import re
from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

from farflung._util.checks import warn
from farflung._util.errors import InputError
from farflung.io.cells import MISSING_VALUE, generated_name, name_key, shorten, tidy, unique_names
from farflung.io.numbers import looks_like_value

HEAD_ROWS = 200
MOST_COLUMNS = 20_000


class Layout(NamedTuple):
    names: list[str]
    first_row: int  # of data


def is_comment(row: Sequence[str]) -> bool:
    return bool(row) and row[0].startswith("#") and not any(row[1:]) and not is_numbered(row[0])


def is_numbered(cell: str) -> bool:
    """Such as an order's `#1001`, which is no comment."""
    return bool(re.fullmatch(r"#[A-Z-]*\d[\w-]*", cell))


def find_layout(rows: list[list[str]], header: bool | None = None, expected: Sequence[str] = ()) -> Layout:
    """`expected` are names that a model needs; a row that has them is the header, whatever it looks like."""
    head = _Head(rows, expected)
    if header is False:
        return head.without_header(is_certain=True)
    if above := list(itertools.takewhile(lambda number: not head.starts_data(number), head.wide)):
        return head.with_header_among(above)
    if header or head.named:
        return head.with_header((head.named or head.wide)[0])
    first, *below = (head.rows[number] for number in head.wide)
    is_unnamed = bool(expected) and expected[0].startswith("column_")
    if is_unnamed or not _is_header(first, below, head.value_columns):
        return head.without_header()
    if head.value_columns:
        warn(f"the first row ({_shown(first)}) is taken as the header; if it is data, say `header=False`")
    return head.with_header(head.wide[0])


class _Head:
    """A file's first rows. The later half shows what data looks like, and rows as full as those are *wide*."""

    def __init__(self, rows: list[list[str]], expected: Sequence[str]) -> None:
        self.rows = rows = [[] if is_comment(row) else [cell.strip() for cell in row] for row in rows]
        if not (filled := list(filter(any, rows))):
            raise InputError("it is empty")
        self.body = body = filled[len(filled) // 2 :]
        self.width = width = median_high(map(len, body))
        if width > MOST_COLUMNS:
            raise InputError(f"it has {width:,} columns, and the limit for text is {MOST_COLUMNS:,}; use a .npy file")
        usual = median_high(sum(map(bool, row)) for row in body)
        self.wide = [
            i for i, row in enumerate(rows) if sum(map(bool, row)) > usual / 2 and len(row) >= width - (width > 2)
        ]
        self.value_columns = {i for i in range(width) if _mostly_values([row[i : i + 1] for row in body[:20]])}
        keys = set(map(name_key, expected))
        self.named = [
            i for i, row in enumerate(rows[:50]) if keys and 2 * len(keys & set(map(name_key, row))) > len(keys)
        ]

    def _cells(self, number: int, of_values: bool) -> list[str]:
        """A row's cells, without missing ones, in the columns of numbers and dates or else in the others."""
        cells = (cell for i, cell in enumerate(self.rows[number]) if (i in self.value_columns) == of_values)
        return [cell for cell in cells if not _is_missing(cell)]

    def _is_labels(self, number: int) -> bool:
        cells = self._cells(number, of_values=True)
        return 2 * sum(not looks_like_value(cell) for cell in cells) > len(cells)

    def starts_data(self, number: int) -> bool:
        """Whether a wide row is data, and not a line of a title block with a header soon after a gap."""
        if self._is_labels(number) or number in self.named:
            return False
        following = (i for i in self.wide if number < i <= min(number + 8, 11))
        return not any(i - 1 not in self.wide and self._is_labels(i) for i in following)

    def _is_record(self, number: int) -> bool:
        """Whether a row with words in place of numbers, just under another such row, is data all the same."""
        row, upper = self.rows[number], self.rows[number - 1]
        if _variety(upper) < _variety(row):
            return False
        later = (other for other in self.rows[number + 1 :] if other != row)
        if any(cell == its and not _is_missing(cell) for other in later for cell, its in zip(row, other, strict=False)):
            return True
        has_text = any(not re.fullmatch(r"(?i)units?|[(\[].*", cell) for cell in self._cells(number, of_values=False))
        has_one_word = len(set(self._cells(number, of_values=True))) == 1
        return has_text and (number - 1 in self.named or (has_one_word and not upper[0].endswith(":")))

    def with_header_among(self, above: list[int]) -> Layout:
        """The last of the wide rows above the data, unless it is data or units."""
        last = above[-1]
        while last - 1 in above and self._is_record(last):
            last -= 1
        if last - 1 in above:
            upper, lower = map(_variety, self.rows[last - 1 : last + 1])
            if last - 1 in self.named or upper > lower or (upper == lower and _is_units(self.rows[last])):
                return self.with_header(last - 1, has_units=True)
            if upper == lower:
                warn(f"the row above the header ({_shown(self.rows[last - 1])}) is taken as a title, and skipped")
        return self.with_header(last)

    def with_header(self, number: int, has_units: bool = False) -> Layout:
        names, below = self.rows[number], number + 1
        if not has_units and below < len(self.rows) - 2 and self._is_labels(below):  # too sparse to be wide
            row = self.rows[below]
            has_units = _is_units(row) and not any(map(looks_like_value, row)) and not self._is_record(below)
        if has_units:
            warn(f"the row under the header ({_shown(self.rows[below])}) is taken as units, and skipped")
        if len(names) == self.width - 1 and all(row[-1] for row in self.body):  # as R writes row names
            names = ["", *names]
        names = [names[0].removeprefix("# "), *names[1:], *[""] * (self.width - len(names))]
        return Layout(unique_names(names), below + has_units)

    def without_header(self, is_certain: bool = False) -> Layout:
        """A sparse row at the top is data if it has only values, or if the user says that there is no header."""
        sparse = ((i, row) for i, row in enumerate(self.rows[: self.wide[0]]) if any(row) and len(row) >= self.width)
        data = (i for i, row in sparse if is_certain or all(map(looks_like_value, filter(None, row))))
        return Layout([generated_name(place) for place in range(self.width)], next(data, self.wide[0]))


def _variety(row: list[str]) -> int:
    return len(set(row) - {""})


def _shown(row: list[str]) -> str:
    return shorten(", ".join(row), 60)


def _is_missing(cell: str) -> bool:
    return tidy(cell) in MISSING_VALUE


def _mostly_values(column: list[list[str]]) -> bool:
    cells = [cell for (cell,) in filter(None, column) if not _is_missing(cell)]
    return 2 * sum(map(looks_like_value, cells)) > len(cells)


def _is_units(row: list[str]) -> bool:
    return 2 * sum(len(cell) <= 4 or cell[0] in "([" for cell in row) > len(row) > 2


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "9", cell.lstrip("+-"))


def _is_header(row: list[str], below: list[list[str]], value_columns: set[int]) -> bool:
    """For a first row with no words over columns of numbers."""
    if not value_columns:
        return not any(cell and cell in other[place : place + 1] for place, cell in enumerate(row) for other in below)
    cells = {place: cell for place, cell in enumerate(row) if cell and place in value_columns}
    under = [(cells[place], cell) for other in below for place, cell in enumerate(other) if cell and place in cells]
    if len(set(cells.values())) < max(2, len(cells)):
        return False
    is_unlike = len(below) >= 10 and not any(_shape(name) == _shape(cell) for name, cell in under)
    try:
        steps = {after - before for before, after in itertools.pairwise(map(float, cells.values()))}
    except ValueError:  # months, or terms such as "3M"
        return is_unlike and any(re.search(r"[^\W\d]|\d[-/]\d", cell) for cell in cells.values())
    first, has_text = next(iter(cells.values())), any(row[place] for place in set(range(len(row))) - value_columns)
    are_years = all(map(_is_year, cells.values())) and 2 * sum(_is_year(cell) for _, cell in under) <= len(under)
    are_counted = steps == {1} and (first == "0" or (first == "1" and has_text and len(cells) > 2))
    is_run = min(steps) > 0 or max(steps) < 0
    return are_counted or (is_run and (are_years or (is_unlike and len(cells) > 2)))  # the last: such as wavelengths


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", cell))
