import numpy as np
import polars as pl

from farflung.checks import as_numbers
from farflung.cli.options import (
    Columns,
    Count,
    Data,
    MethodName,
    Neighbors,
    Output,
    Tuning,
    refuse_overwriting,
)
from farflung.cli.output import emit
from farflung.cli.terminal import about, long_running, say
from farflung.tables.plan import Plan
from farflung.tables.read import read_table


@long_running
def detect(
    data: Data,
    /,
    *,
    top: Count = 20,
    k: Neighbors = 20,
    method: MethodName = "knn",
    output: Output = None,
    columns: Columns | None = None,
    tuning: Tuning | None = None,
) -> None:
    """
    Parameters
    ----------
    top
        How many rows to list.
    """
    refuse_overwriting([output], data)
    columns = columns or Columns()
    detector = (tuning or Tuning()).method(method, n_neighbors=k, n_outliers=top)
    with about(data):
        frame = read_table(data)
        plan = Plan.make(frame, columns.chosen(frame.columns), columns.scale)
        found = detector.top(detector.index(as_numbers(plan.encode(frame), fewest_rows=2)))
    ranks = {"rank": np.arange(len(found.indices)) + 1, "row": found.indices + 1, "score": found.scores}
    emit(pl.DataFrame(ranks).hstack(frame[found.indices]), output)
    if found.n_tied:
        say(f"{found.n_tied:,} more rows tie with the last one listed.")
