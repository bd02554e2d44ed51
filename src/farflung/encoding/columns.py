"""How a column of each role becomes coordinates, and how those are put back into words."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.errors import RowError
from farflung.encoding.levels import level_codes, rows_as_rare
from farflung.encoding.moving import names_years, pattern_of
from farflung.io.cells import MISSING, Spelling, shorten, tidy, tidy_text
from farflung.io.dates import DAY, read_dates, zone_offsets
from farflung.io.numbers import SPAN, Readings, in_percent, other_mark, plain_numbers, read_numbers, show_number

# Beyond this many spreads a value counts by its logarithm, or all other rows would tie as its neighbours.
_WILD = 1e5
_RETYPED = {"true": "1", "false": "0", "1": "true", "0": "false", "none": ""}
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
_UNLISTED = sentinel("_UNLISTED")


class Read(NamedTuple):
    values: Array  # a number, a level's place or an instant for each cell; NaN for a missing number or date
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

    def read(self, cells: pl.Series, spelling: Spelling) -> Read:
        return Read(np.full(len(cells), np.nan))

    def coordinates(self, values: Array, cells: pl.Series) -> Array:
        """Under any scale but the learned one."""
        return np.empty((len(values), 0))

    def show(self, value: float) -> str:
        return str(value)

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
    is_flag: bool = False  # it was 0 or 1, so that it may also be written in words
    has_thousands: bool = False  # it was written with thousands marks, so that 5,125 may be a whole number
    has_other_mark: bool = False  # a few of its numbers were written with the other decimal mark

    kind = "number"

    @property
    def width(self) -> int:
        return 1

    def read(self, cells: pl.Series, spelling: Spelling) -> Read:
        values, unreadable = self._as_written(cells, spelling)
        if self.is_flag and unreadable is not None and unreadable.any():
            flags = tidy_text(cells).replace_strict(_FLAGS, default=np.nan, return_dtype=pl.Float64).to_numpy()
            values, unreadable = np.where(unreadable, flags, values), unreadable & np.isnan(flags)
        return Read(np.where(np.isin(values, self.missing), np.nan, values) if self.missing else values, unreadable)

    def _as_written(self, cells: pl.Series, spelling: Spelling) -> tuple[Array, Array | None]:
        decimal, dtype = spelling.decimal or self.decimal, cells.dtype
        if dtype.is_numeric() or dtype == pl.Boolean:
            return plain_numbers(cells), None
        plain = plain_numbers(cells) if dtype == pl.String else np.full(len(cells), np.nan)
        if decimal == "point" and np.count_nonzero(np.isnan(plain)) == cells.null_count():
            return plain, None
        readings = read_numbers(cells, self.unit)
        if self.unit == SPAN:  # a bare number is seconds, whatever stands beside it
            readings = Readings(np.fmax(readings.point, plain), np.fmax(readings.comma, plain), readings.is_blank)
        if not spelling.decimal and (doubtful := self._doubtful(readings, plain)).any():
            raise ambiguous_number(cells, doubtful)
        unreadable = readings.is_stray
        if unreadable.any() and self.strays:
            unreadable &= ~cells.cast(pl.String).is_in(self.strays).fill_null(False).to_numpy()
        values = readings.under(decimal)
        return np.where(in_percent(cells), values / 100, values) if self.is_share else values, unreadable

    def _doubtful(self, readings: Readings, plain: Array) -> Array:
        """The cells that are written as none was in training. Each is judged alone, so its batch does not matter."""
        foreign = readings.only(other_mark(self.decimal)) & (not self.has_other_mark)
        if self.has_thousands:
            return foreign
        return (foreign & np.isnan(plain)) | readings.as_thousands(self.decimal)  # 5.1 is how any program writes it

    def coordinates(self, values: Array, cells: pl.Series) -> Array:
        scaled = (values - self.centre) / self.spread + 0.0
        if not np.abs(scaled).max(initial=0) <= _WILD:
            # Adding 0 above leaves -0.0 free to mark a missing value, where the centre is the median.
            scaled[np.isnan(values)] = (self.median - self.centre) / self.spread or -0.0
            if np.isnan(scaled).any():
                raise first_bad_cell(cells, np.isnan(scaled), "is no number, and a model of plain numbers needs one")
            if self.compress:
                scaled = _compressed(scaled)
            elif (too_large := np.abs(scaled) > 1e300).any():
                raise first_bad_cell(
                    cells, too_large, "is too large for any scaling but the learned and the robust one"
                )
        return scaled[:, None]

    @cached_property
    def holds_years(self) -> bool:
        return names_years(self.name) and not abs(self.median - 1950) > 150

    def show(self, value: float) -> str:
        return f"{value:.0f}" if self.holds_years and 1000 <= value < 10_000 else show_number(value)

    def _shown(self, scaled: float) -> str:
        if self.compress and abs(scaled) > _WILD:
            scaled = math.copysign(_WILD * math.exp(min(abs(scaled) / _WILD - 1, 690)), scaled)
        value = scaled * self.spread + self.centre
        return self.show(0 if abs(value) < 1e-12 * abs(self.centre) else float(f"{value:.12g}"))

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


def _as_number(level: str) -> float | None:
    """What a library that guesses types may have made of a level, such as 2130 of "02130" or 0.5 of "0,50"."""
    is_number = re.fullmatch(r"[+-]?\d{0,15}([.,]\d*)?(e[+-]?\d{1,3})?", level) and re.match(r"\W*\d", level)
    return float(level.replace(",", ".")) if is_number else None


@dataclass
class Category(Column):
    """Under the fixed scales, one more axis grows with a level's rarity, so that a rare or unseen level stands out."""

    levels: list[str] = field(default_factory=list)  # as written, the most frequent first
    counts: list[int] = field(default_factory=list)
    sampled: bool = False  # from part of the training table, whose rarest levels may be absent
    moves_on: bool = False  # with time, so that new levels of the same pattern are no news

    kind = "category"

    @property
    def width(self) -> int:
        return self._codes.shape[1]

    @cached_property
    def _places(self) -> dict[str, int]:
        places = {level_of(level): place for place, level in enumerate(self.levels)}
        return {_RETYPED[level]: place for level, place in places.items() if level in _RETYPED} | places

    @cached_property
    def _as_written(self) -> pl.Enum:
        """Finds most cells' places without Python, which counts where there are many levels."""
        return pl.Enum(self.levels)

    @cached_property
    def _places_by_number(self) -> dict[float | None, int]:
        numbered = ((_as_number(level), place) for level, place in reversed(self._places.items()))
        return {number: place for number, place in numbered if number is not None}

    def _place(self, cell: object) -> int:
        """An unseen level comes after all the others, and a later one of a category that moves on after that."""
        level = level_of(cell)
        place = self._places.get(level)
        if place is None and (number := _as_number(level)) is not None:
            place = self._places_by_number.get(number)
        if place is None and self.moves_on and pattern_of(level) == pattern_of(level_of(self.levels[0])):
            place = len(self.levels) + 1
        return len(self.levels) if place is None else place

    @cached_property
    def blank_place(self) -> int:
        return self._place(None)

    @cached_property
    def _codes(self) -> Array:
        """A row for each level, and a last one for unseen levels."""
        counts = np.array(self.counts, float)
        axes, as_rare = level_codes(len(counts)), np.append(rows_as_rare(counts), (counts == 1).sum() / 2 + 0.25)
        rarity = np.maximum(np.log(counts.sum() / as_rare) - 3, 0)
        rarity[-1] = max(rarity[-1], 2 if (counts == 1).any() else 4)
        return np.column_stack([np.vstack([axes, np.zeros(axes.shape[1])]), rarity.round(9)])

    def read(self, cells: pl.Series, spelling: Spelling) -> Read:
        text = cells.cast(pl.String).fill_null("")
        if len(text) < 100:
            return Read(np.array(list(map(self._place, text.to_list())), np.int64))
        places = text.cast(self._as_written, strict=False).to_physical().cast(pl.Int64)
        if places.has_nulls():
            others = text.filter(places.is_null()).unique()
            respelt = text.replace_strict(
                others, list(map(self._place, others.to_list())), default=None, return_dtype=pl.Int64
            )
            places = places.fill_null(respelt)
        return Read(places.to_numpy())

    def with_levels(self, cells: pl.Series) -> Category:
        """With any new levels among some cells, as if each had been seen once."""
        written = cells.cast(pl.String).fill_null("").unique(maintain_order=True)
        unknown = written.filter(written.cast(self._as_written, strict=False).is_null()).to_list()
        new = {level_of(cell): cell for cell in unknown if self._place(cell) >= len(self.levels)}
        return replace(self, levels=[*self.levels, *new.values()], counts=[*self.counts, *[1] * len(new)])

    def coordinates(self, values: Array, cells: pl.Series) -> Array:
        return self._codes[values]

    def show(self, value: float) -> str:
        return show_level(self.levels[int(value)] if value < len(self.levels) else _UNLISTED)

    @property
    def unseen(self) -> str:
        return "new or very rare" if self.sampled else "never seen"

    @cached_property
    def _levels_by_code(self) -> dict[bytes, str]:
        return {code.round(6).tobytes(): level for code, level in zip(self._codes, self.levels, strict=False)}

    def contrast(self, cell: object, own: Array, others: Array) -> tuple[str, str]:
        place = self._place(cell)
        own_level = self.levels[place] if place < len(self.levels) else None
        rarity = f" ({self.unseen})" if own_level is None else " (rare)" if own[-1] > 1 else ""
        theirs = [self._levels_by_code.get(code.round(6).tobytes(), _UNLISTED) for code in others]
        common = sorted(dict.fromkeys(theirs), key=theirs.count, reverse=True)
        is_among = own_level in common
        common = [level for level in common if level != own_level] or common
        listed = ", ".join(map(show_level, common[:3])) + " and others" * (len(common) > 3)
        return show_level(cell) + rarity, "mostly " * is_among + listed


def show_level(level: object) -> str:
    if level is _UNLISTED:
        return "a rare level"
    return repr(shorten(text)) if level is not None and (text := str(level).strip()) else "missing"


@dataclass
class Date(Column):
    """Time moves on, so a date counts only by how far it lies outside a wide window, and by its time of day."""

    earliest: float = 0.0
    latest: float = 0.0
    spread: float = 1.0
    usual: list[str] = field(default_factory=list)  # the first and the last ordinary day
    clock: list[float] = field(default_factory=list)  # the mean point of the times on a circle, if they vary
    order: str | None = None
    zone: int | None = None  # seconds ahead of UTC: the clock that times with a zone of their own are put on

    kind = "date"

    @property
    def width(self) -> int:
        return 1 + len(self.clock)

    def read(self, cells: pl.Series, spelling: Spelling) -> Read:
        day_first, month_first, is_blank = read_dates(cells)
        order = spelling.dates or self.order
        if order is None and (differ := (day_first < month_first) | (day_first > month_first)).any():
            raise ambiguous_date(cells, differ)
        mine, other = (month_first, day_first) if order == "month-first" else (day_first, month_first)
        seconds = np.where(np.isnan(mine), other, mine)
        if self.zone is not None:
            offsets = zone_offsets(cells)
            is_summer_time = (np.abs(self.zone - offsets) == 3600) & (offsets * self.zone != 0)  # or winter time
            seconds += np.where(is_summer_time, 0, np.nan_to_num(self.zone - offsets))
        return Read(seconds, np.isnan(seconds) & ~is_blank)

    def hours(self, seconds: Array) -> Array:
        """The time of day, in the 24 hours around the usual one."""
        dawn = round(math.atan2(*self.clock) * 12 / math.pi) - 12
        return (seconds % DAY / 3600 - dawn) % 24 + dawn

    def show(self, value: float) -> str:
        return str(np.datetime64(int(value // DAY), "D"))

    def coordinates(self, values: Array, cells: pl.Series) -> Array:
        seconds = values
        outside = np.nan_to_num(seconds - np.clip(seconds, self.earliest, self.latest)) / self.spread
        axes = [_compressed(outside)]
        if self.clock:
            axes += [np.nan_to_num(axis, nan=mean) for axis, mean in zip(on_clock(seconds), self.clock, strict=True)]
        return np.column_stack(axes)

    def contrast(self, cell: object, own: Array, others: Array) -> tuple[str, str]:
        shown = shorten(cell) if level_of(cell) else "missing"
        if own[0] or not self.clock:
            return shown, "within " + " to ".join(self.usual)
        mean = np.arctan2(*others[:, 1:].mean(axis=0))
        angles = mean + (np.arctan2(others[:, 1], others[:, 2]) - mean + np.pi) % (2 * np.pi) - np.pi
        ends = np.quantile(angles, [0.25, 0.75], method="nearest") * 12 / np.pi
        return shown, "mostly at " + " to ".join(dict.fromkeys(map(show_time, ends)))


def show_time(hours: float) -> str:
    minute = round(hours * 60) % 1440
    return f"{minute // 60:02}:{minute % 60:02}"


def on_clock(seconds: Array) -> tuple[Array, Array]:
    angles = seconds % DAY * (2 * np.pi / DAY)
    return np.sin(angles).round(12), np.cos(angles).round(12)
