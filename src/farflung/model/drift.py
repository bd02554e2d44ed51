"""Which columns of new rows have moved since training. A change counts if it is both sure and large."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.encoding.columns import Category, Column
from farflung.encoding.profile import Profile, Tally
from farflung.io.cells import shorten
from farflung.io.numbers import show_number

NO_PROFILE = (
    "this model has no profile of its columns, since an earlier farflung fitted it; fit it again. "
    "A model of a sparse matrix never has one"
)

_FALSE_ALARMS = 0.001  # for a table, over the number of its columns. Each column has some ten separate chances.
_LEAST_CHANGE = 0.45  # Cohen's h: from 0 to 5%, from 10 to 27%, or from 50 to 72%
_MOST_COMMON = 0.9  # a column that was more constant than this has not gone constant
_LEAST_FACTOR, _SAME_SHAPE = 1.25, 1.3  # of the values' sizes, and of the spread of their logarithms


class Drift(NamedTuple):
    column: str
    kind: str  # blanks, new levels, constant, rescaled or shifted
    expected: float  # a share of the training rows
    found: float  # and of the new rows
    message: str


def show_share(share: float) -> str:
    """Never rounded to none or all."""
    percent = 100 * share
    for digits in range(0 if percent >= 10 else 1, 6):
        if 0 < round(percent, digits) < 100 and round(percent, digits) >= 5 * 10**-digits:
            break
    return f"{round(percent, digits):f}".rstrip("0").rstrip(".") + "%"


def _changes(before: Array, of_before: Array, now: Array, of_now: Array, evidence: float) -> Array:
    """How far each share has risen, as Cohen's h. It is 0 unless that is large, and the likelihood ratio is too."""

    def fit(count: Array, total: Array) -> Array:
        parts = np.array([count, total - count])
        return (parts * np.log(np.maximum(parts, 1) / np.maximum(total, 1))).sum(axis=0)

    with np.errstate(invalid="ignore", divide="ignore"):
        change = 2 * (np.arcsin(np.sqrt(now / of_now)) - np.arcsin(np.sqrt(before / of_before)))
    is_sure = fit(before, of_before) + fit(now, of_now) - fit(before + now, of_before + of_now) > evidence
    return np.where(is_sure & (np.abs(change) >= _LEAST_CHANGE), change, 0)


def _factor(before: Array, now: Array) -> float | None:
    """What the values seem to be multiplied by, if their logarithms have moved and kept their spread."""
    if min(before[0], now[0]) < 2:
        return None
    means = [total / count for count, total, _ in (before, now)]
    old, new = (math.sqrt(max(logs[2] / logs[0] - mean**2, 0)) for logs, mean in zip((before, now), means, strict=True))
    shift, error = means[1] - means[0], old * math.sqrt(1 / before[0] + 1 / now[0])
    is_same_shape = 1e-6 < old < _SAME_SHAPE * new < _SAME_SHAPE**2 * old
    if not (is_same_shape and max(math.log(_LEAST_FACTOR), 4 * error) < abs(shift) < 100):
        return None
    tens = round(shift / math.log(10))  # most units differ by a power of ten
    return 10.0**tens if abs(shift - tens * math.log(10)) < 3 * error else math.exp(shift)


def _against(found: float, what: str, expected: float) -> str:
    return f"{show_share(found)} {what}, against {show_share(expected)} in training"


def _of_values(
    column: Column, place: int, profile: Profile, tally: Tally, changes: Array, evidence: float
) -> Iterator[tuple[str, float, float, str]]:
    trained, given, common = profile.trained, int(tally.given[place]), float(profile.commonest[place])
    edge = int(np.abs(changes).argmax())
    expected, found = (float(some.under[place, edge] / some.given[place]) for some in (trained, tally))
    is_category, lowest = isinstance(column, Category), float(tally.lowest[place])
    if is_category and changes[edge] < 0:
        yield "new levels", 1 - expected, 1 - found, f"has new levels in {_against(1 - found, 'of rows', 1 - expected)}"
    elif is_category and lowest >= profile.marks[place, 0]:  # unseen levels are not told apart
        return
    elif lowest == tally.highest[place] and 0 < common < _MOST_COMMON and (1 - given) * math.log(common) > evidence:
        yield "constant", common, 1.0, f"has gone constant: it is always {column.show(lowest)}"
    elif changes[edge] and not is_category:
        is_up, mark = changes[edge] < 0, column.show(float(profile.marks[place, edge // 2]))
        sides = (f"{mark} or more", f"above {mark}") if is_up else (f"below {mark}", f"{mark} or less")
        expected, found = (1 - expected, 1 - found) if is_up else (expected, found)
        shares = _against(found, f"of its values are {sides[edge % 2]}", expected)
        if factor := _factor(trained.logs[place], tally.logs[place]):
            times = show_number(float(f"{factor:.2g}"))
            yield "rescaled", expected, found, f"looks rescaled, by about {times} times: {shares}"
        else:
            yield "shifted", expected, found, f"has shifted {'up' if is_up else 'down'}: {shares}"


def drifts(columns: list[Column], profile: Profile, tally: Tally) -> list[Drift]:
    """In the order of the columns."""
    trained, evidence = profile.trained, math.log(len(columns) / _FALSE_ALARMS)
    rows = [np.array(some.rows) for some in (trained, tally)]
    blanks = _changes(trained.given, rows[0], tally.given, rows[1], evidence)
    ranges = _changes(trained.under, trained.given[:, None], tally.under, tally.given[:, None], evidence)
    found = []
    for place, column in enumerate(columns):
        moves = []
        if blanks[place]:
            expected, now = (float(1 - some.given[place] / some.rows) for some in (trained, tally))
            moves.append(("blanks", expected, now, f"is blank in {_against(now, 'of rows', expected)}"))
        if profile.is_steady[place] and tally.given[place] and trained.given[place]:
            moves += _of_values(column, place, profile, tally, ranges[place], evidence)
        found += [Drift(column.name, *move[:3], f"{shorten(column.name)} {move[3]}") for move in moves]
    return found
