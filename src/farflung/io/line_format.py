"""What a format of one record a line tells the reader of text."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import polars as pl

from farflung._util.errors import InputError
from farflung.io.batch import Batch, Note, Skips, Traits
from farflung.io.text import occurrences


class NoRow(Exception):
    """A line is skipped, with a note that gives this reason."""


class Remark(InputError):
    """A bad line that is only a remark, if no row follows it."""


class More(Protocol):
    """The lines after a record's first. A live stream shows none, since it cannot wait for them."""

    def take(self) -> Iterator[str]: ...

    def peek(self) -> Iterator[str]: ...


class Following:
    """Some lines at hand, as `More`."""

    def __init__(self, lines: Sequence[str] = ()) -> None:
        self._lines = lines

    def peek(self) -> Iterator[str]:
        return iter(self._lines)

    take = peek


class LineFormat:
    """Errors about a line have a text that follows the words "line N"."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.first_line = 0  # how many lines come before the data
        self.traits, self.skips = Traits(), Skips()
        self.notes: list[Note] = []

    def record(self, line: str, more: More) -> Any:
        """The record that starts on a line and may go on in `more`. None if by the format's own rules it is none."""
        raise NotImplementedError

    def quickly(self, block: str) -> pl.DataFrame | None:
        """What `record` and `frame` would make of a block, if it is so regular that polars can be trusted with it."""
        return None

    def frame(self, records: list[Any]) -> pl.DataFrame:
        columns = zip(*records, strict=False) if records else [()] * len(self.names)
        cells = ([cell or None for cell in column] if "" in column else column for column in columns)
        return pl.DataFrame([pl.Series(name, some, pl.String) for name, some in zip(self.names, cells, strict=False)])

    def tidied(self, batch: Batch) -> Batch:
        """What is done to rows however they were split."""
        return batch

    def wrong_count(self, cells: list[Any]) -> str:
        return f"has {len(cells)} cells where {len(self.names)} are expected"


def regular_cells(block: str, names: list[str], separator: str, quote: str | None) -> pl.DataFrame | None:
    """None unless each quote is around a whole cell, and each record has a cell for each name."""
    try:
        bare = encoded = block.encode()
    except UnicodeError:
        return None
    has_empty_quotes = False
    if quote and quote in block:
        has_empty_quotes = quote * 2 in block  # a far slower search
        edge = re.escape(separator) + r"\n"
        marked = pl.Series([block]).str.replace_all(f"(?:{quote}[^{quote}]*{quote})+", "\0")
        if marked.str.contains(rf"{quote}|[^{edge}]\x00|\x00[^{edge}]")[0]:
            return None
        bare = marked.cast(pl.Binary)[0]
    if occurrences(bare, separator) != occurrences(bare, "\n") * (len(names) - 1):
        return None
    schema = dict.fromkeys(names, pl.String)
    try:
        cells = pl.read_csv(encoded, has_header=False, separator=separator, quote_char=quote, schema=schema)
    except pl.exceptions.PolarsError, OSError:  # the latter if the text starts as compressed data does
        return None
    return cells.select(pl.all().replace("", None)) if has_empty_quotes else cells
