import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from farflung import progress
from farflung.cli.options import Data, FileOptions, Jobs, Output, check_outputs
from farflung.cli.output import emit
from farflung.cli.results import Results
from farflung.cli.stream import Stream
from farflung.cli.terminal import about, long_running, say
from farflung.errors import InputError
from farflung.model.file import load_model
from farflung.tables.formats import is_binary
from farflung.tables.source import Source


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

    def from_file(source: Source) -> Iterator[pl.DataFrame]:
        with progress.step("Scoring") as report:
            for start, frame in source.batches():
                yield results.of(frame, fitted.judge(frame, file.spelling, start), np.arange(len(frame)) + start + 1)
                report(0, 1)

    def batches() -> Iterator[pl.DataFrame]:
        with about(data):
            if is_stream:
                yield from stream.results(sys.stdin.buffer)
            else:
                yield from from_file(file.source(data, fitted.table_plan.names))

    if str(data) == "-":
        fitted.warm_up()
    is_stream = str(data) == "-" and not is_binary(cast(io.BufferedReader, sys.stdin.buffer).peek(8))
    stream = Stream(results, file.reading(fitted.table_plan.names), file.spelling)
    emit(batches(), output, live=is_stream)
    say(f"Flagged {results.flagged:,} of {results.rows:,} rows.")
    if stream.bad_lines:
        raise InputError(f"{stream.bad_lines:,} of the lines could not be scored")
