"""The rows that `predict` writes, a batch at a time, and what is said of them all."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import check_count
from farflung._util.errors import InputError
from farflung.encoding.profile import Tally
from farflung.io.batch import Traits
from farflung.io.cells import Spelling, find_name
from farflung.io.frames import without_lists
from farflung.io.source import Source, compact
from farflung.jobs.thinning import keys_of, leaders, thinning_column
from farflung.model.drift import NO_PROFILE, Drift, show_share
from farflung.model.model import Model, Verdicts
from farflung.model.reasons import Reason


class Written(NamedTuple):
    """Rows of output."""

    fields: pl.DataFrame  # the row's number, the verdict and the reason
    cells: pl.DataFrame  # as they were read
    reasons: dict[int, Reason]  # by place
    is_json: bool = False  # whose keys come and go, and whose values change their type
    points: Array | None = None  # the coordinates of rows that contend for the top
    keys: pl.Series | None = None  # and their values, if each value gets one row


class Scored(NamedTuple):
    """What comes of a batch."""

    rows: int
    flagged: int
    tally: Tally | None
    written: Written
    contenders: pl.DataFrame | None = None  # the key and score of each row that a listed one may stand for
    batch: tuple[pl.DataFrame, Verdicts, Array] | None = None  # what it was made of, if a report is wanted

    def read_with(self, traits: Traits) -> Scored:
        return self._replace(written=self.written._replace(is_json=traits.may_lack_columns))


@dataclass
class Results:
    """Turns verdicts into rows of output: all, the flagged ones, or those that may be among the `top`."""

    model: Model
    only_outliers: bool = False
    top: int | None = None
    max_per: str | None = None
    for_report: bool = False
    floor: float = field(default=-np.inf, init=False)  # no lower score can still reach the top

    def __post_init__(self) -> None:
        if self.top is not None:
            check_count("top", self.top)
        elif self.max_per is not None:
            raise InputError("`max_per` thins a list of the highest rows, so it needs `top`")

    @property
    def loose(self) -> list[str]:
        """The columns that are needed, and that JSON may yet leave out."""
        plan = self.model.table_plan
        grouping = find_name(str(self.max_per), plan.needs()["carried"]) if self.max_per else None
        return [*plan.loose, *filter(None, [grouping])]

    def of_batch(self, spelling: Spelling, cells: pl.DataFrame, start: int) -> Scored:
        return self.of(cells, self.model.judge(cells, spelling, start), np.arange(len(cells)) + start + 1)

    def of(self, cells: pl.DataFrame, verdicts: Verdicts, numbers: Array) -> Scored:
        flagged, contenders = np.flatnonzero(verdicts.flags), None
        if self.top is None:
            written = self._written(cells, verdicts, numbers, flagged if self.only_outliers else None)
        else:
            chosen, keys, contenders = self._contending(cells, verdicts)
            written = self._written(cells, verdicts, numbers, chosen)
            written = written._replace(cells=compact(written.cells), points=verdicts.rows[chosen], keys=keys)
        batch = (cells, verdicts, numbers) if self.for_report else None
        return Scored(len(cells), len(flagged), verdicts.tally, written, contenders, batch)

    def _contending(
        self, cells: pl.DataFrame, verdicts: Verdicts
    ) -> tuple[Array, pl.Series | None, pl.DataFrame | None]:
        scores = verdicts.scores
        ranked = np.flatnonzero((scores >= self.floor) & (verdicts.flags | (not self.only_outliers)))
        ranked = ranked[np.argsort(-scores[ranked], kind="stable")]
        if self.max_per is None:
            return ranked[: self.top], None, None
        column = cells[thinning_column(self.max_per, cells.columns)]
        keys = keys_of(column[ranked], self.model.table_plan, verdicts.spelling or Spelling())
        first, contenders = leaders(keys)[: self.top], pl.DataFrame({"key": keys, "score": scores[ranked]})
        if len(first) == self.top:
            contenders = contenders.filter(pl.col("score") >= scores[ranked[first[-1]]])
        return ranked[first], keys[first], contenders

    def _written(self, cells: pl.DataFrame, verdicts: Verdicts, numbers: Array, chosen: Array | None) -> Written:
        """The `chosen` rows, each with a reason, or else all rows, with reasons for the flagged ones."""
        explained = np.flatnonzero(verdicts.flags) if chosen is None else chosen
        reasons = self.model.reasons(cells, verdicts.rows, explained, verdicts.spelling)
        own, places = {"row": numbers, **self.model.columns_of(verdicts)}, explained
        if chosen is not None:
            own, cells = {name: values[chosen] for name, values in own.items()}, cells[chosen]
            places = np.arange(len(chosen))
        why = pl.Series("why", dtype=pl.String).extend_constant(None, len(cells))
        if reasons:
            why.scatter(places, list(map(str, reasons)))
        fields = pl.DataFrame([*(pl.Series(name, values) for name, values in own.items()), why])
        return Written(fields, without_lists(cells), dict(zip(places.tolist(), reasons, strict=True)))


def scored_batches(source: Source, results: Results, spelling: Spelling) -> Iterator[Scored]:
    for start, cells, traits in source.batches(results.loose):
        yield results.of_batch(spelling, cells, start).read_with(traits)


@dataclass
class Totals:
    """Of all the rows that were scored, whether or not they were written."""

    model: Model
    rows: int = 0
    flagged: int = 0
    tally: Tally | None = None

    def add(self, scored: Scored) -> None:
        self.rows, self.flagged = self.rows + scored.rows, self.flagged + scored.flagged
        self.tally = self.tally.merged(scored.tally) if self.tally and scored.tally else scored.tally

    def drifts(self) -> list[Drift]:
        return self.model.drifts(self.tally)

    def rates(self) -> str:
        counted = f"Flagged {self.flagged:,} of {self.rows:,} rows."
        if not self.rows:
            return counted
        found, expected = map(show_share, (self.flagged / self.rows, self.model.expected_alarm_rate))
        return f"{counted} That is {found}, and the model expects {expected}."

    def drift_lines(self) -> list[str]:
        if self.model.profile is None:
            return [f"Drift is not checked: {NO_PROFILE}."]
        return [f"Drift: {drift.message}." for drift in self.drifts()]
