"""The rows that `predict` writes."""

import numpy as np
import polars as pl

from farflung.io.cells import Spelling, find_name, unique_names
from farflung.model.model import Model, Verdicts


class Results:
    """Turns verdicts into rows of output."""

    def __init__(self, model: Model, only_outliers: bool) -> None:
        self.model, self.only_outliers = model, only_outliers

    def of_batch(self, spelling: Spelling, frame: pl.DataFrame, start: int) -> tuple[int, pl.DataFrame]:
        """How many rows a batch of a file has, and their results."""
        return len(frame), self.of(frame, self.model.judge(frame, spelling, start), np.arange(len(frame)) + start + 1)

    def of(self, frame: pl.DataFrame, verdicts: Verdicts, numbers: np.ndarray) -> pl.DataFrame:
        flagged = np.flatnonzero(verdicts.flags)
        why = pl.Series("why", dtype=pl.String).extend_constant(None, len(frame))
        if len(flagged):
            why.scatter(flagged, self.model.reasons(frame, verdicts.rows, flagged))
        own = {"row": numbers, **self.model.columns_of(verdicts)}
        columns = [*(pl.Series(name, values) for name, values in own.items()), why]
        if (id := self.model.table_plan.id) is not None:
            found = find_name(id, frame.columns)
            ids = frame[found].cast(pl.String) if found else why.clear(len(why))
            columns.append(ids.alias(*unique_names([id], [column.name for column in columns])))
        return pl.DataFrame(columns)[flagged] if self.only_outliers else pl.DataFrame(columns)
