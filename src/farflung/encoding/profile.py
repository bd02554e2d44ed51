"""What each compared column looked like in training, in a few numbers, and the same counts for new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.encoding.columns import Category, Column, Date, level_of
from farflung.encoding.moving import are_steady, follows_the_day, horizon_of, latest_level, names_a_period, turnover_of
from farflung.encoding.wholes import Vector
from farflung.io.cells import Spelling
from farflung.io.dates import DAY

QUANTILES = np.array([0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1])
_MOST_ROWS, _MOST_CELLS = 30_000, 4_000_000
_MOST_PLAIN_CELLS = 200_000  # a fit on an array is so quick that more would show
_GOLDEN_RATIO = 0.6180339887
_ROUNDING = 1e-6  # a value this near to a mark is at it, so float32 and its decimals agree


class Tally(NamedTuple):
    """Counts for each column. Its size does not depend on the number of rows."""

    rows: int
    given: Array  # cells that are not blank
    under: Array  # of those, how many lie below each mark, and how many at or below it
    logs: Array  # the count, sum and sum of squares of the logarithms of their sizes, zeros aside
    lowest: Array
    highest: Array

    def merged(self, other: Tally) -> Tally:
        return Tally(
            self.rows + other.rows,
            self.given + other.given,
            self.under + other.under,
            self.logs + other.logs,
            np.fmin(self.lowest, other.lowest),
            np.fmax(self.highest, other.highest),
        )


def watched(column: Column, values: Array, cells: pl.Series) -> Array:
    """A column's values with NaN for each blank, which a category takes for a level."""
    if isinstance(column, Vector):  # only its blanks are watched
        return np.where(cells.is_null().to_numpy(), np.nan, 0.0)
    if not isinstance(column, Category):
        return values
    is_blank = values == column.blank_place
    if column.blank_place == len(column.levels) and is_blank.any():  # it is among the unseen levels
        text = cells.cast(pl.String).fill_null("")
        unseen = text.filter(pl.Series(is_blank)).unique().to_list()
        is_blank = text.is_in([cell for cell in unseen if not level_of(cell)]).to_numpy()
    return np.where(is_blank, np.nan, values)


def _edges(marks: Array) -> Array:
    """Just below and just above each mark, and last the limit of all that is not NaN."""
    spans = marks[:, -1:] - marks[:, :1]
    slack = np.minimum(_ROUNDING * np.abs(marks), np.where(spans > 0, spans / 1000, np.inf))
    around = np.dstack([np.nextafter(marks - slack, -np.inf), marks + slack]).reshape(len(marks), -1)
    return np.column_stack([around, np.full(len(marks), np.inf)])


def _tally(values: Sequence[Array], edges: Array) -> Tally:
    ordered = np.array(values, np.float64)
    ordered.sort(axis=1)  # several times as quick as looking up each value among the edges
    counts = np.array([own.searchsorted(some, "right") for own, some in zip(ordered, edges, strict=True)])
    given, rows = counts[:, -1], ordered.shape[1]
    if not rows:
        ordered = np.full((len(edges), 1), np.nan)
    lowest, highest = ordered[:, 0].copy(), ordered[np.arange(len(edges)), given - 1]
    sizes = np.abs(ordered, out=ordered)
    has_log = (sizes > 0) & (sizes < np.inf)
    logs = np.log(np.where(has_log, sizes, 1.0))
    sums = np.array([np.count_nonzero(has_log, axis=1), logs.sum(axis=1), np.einsum("ij,ij->i", logs, logs)]).T
    return Tally(rows, given, counts[:, :-1], sums, lowest, highest)


@dataclass
class Profile:
    """A category's marks all stand at the place of an unseen level, so what lies below them is known."""

    marks: Array  # each column's quantiles
    commonest: Array  # the share of its commonest value
    is_steady: Array  # False if it moves on with time
    trained: Tally

    @cached_property
    def _edges(self) -> Array:
        return _edges(self.marks)

    def tally(self, values: Sequence[Array]) -> Tally:
        """Of some rows, given as the `watched` values of each column."""
        return _tally(values, self._edges)

    @staticmethod
    def sample_of(rows: Array) -> Array:
        """A copy of those of an array's rows from which its profile is made."""
        return rows[_some_rows(len(rows), rows.shape[1], _MOST_PLAIN_CELLS)]

    @staticmethod
    def of_numbers(rows: Array) -> Profile:
        some = Profile.sample_of(rows).astype(np.float64)
        return _profile(list(some.T), are_steady(some), {})

    @staticmethod
    def of_cells(columns: list[Column], sample: list[pl.Series], spelling: Spelling) -> Profile:
        some = _some_rows(len(sample[0]), len(columns), _MOST_CELLS)
        cells = [own[some] for own in sample]
        read = [column.read(own, spelling).values for column, own in zip(columns, cells, strict=True)]
        dates = [own for column, own in zip(columns, read, strict=True) if isinstance(column, Date)][:2]
        is_steady = [not _moves_on(column, own, dates) for column, own in zip(columns, read, strict=True)]
        categories = {place: column for place, column in enumerate(columns) if isinstance(column, Category)}
        return _profile(list(map(watched, columns, read, cells, strict=True)), is_steady, categories)

    def arrays(self) -> dict[str, Array]:
        own = {"marks": self.marks, "commonest": self.commonest, "is_steady": self.is_steady}
        return own | {name: np.asarray(counts) for name, counts in self.trained._asdict().items()}

    @staticmethod
    def from_arrays(saved: dict[str, Array], width: int) -> Profile:
        for name, like in Profile.of_numbers(np.zeros((2, 1))).arrays().items():
            shape = (width, *like.shape[1:]) if like.ndim else ()
            if saved[name].shape != shape or saved[name].dtype.kind != like.dtype.kind:
                raise ValueError("its profile does not fit its columns")
        trained = Tally(int(saved["rows"]), *(saved[name] for name in Tally._fields[1:]))
        return Profile(saved["marks"], saved["commonest"], saved["is_steady"], trained)


def _some_rows(rows: int, columns: int, cells: int) -> Array:
    most = min(_MOST_ROWS, max(1000, cells // columns))
    if rows <= most:
        return np.arange(rows)
    starts = np.arange(most + 1) * rows // most  # one from each stretch, at offsets that follow no period
    return starts[:-1] + (np.arange(most) * _GOLDEN_RATIO % 1 * np.diff(starts)).astype(np.int64)


def _moves_on(column: Column, values: Array, dates: list[Array]) -> bool:
    """Whether the rows of a later day, or of one day alone, are bound to differ from the whole table."""
    if isinstance(column, Date | Vector) or names_a_period(column.name):
        return True
    if any(follows_the_day(values, date // DAY) for date in dates):
        return True
    if not isinstance(column, Category):
        return horizon_of(column.name, values, dates) is not None
    latest = latest_level(column.name, list(map(level_of, column.levels[:20])), values, dates)
    return column.moves_on or latest is not None or turnover_of(column.levels, values, dates) > 0


def _profile(values: list[Array], is_steady: list[bool], categories: dict[int, Category]) -> Profile:
    marks, commonest = np.zeros((len(values), len(QUANTILES))), np.ones(len(values))
    for place, own in enumerate(values):
        if len(known := np.sort(own[np.abs(own) <= 1e300])):
            marks[place] = known[(QUANTILES * (len(known) - 1)).round().astype(int)]
            commonest[place] = np.diff(np.flatnonzero(np.diff(known, prepend=np.nan, append=np.nan))).max() / len(known)
    for place, column in categories.items():
        marks[place] = len(column.levels)
    trained = _tally(values, _edges(marks))
    for place, column in categories.items():
        # Good and Turing: new levels come as often as those that have been seen once.
        counts = np.array([count for at, count in enumerate(column.counts) if at != column.blank_place])
        trained.under[place] = round(trained.given[place] * (1 - np.sum(counts == 1) / max(counts.sum(), 1)))
    return Profile(marks, commonest, np.array(is_steady), trained)
