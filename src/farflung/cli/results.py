"""The rows that `predict` writes."""

import numpy as np
import polars as pl

from farflung.model.model import Model, Verdicts
from farflung.tables.cells import find_name, unique_names


class Results:
    """Turns verdicts into rows of output, and counts them."""

    def __init__(self, model: Model, only_outliers: bool) -> None:
        self.model, self.only_outliers = model, only_outliers
        self.rows = self.flagged = 0

    def of(self, frame: pl.DataFrame, verdicts: Verdicts, numbers: np.ndarray) -> pl.DataFrame:
        flagged = np.flatnonzero(verdicts.flags)
        self.rows, self.flagged = self.rows + len(frame), self.flagged + len(flagged)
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
