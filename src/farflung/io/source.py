"""A table that can be gone through several times, so that its text never has to be in memory all at once."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from farflung._util import progress
from farflung._util.arrays import Array, require_memory
from farflung._util.checks import require_two_rows, warn
from farflung.encoding.plan import Choices, Plan, as_names
from farflung.io.cells import Spelling, tidy
from farflung.io.folders import files_at
from farflung.io.formats import File, Reading
from farflung.io.frames import as_frame, numbered_categories

_ADVICE = "Use --cluster local, which works through it in parts."
_KEPT_BYTES = 1 << 26
_SAMPLE_ROWS = 250_000
_SAMPLE_CELLS = 12_000_000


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
    alike = [frame.cast({name: pl.String for name in mixed if name in frame}) for frame in frames] if mixed else frames
    return pl.concat(alike, how="diagonal_relaxed")


def compact(frame: pl.DataFrame) -> pl.DataFrame:
    """Some rows of a batch, without a hold on the text of all the others."""
    return pl.read_ipc(frame.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue()) if frame.width else frame


def _without_fillers(frame: pl.DataFrame) -> pl.DataFrame:
    """Without empty rows, and the header again where files were joined."""
    dtypes = frame.dtypes

    def holds(place: int, text: str) -> pl.Expr:
        if dtypes[place] == pl.String:
            return pl.nth(place).str.strip_chars().fill_null("") == text
        return pl.nth(place).is_null() & (text == "")

    empty_row = [""] * frame.width
    # In a single column, a value may well equal the name.
    for filler in (empty_row, frame.columns) if frame.width > 1 else (empty_row,):
        if filler and frame.select(holds(0, filler[0]).any()).item():
            frame = frame.filter(~pl.all_horizontal(holds(place, text) for place, text in enumerate(filler)))
    return frame


def _without_total(frame: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet's last row of totals would always be its greatest outlier."""
    label = next((cell for cell in frame.row(-1) if cell is not None), None) if len(frame) else None
    if isinstance(label, str) and re.fullmatch(r"(grand )?(totals?|sum|summe|gesamt):?", tidy(label)):
        if (frame.to_series(frame.row(-1).index(label)) == label).sum() == 1:
            warn(f"the last row, {label!r}, is taken as totals and skipped")
            return frame[:-1]
    return frame


def _tidy_batches(file: File) -> Iterator[pl.DataFrame]:
    previous = None
    for frame in map(_without_fillers, file.batches()):
        if previous is not None and len(frame):
            yield previous
        previous = frame if previous is None or len(frame) else previous
    yield pl.DataFrame() if previous is None else _without_total(previous)


def plan_for(sample: pl.DataFrame, choices: Choices, rows: int, first: File | None) -> Plan:
    """`first` is the table's first file, once it has been read."""
    require_two_rows(rows)
    plan = Plan.make(sample, choices, rows, first is not None and first.comma_separated)
    if first is not None and first.may_lack_columns:
        plan.loose = [name for name in plan.names if _is_loose(sample[name])]
    return plan


def _is_loose(cells: pl.Series) -> bool:
    return cells.has_nulls() or (cells.dtype == pl.String and cells.str.starts_with("[").any())


class Source:
    def __init__(self, table: list[File] | pl.DataFrame, categories: Sequence[str] = ()) -> None:
        """`categories` are columns that the table itself declares to be such."""
        self.files, self.categories = table if isinstance(table, list) else [], categories
        self._kept = None if isinstance(table, list) else [table]

    @staticmethod
    def of(table: Any) -> "Source":
        """From a path, or from a table in memory."""
        if isinstance(table, str | os.PathLike):
            return Source(files_at(Path(table), Reading()))
        return Source(as_frame(table), numbered_categories(table))

    def batches(self, names: list[str] | None = None) -> Iterator[tuple[int, pl.DataFrame]]:
        """Each batch, after the number of its first row. JSON gets nulls for any of `names` that it lacks."""
        start = 0
        for frame in self._kept or self._read():
            present = set(frame.columns)
            lacking = [name for name in names or () if name not in present]
            if lacking and any(file.may_lack_columns for file in self.files):
                frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in lacking)
            yield start, frame
            start += len(frame)

    def _read(self) -> Iterator[pl.DataFrame]:
        kept: list[pl.DataFrame] = []
        size, names = 0.0, None
        for file in self.files:
            for frame in _tidy_batches(file):
                file.require_columns(frame.columns, names := names or frame.columns)
                size += frame.estimated_size() + 16 * frame.width * frame.height
                kept = [*kept, frame] if size < _KEPT_BYTES else []
                yield frame
        self._kept = kept

    @cached_property
    def _survey(self) -> tuple[int, pl.DataFrame]:
        """The number of rows, and the sample."""
        rows, columns, pieces = 0, 0, []
        with progress.step("Reading") as report:
            for start, frame in self.batches():
                before, rows, columns = sample_share(rows, columns), start + len(frame), max(columns, frame.width)
                pieces.append((np.arange(start, rows), frame))
                if (share := sample_share(rows, columns)) < 1:
                    for place in range(0 if share < before else len(pieces) - 1, len(pieces)):
                        numbers, some = pieces[place]
                        chosen = in_sample(numbers, share)
                        pieces[place] = numbers[chosen], compact(some.filter(pl.Series(chosen)))
                report(0, 1)
        return rows, joined([frame for _, frame in pieces])

    def __len__(self) -> int:
        return self._survey[0]

    @property
    def names(self) -> list[str]:
        return self._survey[1].columns

    def plan(self, choices: Choices) -> Plan:
        if shapes := [shape for file in self.files if (shape := file.parquet_shape())]:  # known without reading
            require_memory(sum(8.0 * rows * columns for rows, columns in shapes), "This table", _ADVICE)
        rows, sample = self._survey
        self._survey = rows, sample.clear()
        choices = replace(choices, categories=[*as_names(choices.categories), *self.categories])
        return plan_for(sample, choices, rows, next(iter(self.files), None))

    def encode(self, plan: Plan, spelling: Spelling) -> Array:
        require_memory(len(self) * (13.0 * plan.width + 40), f"A table of {len(self):,} rows", _ADVICE)
        rows = np.empty((len(self), plan.width))
        with progress.step("Encoding") as report:
            for start, frame in self.batches(self.names):
                rows[start : start + len(frame)] = plan.encode(frame, spelling, start)
                report(start, len(rows))
        return rows

    def column(self, name: str) -> pl.Series:
        return joined([compact(frame[[name]]) for _, frame in self.batches(self.names)]).to_series()

    def take(self, rows: Array) -> pl.DataFrame:
        """Some rows, in the order given."""
        wanted, places = np.unique(rows, return_inverse=True)
        pieces = []
        for start, frame in self.batches(self.names):
            low, high = np.searchsorted(wanted, [start, start + len(frame)])
            pieces.append(compact(frame[wanted[low:high] - start]))
        return joined(pieces)[places]
