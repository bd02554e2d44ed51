import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from farflung._util import progress
from farflung._util.errors import InputError
from farflung.api.sources import spread
from farflung.cli.options import Cluster, Data, FileOptions, Jobs, Output, check_outputs
from farflung.cli.output import emit
from farflung.cli.stream import Stream
from farflung.cli.terminal import about, long_running, say
from farflung.io.places import live_batches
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
    plan, stream = fitted.table_plan, Stream(results, file.spelling)

    def from_files(content: str | bytes) -> Iterator[tuple[int, Explained]]:
        source, job = file.source(content, plan), partial(results.of_batch, file.spelling)
        if cluster is None:
            yield from (job(cells, start) for start, cells, _ in source.batches(plan.loose))
        else:
            with spread(source, cluster, jobs) as files:
                yield from files.map(job, plan.loose)

    def batches() -> Iterator[Explained]:
        with about(data):
            for count, result in from_files(given) if isinstance(given, str | bytes) else stream.results(given):
                totals.update(rows=count, flagged=int(result.table["outlier"].sum()))
                yield result
                if not is_stream:
                    report(0, 1)

    totals: Counter[str] = Counter()
    with about(data):
        given = live_batches(sys.stdin.buffer, file.reading(plan)) if data == "-" and not cluster else data
    is_stream = not isinstance(given, str | bytes)
    with progress.step("Scoring") as report:
        emit(batches(), output, live=is_stream)
    say(f"Flagged {totals['flagged']:,} of {totals['rows']:,} rows.")
    if stream.bad_lines:
        raise InputError(f"{stream.bad_lines:,} of the lines could not be scored")
