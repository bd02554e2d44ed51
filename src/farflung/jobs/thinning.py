"""One row for each value of a column: its highest, which stands for the others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.errors import InputError
from farflung.encoding.columns import Date, Number, level_of
from farflung.encoding.plan import Plan, require_column
from farflung.io.cells import Spelling, find_name
from farflung.io.dates import DAY, read_dates
from farflung.io.frames import as_text
from farflung.methods.base import TopOutliers
from farflung.methods.cut import TAIL_ROWS

STANDS_FOR = "stands_for"
_GROWTH = 8


def thinning_column(max_per: object, names: list[str]) -> str:
    if not isinstance(max_per, str):
        raise InputError(f"`max_per` must be the name of one column; got {max_per!r}")
    return require_column(max_per, names)


def keys_of(cells: pl.Series, plan: Plan, spelling: Spelling) -> pl.Series:
    """Text that is the same for cells of one level, number or day. Each cell is read alone, whatever its batch."""
    cells = as_text(cells)
    text = cells.cast(pl.String).fill_null("")
    first = text.arg_unique()
    distinct, name = cells[first], find_name(cells.name, plan.names)
    column = None if name is None else plan.compared[plan.names.index(name)]
    values = np.full(len(distinct), np.nan)
    if isinstance(column, Number | Date):
        values = column.read(distinct, spelling).values + 0.0
    elif column is None and (has_time := text[first].str.contains(r"\d:\d\d").to_numpy()).any():
        day_first, month_first, _ = read_dates(distinct)
        values = np.where(has_time, np.where(np.isnan(day_first), month_first, day_first), np.nan)
    if not isinstance(column, Number):
        values = np.where((values >= 0) & (values < DAY), np.nan, values // DAY)  # a time alone has no day
    pairs = zip(values.tolist(), text[first].to_list(), strict=True)
    keys = [f" {value}" if value == value else level_of(cell) for value, cell in pairs]  # no level starts with a space
    return text.replace_strict(text[first], keys, return_dtype=pl.String).cast(pl.String).alias("key")


def leaders(keys: pl.Series) -> Array:
    """Among ranked rows, the place of each value's first."""
    return np.flatnonzero(keys.is_first_distinct().to_numpy())


def others_of(listed: pl.Series, last_score: float, keys: pl.Series, scores: Array) -> Array:
    """For each listed value, how many rows beside its leader score as high as the last listed row."""
    counts = dict(keys.filter(pl.Series(scores >= last_score)).value_counts().iter_rows())
    return np.array([counts[key] - 1 for key in listed.to_list()], np.int64)


class Listed(NamedTuple):
    top: TopOutliers
    places: Array  # of its rows in the last ranking that was asked for
    highest: Array  # that ranking's scores, to a few beyond the last listed row
    stands_for: Array | None


def listed_of(
    ranked: Callable[[int], TopOutliers], n: int, rows: int, keys: Callable[[Array], pl.Series] | None
) -> Listed:
    """The first `n` of a table's `rows`, or of its values' leaders. `keys` takes row numbers in rising order.

    The ranking grows until it has enough values, and every row that ties with the last of them.
    """
    if keys is None:
        top = ranked(min(n + TAIL_ROWS, rows))
        return Listed(top.first(n), np.arange(n), top.scores, None)
    count = _GROWTH * n + TAIL_ROWS
    while True:
        top = ranked(min(count, rows))
        rising = np.sort(top.indices)
        own = keys(rising)[np.searchsorted(rising, top.indices)]
        first = leaders(own)
        places, last = first[:n], float(top.scores[first[:n][-1]])
        if count >= rows or (len(places) == n and last > top.threshold and places[-1] + TAIL_ROWS < count):
            break
        count = max(_GROWTH * count, count + top.n_tied + TAIL_ROWS)
    thinned = TopOutliers(top.indices[places], top.scores[places], last, int(np.sum(top.scores[first[n:]] == last)))
    highest = top.scores[: places[-1] + 1 + TAIL_ROWS]
    return Listed(thinned, places, highest, others_of(own[places], last, own, top.scores))
