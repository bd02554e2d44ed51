"""Cutting a table's files into pieces that a worker can hold, and what a worker does with one."""

import io
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from distributed import get_worker

from farflung._util.arrays import Array
from farflung._util.checks import noted
from farflung._util.errors import InputError
from farflung.io.batch import Batch, Note, Part, Traits
from farflung.io.files import File
from farflung.io.source import compact, completed, in_sample, joined

_CELLS_A_PIECE = 1 << 22
_LARGEST_WHOLE = 1 << 27


@dataclass(frozen=True)
class Stored:
    """A batch that the driver has read for the workers, as Parquet."""

    content: Path | bytes
    traits: Traits
    notes: Sequence[Note]
    name: str

    def batches(self) -> Iterator[Batch]:
        yield Batch(pl.read_parquet(self.content), self.traits, self.notes)


def _stored(part: Part, scratch: Path | None) -> Iterator[Stored]:
    for batch in part.batches():
        batch.cells.write_parquet(buffer := io.BytesIO())
        content: Path | bytes = buffer.getvalue()
        if scratch is not None:
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as stream:
                stream.write(buffer.getbuffer())
            content = Path(stream.name)
        yield Stored(content, batch.traits, batch.notes, part.name)


def _row_ranges(groups: list[int], step: int) -> Iterator[range]:
    """Whole groups of rows where they are small enough, since a group is decoded from its start."""
    start = 0
    for end, following in itertools.zip_longest(itertools.accumulate(groups or [0]), groups[1:]):
        if following is None or end + following - start > step:
            count = max(1, (end - start) // step)
            cuts = [start + (end - start) * place // count for place in range(count + 1)]
            yield from itertools.starmap(range, itertools.pairwise(cuts))
            start = end


def pieces_of(part: Part, scratch: Path | None) -> Iterator[Part]:
    """Parquet is cut by rows. Text cannot be, so a local cluster first rewrites a large file as Parquet.

    Only the driver runs a query, and only once, so its password and its load stay in one place.
    """
    if not isinstance(part, File):
        yield from _stored(part, scratch)
        return
    if isinstance(part.content, bytes):
        raise InputError("a cluster reads files, and not standard input")
    file = part.from_anywhere()
    if shape := file.row_groups():
        for rows in _row_ranges(shape[0], max(1, _CELLS_A_PIECE // shape[1])):
            yield replace(file, rows=rows, notes=() if rows.start else file.notes)
    elif scratch is not None and file.size() > _LARGEST_WHOLE:
        yield from _stored(file, scratch)
    else:
        yield file


class Survey(NamedTuple):
    name: str
    rows: int
    columns: list[str]
    traits: Traits
    notes: list[Note]


def survey(piece: Part) -> Survey:
    batches = list(piece.batches())
    columns = list(dict.fromkeys(name for batch in batches for name in batch.cells.columns))
    notes = [note for batch in batches for note in batch.notes]
    return Survey(piece.name, sum(len(batch.cells) for batch in batches), columns, batches[0].traits, notes)


class Placed(NamedTuple):
    """Where a piece lies in the whole table."""

    start: int
    renames: dict[str, str]  # its own spellings of the table's columns


def _cells(piece: Part, place: Placed, names: Sequence[str] = ()) -> pl.DataFrame:
    return completed(joined([batch.cells for batch in piece.batches()]).rename(place.renames), names)


def sampled(piece: Part, place: Placed, share: float) -> pl.DataFrame:
    cells = _cells(piece, place)
    return compact(cells.filter(pl.Series(in_sample(np.arange(len(cells)) + place.start, share))))


def picked(piece: Part, place: Placed, names: list[str], rows: Array) -> pl.DataFrame:
    return compact(_cells(piece, place, names)[names][rows - place.start])


def applied(piece: Part, place: Placed, job: Callable[[pl.DataFrame, int], Any], names: list[str], topic: str) -> Any:
    """The job's notes go to the driver under `topic`, and reach the scheduler before its result does."""
    with noted(quietly=True) as notes:
        result = job(_cells(piece, place, names), place.start)
    if notes:
        get_worker().log_event(topic, (place.start, notes))
    return result
