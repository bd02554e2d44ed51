"""Finding the header and the first data row among a file's first rows."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from farflung.checks import warn
from farflung.errors import InputError
from farflung.tables.cells import MISSING_VALUE, generated_name, name_key, tidy, unique_names
from farflung.tables.numbers import looks_like_value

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
    rows = [[] if is_comment(row) else [cell.strip() for cell in row] for row in rows]
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise InputError("it is empty")
    body = [row for row, count in zip(rows, filled, strict=True) if count]
    body = body[len(body) // 2 :]
    width = sorted(map(len, body))[len(body) // 2]
    if width > MOST_COLUMNS:
        raise InputError(f"it has {width:,} columns, and the limit for text is {MOST_COLUMNS:,}; use a .npy file")
    usual = sorted(sum(map(bool, row)) for row in body)[len(body) // 2]
    wide = [i for i, row in enumerate(rows) if filled[i] > usual / 2 and len(row) >= width - (width > 2)]
    value_columns = {place for place in range(width) if _mostly_values([row[place : place + 1] for row in body[:20]])}

    def is_labels(number: int) -> bool:
        cells = [cell for place in value_columns for cell in rows[number][place : place + 1] if not _is_missing(cell)]
        return 2 * sum(not looks_like_value(cell) for cell in cells) > len(cells)

    def with_header(number: int, first_row: int) -> Layout:
        below = rows[first_row] if first_row < len(rows) - 2 else []
        if first_row == number + 1 and below and is_labels(first_row) and not any(map(looks_like_value, below)):
            if _is_units(below) and not is_record(first_row):
                return without_units(number)
        names = rows[number] + [""] * (width - len(rows[number]))
        if len(rows[number]) == width - 1 and all(row[-1] for row in body):  # as R writes row names
            names = ["", *rows[number]]
        return Layout(unique_names([names[0].removeprefix("# "), *names[1:]]), first_row)

    def without_units(number: int) -> Layout:
        warn(f"the row under the header ({', '.join(rows[number + 1])[:60]}) is taken as units, and skipped")
        return with_header(number, number + 2)

    def without_header() -> Layout:
        sparse = (i for i in range(wide[0]) if filled[i] and len(rows[i]) >= width)
        is_data = (i for i in sparse if header is False or all(map(looks_like_value, filter(None, rows[i]))))
        return Layout([generated_name(place) for place in range(width)], next(is_data, wide[0]))

    def is_record(number: int) -> bool:
        """Whether a row with words in place of numbers, just under another such row, is data all the same."""
        row, upper = rows[number], rows[number - 1]
        if len(set(upper) - {""}) < len(set(row) - {""}):
            return False
        later = (other for other in rows[number + 1 :] if other != row)
        if any(not _is_missing(cell) and cell == its for other in later for cell, its in zip(row, other, strict=False)):
            return True
        words = {cell for place, cell in enumerate(row) if cell and place in value_columns}
        texts = (cell for place, cell in enumerate(row) if place not in value_columns and not _is_missing(cell))
        has_text = any(not re.fullmatch(r"(?i)units?|[(\[].*", cell) for cell in texts)
        return has_text and (number - 1 in named or (len(words) == 1 and not upper[0].endswith(":")))

    keys = {name_key(name) for name in expected}
    named = [i for i in range(min(len(rows), 50)) if keys and 2 * len(keys & set(map(name_key, rows[i]))) > len(keys)]
    first_data = next(
        (i for i in wide if not is_labels(i) and i not in named and _starts_run(i, wide, is_labels)), len(rows)
    )
    above = [i for i in wide if i < first_data]
    if header is False or (
        header is None and not named and expected and expected[0].startswith("column_") and not above
    ):
        return without_header()
    if not above:
        if header or named or _is_header(rows[wide[0]], [rows[i] for i in wide[1:]], value_columns):
            if value_columns and not (header or named):
                shown = ", ".join(rows[wide[0]])[:60]
                warn(f"the first row ({shown}) is taken as the header; if it is data, say --header no")
            return with_header(start := (named or wide)[0], start + 1)
        return without_header()

    while len(above) > 1 and above[-2] == above[-1] - 1 and is_record(above[-1]):
        above.pop()
    last = above[-1]
    if len(above) > 1 and above[-2] == last - 1:  # a row of groups above the names, or of units below them
        upper, lower = ({cell for cell in rows[i] if cell} for i in (last - 1, last))
        is_units = last - 1 in named or len(upper) > len(lower) or (len(upper) == len(lower) and _is_units(rows[last]))
        if is_units:
            return without_units(last - 1)
        if len(upper) == len(lower):
            warn(f"the row above the header ({', '.join(rows[last - 1])[:60]}) is taken as a title, and skipped")
    return with_header(last, last + 1)


def _is_missing(cell: str) -> bool:
    return tidy(cell) in MISSING_VALUE


def _mostly_values(column: list[list[str]]) -> bool:
    cells = [cell for (cell,) in filter(None, column) if not _is_missing(cell)]
    return 2 * sum(map(looks_like_value, cells)) > len(cells)


def _starts_run(number: int, wide: list[int], is_labels: Callable[[int], bool]) -> bool:
    """Whether this is data, and not a line of a title block with a header soon after a gap."""
    following = [i for i in wide if number < i <= number + 8]
    return not any(i - 1 not in wide and is_labels(i) for i in following if i < 12)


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
