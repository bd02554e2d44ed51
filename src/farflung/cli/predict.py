from pathlib import Path

import numpy as np
import polars as pl

from farflung.cli.options import Data, Jobs, Output, refuse_overwriting
from farflung.cli.output import emit
from farflung.cli.terminal import about, long_running, say
from farflung.model.file import load_model
from farflung.tables.read import read_table


@long_running
def predict(model: Path, data: Data, /, *, output: Output = None, jobs: Jobs = None) -> None:
    """
    Parameters
    ----------
    model
        A file written by `fit`.
    """
    refuse_overwriting([output], model, data)
    fitted = load_model(model, n_jobs=jobs)
    with about(data):
        scores = fitted.scores(read_table(data))
    flags = fitted.flags(scores)
    emit(pl.DataFrame({"row": np.arange(len(scores)) + 1, "score": scores, "outlier": flags}), output)
    say(f"Flagged {flags.sum():,} of {len(flags):,} rows.")
