"""Telling a table's rows from what surrounds them, in text and in a sheet. No line is left out without a note."""

import itertools
import re
from collections.abc import Iterable, Sequence
from statistics import median_high
from typing import NamedTuple

import polars as pl

from farflung._util.errors import InputError
from farflung.io.batch import Batch, Note, Reading, Skips, require_width
from farflung.io.cells import MISSING_VALUE, generated_name, name_key, shorten, tidy, unique_names
from farflung.io.numbers import looks_like_value

HEAD_ROWS = 200

_MOST_TITLE_ROWS = 50
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|units?:?|[^\w\s<>]|\S*[%°µμ²³$€£¥]\S*|[a-z]{1,4}\d?/[a-z]{1,3}\^?\d?|[ymdhs:./-]{5,}|"
    r"[kcmnuµ]?(?:m[23]?|g|s|l|v|a|w|wh|j|hz|pa|bar|mol)|[cfkhnt]|deg ?[cf]?|hpa|mmhg|pp[mb]|psi|[rb]pm|mph|db|"
    r"sec|min|hrs?|days?|years?|yrs?|ft|in|lbs?|oz|pcs|count|usd|eur|gbp|chf|jpy"
)
_THOUSANDS = re.compile(r"\W+000\W*")  # as in $000, which is a unit, though (5) and $5 are numbers
_TITLE = re.compile(r"(?i)(report|export|exported|generated|printed)\b")
_NO_RESULT = re.compile(
    r"(?i)[<>≤≥].*|n\.?[dt]\.?|tb[acd]|bdl|lo[dq]|trace|pending|absent|err(or)?|invalid|refused|withheld|not \w+"
)


class Layout(NamedTuple):
    names: list[str]
    first_row: int  # of data
    header: list[str]  # as it is written, or empty
    notes: list[Note]


def is_comment(row: Sequence[str]) -> bool:
    return bool(row) and row[0].startswith("#") and not (any(row[1:]) or is_numbered(row[0]) or _is_missing(row[0]))


def is_numbered(cell: str) -> bool:
    """Such as an order's `#1001`, which is no comment."""
    return bool(re.fullmatch(r"#[A-Z-]*\d[\w-]*", cell))


def names_columns(row: Sequence[str], expected: Iterable[str]) -> bool:
    """Whether a row has most of the names that a model needs."""
    keys = {name_key(name) or name for name in expected}
    return bool(keys) and 2 * len(keys & {name_key(cell) or cell for cell in row}) > len(keys)


def are_units(cells: Iterable[str]) -> bool:
    given = [cell for cell in cells if not _is_missing(cell)]
    is_worded = not any(looks_like_value(cell) for cell in given if not _THOUSANDS.fullmatch(cell))
    return is_worded and 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in given) > len(given)


def find_layout(
    rows: list[list[str]], comments: set[int], reading: Reading, skips: Skips, live: bool = False
) -> Layout:
    """From a table's first rows, of which some are `comments`. Those of a `live` stream end with its first record."""
    written = [[cell.strip() for cell in row] for row in rows]
    rows = [[] if place in comments else row for place, row in enumerate(written)]
    if not any(map(any, rows)):
        if live:
            return Layout([], len(rows), [], [])
        raise InputError("it is empty")
    head, notes = _Head(rows, reading.expected, live), []
    is_unnamed = reading.header is False or any(name.startswith("column_") for name in reading.expected[:1])
    header = None if reading.header is False else head.header()
    if header is None and reading.header:
        header = head.wide[0]
    elif header is None and not is_unnamed:
        first, *below = (rows[number] for number in head.wide)
        if (below or not live) and _is_header(first, below, head.value_columns):
            header = head.wide[0]
            if head.value_columns:
                shown = shorten(", ".join(first), 60)
                notes.append(Note(f"the first row ({shown}) is taken as the header; if it is data, say `header=False`"))

    if header is not None:
        cells, first_row = rows[header], header + 1
        if head.has_units(header):
            skips.add("the columns' units", header + 2)
            first_row += 1
    else:
        cells, first_row = [], head.first_record(is_certain=reading.header is False)
        if not is_unnamed and first_row - 1 in comments and (cells := _commented(written[first_row - 1], head.width)):
            header = first_row - 1
    above = [place for place in range(first_row if header is None else header) if any(written[place])]
    skips.add("a comment", *(place + 1 for place in above if place in comments))
    skips.add("a title", *(place + 1 for place in above if place not in comments))
    return Layout(head.names(cells), first_row, cells, notes)


class _Head:
    """A table's first rows. The later half shows what data looks like, and rows as full as those are *wide*."""

    def __init__(self, rows: list[list[str]], expected: Sequence[str], live: bool) -> None:
        self.rows, filled = rows, list(filter(any, rows))
        named = (i for i, row in enumerate(rows[:_MOST_TITLE_ROWS]) if expected and names_columns(row, expected))
        self.named = next(named, None)
        self.body = body = filled[-1:] if live else filled[len(filled) // 2 :]
        # A stream's first record may be a bad line, so its header has the last word.
        self.width = width = len(rows[self.named]) if live and self.named is not None else median_high(map(len, body))
        require_width(width)
        usual = median_high(sum(map(bool, row)) for row in body)
        self.wide = [
            i for i, row in enumerate(rows) if sum(map(bool, row)) > usual / 2 and len(row) >= width - (width > 2)
        ]
        self.value_columns = {i for i in range(width) if _mostly_values([row[i : i + 1] for row in body[:20]])}

    def _over_values(self, number: int) -> list[str]:
        """A row's cells in the columns of numbers and dates, without missing ones."""
        return [cell for i, cell in enumerate(self.rows[number]) if i in self.value_columns and not _is_missing(cell)]

    def _is_labels(self, number: int) -> bool:
        cells = self._over_values(number)
        return 2 * sum(not looks_like_value(cell) for cell in cells) > len(cells)

    def _texts(self, number: int) -> list[tuple[str, list[str]]]:
        """Each of a row's cells outside the columns of numbers and dates, with the records' cells under it."""
        row = self.rows[number]
        records = [other for other in self.rows[number + 1 :] if other != row]
        return [
            (cell, [other[place] for other in records if place < len(other) and other[place]])
            for place, cell in enumerate(row)
            if place not in self.value_columns and not _is_missing(cell)
        ]

    def _fits_records(self, number: int) -> bool:
        """Whether a row with words over the numbers has what only a record has: a known key, or no result."""
        words = self._over_values(number)
        if all(map(_NO_RESULT.fullmatch, words)) or len(set(words)) == 1 < len(words):
            return True
        return any(_shape(cell) in map(_shape, column) for cell, column in self._texts(number))

    def _is_foreign(self, number: int) -> bool:
        """Whether a row is out of place in two columns. In one, it may be a record with an odd cell."""
        words = set(self._over_values(number))
        patterned = (column for _, column in self._texts(number) if 5 * len(set(map(_shape, column))) <= len(column))
        return len(words) > 1 or (any(patterned) and _are_cased_alike(self.rows[number]))

    def _is_title(self, number: int, later: int) -> bool:
        """Whether a wide row is part of a title block, given a later row of labels that would then be the header.

        That row's cells decide. If they do not, it is a record where it follows directly, or must look like names.
        """
        row, rows = self.rows[number], self.rows
        if row[0].endswith(":"):
            return True
        is_set_off = not any(rows[later - 1]) and any(map(any, rows[later + 1 : later + 2]))
        is_next = not any(map(any, rows[number + 1 : later]))
        if not self._is_labels(number):
            is_apart = is_set_off and (self.width == 2 or sum(map(bool, row)) < sum(map(bool, rows[later])))
            return is_apart and not self._fits_records(later)
        names, later_names = (len(set(self._over_values(one))) for one in (number, later))
        if names < later_names:  # it spans groups of columns
            return not self.has_units(number) if is_next else is_set_off
        if self._fits_records(later) or not all(map(self._is_wordy, range(number + 1, later))):
            return False
        if _TITLE.match(row[0]):
            return True
        if not is_set_off:
            return names == later_names and self._is_foreign(later) and not self.has_units(later - 1)
        if self._is_foreign(later):
            return True
        if is_next and not _are_cased_alike(rows[later]):
            first, second = (shorten(", ".join(rows[one]), 40) for one in (number, later))
            raise InputError(
                f"either line {number + 1} ({first}) or line {later + 1} ({second}) may be the header. "
                "Delete the first if it is a title, or else what is blank between them"
            )
        return is_next

    def _is_wordy(self, number: int) -> bool:
        return not any(map(looks_like_value, self._over_values(number)))

    def header(self) -> int | None:
        """The row with a model's names. Otherwise the first with words over numbers, so that none is lost above it."""
        if self.named is not None:
            return self.named
        header = None
        for place, later in enumerate(number for number in self.wide if number < _MOST_TITLE_ROWS):
            if self._is_labels(later):
                gap = max((i for i in range(later) if not any(self.rows[i])), default=-1)
                # What stands between a block's first row and its end is judged with that row.
                above = [i for i in self.wide[:place] if i > gap or i == self.wide[0]]
                if all(self._is_title(number, later) for number in above):
                    header = later
        return header

    def has_units(self, header: int) -> bool:
        """Whether the row under the header has units over the numbers, and nothing that a record has elsewhere."""
        if header + 2 >= len(self.rows) or not are_units(self._over_values(header + 1)):
            return False
        others = [cell for place, cell in enumerate(self.rows[header + 1]) if place not in self.value_columns]
        return all(_is_missing(cell) or _UNIT.fullmatch(cell) for cell in others)

    def first_record(self, is_certain: bool) -> int:
        """A sparse row at the top is data if it has a value, or if the user says that there is no header."""
        sparse = ((i, row) for i, row in enumerate(self.rows[: self.wide[0]]) if any(row) and len(row) >= self.width)
        return next((i for i, row in sparse if is_certain or any(map(looks_like_value, row))), self.wide[0])

    def names(self, header: list[str]) -> list[str]:
        if not header:
            return [generated_name(place) for place in range(self.width)]
        if len(header) == self.width - 1 and all(row[-1] for row in self.body):  # as R writes row names
            header = ["", *header]
        return unique_names([header[0].removeprefix("# "), *header[1:], *[""] * (self.width - len(header))])


def _commented(row: list[str], width: int) -> list[str]:
    """The names in a comment just above the data, as in `# x y z` or `#Fields: date time`, if it has one a column."""
    first = re.sub(r"(?i)^#+\s*(fields:?$)?", "", row[0])
    cells = [first, *row[1:]] if first else row[1:]
    is_names = len(set(cells)) == len(cells) == width and not any(map(looks_like_value, cells))
    return cells if is_names and (width > 1 or " " not in cells[0]) else []


def without_fillers(batch: Batch, header: list[str], skips: Skips) -> Batch:
    """Without empty rows, and the header again where files were joined."""
    cells, lines, dtypes = batch.cells, batch.lines, batch.cells.dtypes
    assert lines is not None

    def holds(place: int, text: str) -> pl.Expr:
        if dtypes[place] == pl.String:
            return pl.nth(place).str.strip_chars().fill_null("") == text
        return pl.nth(place).is_null() & (text == "")

    fillers = {"empty": [""] * cells.width}
    if len(header) == cells.width > 1:  # in a single column, a value may well equal the name
        fillers["a repeat of the header"] = header
    for reason, filler in fillers.items() if len(cells) else ():
        if len(cells) < 20:  # a call of polars would take longer than a live stream's row
            is_suspect = any(str("" if cell is None else cell).strip() == filler[0] for cell in cells.to_series())
        else:
            is_suspect = cells.select(holds(0, filler[0]).any()).item()
        if is_suspect:
            is_filler = cells.select(pl.all_horizontal(itertools.starmap(holds, enumerate(filler)))).to_series()
            skips.add(reason, *lines[is_filler.to_numpy()].tolist())
            cells, lines = cells.filter(~is_filler), lines[~is_filler.to_numpy()]
    return batch._replace(cells=cells, lines=lines)


def _is_missing(cell: str) -> bool:
    return tidy(cell) in MISSING_VALUE


def _mostly_values(column: list[list[str]]) -> bool:
    cells = [cell for (cell,) in filter(None, column) if not _is_missing(cell)]
    return 2 * sum(map(looks_like_value, cells)) > len(cells)


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "9", cell.lstrip("+-"))


def _are_cased_alike(row: list[str]) -> bool:
    """As one writer's names are. An abbreviation such as `ID` goes with either case."""
    return len({cell[0].isupper() for cell in row if cell and not cell.isupper()}) < 2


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
