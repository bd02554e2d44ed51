from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from farflung import progress
from farflung.cli.options import Data, FileOptions, Jobs, Output, check_outputs
from farflung.cli.output import emit
from farflung.cli.terminal import about, long_running, say
from farflung.model.file import load_model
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
        columns = [
            pl.Series("row", numbers),
            pl.Series("score", verdicts.scores),
            pl.Series("outlier", verdicts.flags),
            why,
        ]
        if (id := self.model.table_plan.id) is not None:
            found = find_name(id, frame.columns)
            ids = frame[found].cast(pl.String) if found else why.clear(len(why))
            columns.append(ids.alias(*unique_names([id], [column.name for column in columns])))
        return pl.DataFrame(columns)[flagged] if self.only_outliers else pl.DataFrame(columns)


@long_running
def predict(
    model: Path,
    data: Data,
    /,
    *,
    output: Output = None,
    only_outliers: bool = False,
    jobs: Jobs = None,
    file: FileOptions | None = None,
) -> None:
    """
    Parameters
    ----------
    model
        A file written by `fit`.
    only_outliers
        Write only the flagged rows.
    """
    check_outputs(output, None, model, data)
    file, fitted = file or FileOptions(), load_model(model, n_jobs=jobs)
    results = Results(fitted, only_outliers)

    def batches() -> Iterator[pl.DataFrame]:
        with about(data), progress.step("Scoring") as report:
            for start, frame in file.source(data, fitted.table_plan.names).batches():
                verdicts = fitted.judge(frame, file.spelling, start)
                yield results.of(frame, verdicts, np.arange(len(frame)) + start + 1)
                report(0, 1)

    emit(batches(), output)
    say(f"Flagged {results.flagged:,} of {results.rows:,} rows.")
