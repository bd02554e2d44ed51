"""The newest rows of a table, for `last`."""

import re
from numbers import Integral
from typing import Any

import numpy as np

from farflung._util.arrays import Array
from farflung._util.checks import check_count, warn
from farflung._util.errors import InputError, rows_from
from farflung.encoding.columns import Column, Date
from farflung.encoding.plan import require_column
from farflung.encoding.roles import Survey
from farflung.io.cells import Spelling
from farflung.io.dates import DAY
from farflung.io.source import Sample, Source

_UNITS: dict[str, float] = {"h": 3600, "hour": 3600, "d": DAY, "day": DAY, "w": 7 * DAY, "week": 7 * DAY}
_UNITS |= {"mo": 30.5 * DAY, "month": 30.5 * DAY, "y": 365 * DAY, "year": 365 * DAY}
_STRAY_SHARE = 0.001


def _parsed(last: Any) -> tuple[int, float]:
    """A number of rows, or else of seconds."""
    if isinstance(last, Integral):
        check_count("last", last, 2)
        return int(last), 0
    match = re.fullmatch(r"(\d[\d,_]{0,15})\s*([a-z]*?)s?", last.strip().lower()) if isinstance(last, str) else None
    if not match or ((match[2] or last.strip().lower().endswith("s")) and match[2] not in _UNITS):
        raise InputError(f"`last` takes a number of rows, or a time such as 12h, 30d, 6w, 3mo or 1y; got {last!r}")
    count = int(re.sub("[,_]", "", match[1]))
    return (0, count * _UNITS[match[2]]) if match[2] else _parsed(count)


def _date_column(sample: Sample, wanted: str | None, spelling: Spelling) -> Column | None:
    """The one that is named, or else the only one. A time of day alone tells nothing of age."""
    cells = sample.cells
    names = cells.columns if wanted is None else [require_column(wanted, cells.columns)]
    surveys = (Survey(cells[name], sample.n_rows) for name in names if not cells[name].dtype.is_nested())
    dates = [survey.as_date(spelling) for survey in surveys if survey.role(has_header=True) == "date"]
    dates = [date for date in dates if isinstance(date, Date) and date.usual != ["1970-01-01"]]
    if wanted is not None and not dates:
        raise InputError(f"column {wanted!r} does not hold dates")
    if len(dates) > 1:
        listed = ", ".join(repr(date.name) for date in dates)
        raise InputError(f"the table has several date columns ({listed}); say which tells a row's age with `last_by`")
    return dates[0] if dates else None


def _end(instants: Array, span: float) -> float:
    """The newest instant, but for a few strays that lie a whole span beyond all the rest, as a mistyped year does."""
    newest = np.sort(instants)[-2 - max(2, int(_STRAY_SHARE * len(instants))) :]
    gaps = np.flatnonzero(np.diff(newest) > max(span, DAY * 31))
    return float(newest[gaps[0] if len(gaps) else -1])


def newest_rows(source: Source, last: Any, last_by: str | None, spelling: Spelling) -> Source:
    """By the table's date column. Without one, its last rows are the newest."""
    count, span = _parsed(last)
    sample = source.sample(is_compared=lambda _: False)  # only the newest rows need fit
    if (date := _date_column(sample, last_by, spelling)) is None:
        if not count:
            raise InputError(f"the table has no date column, so `last` can only take a number of rows; got {last!r}")
        return source.only(np.arange(max(0, sample.n_rows - count), sample.n_rows))
    instants = np.empty(sample.n_rows)
    for start, cells, _ in source.batches([date.name]):
        with rows_from(start):
            instants[start : start + len(cells)] = date.read(cells[date.name], spelling).values
    rows = np.flatnonzero(~np.isnan(instants))
    end = _end(instants[rows], span or 365 * DAY)
    rows = rows[instants[rows] <= end]
    if left_out := len(instants) - len(rows):
        warn(f"`last` leaves out {left_out:,} of the rows, whose {date.name!r} is missing or far beyond all others")
    if count:
        return source.only(np.sort(rows[np.argsort(instants[rows], kind="stable")[-count:]]))
    return source.only(rows[instants[rows] > end - span])
