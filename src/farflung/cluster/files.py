"""The commands' work on files that the workers read for themselves."""

import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask
import numpy as np
import polars as pl
from dask.delayed import Delayed, delayed
from distributed import Client, KilledWorker

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.errors import InputError
from farflung._util.files import scratch_folder
from farflung.cluster.partitions import NumberedRows, Part
from farflung.cluster.solving import fit_partitioned
from farflung.cluster.table import PartitionedTable, radii_within, require_distributable, scores_from
from farflung.cluster.top import partitioned_top
from farflung.encoding.choices import Choices
from farflung.encoding.plan import Plan
from farflung.io.formats import File, Traits
from farflung.io.source import Encode, Sample, Source, compact, completed, in_sample, joined, sample_share
from farflung.jobs.detect import Findings, with_tail
from farflung.jobs.fit import with_plan
from farflung.jobs.prepare import prepare
from farflung.methods.base import Method
from farflung.model.model import Model
from farflung.search import thread_count

_CELLS_A_PIECE = 1 << 22
_LARGEST_TEXT = 1 << 27
_SCORED_SAMPLE = 1000


@contextlib.contextmanager
def connected(address: str, n_jobs: int | None) -> Iterator[Path | None]:
    """Make a cluster the current one. For a local one, yield a folder that its workers can see."""
    with contextlib.ExitStack() as stack:
        try:
            if address != "local":
                stack.enter_context(Client(address, timeout=10))
                yield None
                return
            stack.enter_context(
                dask.config.set({"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []})
            )
            options = {
                "threads_per_worker": 1,
                "dashboard_address": "127.0.0.1:0",
                "scheduler_kwargs": {"dashboard": False},
                "silence_logs": logging.CRITICAL,
            }
            stack.enter_context(Client(n_workers=thread_count(n_jobs), host="127.0.0.1", **options))
            yield stack.enter_context(scratch_folder())
        except KilledWorker:
            raise InputError("a worker died again and again, most likely out of memory; use smaller files") from None


def _pieces(file: File, scratch: Path | None) -> Iterator[tuple[File, Traits | None]]:
    """Parquet is cut by rows. Text cannot be, so a local cluster first rewrites a large file as Parquet.

    A rewritten piece comes with the traits of the text.
    """
    if not isinstance(file.content, Path):
        raise InputError("a cluster reads files, and not standard input")
    file = replace(file, content=file.content.resolve())
    if shape := file.parquet_shape():
        step = max(1, _CELLS_A_PIECE // shape[1])
        for start in range(0, max(shape[0], 1), step):
            yield replace(file, rows=range(start, start + step)), None
    elif scratch is not None and Path(str(file.content)).stat().st_size > _LARGEST_TEXT:
        for _, cells, traits in Source([file]).batches():
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as stream:
                cells.write_parquet(stream.file)
            yield replace(file, content=Path(stream.name)), traits
    else:
        yield file, None


def _cells(piece: File, names: Sequence[str] = ()) -> pl.DataFrame:
    return completed(joined([batch.cells for batch in Source([piece]).batches()]), names)


def _survey(piece: File) -> tuple[int, list[str], Traits]:
    batches = list(Source([piece]).batches())
    cells = joined([batch.cells for batch in batches])
    return len(cells), cells.columns, batches[0].traits


def _sampled(piece: File, start: int, share: float) -> pl.DataFrame:
    cells = _cells(piece)
    return compact(cells.filter(pl.Series(in_sample(np.arange(len(cells)) + start, share))))


def _picked(piece: File, names: list[str], rows: Array) -> pl.DataFrame:
    return compact(_cells(piece, names)[names][rows])


def _applied(piece: File, start: int, job: Callable[[pl.DataFrame, int], Any], names: list[str]) -> Any:
    return job(_cells(piece, names), start)


class PartitionedFiles:
    """The same table to `prepare` as a `Source` is, but its numbers stay on the workers."""

    def __init__(self, files: list[File], scratch: Path | None) -> None:
        pieces, known = zip(*(piece for file in files for piece in _pieces(file, scratch)), strict=True)
        self.pieces = [delayed(piece, traverse=False) for piece in pieces]
        sizes, names, seen = zip(*dask.compute(*map(delayed(_survey), self.pieces)), strict=True)
        self.starts = np.cumsum([0, *sizes]).tolist()
        self.names = list(dict.fromkeys(name for some in names for name in some))
        self.traits = [before or now for before, now in zip(known, seen, strict=True)]
        for piece, some, traits in zip(pieces, names, self.traits, strict=True):
            piece.require_columns(some, names[0], traits)

    def _each(self, job: Callable[..., Any], *arguments: Any) -> list[Delayed]:
        return [delayed(job)(piece, start, *arguments) for piece, start in zip(self.pieces, self.starts, strict=False)]

    def sample(self) -> Sample:
        rows = self.starts[-1]
        cells = joined(list(dask.compute(*self._each(_sampled, sample_share(rows, len(self.names))))))
        return Sample(cells, rows, self.traits[0])

    def numbers(self, encode: Encode, width: int) -> list[Delayed]:
        return self._each(_applied, delayed(encode, traverse=False), delayed(self.names, traverse=False))

    def take(self, rows: Array, names: list[str] | None = None) -> pl.DataFrame:
        groups = zip(self.pieces, self.starts, np.split(rows, np.searchsorted(rows, self.starts[1:-1])), strict=False)
        names = names or self.names
        tasks = [delayed(_picked)(piece, names, some - start) for piece, start, some in groups if len(some)]
        return joined(list(dask.compute(*tasks)))

    def _table(self, choices: Choices, method: Method) -> tuple[Plan, PartitionedTable]:
        plan, blocks, (method,) = prepare(self, choices, require_distributable(method))
        return plan, PartitionedTable(blocks, method, 8.0 * self.starts[-1] * plan.width)

    def fit(self, choices: Choices, method: Method) -> Model:
        plan, table = self._table(choices, method)
        return with_plan(fit_partitioned(table), plan, self)

    def find(self, choices: Choices, method: Method) -> Findings:
        plan, table = self._table(choices, method)
        method = table.method
        n, longer = with_tail(method, self.starts[-1])
        table.method = require_distributable(longer)
        found = partitioned_top(table, 8 * _SCORED_SAMPLE)
        knn, listed = found.knn, found.ranked.only(slice(n))
        sample_cells = self.take(evenly_spaced(len(table), _SCORED_SAMPLE))
        sample = plan.encode(sample_cells, choices.spelling)
        known, count = Part(found.known.points, table.metric, 1), knn.k + 1
        around, sampled = table.run(
            *(
                table.near(table.shared(rows), radii_within(known, rows, count), count, rows is not sample)
                for rows in (listed.points, sample)
            )
        )
        nearest = np.split(around.numbers, np.searchsorted(around.queries, np.arange(1, len(listed.numbers))))
        peers = [rows[rows != own][: knn.k] for rows, own in zip(nearest, listed.numbers, strict=True)]
        involved = NumberedRows.union([listed, NumberedRows(around.numbers, around.points)])
        cells, scores = self.take(involved.numbers), scores_from(sampled, len(sample), knn)
        return Findings(
            method,
            plan,
            len(table),
            found.top.first(n),
            found.top.scores,
            knn.k,
            peers,
            involved.numbers,
            cells,
            involved.points,
            sample,
            scores,
            sample_cells,
        )

    def map(self, job: Callable[[pl.DataFrame, int], Any], loose: list[str]) -> Iterator[Any]:
        """`job(cells, first row)` for each piece, in order, a few at a time. JSON may lack `loose` columns."""
        shared = delayed(job, traverse=False)
        tasks = [
            delayed(_applied)(piece, start, shared, loose if traits.may_lack_columns else [])
            for piece, start, traits in zip(self.pieces, self.starts, self.traits, strict=False)
        ]
        at_once = 2 * max(1, sum(Client.current().nthreads().values()))
        for start in range(0, len(tasks), at_once):
            yield from dask.compute(*tasks[start : start + at_once])
