"""From scored batches to one table: the same columns throughout, or the top rows alone."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from farflung._util.checks import warn
from farflung._util.errors import InputError
from farflung.encoding.columns import Column, Date, Number
from farflung.encoding.plan import Plan
from farflung.io.cells import Names, Spelling, find_name, unique_names
from farflung.io.source import completed, joined
from farflung.io.write import has_types, output_format
from farflung.jobs.detect import as_dates
from farflung.jobs.predict import Results, Scored, Totals, Written
from farflung.jobs.thinning import STANDS_FOR, leaders, others_of
from farflung.model.reasons import Explained


class Leaderboard:
    """Holds the top rows so far and, where a value gets one row, the scores of those that they may stand for."""

    def __init__(self, results: Results) -> None:
        self._results, self._best = results, list[Written]()
        self._contenders: list[pl.DataFrame] = []
        self._held = self._held_after_pruning = 0

    def add(self, scored: Scored) -> None:
        if len(scored.written.fields) or not self._best:
            self._best = [self._ranked([*self._best, scored.written])]
            if len(scores := self._best[0].fields["score"]) == self._results.top:
                # A later row loses a tie, but counts among those that its value's leader stands for.
                self._results.floor = scores[-1] if self._results.max_per else np.nextafter(scores[-1], np.inf)
        if scored.contenders is not None and (len(scored.contenders) or not self._contenders):
            self._contenders.append(scored.contenders)
            self._held += len(scored.contenders) + 100  # for the frame itself
            if self._held > 2 * self._held_after_pruning + 10_000:
                kept = pl.concat(self._contenders, rechunk=True).filter(pl.col("score") >= self._results.floor)
                self._contenders, self._held, self._held_after_pruning = [kept], len(kept), len(kept)

    def _ranked(self, parts: list[Written]) -> Written:
        """The parts are in the order of their rows, and so ties stay."""
        fields = pl.concat(part.fields for part in parts)
        order, keys = np.argsort(-fields["score"].to_numpy(), kind="stable"), None
        if some_keys := [part.keys for part in parts if part.keys is not None]:
            keys = pl.concat(some_keys)
            order = order[leaders(keys[order])]
        order, reasons = order[: self._results.top], [reason for part in parts for reason in part.reasons.values()]
        return Written(
            fields[order],
            joined([part.cells for part in parts if len(part.cells)] or [parts[0].cells])[order],
            {place: reasons[old] for place, old in enumerate(order.tolist())},
            parts[0].is_json,
            np.concatenate([part.points for part in parts if part.points is not None])[order],
            None if keys is None else keys[order],
        )

    def final(self) -> Written:
        (best,) = self._best
        if best.keys is None:
            return best
        keys, scores = pl.concat(self._contenders)
        counts = others_of(best.keys, best.fields["score"].to_numpy().min(initial=np.inf), keys, scores.to_numpy())
        return best._replace(fields=best.fields.with_columns(pl.Series(STANDS_FOR, counts)))


def written_rows(batches: Iterable[Scored], results: Results, totals: Totals) -> Iterator[Written]:
    """Each batch as it comes, or the top rows at the end."""
    board = None if results.top is None else Leaderboard(results)
    for scored in batches:
        totals.add(scored)
        if board is None:
            yield scored.written
        else:
            board.add(scored)
    if board is not None:
        yield board.final()


class Layout:
    """The output's columns: the fields, the model's identifier, and the rest of the cells. The first batch sets them.

    In a `file` that tells numbers from text, the model's number columns hold numbers.
    """

    def __init__(self, plan: Plan, spelling: Spelling, file: Path | None = None) -> None:
        self._plan, self._spelling = plan, spelling
        self._typed = output_format(file) if file is not None and has_types(file) else None
        self.sources: dict[str, str] = {}  # the input's column for each one of the output, after the fields
        self.id: list[str] = []  # the identifier's name in the output, if there is one
        self._is_json = False
        self._known: set[str] = set()
        self._columns: dict[str, Column] = {}
        self._types: dict[str, pl.DataType] = {}

    def _settle(self, fields: list[str], names: list[str]) -> None:
        plan = self._plan
        theirs = {ours: name for name, ours in Names(column.name for column in plan.columns).matches(names).items()}
        if self._is_json:
            names = list(dict.fromkeys([*(theirs.get(column.name, column.name) for column in plan.columns), *names]))
        if plan.id is not None:
            self.id, found = unique_names([plan.id], fields), find_name(plan.id, names)
            self.sources[self.id[0]] = found or plan.id
            names = [name for name in names if name != found]
        self.sources |= zip(unique_names(names, [*fields, *self.id]), names, strict=True)
        self._known = set(self.sources.values())
        self._columns = {theirs.get(column.name, column.name): column for column in plan.columns}

    def table(self, written: Written) -> Explained:
        fields, cells = written.fields, written.cells
        if not self.sources:
            self._is_json = written.is_json
            self._settle(fields.columns, cells.columns)
        if not self._known.issuperset(cells.columns):
            for name in sorted(set(cells.columns) - self._known):
                warn(f"the column {name!r} is not among those of the first rows, so it is not written")
        present = completed(cells, list(self.sources.values())).to_dict()
        columns = []
        for name, source in self.sources.items():
            column = present[source].cast(pl.String) if name in self.id else present[source]
            column = self._as_typed(column) if self._typed and name not in self.id else column
            columns.append(column if name == source else column.alias(name))
        return Explained(fields.hstack(columns), written.reasons)

    def _as_typed(self, cells: pl.Series) -> pl.Series:
        column, is_text = self._columns.get(cells.name), cells.dtype == pl.String
        if isinstance(column, Number) and (is_text or self._typed == ".parquet"):
            values = replace(column, missing=[]).read(cells, self._spelling).values
            return pl.Series(cells.name, values, pl.Float64, nan_to_null=True)
        if isinstance(column, Date) and is_text and self._typed == ".xlsx":
            return as_dates(column, cells, self._spelling)
        return self._of_one_type(cells) if self._typed == ".parquet" else cells

    def _of_one_type(self, cells: pl.Series) -> pl.Series:
        is_open = self._is_json or (cells.dtype == pl.Float64 and cells.null_count() == len(cells))
        dtype = self._types.setdefault(cells.name, pl.String() if is_open else cells.dtype)
        if cells.dtype == dtype or dtype == pl.String or cells.null_count() == len(cells):
            return cells.cast(dtype)
        if dtype.is_numeric() == cells.dtype.is_numeric() and dtype.is_temporal() == cells.dtype.is_temporal():
            if (cast := cells.cast(dtype, strict=False)).cast(cells.dtype, strict=False).equals(cells):
                return cast
        raise InputError(f"column {cells.name!r} changes its type from {dtype} to {cells.dtype}; write CSV")
