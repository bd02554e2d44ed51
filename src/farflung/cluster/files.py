"""The commands' work on files that the workers read for themselves."""

import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask
import numpy as np
import polars as pl
from dask.delayed import delayed
from distributed import Client, KilledWorker

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.errors import InputError
from farflung._util.files import scratch_folder
from farflung.cluster.partitions import Part, Rows
from farflung.cluster.solving import fit_spread
from farflung.cluster.table import SpreadTable, radii_within, require_spreadable, weights_from
from farflung.cluster.top import spread_leaders
from farflung.encoding.plan import Choices, Plan
from farflung.io.cells import Spelling
from farflung.io.formats import File
from farflung.io.source import Source, compact, in_sample, joined, plan_for, sample_share
from farflung.jobs.detect import Findings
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


def _pieces(file: File, scratch: Path | None) -> Iterator[File]:
    """Parquet is cut by rows. Text cannot be, so a local cluster first rewrites a large file as Parquet."""
    if not isinstance(file.content, Path):
        raise InputError("a cluster reads files, and not standard input")
    file = replace(file, content=file.content.resolve())
    if shape := file.parquet_shape():
        step = max(1, _CELLS_A_PIECE // shape[1])
        yield from (replace(file, rows=range(start, start + step)) for start in range(0, max(shape[0], 1), step))
    elif scratch is not None and Path(str(file.content)).stat().st_size > _LARGEST_TEXT:
        for _, frame in Source([file]).batches():
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as stream:
                frame.write_parquet(stream.file)
            yield replace(file, content=Path(stream.name))
    else:
        yield file


def _cells(piece: File, names: list[str] | None = None) -> pl.DataFrame:
    return joined([frame for _, frame in Source([piece]).batches(names)])


def _survey(piece: File) -> tuple[int, list[str], File]:
    frame = _cells(piece)
    return len(frame), frame.columns, piece


def _sampled(piece: File, start: int, share: float) -> pl.DataFrame:
    frame = _cells(piece)
    return compact(frame.filter(pl.Series(in_sample(np.arange(len(frame)) + start, share))))


def _picked(piece: File, names: list[str], rows: Array) -> pl.DataFrame:
    return compact(_cells(piece, names)[rows])


def _encoded(piece: File, start: int, names: list[str], plan: Plan, spelling: Spelling) -> Array:
    return plan.encode(_cells(piece, names), spelling, start)


def _scored(piece: File, start: int, job: Callable[[pl.DataFrame, int], Any], loose: list[str]) -> Any:
    return job(_cells(piece, loose), start)


class SpreadFiles:
    def __init__(self, files: list[File], scratch: Path | None) -> None:
        unread = [delayed(piece, traverse=False) for file in files for piece in _pieces(file, scratch)]
        sizes, names, surveyed = zip(*dask.compute(*map(delayed(_survey), unread)), strict=True)
        self.starts = np.cumsum([0, *sizes]).tolist()
        self.names = list(dict.fromkeys(name for some in names for name in some))
        self.pieces = list(surveyed)  # reading has told each what kind of file it is
        self.shared = [delayed(piece, traverse=False) for piece in self.pieces]
        for piece, some in zip(self.pieces, names, strict=True):
            piece.require_columns(some, names[0])

    def _each(self, job: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [delayed(job)(piece, start, *arguments) for piece, start in zip(self.shared, self.starts, strict=False)]

    def _table(self, choices: Choices, method: Method) -> tuple[Plan, SpreadTable]:
        require_spreadable(method)
        rows = self.starts[-1]
        sample = joined(list(dask.compute(*self._each(_sampled, sample_share(rows, len(self.names))))))
        plan = plan_for(sample, choices, rows, self.pieces[0])
        arguments = (delayed(value, traverse=False) for value in (self.names, plan, choices.spelling))
        return plan, SpreadTable(self._each(_encoded, *arguments), method, 8.0 * rows * plan.width)

    def take(self, rows: Array) -> pl.DataFrame:
        """Some rows, given in rising order."""
        groups = zip(self.shared, self.starts, np.split(rows, np.searchsorted(rows, self.starts[1:-1])), strict=False)
        tasks = [delayed(_picked)(piece, self.names, some - start) for piece, start, some in groups if len(some)]
        return joined(list(dask.compute(*tasks)))

    def fit(self, choices: Choices, method: Method) -> Model:
        plan, table = self._table(choices, method)
        model = replace(fit_spread(table), columns=plan.names, plan=plan)
        if plan.id is not None and model.learned.support is not None:
            model.ids = self.take(model.learned.support)[plan.id].cast(pl.String)
        return model

    def find(self, choices: Choices, method: Method) -> Findings:
        plan, table = self._table(choices, method)
        leaders = spread_leaders(table, 8 * _SCORED_SAMPLE)
        weight, listed = leaders.weight, leaders.ranked.only(slice(len(leaders.top.indices)))
        sample = plan.encode(self.take(evenly_spaced(len(table), _SCORED_SAMPLE)), choices.spelling)
        known, count = Part(leaders.known.cells, table.metric, 1), weight.k + 1
        around, sampled = table.run(
            *(
                table.near(table.shared(rows), radii_within(known, rows, count), count, rows is not sample)
                for rows in (listed.cells, sample)
            )
        )
        nearest = np.split(around.numbers, np.searchsorted(around.queries, np.arange(1, len(listed.numbers))))
        peers = [rows[rows != own][: weight.k] for rows, own in zip(nearest, listed.numbers, strict=True)]
        involved = Rows.union([listed, Rows(around.numbers, around.cells)])
        cells, scores = self.take(involved.numbers), weights_from(sampled, len(sample), weight)
        return Findings(
            method,
            plan,
            len(table),
            leaders.top,
            weight.k,
            peers,
            involved.numbers,
            cells,
            involved.cells,
            sample,
            scores,
        )

    def map(self, job: Callable[[pl.DataFrame, int], Any], loose: list[str]) -> Iterator[Any]:
        """`job(cells, first row)` for each piece, in order, a few at a time."""
        tasks = self._each(_scored, delayed(job, traverse=False), loose)
        at_once = 2 * max(1, sum(Client.current().nthreads().values()))
        for start in range(0, len(tasks), at_once):
            yield from dask.compute(*tasks[start : start + at_once])
