"""CSV and its relatives."""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from farflung._util.errors import InputError
from farflung.io.batch import Batch, Reading, Traits
from farflung.io.layout import are_units, find_layout, is_comment, is_numbered, names_columns, without_fillers
from farflung.io.line_format import Following, LineFormat, More, NoRow, Remark, regular_cells
from farflung.io.numbers import looks_like_value
from farflung.io.text import LONGEST_LINE, check_line

SPACES = " "

_SEPARATORS = ("\t", ";", "|", ",", SPACES)  # a tie goes to the one that is least likely inside a cell
_QUOTED = '"((?:[^"]++|"")*+)"'
_WHOLLY_QUOTED = re.compile(_QUOTED)
_CLOSING = re.compile(_QUOTED[1:])


@functools.cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    """A quoted cell, one whose quote is still open, or a plain one; and then what ends it."""
    edge = " \t" if separator == SPACES else re.escape(separator)
    end = "([ \t]+|\\Z)" if separator == SPACES else f"({edge}|\\Z)"
    return re.compile(rf'(?: *+{_QUOTED} *?|( *+"(?:[^"]++|"")*+\Z)|([^{edge}]*+)){end}')


@functools.cache
def _dialect(separator: str) -> Any:
    return csv.reader((), delimiter=separator, strict=True).dialect


def split(line: str, separator: str, more: Iterator[str]) -> list[str]:
    """A record's cells."""
    if separator == SPACES:
        line = line.strip(" \t")
    if '"' not in line:
        return list(filter(None, line.replace("\t", " ").split(" "))) if separator == SPACES else line.split(separator)
    if ' "' not in line and separator != SPACES:
        try:
            return next(csv.reader((line,), _dialect(separator)))
        except csv.Error:  # a stray quote, a cell that runs on, or one over the limit that is the process's to set
            pass
    cells, pattern = [], _cell_pattern(separator)
    while True:
        for quoted, unclosed, plain, end in pattern.findall(line):
            if unclosed:
                line = _closed(unclosed, more, pattern)
                break
            cells.append(plain or quoted.replace('""', '"'))
            if not end:
                return cells


def _closed(start: str, more: Iterator[str], pattern: re.Pattern[str]) -> str:
    """The lines up to the end of a quoted cell. Only a quote that ends a cell closes it, so no row is swallowed."""
    lines, size = [start], 0
    for line in more:
        lines.append(line)
        if (size := size + len(line) + 1) > LONGEST_LINE:
            break
        if _CLOSING.match(line):
            if (cell := pattern.match(text := "\n".join(lines))) and cell[1] is not None:
                return text
            break
    raise InputError("opens a quote that is never closed")


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _WHOLLY_QUOTED.fullmatch(cell) else cell


def _cells(line: str, separator: str, more: More, width: int | None = None) -> list[str]:
    """TSV has no quoting, so a line of the right width is a row, and only quotes around a whole cell come off.

    Quotes count only where the lines make no table without them, as when a spreadsheet saves a cell of two lines.
    """
    if separator != "\t" or '"' not in line:
        return split(line, separator, more.take())
    cells = list(map(_unquoted, line.split("\t")))
    width = width or len(cells)
    is_open = any(unclosed for _, unclosed, _, _ in _cell_pattern("\t").findall(line))
    following = next(filter(None, more.peek()), line) if is_open else line
    if len(cells) == width == following.count("\t") + 1:
        return cells
    return split(line, separator, more.take())


def _rows(lines: list[str], separator: str, live: bool = False) -> list[list[str]]:
    """The cells of the record that starts on each line. A line that is none has no cells."""
    rows: list[list[str]] = []
    while len(rows) < len(lines):
        line, more = lines[len(rows)], Following([] if live else lines[len(rows) + 1 :])
        try:
            cells = _cells(line, separator, more)
            rows += [cells] + [[]] * sum(cell.count("\n") for cell in cells)
        except InputError:
            rows.append(line.split(separator))
    return rows


def _words(line: str) -> list[str]:
    return [word for word in re.split(r'[\s,;|"]+', line) if word]


def _has_value(line: str) -> bool:
    return any(map(looks_like_value, _words(line)))


def is_row(line: str) -> bool:
    """Whether a line that starts like a remark may be data."""
    return is_numbered(next(iter(_words(line)), ""))


def until_data(lines: Iterable[str], reading: Reading) -> Iterator[str]:
    """A live stream's lines up to its first row, which must be answered before more come."""
    separators, is_headed = [reading.separator] if reading.separator else _SEPARATORS, False
    is_unnamed = reading.header is False or any(name.startswith("column_") for name in reading.expected[:1])
    for line in lines:
        yield line
        rows = [_rows([line.lstrip("# ")], separator)[0] for separator in separators]
        if any(names_columns(row, reading.expected) for row in rows):
            is_headed = True
        elif _words(line) and (is_row(line) or not line.startswith(("#", "//", "sep="))):
            is_wide = max(map(len, rows[:4] if re.search("[\t;|,]", line) else rows)) >= len(reading.expected)
            if not are_units(_words(line)) if is_headed else is_wide and (is_unnamed or _has_value(line)):
                if is_headed or not _is_titled(line):
                    return


def _is_titled(line: str) -> bool:
    """Such as `Exported: 2024-01-31`."""
    return bool(re.match(r"[^\W\d][^\d,;\t|]*:[\s,;|]", line))


def _separator(lines: list[str], expected: Iterable[str]) -> str:
    """Of those that cut the later lines evenly, the one that cuts the header so too."""
    lines = [line for line in lines if line.strip()]
    content = [line for line in lines if not line.startswith("#") or is_row(line)] or lines
    for line, separator in itertools.product(lines[:50] if expected else [], _SEPARATORS):
        if len(row := _rows([line.lstrip("# ")], separator)[0]) > 1 and names_columns(row, expected):
            return separator
    wordy = len(list(itertools.takewhile(lambda line: not _has_value(line), content)))
    header = None if not wordy else wordy - 1 if wordy < len(content) else 0

    def merits(separator: str) -> tuple[float, bool, float]:
        counts = list(map(len, _rows(content, separator)))
        later = [count for count in counts if count][sum(map(bool, counts)) // 2 :]
        width, count = Counter(later).most_common(1)[0] if later else (1, 0)
        if width < 2 or count < len(later) * (0.9 if separator == SPACES else 0.5):
            return 0, False, 0
        return count / len(later), header is not None and counts[header] == width, counts.count(width)

    found = {separator: merits(separator) for separator in _SEPARATORS}
    evenest = max(evenness for evenness, _, _ in found.values())
    if not evenest:
        return ","
    best = max(found, key=lambda one: (found[one][0] > 0.8 * evenest, found[one][1], one != SPACES, found[one][2]))
    if best == SPACES and all(re.fullmatch(r"[\d./-]+ \d+:\S+", line.strip()) for line in content[wordy:] or [""]):
        return ","  # one column, of dates with their times
    is_one_column = best == "," and header == 0 and "," not in content[0]
    if is_one_column and all(re.fullmatch(r"-?[\d.]+(,\d+)?", line.strip()) for line in content[1:]):
        return ";"  # with decimal commas
    return best


class Delimited(LineFormat):
    def __init__(self, head: list[str], reading: Reading, live: bool) -> None:
        super().__init__()
        declared = re.fullmatch(r"sep=([^\"\x80-\U0010ffff])\s*", head[0]) if head else None
        lines = ["", *head[1:]] if declared else head
        self.separator = reading.separator or (declared[1] if declared else _separator(lines, reading.expected))
        # Among spaces `#1 2 3` is a row that was commented out, unless most rows look so.
        self._has_numbered = self.separator != SPACES or 2 * sum(line.startswith("#") for line in head) > len(head)
        rows = _rows(lines, self.separator, live)
        comments = {place for place, row in enumerate(rows) if self._is_comment(row)}
        layout = find_layout(rows, comments, reading, self.skips, live)
        self.names, self.first_line, self._header, self.notes = layout
        while self.first_line < len(rows) and not rows[self.first_line] and lines[self.first_line].strip():
            self.first_line += 1  # the rest of a header that has a line break in it
        if live and not any(map(any, rows)):
            self.names = list(reading.expected)
        for number, line in enumerate(head[: self.first_line], 1):
            try:
                check_line(line)
            except InputError as error:
                raise InputError(f"line {number} {error}") from None
        self._preamble = set(head[: self.first_line])
        self.traits = Traits(comma_separated=self.separator == ",")

    def _is_comment(self, cells: list[str]) -> bool:
        if not cells or not cells[0].startswith("#") or (self._has_numbered and is_numbered(cells[0])):
            return False
        return self.separator == SPACES or is_comment(cells) or 0 < len(self.names) != len(cells)

    def record(self, line: str, more: More) -> list[str] | None:
        width = len(self.names)
        if not line or line.isspace():
            if width == 1 or self.separator in line.replace(SPACES, ""):
                raise NoRow("empty")
            return None
        if line in self._preamble and (width > 1 or len(self._preamble) > 1):
            raise NoRow("a repeat of the header")
        if line[0] == "#" and self._is_comment(_rows([line], self.separator)[0]):
            raise NoRow("a comment")
        cells = _cells(line, self.separator, more, width)
        if len(cells) == width or (len(cells) > width and not any(map(str.strip, cells[width:]))):
            return cells
        if not any(map(str.strip, cells)):
            raise NoRow("empty")
        is_prose = len(cells) == 1 and re.search(r"[^\W\d]+\W+\w|^```", cells[0])
        raise (Remark if is_prose else InputError)(self.wrong_count(cells))

    def quickly(self, block: str) -> pl.DataFrame | None:
        if self.separator == SPACES or ("#" in block and (block.startswith("#") or "\n#" in block)):
            return None
        if len(self._preamble) > 1 and any(f"{line}\n" in block for line in self._preamble if line):
            return None
        if self.separator != "\t":
            return regular_cells(block, self.names, self.separator, '"')
        cells = regular_cells(block, self.names, "\t", None)
        if cells is None or '"' not in block:
            return cells
        inner = pl.all().str.extract('^"((?:[^"]|"")*)"$').str.replace_all('""', '"', literal=True)
        if len(self.names) > 1 and cells.tail(1).select(pl.any_horizontal(pl.all().str.contains('^"[^"]*$'))).item():
            return None  # the next block may show that this quote runs on
        return cells.select(inner.fill_null(pl.all()).replace("", None))

    def tidied(self, batch: Batch) -> Batch:
        return without_fillers(batch, self._header, self.skips)
