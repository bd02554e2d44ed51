"""The rows that `predict` writes."""

import numpy as np
import polars as pl

from farflung.io.cells import Spelling, find_name, unique_names
from farflung.model.model import Model, Verdicts
from farflung.model.reasons import Explained


class Results:
    """Turns verdicts into rows of output."""

    def __init__(self, model: Model, only_outliers: bool) -> None:
        self.model, self.only_outliers = model, only_outliers

    def of_batch(self, spelling: Spelling, cells: pl.DataFrame, start: int) -> tuple[int, Explained]:
        """How many rows a batch of a file has, and their results."""
        return len(cells), self.of(cells, self.model.judge(cells, spelling, start), np.arange(len(cells)) + start + 1)

    def of(self, cells: pl.DataFrame, verdicts: Verdicts, numbers: np.ndarray) -> Explained:
        flagged = np.flatnonzero(verdicts.flags)
        reasons = self.model.reasons(cells, verdicts.rows, flagged, verdicts.spelling)
        why = pl.Series("why", dtype=pl.String).extend_constant(None, len(cells))
        if len(flagged):
            why.scatter(flagged, list(map(str, reasons)))
        own = {"row": numbers, **self.model.columns_of(verdicts)}
        columns = [*(pl.Series(name, values) for name, values in own.items()), why]
        if (id := self.model.table_plan.id) is not None:
            found = find_name(id, cells.columns)
            ids = cells[found].cast(pl.String) if found else why.clear(len(why))
            columns.append(ids.alias(*unique_names([id], [column.name for column in columns])))
        if self.only_outliers:
            return Explained(pl.DataFrame(columns)[flagged], dict(enumerate(reasons)))
        return Explained(pl.DataFrame(columns), dict(zip(flagged.tolist(), reasons, strict=True)))
