"""The commands' work on files that the workers read for themselves."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask
import numpy as np
import polars as pl
from dask.delayed import Delayed, delayed
from distributed import Client, KilledWorker
from distributed.comm import CommClosedError

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.checks import noted, warn
from farflung._util.errors import InputError
from farflung.cluster import pieces
from farflung.cluster.connection import local_cluster, remote_cluster
from farflung.cluster.partitions import NumberedRows, Part
from farflung.cluster.solving import fit_partitioned
from farflung.cluster.table import PartitionedTable, radii_within, require_distributable, scores_from
from farflung.cluster.top import PartitionedTop, partitioned_top
from farflung.encoding.choices import Choices
from farflung.encoding.plan import Plan
from farflung.io import batch
from farflung.io.frames import without_lists
from farflung.io.source import Columns, Encode, Sample, joined, sample_share
from farflung.jobs.detect import Findings, key_reader
from farflung.jobs.fit import with_plan
from farflung.jobs.prepare import prepare
from farflung.jobs.thinning import listed_of
from farflung.methods.base import Method, TopOutliers
from farflung.model.model import Model

_SCORED_SAMPLE = 1000


@contextlib.contextmanager
def connected(address: str, n_jobs: int | None) -> Iterator[Path | None]:
    """Make a cluster the current one. For a local one, yield a folder that its workers can see."""
    try:
        with local_cluster(n_jobs) if address == "local" else remote_cluster(address) as made:
            yield made if isinstance(made, Path) else None
    except KilledWorker:
        raise InputError("a worker died again and again, most likely out of memory; use smaller files") from None
    except CommClosedError, CancelledError:
        raise InputError("the connection to the Dask scheduler was lost") from None


def _sent(piece: batch.Part) -> Delayed:
    """A batch that has no file goes to the workers at once, so the driver holds only one."""
    is_loose = isinstance(piece, pieces.Stored) and isinstance(piece.content, bytes)
    return delayed(Client.current().scatter(piece, hash=False) if is_loose else piece, traverse=False)


class PartitionedFiles:
    """The same table to `prepare` as a `Source` is, but its numbers stay on the workers."""

    def __init__(self, parts: Sequence[batch.Part], scratch: Path | None) -> None:
        every = [_sent(piece) for part in parts for piece in pieces.pieces_of(part, scratch)]
        surveys, columns = dask.compute(*map(delayed(pieces.survey), every)), Columns()
        for text in dict.fromkeys(note.text for survey in surveys for note in survey.notes):
            warn(text)
        renames = [columns.renames(survey.name, survey.columns, survey.traits) for survey in surveys]
        used = [place for place, survey in enumerate(surveys) if survey.rows] or [0]
        self.names, self.traits = columns.names, [surveys[place].traits for place in used]
        self.starts = np.cumsum([0, *(surveys[place].rows for place in used)]).tolist()
        self.pieces = [
            (every[place], delayed(pieces.Placed(start, renames[place]), traverse=False))
            for place, start in zip(used, self.starts, strict=False)
        ]
        self._topic, self._said = f"farflung-{uuid.uuid4().hex}", set[str]()

    def _each(self, job: Callable[..., Any], *arguments: Any) -> list[Delayed]:
        return [delayed(job)(*piece, *arguments) for piece in self.pieces]

    def _pass_on_notes(self) -> None:
        """Those of the jobs on the workers, in the order of the rows, and once each."""
        events = sorted((start, list(notes)) for _, (start, notes) in Client.current().get_events(self._topic))
        for text in (text for _, notes in events for text in notes if text not in self._said):
            self._said.add(text)
            warn(text)

    def sample(self) -> Sample:
        rows = self.starts[-1]
        cells = joined(list(dask.compute(*self._each(pieces.sampled, sample_share(rows, len(self.names))))))
        return Sample(cells, rows, self.traits[0])

    def numbers(self, encode: Encode, width: int) -> list[Delayed]:
        shared = (delayed(value, traverse=False) for value in (encode, self.names, self._topic))
        return self._each(pieces.applied, *shared)

    def take(self, rows: Array, names: list[str] | None = None) -> pl.DataFrame:
        groups = zip(self.pieces, np.split(rows, np.searchsorted(rows, self.starts[1:-1])), strict=True)
        tasks = [delayed(pieces.picked)(*piece, names or self.names, some) for piece, some in groups if len(some)]
        return without_lists(joined(list(dask.compute(*tasks))))

    def _table(self, choices: Choices, method: Method, profiled: bool = False) -> tuple[Plan, PartitionedTable]:
        plan, blocks, (method,) = prepare(self, choices, require_distributable(method), profiled=profiled)
        return plan, PartitionedTable(blocks, method, 8.0 * self.starts[-1] * plan.width)

    def fit(self, choices: Choices, method: Method) -> Model:
        plan, table = self._table(choices, method, profiled=True)
        model = fit_partitioned(table)
        self._pass_on_notes()
        return with_plan(model, plan, self)

    def find(self, choices: Choices, method: Method, max_per: str | None = None) -> Findings:
        plan, table = self._table(choices, method)
        method, searches, rows = table.method, list[PartitionedTop](), self.starts[-1]

        def ranked(count: int) -> TopOutliers:
            table.method = require_distributable(replace(method, n_outliers=count))
            searches[:] = [partitioned_top(table, 8 * _SCORED_SAMPLE)]
            return searches[0].top

        keys = key_reader(self, plan, choices.spelling, max_per)
        top, places, highest, stands_for = listed_of(ranked, method.outliers_for(rows), rows, keys)
        (found,) = searches
        knn, listed = found.knn, found.ranked.only(places)
        self._pass_on_notes()
        with noted(quietly=True):  # the workers have remarked on these rows, under their true numbers
            sample_cells = self.take(evenly_spaced(len(table), _SCORED_SAMPLE))
            sample = plan.encode(sample_cells, choices.spelling)
        known, count = Part(found.known.points, table.metric, 1), knn.n_neighbors + 1
        around, sampled = table.run(
            *(
                table.near(table.shared(rows), radii_within(known, rows, count), count, rows is not sample)
                for rows in (listed.points, sample)
            )
        )
        nearest = np.split(around.numbers, np.searchsorted(around.queries, np.arange(1, len(listed.numbers))))
        peers = [rows[rows != own][: knn.n_neighbors] for rows, own in zip(nearest, listed.numbers, strict=True)]
        involved = NumberedRows.union([listed, NumberedRows(around.numbers, around.points)])
        cells, scores = self.take(involved.numbers), scores_from(sampled, len(sample), knn)
        return Findings(
            method,
            plan,
            len(table),
            top,
            highest,
            knn.n_neighbors,
            peers,
            involved.numbers,
            cells,
            involved.points,
            sample,
            scores,
            sample_cells,
            choices.spelling,
            stands_for=stands_for,
        )

    def map(self, job: Callable[[pl.DataFrame, int], Any], loose: list[str]) -> Iterator[Any]:
        """`job(cells, first row)` for each piece, in order, a few at a time. JSON may lack `loose` columns."""
        shared = delayed(job, traverse=False)
        tasks = [
            delayed(pieces.applied)(*piece, shared, loose if traits.may_lack_columns else [], self._topic)
            for piece, traits in zip(self.pieces, self.traits, strict=True)
        ]
        at_once = 2 * max(1, sum(Client.current().nthreads().values()))
        for start in range(0, len(tasks), at_once):
            results = dask.compute(*tasks[start : start + at_once])
            self._pass_on_notes()
            yield from results
