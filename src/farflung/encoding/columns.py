"""How a column of each role becomes coordinates, and how those are put back into words."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.errors import RowError
from farflung.io.cells import MISSING, Spelling, shorten, tidy
from farflung.io.dates import DAY, read_dates
from farflung.io.numbers import in_percent, plain_numbers, read_numbers, show_number

# Beyond this many spreads a value counts by its logarithm, or all other rows would tie as its neighbours.
_WILD = 1e5
_RETYPED = {"true": "1", "false": "0", "1": "true", "0": "false", "none": ""}
_UNLISTED = object()
_MOST_AXES = 8
_CODE_AXES = 4


class Encoded(NamedTuple):
    coordinates: Array
    unreadable: Array | None = None  # which cells made no sense, and were taken as missing


@dataclass
class Column:
    """A column that is carried to the output, and left out of the distance."""

    name: str
    role: str

    kind: ClassVar[str] = "carried"

    @property
    def width(self) -> int:
        return 0

    def encode(self, cells: pl.Series, spelling: Spelling) -> Encoded:
        return Encoded(np.empty((len(cells), 0)))

    def contrast(self, cell: object, own: Array, others: Array) -> tuple[str, str]:
        """A row's value and its neighbours' in words, from its cell and everyone's coordinates."""
        return str(cell), ""


def _compressed(values: Array) -> Array:
    if not np.abs(values).max(initial=0) > _WILD:
        return values
    sizes = np.clip(np.abs(values), _WILD, 1e300)
    return np.where(sizes > _WILD, np.copysign(_WILD * (1 + np.log(sizes / _WILD)), values), values)


def first_bad_cell(cells: pl.Series, chosen: Array, problem: str) -> RowError:
    row = int(chosen.argmax())
    return RowError(row, f"has {shorten(cells[row])!r} in column {cells.name!r}, which {problem}")


def ambiguous_number(cells: pl.Series, chosen: Array) -> RowError:
    return first_bad_cell(
        cells, chosen, 'depends on the decimal mark. Say which it is: `decimal="point"` or `decimal="comma"`'
    )


def ambiguous_date(cells: pl.Series, chosen: Array) -> RowError:
    return first_bad_cell(cells, chosen, 'could be two dates. Say which: `dates="day-first"` or `dates="month-first"`')


@dataclass
class Number(Column):
    centre: float = 0.0
    spread: float = 1.0
    median: float = 0.0  # stands in for a missing value
    compress: bool = False
    decimal: str = "point"
    unit: str = ""
    missing: list[float] = field(default_factory=list)  # numbers that mean "missing"
    strays: list[str] = field(default_factory=list)  # words that the training table had among its numbers
    is_share: bool = False  # it was written from 0 to 1, so that 25% means 0.25

    kind = "number"

    @property
    def width(self) -> int:
        return 1

    def read(self, cells: pl.Series, spelling: Spelling) -> tuple[Array, Array | None]:
        """The values, NaN where missing, and which cells were unreadable."""
        decimal, dtype = spelling.decimal or self.decimal, cells.dtype
        if dtype.is_numeric() or dtype == pl.Boolean:
            return plain_numbers(cells), None
        if dtype == pl.String and decimal == "point":
            values = plain_numbers(cells)
            if np.count_nonzero(np.isnan(values)) == cells.null_count():
                return values, None
        readings = read_numbers(cells, self.unit)
        other = "comma" if decimal == "point" else "point"
        if not spelling.decimal and readings.only(other).any() and not readings.only(decimal).any():
            if readings.is_ambiguous.any():
                raise ambiguous_number(cells, readings.is_ambiguous)
        unreadable = readings.is_stray
        if unreadable.any() and self.strays:
            unreadable &= ~cells.cast(pl.String).is_in(self.strays).fill_null(False).to_numpy()
        values = readings.under(decimal)
        return np.where(in_percent(cells), values / 100, values) if self.is_share else values, unreadable

    def encode(self, cells: pl.Series, spelling: Spelling) -> Encoded:
        values, unreadable = self.read(cells, spelling)
        scaled = (values - self.centre) / self.spread + 0.0
        if self.missing or not np.abs(scaled).max(initial=0) <= _WILD:
            # Adding 0 above leaves -0.0 free to mark a missing value, where the centre is the median.
            scaled[np.isnan(values) | np.isin(values, self.missing)] = (self.median - self.centre) / self.spread or -0.0
            if np.isnan(scaled).any():
                raise first_bad_cell(cells, np.isnan(scaled), "is no number, and a model of plain numbers needs one")
            if self.compress:
                scaled = _compressed(scaled)
            elif (too_large := np.abs(scaled) > 1e300).any():
                raise first_bad_cell(cells, too_large, "is too large for any scaling but the robust one")
        return Encoded(scaled[:, None], unreadable)

    def _shown(self, scaled: float) -> str:
        if self.compress and abs(scaled) > _WILD:
            scaled = math.copysign(_WILD * math.exp(min(abs(scaled) / _WILD - 1, 690)), scaled)
        value = scaled * self.spread + self.centre
        return show_number(0 if abs(value) < 1e-12 * abs(self.centre) else float(f"{value:.12g}"))

    def contrast(self, cell: object, own: Array, others: Array) -> tuple[str, str]:
        mine, theirs = (
            sorted(value for value in axis.tolist() if value or math.copysign(1, value) > 0)
            for axis in (own, others[:, 0])
        )
        shown = "missing" if not mine else shorten(cell) if abs(mine[0]) > 600 * _WILD else self._shown(mine[0])
        if not theirs:
            return shown, "missing"
        is_among = bool(mine) and theirs[0] <= mine[0] <= theirs[-1]
        trimmed = len(theirs) // 4 * is_among
        return shown, "mostly " * is_among + " to ".join(
            dict.fromkeys(map(self._shown, (theirs[trimmed], theirs[-1 - trimmed])))
        )


def level_of(cell: object) -> str:
    level = tidy(cell)
    return "" if level in MISSING else level


@dataclass
class Category(Column):
    """Two different levels lie about as far apart as two random values of a scaled number column.

    Up to eight levels get an axis each, and more get random directions in four axes. One more axis grows with a
    level's rarity, so that a rare or an unseen level stands out as an extreme number would.
    """

    levels: list[str] = field(default_factory=list)  # as written, the most frequent first
    counts: list[int] = field(default_factory=list)
    sampled: bool = False  # from part of the training table, whose rarest levels may be absent

    kind = "category"

    @property
    def width(self) -> int:
        return self._codes.shape[1]

    @cached_property
    def _places(self) -> dict[str, int]:
        """By level, and by what a library that guesses types may have made of it, such as 2130 of "02130"."""
        places = {level_of(level): place for place, level in enumerate(self.levels)}
        unpadded = {level.lstrip("0") or "0": place for level, place in places.items() if level.isdecimal()}
        return unpadded | {_RETYPED[level]: place for level, place in places.items() if level in _RETYPED} | places

    @cached_property
    def _codes(self) -> Array:
        """A row for each level, and a last one for unseen levels."""
        counts = np.array(self.counts, float)
        if len(counts) <= 2:
            axes = np.array([[-1.0], [1.0]])[: len(counts), : len(counts) - 1] * math.sqrt(0.5)
        elif len(counts) <= _MOST_AXES:
            axes = np.eye(len(counts))
        else:  # NumPy promises that the legacy generator's stream will never change, and saved models rely on it
            axes = np.random.RandomState(0).normal(size=(len(counts), _CODE_AXES))
            axes /= np.sqrt((axes**2).sum(axis=1, keepdims=True))
        rising = np.sort(counts)
        as_rare = np.append(
            rising.cumsum()[np.searchsorted(rising, counts, "right") - 1], (counts == 1).sum() / 2 + 0.25
        )
        rarity = np.maximum(np.log(counts.sum() / as_rare) - 3, 0)
        rarity[-1] = max(rarity[-1], 2 if (counts == 1).any() else 4)
        return np.column_stack([np.vstack([axes, np.zeros(axes.shape[1])]), rarity.round(9)])

    def encode(self, cells: pl.Series, spelling: Spelling) -> Encoded:
        text = cells.cast(pl.String).fill_null("")
        if len(text) < 100:
            return Encoded(self._codes[[self._places.get(level_of(cell), -1) for cell in text.to_list()]])
        distinct = text.unique()
        places = [self._places.get(level_of(cell), -1) for cell in distinct.to_list()]
        return Encoded(self._codes[text.replace_strict(distinct, places, return_dtype=pl.Int64).to_numpy()])

    @cached_property
    def _levels_by_code(self) -> dict[bytes, str]:
        return {code.round(6).tobytes(): level for code, level in zip(self._codes, self.levels, strict=False)}

    def contrast(self, cell: object, own: Array, others: Array) -> tuple[str, str]:
        def shown(level: object) -> str:
            if level is _UNLISTED:
                return "a rare level"
            return repr(shorten(text)) if level is not None and (text := str(level).strip()) else "missing"

        place, unseen = self._places.get(level_of(cell)), " (new or very rare)" if self.sampled else " (never seen)"
        rarity = unseen if place is None else " (rare)" if own[-1] > 1 else ""
        theirs = [self._levels_by_code.get(code.round(6).tobytes(), _UNLISTED) for code in others]
        common = sorted(dict.fromkeys(theirs), key=theirs.count, reverse=True)
        is_among = place is not None and self.levels[place] in common
        common = [level for level in common if place is None or level != self.levels[place]] or common
        listed = ", ".join(map(shown, common[:3])) + " and others" * (len(common) > 3)
        return shown(cell) + rarity, "mostly " * is_among + listed


@dataclass
class Date(Column):
    """Time moves on, so a date counts only by how far it lies outside a wide window, and by its time of day."""

    earliest: float = 0.0
    latest: float = 0.0
    spread: float = 1.0
    usual: list[str] = field(default_factory=list)  # the first and the last ordinary day
    clock: list[float] = field(default_factory=list)  # the mean point of the times on a circle, if they vary
    order: str | None = None

    kind = "date"

    @property
    def width(self) -> int:
        return 1 + len(self.clock)

    def read(self, cells: pl.Series, spelling: Spelling) -> tuple[Array, Array]:
        day_first, month_first, is_blank = read_dates(cells)
        order = spelling.dates or self.order
        if order is None and (differ := (day_first < month_first) | (day_first > month_first)).any():
            raise ambiguous_date(cells, differ)
        mine, other = (month_first, day_first) if order == "month-first" else (day_first, month_first)
        seconds = np.where(np.isnan(mine), other, mine)
        return seconds, np.isnan(seconds) & ~is_blank

    def encode(self, cells: pl.Series, spelling: Spelling) -> Encoded:
        seconds, unreadable = self.read(cells, spelling)
        outside = np.nan_to_num(seconds - np.clip(seconds, self.earliest, self.latest)) / self.spread
        axes = [_compressed(outside)]
        if self.clock:
            axes += [np.nan_to_num(axis, nan=mean) for axis, mean in zip(on_clock(seconds), self.clock, strict=True)]
        return Encoded(np.column_stack(axes), unreadable)

    def contrast(self, cell: object, own: Array, others: Array) -> tuple[str, str]:
        shown = shorten(cell) if level_of(cell) else "missing"
        if own[0] or not self.clock:
            return shown, "within " + " to ".join(self.usual)
        mean = np.arctan2(*others[:, 1:].mean(axis=0))
        angles = mean + (np.arctan2(others[:, 1], others[:, 2]) - mean + np.pi) % (2 * np.pi) - np.pi
        minutes = (
            round(end / (2 * np.pi) * 1440) % 1440 for end in np.quantile(angles, [0.25, 0.75], method="nearest")
        )
        return shown, "mostly at " + " to ".join(
            dict.fromkeys(f"{minute // 60:02}:{minute % 60:02}" for minute in minutes)
        )


def on_clock(seconds: Array) -> tuple[Array, Array]:
    angles = seconds % DAY * (2 * np.pi / DAY)
    return np.sin(angles).round(12), np.cos(angles).round(12)


KINDS = {kind.kind: kind for kind in (Column, Number, Category, Date)}
