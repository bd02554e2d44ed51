"""Working out what each column is, from its name and its cells."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import warn
from farflung._util.errors import InputError
from farflung.encoding.columns import Category, Column, Date, Number, ambiguous_number, level_of, on_clock
from farflung.encoding.scaling import centre_and_spread
from farflung.io.cells import Spelling, generated_name, shorten, tidy_text, words_of
from farflung.io.dates import DAY, looks_like_dates, read_dates, zone_offsets
from farflung.io.numbers import (
    BOUND,
    SPAN,
    Readings,
    common_unit,
    in_percent,
    is_clocked,
    other_mark,
    plain_numbers,
    read_numbers,
)

_ID_WORDS = {"id", "uuid", "guid", "key", "identifier"}
_CODE_WORDS = _ID_WORDS | {"code", "zip", "zipcode", "postcode", "phone", "iban", "sku", "mcc"}
_NUMBERING_WORDS = {"no", "nr", "number", "ref", "reference"}
_TEXT_WORDS = {"comment", "comments", "note", "notes", "remark", "remarks"}
_TIME_WORDS = {"date", "time", "timestamp", "ts", "datetime", "at", "epoch", "day", "when"}
_SPAN_WORDS = {"duration", "dur", "elapsed", "length", "lap", "pace", "wait", "delay"}
_INDEX_NAME = r"index|row|unnamed: 0|__index_level_\d+__"
_ADDRESS = r"^(?:(?:1?\d?\d|2[0-4]\d|25[0-5])(?:\.|$)){4}$"
_PAST_MIDNIGHT = r"^(\d{3,}|[3-9]\d|2[5-9]):|^24:[0:]*[1-9]"
_YEAR = 365 * DAY


@dataclass
class Survey:
    """One column of the rows that a plan is made from."""

    cells: pl.Series
    table_rows: int  # in the whole table, of which the cells may be a sample
    is_number: bool = False  # by the user's word
    unit: str = field(default="", init=False)

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.cells.name)

    @property
    def last_word(self) -> str:
        return self.words[-1] if self.words else ""

    @cached_property
    def text(self) -> pl.Series:
        """The cells that are not missing."""
        return tidy_text(self.cells).drop_nulls()

    @cached_property
    def readings(self) -> Readings | None:
        """None, unless this is a column of numbers."""
        if self.cells.dtype != pl.String:
            return read_numbers(self.cells) if self.cells.dtype.is_numeric() else None
        values = plain_numbers(self.cells)
        if np.count_nonzero(np.isnan(values)) == self.cells.null_count():
            # Plain numbers, unless every dot could separate thousands.
            dotted = self.cells.filter(self.cells.str.contains(".", literal=True))
            if not len(dotted):
                return Readings(values, values, np.isnan(values))
            if not dotted.str.contains(r"^[+-]?[1-9]\d{0,2}\.\d{3}$").all():
                return Readings(values, np.full(len(values), np.nan), np.isnan(values))
        elif len(self.text) > 2000:  # spare a long column of words the full treatment
            some = self.text.gather_every(len(self.text) // 1000)
            if not is_clocked(some) and read_numbers(some, common_unit(some)).is_stray.mean() > 0.75:
                return None
        if len(self.text) and self.text.str.contains(_ADDRESS).all():
            return None
        if len(self.text) and self.text.str.contains(f"^{BOUND}").all():  # bands, such as "<50" and ">=50"
            return None
        if is_clocked(self.text):
            if not self._are_spans():
                return None
            self.unit = SPAN
        else:
            self.unit = common_unit(self.cells)
        readings = read_numbers(self.cells, self.unit)
        strays, given = np.count_nonzero(readings.is_stray), np.count_nonzero(~readings.is_blank)
        many_values = len(np.unique(readings.under("point"))) > 12
        if strays <= given / 10 or (strays < given / 2 and (many_values or strays <= 2)):
            return readings
        if strays < given / 2:
            warn(f"column {self.cells.name!r} mixes numbers and words, and is taken as categories")
        return None

    def _are_spans(self) -> bool:
        """Whether cells such as 3:10 are lengths of time, and not times of day."""
        text = self.text
        if self.is_number or _SPAN_WORDS & set(self.words) or text.str.contains("^0+:| day").sum() > 0.8 * len(text):
            return True
        is_round_the_clock = text.str.extract(r"^(\d+):").n_unique() > 8  # then a few late ones are typing errors
        return text.str.contains(_PAST_MIDNIGHT).sum() > is_round_the_clock * len(text) / 20

    def decimal_marks(self) -> set[str]:
        """The decimal marks that some of its numbers cannot be read without."""
        readings = self.readings
        counts = {mark: np.count_nonzero(readings.only(mark)) if readings else 0 for mark in ("point", "comma")}
        return {mark for mark, count in counts.items() if count > sum(counts.values()) / 10}

    def role(self, has_header: bool) -> str:
        if self.readings is not None:
            return self._role_of_numbers(self.readings.under("point"), has_header)
        if self.last_word != "version" and looks_like_dates(self.cells):
            day_first, month_first, is_blank = read_dates(self.cells)
            if np.count_nonzero(~np.isnan(np.fmax(day_first, month_first))) > 0.6 * np.count_nonzero(~is_blank):
                return "date"
        text = self.text
        distinct, words = text.n_unique(), np.median(text.str.count_matches(r"\s+").to_numpy()) + 1 if len(text) else 0
        if distinct > 1 and self.last_word in _TEXT_WORDS:
            return "free text"
        is_varied = distinct > len(text) / 2 and (distinct > 20 or distinct == len(text) > 4)
        if self.last_word in _ID_WORDS and distinct > max(2, 0.3 * len(text)):
            return "identifier"
        if is_varied or (words >= 6 and distinct > max(8, len(text) / 20)):
            return "identifier" if words < 2 else "free text"
        return "category"

    def _role_of_numbers(self, values: Array, has_header: bool) -> str:
        values = values[np.isfinite(values)]
        if not len(values):
            return "empty"
        if self.last_word in _TIME_WORDS and self._counts_time(values):
            return "date"
        if (values % 1).any() or values.min() < 0:
            return "number"
        distinct = len(np.unique(values))
        is_varied, all_differ = distinct > max(2, 0.3 * len(values)), distinct == len(values)
        zero_padded = self.cells.dtype == pl.String and self.cells.str.contains(r"^\s*0\d{2,}\s*$").any()
        if zero_padded or self.last_word in _CODE_WORDS:
            return "identifier" if is_varied else "category"
        is_counter = all_differ and distinct >= 8 and np.ptp(values) < 1.05 * self.table_rows
        is_serial = distinct > 0.9 * len(values) > 8 and (
            (values.min() >= 1e11 and len(f"{values.min():.0f}") == len(f"{values.max():.0f}"))
            or (self.cells.name == generated_name(0) and (has_header or np.median(values) >= 1e5))
        )
        is_named_so = self.last_word in _NUMBERING_WORDS and (all_differ or self.cells.name != "NO")  # or it is the gas
        is_numbering = is_varied and (is_named_so or re.fullmatch(_INDEX_NAME, self.cells.name.lower()))
        return "identifier" if is_counter or is_serial or is_numbering else "number"

    def _counts_time(self, values: Array) -> bool:
        """Whether numbers under a name such as `time` are dates, which `response_time` or `sales_per_day` are not."""
        median = np.median(values)
        if np.ptp(np.quantile(values, [0.05, 0.95])) >= median / 4:
            return False
        if 36_000 < median < 50_000:  # a spreadsheet's day numbers
            return self.last_word not in ("day", "time") or self.cells.name.lower() == self.last_word
        if 1.9e7 < median < 2.1e7:  # such as 20240131
            return bool(np.mean((values % 100 <= 31) & (values // 100 % 100 <= 12)) > 0.9)
        return bool(1e9 < median < 2.5e9 or 1e12 < median < 2.5e12)

    def as_number(
        self, scale: str, spelling: Spelling, marks_elsewhere: set[str], comma_separated: bool, shared: set[float]
    ) -> Column:
        """`shared` are the values that lie far below the others in several columns."""
        readings, name = self.readings, self.cells.name
        assert readings is not None
        marks = {spelling.decimal} if spelling.decimal else self.decimal_marks() or marks_elsewhere
        if len(marks) != 1 and readings.is_ambiguous.any():
            # With no evidence, 1.234 is what it is to a program, unless whole numbers suggest thousands.
            has_comma = (readings.point > readings.comma).any()
            small_whole = (readings.point == readings.comma) & (np.abs(readings.point) >= 100)
            if marks or (
                not comma_separated and (has_comma or (small_whole.any() and np.nanmedian(readings.point) < 100))
            ):
                raise ambiguous_number(self.cells, readings.is_ambiguous)
        decimal = "comma" if marks == {"comma"} else "point"
        strays = self.cells.filter(pl.Series(readings.is_stray))
        if len(strays):
            warn(unreadable_note(self.cells, readings.is_stray, "number", sampled=self.table_rows > len(self.cells)))

        values = readings.under(decimal)
        ordered = np.sort(values[np.abs(values) <= 1e300])
        if not len(ordered):
            return Column(name, "empty")
        scale = "robust" if scale == "learned" else scale
        missing = [code for code in _far_below(ordered) if scale == "robust" and (code in shared or _is_nines(code))]
        if missing:
            ordered = ordered[ordered > missing[0]]
        centre, spread = centre_and_spread(ordered, scale)
        role = "constant" if ordered[0] == ordered[-1] else "number"
        words = strays.cast(pl.String).unique().sort().head(1000).to_list()
        median = float(np.median(ordered))
        bare = values[~in_percent(self.cells)]
        is_share = 2 * len(bare) > len(values) and not (np.abs(bare) > 1).any()
        return Number(
            name,
            role,
            centre,
            spread,
            median,
            compress=scale == "robust",
            decimal=decimal,
            unit=self.unit,
            missing=missing,
            strays=words,
            is_share=is_share,
            is_flag=bool(np.isin(ordered, (0, 1)).mean() > 0.99),
            has_thousands=self._has_thousands(decimal),
            has_other_mark=bool(readings.only(other_mark(decimal)).any()),
        )

    def _has_thousands(self, decimal: str) -> bool:
        grouped = r"\d,\d{3}" if decimal == "point" else r"\d\.\d{3}"
        return self.cells.dtype == pl.String and self.cells.str.contains(grouped + r"(?:\D|$)").any()

    def far_below(self) -> list[float]:
        """A value that might be a code for missing."""
        assert self.readings is not None
        values = self.readings.under("point")
        return _far_below(np.sort(values[np.isfinite(values)])) if (values <= -9).any() else []

    def as_category(self, signatures: Array) -> Column:
        """Levels of equal count are ordered by their rows' `signatures`, which do not change with their names."""
        spelled = pl.DataFrame({"cell": self.cells.cast(pl.String).fill_null(""), "signature": signatures})
        spelled = spelled.group_by("cell", maintain_order=True).agg(pl.len(), pl.max("signature"))
        levels = (
            spelled.with_columns(level=pl.Series([level_of(cell) for cell in spelled["cell"].to_list()]))
            .group_by("level", maintain_order=True)
            .agg(pl.col("cell").get(pl.col("len").arg_max()), pl.sum("len"), pl.max("signature"))
            .sort("len", "signature", descending=True, maintain_order=True)
        )
        role = "constant" if len(levels) == 1 else "category"
        return Category(
            self.cells.name, role, levels["cell"].to_list(), levels["len"].to_list(), self.table_rows > len(self.cells)
        )

    def as_date(self, spelling: Spelling) -> Column:
        day_first, month_first = (np.count_nonzero(np.isnan(reading)) for reading in read_dates(self.cells)[:2])
        seen = None if day_first == month_first else "day-first" if day_first < month_first else "month-first"
        date = Date(self.cells.name, "date", order=spelling.dates or seen)
        offsets = zone_offsets(self.cells)
        if len(offsets := offsets[~np.isnan(offsets)]):
            zones, counts = np.unique(offsets, return_counts=True)
            date.zone = int(zones[counts.argmax()])
        seconds, _ = date.read(self.cells, spelling)
        seconds = np.sort(seconds[~np.isnan(seconds)])
        if not len(seconds):
            raise InputError(f"column {date.name!r} has no date that can be read")
        low, high = np.quantile(seconds, [0.1, 0.9], method="nearest").tolist()
        date.spread = max((high - low) / 2, 7 * DAY)
        date.earliest, date.latest = low - 3 * date.spread, high + max(3 * date.spread, 5 * _YEAR)
        ordinary = seconds[(date.earliest <= seconds) & (seconds <= date.latest)][[0, -1]]
        date.usual = list(dict.fromkeys(str(np.datetime64(int(day), "D")) for day in ordinary // DAY))
        if np.ptp(seconds % DAY):
            date.clock = [float(axis.mean().round(9)) for axis in on_clock(seconds)]
        return date


def _is_nines(value: float) -> bool:
    """Such as -999, or the least integer of some width, which nobody measures."""
    return bool(re.fullmatch(r"-9+[89]?|-32768|-2147483648", f"{value:.0f}"))


def _far_below(ordered: Array) -> list[float]:
    """A negative whole number that many rows share and that lies well below all others."""
    lowest = float(ordered[0])
    rest = ordered[ordered > lowest]
    if lowest > -9 or lowest % 1 or len(ordered) - len(rest) < max(10, len(ordered) / 100) or len(rest) < 10:
        return []
    low, high = np.quantile(rest, [0.25, 0.75])
    gap, steps = rest[0] - lowest, np.diff(np.unique(rest))
    is_apart = gap > (high - low) / 2 and len(steps) > 5 and gap > 10 * np.median(steps[:20])
    return [lowest] if is_apart and rest[0] > lowest / 2 else []


def unreadable_note(cells: pl.Series, unreadable: Array, kind: str, first_row: int = 0, sampled: bool = False) -> str:
    row = int(unreadable.argmax())
    place = "" if sampled else f" in row {first_row + row + 1}"
    more = f" (and {count - 1:,} more)" if (count := np.count_nonzero(unreadable)) > 1 else ""
    return f"{shorten(cells[row])!r}{place} of column {cells.name!r} is not a {kind}{more}, and counts as missing"
