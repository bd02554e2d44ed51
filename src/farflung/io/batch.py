"""What every reader is told, and what it yields."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import check_choice
from farflung._util.errors import InputError

CELLS_A_BATCH = 1 << 21
MOST_COLUMNS = 20_000

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_LISTED_LINES = 3


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a user says of a file, where it leaves something open, and what a model needs of it."""

    sheet: str | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    query: str | None = None
    expected: Sequence[str] = ()  # the columns that a model compares
    loose: Sequence[str] = ()  # those of them that a JSON record may leave out
    carried: Sequence[str] = ()  # the other columns that it knows, which go to its output
    only_expected: bool = False  # the other columns need not be read

    def __post_init__(self) -> None:
        for name in ("sheet", "separator", "encoding", "query"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"`{name}` must be text; got {value!r}")
        if self.header is not None:
            check_choice("header", self.header, (True, False))
            object.__setattr__(self, "header", bool(self.header))
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
                raise InputError(f"`separator` takes one ASCII character, 'tab' or 'space'; got {separator!r}")
            object.__setattr__(self, "separator", separator)


class Traits(NamedTuple):
    """What reading learns of a file, beyond its cells."""

    comma_separated: bool = False
    may_lack_columns: bool = False  # a JSON record leaves out what it has no value for
    has_expected: bool = False  # it has a model's columns, so its others need not be those of other files
    categories: tuple[str, ...] = ()  # columns that are declared to be such, though they look like numbers
    labels: tuple[str, ...] = ()  # columns that hold the answers, and are compared only if the user names them


class Note(NamedTuple):
    """Something that the user should know of how a table was read."""

    text: str
    skipped: int = 0  # how many lines it accounts for


class BadLine(NamedTuple):
    number: int
    problem: str  # follows the words "line N"


class Batch(NamedTuple):
    cells: pl.DataFrame
    traits: Traits = Traits()
    notes: Sequence[Note] = ()
    lines: Array | None = None  # the line on which each row starts, in text
    bad_lines: Sequence[BadLine] = ()  # only a live stream has any; a file is refused
    expected_rows: int = 0  # about how many its file has in all, if that is known


class Part(Protocol):
    """A file or a query: all or some of a table's rows."""

    @property
    def name(self) -> str:
        """For messages, if it is one of several."""

    def batches(self) -> Iterator[Batch]:
        """At least one, though it may be empty."""


class Skips:
    """The lines that are no rows, counted by reason."""

    def __init__(self, word: str = "line") -> None:
        self._word = word
        self._found: dict[str, tuple[list[int], int]] = {}

    def add(self, reason: str, *lines: int) -> None:
        if lines:
            first, count = self._found.get(reason, ([], 0))
            self._found[reason] = [*first, *lines[: _LISTED_LINES - len(first)]], count + len(lines)

    def notes(self) -> list[Note]:
        """A note for each reason, on the lines that were added since the last call."""
        found, self._found = self._found, {}
        notes = []
        for reason, (first, count) in sorted(found.items(), key=lambda item: item[1]):
            listed = ", ".join(map(str, first)) + f" and {count - len(first):,} more" * (count > len(first))
            subject = f"{self._word} {listed} is" if count == 1 else f"{self._word}s {listed} are"
            notes.append(Note(f"{subject} skipped as {reason}", count))
        return notes


def require_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"it has {columns:,} columns, and the limit is {MOST_COLUMNS:,}; use a dense .npy file")
