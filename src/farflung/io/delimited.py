"""CSV and its relatives, a block at a time."""

import csv
import io
import itertools
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

import polars as pl

from farflung._util.checks import warn
from farflung._util.errors import InputError
from farflung.io.cells import shorten
from farflung.io.layout import HEAD_ROWS, find_layout, is_comment, is_numbered

SPACES = " "
LONGEST_LINE = 1 << 24

_BLOCK = 1 << 22
_SEPARATORS = ("\t", ";", "|", ",")

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


def lines_of(stream: TextIO) -> Iterator[str]:
    while line := stream.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise InputError(f"it has a line of more than {LONGEST_LINE:,} characters")
        yield line


def blocks_of(stream: TextIO) -> Iterator[str]:
    """Whole lines, a few megabytes at a time."""
    while block := stream.read(_BLOCK):
        block += next(lines_of(stream), "")
        yield block if block.endswith("\n") else block + "\n"


@dataclass
class Dialect:
    separator: str
    names: list[str]
    quote: str = '"'
    comment: str = "#"
    numbered: bool = True  # whether `#12` may start a row

    def split(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """Each record's cells, after the number of lines read so far."""
        if self.separator == SPACES:
            lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, quotechar=self.quote, skipinitialspace=True)
        try:
            for cells in reader:
                yield (
                    reader.line_num,
                    [] if cells and cells[0].startswith(self.comment) and self._is_remark(cells) else cells,
                )
        except csv.Error as error:
            raise InputError(f"it cannot be read as a table ({error}); is a quote left open?") from None

    def _is_remark(self, cells: list[str]) -> bool:
        is_odd = self.separator == SPACES or is_comment(cells) or 0 < len(self.names) != len(cells)
        return is_odd and not (self.numbered and is_numbered(cells[0]))

    def problem(self, cells: list[str]) -> str | None:
        if len(cells) < len(self.names) or any(cells[len(self.names) :]):
            return f"has {len(cells)} cells where {len(self.names)} are expected"
        return None

    def frame(self, records: list[list[str]]) -> pl.DataFrame:
        columns = zip(*records, strict=False) if records else [()] * len(self.names)
        cells = ([cell or None for cell in column] for column in columns)
        return pl.DataFrame(
            [pl.Series(name, column, pl.String) for name, column in zip(self.names, cells, strict=False)]
        )

    def quickly(self, block: str) -> pl.DataFrame | None:
        """A block of whole, regular records as a frame. None if it has anything odd, which polars might misread."""
        if (
            self.separator == SPACES
            or self.quote != '"'
            or block.startswith(self.comment)
            or f"\n{self.comment}" in block
        ):
            return None
        bare, edge = block, re.escape(self.separator) + r"\n"
        if '"' in block:
            marked = pl.Series([block]).str.replace_all(r'(?:"[^"]*")+', "\0")
            if marked.str.contains(rf'"|[^{edge}]\x00|\x00[^{edge}]')[0]:
                return None
            bare = marked[0]
        if bare.count(self.separator) != bare.count("\n") * (len(self.names) - 1):
            return None
        schema = dict.fromkeys(self.names, pl.String)
        try:
            return pl.read_csv(block.encode(), has_header=False, separator=self.separator, schema=schema)
        except pl.exceptions.PolarsError:
            return None


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of cells."""

    def regularity(separator: str) -> float:
        try:
            counts = [len(cells) for _, cells in Dialect(separator, []).split(lines) if cells]
        except InputError:
            return 0
        width, count = Counter(counts[len(counts) // 2 :]).most_common(1)[0] if counts else (1, 0)
        return 0 if width < 2 or count < len(counts) / 4 else counts.count(width) / len(counts)

    scores = {separator: regularity(separator) for separator in _SEPARATORS}
    best = max(scores, key=lambda separator: scores[separator] - 0.1 * (separator == ",") * (scores[separator] > 0.1))
    body = [line.strip() for line in lines if line.strip()]
    if best == "," and body and "," not in body[0] and regularity(SPACES) == 1:
        return SPACES
    if best == "," and body and "," not in body[0] and all(re.fullmatch(r"-?[\d.]+(,\d+)?", line) for line in body[1:]):
        return ";"  # one column, with decimal commas
    return best if scores[best] else SPACES if regularity(SPACES) > 0.9 or regularity(SPACES) * len(body) > 20 else ","


def find_dialect(
    lines: list[str], separator: str | None, header: bool | None, expected: Sequence[str]
) -> tuple[Dialect, int]:
    """The dialect of a file that starts with `lines`, and how many of them come before the data."""
    if lines and (declared := re.fullmatch(r"sep=(.)\s*", lines[0])):
        separator, lines = separator or declared[1], ["\n", *lines[1:]]
    dialect = Dialect(separator or _separator(lines), [])
    dialect.numbered = dialect.separator != SPACES or 2 * sum(line.startswith("#") for line in lines) > len(lines)
    records = list(dialect.split(lines))
    dialect.names, first_row = find_layout([cells for _, cells in records], header, expected)
    return dialect, records[first_row - 1][0] if first_row else 0


def read_head(stream: TextIO) -> list[str]:
    return list(itertools.islice(lines_of(stream), HEAD_ROWS))


def read_arff_header(stream: TextIO) -> tuple[Dialect, int]:
    names = []
    for number, line in enumerate(lines_of(stream), 1):
        if line.lower().lstrip().startswith("@attribute"):
            words = shlex.shlex(line, posix=True)
            words.whitespace_split, words.commenters = True, ""
            try:
                names.append(list(itertools.islice(words, 2))[1])
            except (ValueError, IndexError):
                raise InputError(f"line {number} does not name an attribute") from None
        elif line.lower().lstrip().startswith("@data") and names:
            return Dialect(",", names, quote="'", comment="%"), number
    raise InputError("it has no @attribute and @data lines, so it is not an ARFF file")


def read_records(stream: TextIO, dialect: Dialect, line: int, start: str = "") -> Iterator[pl.DataFrame]:
    """The data in `start` and then in the stream, which follows `line` lines of the file."""
    footer = remark = None
    blocks = blocks_of(stream)
    for block in itertools.chain([start + next(blocks, "")], blocks):
        block += "" if block.endswith("\n") else "\n"
        count = block.count("\n")
        if footer is None and (frame := dialect.quickly(block)) is not None:
            line += count
            yield frame
            continue
        records, before = [], 0
        # A quoted cell may run on past the block, and a last line of the function's own shows an open quote.
        for read, cells in dialect.split(itertools.chain(io.StringIO(block), lines_of(stream), ["\0\n"])):
            if cells and cells[-1].endswith("\0\n"):
                raise InputError(f"line {line + before + 1} opens a quote that is never closed")
            if any(cell.strip() for cell in cells):
                problem = dialect.problem(cells)
                error = problem and f"line {line + before + 1} {problem}"
                if error and len(cells) == 1 and re.search(r"[^\W\d]+\W+\w|^```", cells[0]):
                    footer, remark = footer or error, remark or cells[0]  # a remark, if no more data follows
                elif footer or error:
                    raise InputError(footer or error)
                else:
                    records.append(cells)
            before = read
            if read >= count:
                break
        line += before
        yield dialect.frame(records)
    if remark and remark != "```":
        warn(f"{shorten(remark)!r}, after the last full row, is taken as a remark and skipped")
