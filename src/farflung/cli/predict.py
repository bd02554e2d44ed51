import io
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import cast

from farflung._util import progress
from farflung._util.errors import InputError
from farflung.api.sources import spread
from farflung.cli.options import Cluster, Data, FileOptions, Jobs, Output, check_outputs
from farflung.cli.output import emit
from farflung.cli.stream import Stream
from farflung.cli.terminal import about, long_running, say
from farflung.io.formats import is_read_whole
from farflung.jobs.predict import Results
from farflung.model.file import load_model
from farflung.model.reasons import Explained


@long_running
def predict(
    model: Path,
    data: Data,
    /,
    *,
    output: Output = None,
    only_outliers: bool = False,
    cluster: Cluster = None,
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
    check_outputs(output, None, data, model)
    file, fitted = file or FileOptions(), load_model(model, n_jobs=1 if cluster else jobs)
    results = Results(fitted, only_outliers)

    def from_files() -> Iterator[tuple[int, Explained]]:
        names, loose, job = fitted.table_plan.names, fitted.table_plan.loose, partial(results.of_batch, file.spelling)
        source = file.source(data, names)
        if cluster is None:
            yield from (job(cells, start) for start, cells, _ in source.batches(loose))
        else:
            with spread(source, cluster, jobs) as files:
                yield from files.map(job, loose)

    def batches() -> Iterator[Explained]:
        with about(data):
            for count, result in stream.results(sys.stdin.buffer) if is_stream else from_files():
                totals.update(rows=count, flagged=int(result.table["outlier"].sum()))
                yield result
                if not is_stream:
                    report(0, 1)

    totals: Counter[str] = Counter()
    is_stream = (
        str(data) == "-" and not cluster and not is_read_whole(cast(io.BufferedReader, sys.stdin.buffer).peek(8))
    )
    stream = Stream(results, file.reading(fitted.table_plan.names), file.spelling)
    with progress.step("Scoring") as report:
        emit(batches(), output, live=is_stream)
    say(f"Flagged {totals['flagged']:,} of {totals['rows']:,} rows.")
    if stream.bad_lines:
        raise InputError(f"{stream.bad_lines:,} of the lines could not be scored")
