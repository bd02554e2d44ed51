"""A table that can be gone through several times, so that its text never has to be in memory all at once."""

import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from farflung._util import progress
from farflung._util.arrays import Array, require_memory
from farflung._util.checks import warn
from farflung._util.errors import InputError
from farflung._util.forks import require_threads
from farflung._util.threads import in_chunks
from farflung.io.batch import Batch, Part, Traits
from farflung.io.cells import Names
from farflung.io.files import File
from farflung.io.frames import as_frame, as_text, numbered_categories, without_lists
from farflung.io.numbers import plain_numbers

_ADVICE = 'Use `cluster="local"`, which works through a file in parts.'
_KEPT_BYTES = 1 << 26
_COPIED_BYTES = 1 << 20
_SAMPLE_ROWS = 250_000
_SAMPLE_CELLS = 12_000_000

# Turns a batch's cells into numbers, given the number of its first row.
Encode = Callable[[pl.DataFrame, int], Array]


class Rows(NamedTuple):
    start: int  # the number of its first row
    cells: pl.DataFrame
    traits: Traits  # of its file


class Sample(NamedTuple):
    """Rows from all over a table, and what else is known of the whole."""

    cells: pl.DataFrame
    n_rows: int  # in the whole table
    traits: Traits  # of the first file


def sample_share(rows: int, columns: int) -> float:
    """The share of a table that its plan is made from: all of it, or a half, a quarter, and so on."""
    most = min(_SAMPLE_ROWS, max(1000, _SAMPLE_CELLS // max(columns, 1)))
    return 0.5 ** max(0, -(-rows // most) - 1).bit_length()


def in_sample(rows: Array, share: float) -> Array:
    """Row numbers times the golden ratio spread evenly, whatever the table's period or its partitions."""
    return rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(11) < share * 2**53


def joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """A column whose type differs between frames becomes text, unless all its types are numeric."""
    if len(frames) == 1:
        return frames[0]
    types: dict[str, set[pl.DataType]] = {}
    for name, dtype in {item for frame in frames for item in frame.schema.items()}:
        types.setdefault(name, set()).add(dtype)
    mixed = [name for name, some in types.items() if len(some) > 1 and not all(one.is_numeric() for one in some)]
    if any(dtype == pl.List for name in mixed for dtype in types[name]):
        frames = [frame.with_columns(as_text(frame[name]) for name in mixed if name in frame) for frame in frames]
    alike = [frame.cast({name: pl.String for name in mixed if name in frame}) for frame in frames] if mixed else frames
    return pl.concat(alike, how="diagonal_relaxed")


def compact(frame: pl.DataFrame) -> pl.DataFrame:
    """Some rows of a batch, without a hold on the text of all the others."""
    return pl.read_ipc(frame.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue()) if frame.width else frame


def completed(cells: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """With nulls for any of `names` that it lacks."""
    present = set(cells.columns)
    lacking = [pl.lit(None, pl.String).alias(name) for name in names if name not in present]
    return cells.with_columns(lacking) if lacking else cells


def _copy(some: Array, room: Array, threads: int) -> None:
    """On all cores, since memory is slow when it is first written."""
    grain = 1 + _COPIED_BYTES // max(room[:1].nbytes, 1)
    in_chunks(lambda start, stop: np.copyto(room[start:stop], some[start:stop]), len(some), threads, grain)


def _count_of_numbers(cells: pl.DataFrame, is_compared: Callable[[str], bool]) -> int:
    """How many compared columns start with plain numbers."""
    some = (
        own for own in cells.head(20) if (own.dtype.is_numeric() or own.dtype == pl.String) and is_compared(own.name)
    )
    return sum(not np.isnan(plain_numbers(own)).all() for own in some)


class Columns:
    """The columns of a table's parts, which must agree but for their order and spelling."""

    def __init__(self) -> None:
        self._names, self._first = Names(), set[str]()

    @property
    def names(self) -> list[str]:
        return list(self._names.known)

    def renames(self, part: str, columns: list[str], traits: Traits) -> dict[str, str]:
        """What some columns of the next part are called in the table."""
        renames = self._names.adopt(columns)
        own = {renames.get(name, name) for name in columns}
        if traits.has_expected:
            return renames
        self._first = self._first or own
        if not traits.may_lack_columns and (odd := own ^ self._first):
            raise InputError(
                f"{part} and the first file differ in the column {min(odd)!r}; "
                "name one file, or choose one in an archive with `sheet`"
            )
        return renames


class _Spool:
    """A query's batches in a file that has no name, so that each pass sees the same rows."""

    def __init__(self, part: Part) -> None:
        self.name, self._file, self._starts = part.name, tempfile.TemporaryFile(), list[int]()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with progress.step("Querying") as report:
            for batch in part.batches():
                self._starts.append(self._file.tell())
                pickle.dump(batch, self._file)
                report(0, 1)

    def batches(self) -> Iterator[Batch]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)


class Source:
    """Its methods may be called in any order, and any number of times. Each of the reader's notes is given once."""

    def __init__(self, table: Sequence[Part] | pl.DataFrame, categories: Sequence[str] = ()) -> None:
        """`categories` are columns that the table itself declares to be such."""
        require_threads()
        self.parts = [] if isinstance(table, pl.DataFrame) else list(table)
        self._kept = [Rows(0, table, Traits(categories=tuple(categories)))] if isinstance(table, pl.DataFrame) else []
        self._outline: tuple[int, list[str]] | None = None
        self._said: set[str] = set()
        self._expected_rows = 0  # as far as the reading has come

    @staticmethod
    def in_memory(table: Any) -> Source:
        return Source(as_frame(table), numbered_categories(table))

    def batches(self, loose: Sequence[str] = ()) -> Iterator[Rows]:
        """JSON gets nulls for any `loose` column that it lacks."""
        for batch in self._kept or self._read():
            yield batch._replace(cells=completed(batch.cells, loose)) if batch.traits.may_lack_columns else batch

    def _read(self) -> Iterator[Rows]:
        kept: list[Rows] = []
        start, size, columns, empty = 0, 0.0, Columns(), None
        for part in self.parts:
            before = start
            for cells, traits, notes, _, _, expected in part.batches():
                for text in (note.text for note in notes if note.text not in self._said):
                    self._said.add(text)
                    warn(text)
                renames = columns.renames(part.name, cells.columns, traits)
                batch = Rows(start, cells.rename(renames) if renames else cells, traits)
                if not len(cells):
                    empty = empty or batch
                    continue
                self._expected_rows = max(before + expected, start + len(cells))
                start, size = start + len(cells), size + cells.estimated_size() + 16 * cells.width * cells.height
                kept = [*kept, batch] if size < _KEPT_BYTES else []
                yield batch
        if empty and not start:
            kept = [empty]
            yield empty
        self._kept = kept

    def sample(self, is_compared: Callable[[str], bool] = lambda _: True) -> Sample:
        """It is drawn anew each time, since it is too large to keep during a search.

        A table is refused as soon as it is plain that the numbers in its compared columns will not fit in memory.
        """
        self.parts = [part if isinstance(part, File | _Spool) else _Spool(part) for part in self.parts]
        files = [part for part in self.parts if isinstance(part, File) and self._outline is None]
        declared, width = sum(sum(shape[0]) for file in files if (shape := file.row_groups())), None
        rows, columns, pieces, first = 0, 0, [], None
        with progress.step("Reading") as report:
            for start, cells, traits in self.batches():
                before, rows, columns = sample_share(rows, columns), start + len(cells), max(columns, cells.width)
                first, expected = first or traits, max(declared, self._expected_rows)
                if expected * columns > _SAMPLE_CELLS:
                    width = _count_of_numbers(cells, is_compared) if width is None else width
                    require_memory(8.0 * expected * width, "This table", _ADVICE)
                pieces.append((np.arange(start, rows), cells))
                if (share := sample_share(rows, columns)) < 1:
                    for place in range(0 if share < before else len(pieces) - 1, len(pieces)):
                        numbers, some = pieces[place]
                        chosen = in_sample(numbers, share)
                        pieces[place] = numbers[chosen], compact(some.filter(pl.Series(chosen)))
                report(0, 1)
        cells = joined([some for _, some in pieces])
        self._outline = rows, cells.columns  # spares a pass
        return Sample(cells, rows, first or Traits())

    def _rows_and_names(self) -> tuple[int, list[str]]:
        if self._outline is None:
            sample = self.sample(lambda _: False)
            return sample.n_rows, sample.cells.columns
        return self._outline

    def __len__(self) -> int:
        return self._rows_and_names()[0]

    @property
    def names(self) -> list[str]:
        return self._rows_and_names()[1]

    def _whole_batches(self) -> Iterator[tuple[int, pl.DataFrame]]:
        names = self.names
        return ((start, completed(cells, names)) for start, cells, _ in self.batches())

    def numbers(self, encode: Encode, width: int, threads: int = 1) -> Array:
        require_memory(len(self) * (13.0 * width + 40), f"A table of {len(self):,} rows", _ADVICE)
        rows = np.empty((0, width))
        with progress.step("Encoding") as report:
            for start, cells in self._whole_batches():
                some = encode(cells, start)
                if len(some) == len(self):
                    return np.ascontiguousarray(some)
                rows = rows if start else np.empty((len(self), width), some.dtype)
                rows = rows.astype(np.result_type(rows, some), copy=False)  # a later batch may need more digits
                _copy(some, rows[start : start + len(cells)], threads)
                report(start, len(rows))
        return rows

    def map(self, job: Callable[[pl.DataFrame, int], Any], loose: list[str]) -> Iterator[Any]:
        """`job(cells, first row)` for each batch, in order. JSON may lack `loose` columns."""
        return (job(cells, start) for start, cells, _ in self.batches(loose))

    def only(self, rows: Array) -> Source:
        """Some rows, given in rising order, as a table in memory that is read as this one is."""
        part = Source(cells := self.take(rows))
        part._kept = [Rows(0, cells, next(iter(self.batches())).traits)]
        return part

    def take(self, rows: Array, names: list[str] | None = None) -> pl.DataFrame:
        """The cells of some rows, given in rising order, in all columns or the named ones."""
        pieces = []
        for start, cells in self._whole_batches():
            low, high = np.searchsorted(rows, [start, start + len(cells)])
            pieces.append(compact((cells if names is None else cells[names])[rows[low:high] - start]))
        return without_lists(joined(pieces))
