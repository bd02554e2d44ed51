"""What holds for cells and column names of any kind."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import polars as pl

from farflung._util.checks import check_choice
from farflung._util.errors import InputError

# In lower case. "None" is missing among numbers and dates, but it is a fair name for a category.
MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?", "-", "--", "—", "–", ".", "missing"]
)
MISSING_VALUE = MISSING | {"none", "nil", "unknown", "#value!", "#div/0!", "#ref!", "#num!", "#null!", "#name?"}

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """What a user says of how values are written, where the table leaves it open."""

    decimal: DecimalMark | None = None
    dates: DateOrder | None = None

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal", self.decimal, get_args(DecimalMark))
        if self.dates is not None:
            check_choice("dates", self.dates, get_args(DateOrder))


def tidy(cell: object) -> str:
    """A cell without the differences that mean nothing: padding, letter case and the spelling of accents."""
    text = " ".join(unicodedata.normalize("NFKC", "" if cell is None else str(cell)).casefold().split())
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text


def tidy_text(column: pl.Series) -> pl.Series:
    """A column as lower-case text without padding, and null where a value is missing."""
    text = column.cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return text.set(text.is_in(list(MISSING_VALUE)).fill_null(False), None)


def name_key(name: str) -> str:
    """What two spellings of a column name have in common."""
    return re.sub(r"[\W_]+", "", tidy(name))


def words_of(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())


def generated_name(place: int) -> str:
    return f"column_{place + 1}"


def unique_names(names: Iterable[object], taken: Iterable[str] = ()) -> list[str]:
    """Names for the blank ones, and a number after each that repeats."""
    given = [("" if name is None else str(name)).strip() or generated_name(i) for i, name in enumerate(names)]
    given = [re.sub(r"^\^+(?=.*\$$)", "", name) for name in given]  # polars would take ^name$ for a pattern
    used, reserved, unique, last = set(taken), set(given), [], dict.fromkeys(given, 1)
    for name in given:
        candidate = name
        while candidate in used or (candidate != name and candidate in reserved):
            last[name] += 1
            candidate = f"{name}_{last[name]}"
        used.add(candidate)
        unique.append(candidate)
    return unique


class Names:
    """Columns, which other files, records or frames may spell in another letter case or with other punctuation."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.known = dict.fromkeys(names)
        self._key = functools.cache(name_key)

    @functools.cached_property
    def _by_key(self) -> dict[str, list[str]]:
        return self._grouped(self.known)

    def _grouped(self, names: Iterable[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in names:
            groups.setdefault(self._key(name), []).append(name)
        return groups

    def matches(self, names: Collection[str]) -> dict[str, str]:
        """For each of `names` that is not known, the known one that it alone can stand for."""
        found, present = {}, set(names)
        for key, others in self._grouped(name for name in names if name not in self.known).items():
            absent = [name for name in self._by_key.get(key, ()) if name not in present]
            if key and len(others) == len(absent) == 1:
                found[others[0]] = absent[0]
        return found

    def adopt(self, names: Collection[str]) -> dict[str, str]:
        """`matches`, and the rest of the names become known."""
        found = self.matches(names)
        for name in names:
            if name not in found and name not in self.known:
                self._by_key.setdefault(self._key(name), []).append(name)
                self.known[name] = None
        return found

    def forget(self) -> None:
        """Let go of the spellings met so far, of which a stream may bring ever new ones."""
        self._key.cache_clear()


def find_name(name: str, names: list[str]) -> str | None:
    """The column called `name`, or else the only one that is spelled nearly so."""
    return name if name in names else next(iter(Names([name]).matches(names)), None)


def shorten(cell: object, most: int = 40) -> str:
    text = str(cell)
    return text if len(text) <= most else text[: most - 1] + "…"


def chosen_sheet(kind: str, names: list[str], wanted: str | None) -> str:
    if wanted and (found := find_name(wanted, names)):
        return found
    if wanted and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    problem = f"it has no {kind} {wanted!r}" if wanted else f"it has several {kind}s"
    raise InputError(f"{problem}; choose one of {', '.join(map(repr, names))} with `sheet`")


def bytes_as_text(value: bytes) -> str:
    """In hexadecimal, unless they are printable text."""
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else value.hex()
