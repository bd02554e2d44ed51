"""Scoring text from a pipe: whatever lines have arrived form a batch, and none waits for more."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import warn
from farflung._util.errors import RowError
from farflung.cli.terminal import complain
from farflung.io.batch import BadLine, Batch
from farflung.io.cells import Spelling
from farflung.io.source import completed
from farflung.jobs.predict import Results, Scored


class Stream:
    """A bad line is reported and passed over. It keeps its row's number, so the others have those of a file."""

    def __init__(self, results: Results, spelling: Spelling) -> None:
        self.output, self.spelling = results, spelling
        self.rows = self.bad_lines = 0

    def results(self, batches: Iterable[Batch]) -> Iterator[Scored]:
        plan, is_first, cells = self.output.model.table_plan, True, pl.DataFrame()
        for cells, traits, notes, lines, unread, _ in batches:
            for note in notes:
                warn(note.text)
            cells = completed(cells, plan.loose) if traits.may_lack_columns else cells
            bad = list(unread)
            if lines is None:  # a JSON document
                lines = np.arange(len(cells)) + 1
                yield self.output.of_batch(self.spelling, cells, 0).read_with(traits)
                is_first = False
            elif len(cells):
                rows = self.rows + 1 + np.arange(len(cells)) + np.searchsorted([line.number for line in unread], lines)
                for result in self._judged(cells, lines, rows, bad):
                    is_first = False
                    yield result.read_with(traits)
            for number, problem in sorted(bad):
                complain(f"line {number} {problem}")
            self.rows, self.bad_lines = self.rows + len(lines) + len(unread), self.bad_lines + len(bad)
        if is_first:
            names = cells.columns if set(cells.columns) >= set(plan.names) else plan.names
            empty = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
            yield replace(self.output, max_per=None).of_batch(self.spelling, empty, 0)

    def _judged(self, cells: pl.DataFrame, lines: Array, rows: Array, bad: list[BadLine]) -> Iterator[Scored]:
        """A batch with a bad row is halved until that row is alone."""
        try:
            verdicts = self.output.model.judge(cells, self.spelling, strict=True)
        except RowError as error:
            if len(cells) == 1:
                bad.append(BadLine(int(lines[0]), error.problem))
                return
        else:
            yield self.output.of(cells, verdicts, rows)
            return
        for half in (slice(len(cells) // 2), slice(len(cells) // 2, None)):
            yield from self._judged(cells[half], lines[half], rows[half], bad)
