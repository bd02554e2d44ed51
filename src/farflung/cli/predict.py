import contextlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from farflung._util import progress
from farflung._util.checks import noted
from farflung._util.errors import InputError
from farflung.api.sources import spread
from farflung.cli.options import Cluster, Count, Data, Device, FileOptions, Jobs, MaxPer, Output, Report, check_outputs
from farflung.cli.output import emit
from farflung.cli.stopping import StoppablePipe
from farflung.cli.stream import Stream
from farflung.cli.terminal import about, command_line, long_running, say
from farflung.io.places import live_batches, title_of
from farflung.jobs.listing import Layout, written_rows
from farflung.jobs.predict import Results, Scored, Totals, scored_batches
from farflung.jobs.review import Review
from farflung.model.file import load_model
from farflung.model.reasons import Explained
lazy from farflung.report import write_scored


@long_running
def predict(
    model: Path,
    data: Data,
    /,
    *,
    output: Output = None,
    report: Report = None,
    only_outliers: bool = False,
    top: Count | None = None,
    max_per: MaxPer = None,
    cluster: Cluster = None,
    jobs: Jobs = None,
    device: Device = None,
    file: FileOptions | None = None,
) -> None:
    """
    Parameters
    ----------
    model
        A file written by `fit`.
    only_outliers
        Write only the flagged rows.
    top
        Write only this many rows, the highest first.
    """
    check_outputs(output, report, data, model)
    file, fitted = file or FileOptions(), load_model(model, n_jobs=1 if cluster else jobs, device=device)
    results, totals = Results(fitted, only_outliers, top, max_per, report is not None), Totals(fitted)
    review = Review(results)
    plan, stream = fitted.table_plan, Stream(results, file.spelling)
    layout = Layout(plan, file.spelling, output)

    def from_files(content: str | bytes) -> Iterator[Scored]:
        source = file.source(content, plan)
        if cluster is None:
            yield from scored_batches(source, results, file.spelling)
        else:
            with spread(source, cluster, jobs) as files:
                scored = files.map(partial(results.of_batch, file.spelling), results.loose)
                yield from map(Scored.read_with, scored, files.traits, strict=True)

    def scored() -> Iterator[Scored]:
        found = from_files(given) if isinstance(given, str | bytes) else stream.results(given)
        for batch in pipe.until_stopped(found) if pipe and is_stream else found:
            yield review.add(batch)
            if not is_stream:
                advance(0, 1)

    def batches() -> Iterator[Explained]:
        with about(data):
            for written in written_rows(scored(), results, totals):
                table = layout.table(written)
                on_screen[:] = [*written.fields.columns, *layout.id]
                yield table

    on_screen: list[str] = []
    is_piped = data == "-" and not cluster
    # Results that go to standard output as they come have nothing to lose, and need no second thread.
    pipe = StoppablePipe(sys.stdin.fileno()) if is_piped and (output or top or report) else None
    with about(data):
        given = live_batches(pipe or sys.stdin.buffer, file.reading(plan)) if is_piped else data
    is_stream = not isinstance(given, str | bytes)
    with progress.step("Scoring") as advance, contextlib.ExitStack() as stack:
        notes = stack.enter_context(noted()) if report else []  # an endless stream would have ever more
        emit(batches(), output, on_screen, live=is_stream and top is None)
    if report is not None:
        write_scored(review, totals, notes, report, title_of(data), command_line())
    say(totals.rates(), *totals.drift_lines())
    if stream.bad_lines:
        raise InputError(f"{stream.bad_lines:,} of the lines could not be scored")
