"""Columns that move on with time, whose next values are no news: a year, a week's number, a running total."""

import re
from itertools import pairwise

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung.io.cells import words_of

_YEARS_AHEAD = 5
_SPANS_AHEAD = 10
_YEAR_WORDS = {"year", "yr", "fy", "season", "vintage", "jahr"}
_CYCLES = {"quarter": (4,), "qtr": (4,), "month": (12,), "week": (53,), "day": (31, 366), "period": (13,)}
_MONTH = r"(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:[a-z]*(?:ary|ch|il|e|y|ust|ber))?(?![a-z])"
_PERIOD = re.compile(rf"{_MONTH}|(?<!\d)(?:19|20)\d\d(?!\d)|^(?:fy|q|w|wk|week) ?\d")
_COMPARED_ROWS = 2000
_FEWEST_PASSING_LEVELS = 20


def _calendar_word(name: str) -> str | None:
    """As in `fiscal_year` or `week_no`, and not `sales_per_day`."""
    words = [word for word in words_of(name) if word not in ("no", "num", "number", "nr")]
    word = words[0 if words[1:2] == ["of"] else -1] if words and "per" not in words else None
    return word if word in _YEAR_WORDS or word in _CYCLES else None


def names_years(name: str) -> bool:
    return bool(_YEAR_WORDS & set(words := words_of(name))) and "per" not in words


def names_a_period(name: str) -> bool:
    return _calendar_word(name) is not None or words_of(name)[-1:] in (["weekday"], ["dow"])


def follows_the_day(values: Array, days: Array) -> bool:
    """Whether all rows of a day have one value, as with a weekday or the day's weather."""
    order = np.argsort(days, kind="stable")
    order = order[np.isfinite(days[order]) & np.isfinite(values[order])]
    is_same_day, differs = np.diff(days[order]) == 0, np.diff(values[order]) != 0
    if is_same_day.sum() < 20 or not differs.any():
        return False
    return bool(differs[is_same_day].mean() < 0.02 * differs[~is_same_day].sum() / max(np.sum(~is_same_day), 1))


def _in_order_of(instants: Array, values: Array) -> Array:
    """Some of the values by date, or none if the dates are too few to tell."""
    rows = np.flatnonzero(np.isfinite(instants) & np.isfinite(values))
    if len(np.unique(instants[rows[evenly_spaced(len(rows), _COMPARED_ROWS)]])) < 10:
        return values[:0]
    rows = rows[evenly_spaced(len(rows), _COMPARED_ROWS)]
    return values[rows[np.lexsort((values[rows], instants[rows]))]]


def _rises(values: Array, steadily: bool) -> bool:
    """`steadily` tells a running total from a column that the table was merely sorted by."""
    if len(values) < 20 or values[0] >= values[-1]:
        return False
    never_falls = np.mean(values[1:] >= values[:-1]) >= 0.99
    tamed = values.clip(*np.quantile(values, [0.005, 0.995], method="nearest"))
    if tamed.min() == tamed.max():
        return False
    fit = np.corrcoef(tamed / np.abs(tamed).max(), np.arange(len(values)))[0, 1]
    if steadily:
        return bool(never_falls and fit > 0.99 and len(np.unique(tamed)) > 12)
    return bool(fit > (0.5 if never_falls else 0.98))


def open_cycle(name: str, values: Array) -> int | None:
    """The length of a cycle, such as the months, which the rows entered midway: its low values are still to come."""
    if (word := _calendar_word(name) or "") not in _CYCLES:
        return None
    seen = np.unique(values[np.isfinite(values)])
    ends = [end for end in _CYCLES[word] if len(seen) and seen[-1] <= end]
    if not ends or seen[0] < 1 or (seen % 1).any():
        return None
    has_wrapped = seen[-1] >= 0.9 * ends[0] and np.diff(seen).max(initial=0) > max(ends[0] / 8, 1)
    return ends[0] if seen[0] > 1 or has_wrapped else None


def horizon_of(name: str, values: Array, dates: list[Array]) -> float | None:
    """How far a number column that is no open cycle may go on rising, or None if it does not move on."""
    known = values[np.abs(values) < 1e100]
    if not len(known := known[evenly_spaced(len(known), _COMPARED_ROWS)]):
        return None
    first, last = np.quantile(known, [0.01, 0.99], method="nearest").tolist()
    if np.mean(known % 1 == 0) > 0.99:
        word, is_run = _calendar_word(name), len(np.unique(known.clip(first, last))) > 0.8 * (last - first)
        if first >= 1800 and last <= 2100 and (names_years(name) or (is_run and first >= 1970 and last <= 2050)):
            return last + _YEARS_AHEAD
        for digits in (1, 2) if word else ():  # such as 20241 for a quarter, or 202401 for a month
            if first >= 1900 * 10**digits and last < 2100 * 10**digits:
                return last + _YEARS_AHEAD * 10**digits
        if word and is_run:
            ends = [end for end in _CYCLES.get(word, ()) if last <= end]
            return float(ends[0]) if ends else last + max(_YEARS_AHEAD, last - first)
    if _rises(known, steadily=True) or any(_rises(_in_order_of(date, values), steadily=False) for date in dates):
        return last + _SPANS_AHEAD * (last - first)
    return None


def are_steady(rows: Array) -> list[bool]:
    """For each column of nameless numbers, whether it does not move on. Most are ruled out together."""
    some = rows[evenly_spaced(len(rows), _COMPARED_ROWS)]
    may_move = ((some == np.floor(some)).mean(axis=0) > 0.9) | ((some[1:] < some[:-1]).sum(axis=0) < len(some) / 10)
    return [not may or horizon_of("", own, []) is None for may, own in zip(may_move, rows.T, strict=True)]


def turnover_of(levels: list[str], places: Array, dates: list[Array]) -> float:
    """The share of the last quarter's rows whose level is new, where levels come and go, as orders and sessions do.

    Without a date the rows' order stands for time, unless the table was sorted by the levels' names.
    """
    if len(levels) < _FEWEST_PASSING_LEVELS:
        return 0.0
    if dates:
        places = places[np.argsort(dates[0], kind="stable")]
    else:
        arrivals = [levels[place].casefold() for place in places[np.sort(np.unique(places, return_index=True)[1])]]
        is_sorted = sum(earlier <= later for earlier, later in pairwise(arrivals)) > 0.9 * len(arrivals)
        if is_sorted and not all(re.search(r"\d", name) for name in arrivals[:20]):
            return 0.0
    earlier, later = np.split(places, [len(places) * 3 // 4])
    counts = np.bincount(places)
    share = float(np.mean(np.bincount(earlier, minlength=len(counts))[later] == 0))
    by_chance = (counts * 0.25 ** (counts - 1.0)).sum() / len(places)  # were the rows shuffled
    return share if share > 2 * by_chance + 0.03 else 0.0


def pattern_of(level: str) -> str:
    """What the names of successive periods, batches or versions have in common."""
    return re.sub(r"\d+", "9", re.sub(_MONTH, "9", level))


def latest_level(name: str, levels: list[str], places: Array, dates: list[Array]) -> int | None:
    """For a category such as `2024-Q1`, the level that stands in for later ones. None if it does not move on."""
    pattern, leading = pattern_of(levels[0]), levels[:20]
    if "9" not in pattern or sum(pattern_of(level) == pattern for level in leading) <= 0.7 * len(leading):
        return None
    for date in dates:
        by_date = _in_order_of(date, places)
        if 0 < np.count_nonzero(np.diff(by_date)) <= min(1.5 * len(np.unique(by_date)), len(by_date) / 10):
            return int(by_date[len(by_date) * 9 // 10])
    is_period = sum(bool(_PERIOD.search(level)) for level in leading) > 0.9 * len(leading)
    return 0 if is_period or _calendar_word(name) else None
