"""Parquet, and Arrow's own files and streams, which are also called Feather."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
lazy from pyarrow import feather

from farflung._util.errors import InputError
from farflung.io.arrow_types import from_arrow
from farflung.io.batch import CELLS_A_BATCH, Batch, Reading, Traits
from farflung.io.cells import Names, shorten
from farflung.io.frames import named


@contextlib.contextmanager
def _read_as(kind: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError, TypeError) as error:
        reason = shorten(str(error).partition("\n")[0], 200)
        raise InputError(f"it cannot be read as {kind} ({reason})") from None


def _parquet(source: Any, **options: Any) -> Any:
    return pq.ParquetFile(source, arrow_extensions_enabled=True, pre_buffer=False, buffer_size=1 << 20, **options)


def _repetitive(file: Any) -> list[str]:
    """The columns of text that are stored as small numbers into a dictionary, and are quickest to read as such."""
    if not file.metadata.num_row_groups:
        return []
    group = file.metadata.row_group(0)
    texts = {field.name for field in file.schema_arrow if field.type in (pa.string(), pa.large_string())}
    stored = map(group.column, range(group.num_columns))
    small = (one.path_in_schema for one in stored if one.total_uncompressed_size < 3 * group.num_rows)
    return [name for name in small if name in texts]


def row_groups(source: Any) -> tuple[list[int], int]:
    """The rows in each group of a Parquet file, and its columns."""
    with _read_as("Parquet"):
        said = _parquet(source).metadata
        return [said.row_group(group).num_rows for group in range(said.num_row_groups)], max(1, said.num_columns)


def _needed(names: list[str], reading: Reading) -> list[str] | None:
    """The columns that a model uses, if they are all there by name. None stands for every column."""
    wanted = reading.expected
    theirs = {name: name for name in names} | {ours: name for name, ours in Names(wanted).matches(names).items()}
    is_plain = bool(reading.expected) and len(set(names)) == len(names) and all(name in theirs for name in wanted)
    return list(dict.fromkeys(theirs[name] for name in wanted)) if is_plain else None


def read_parquet(source: Any, rows: range | None, reading: Reading) -> Iterator[Batch]:
    with _read_as("Parquet"):
        file = _parquet(source)
        file = _parquet(source, metadata=file.metadata, read_dictionary=_repetitive(file))
        said, schema = file.metadata, file.schema
        intervals = {column.path for column in schema if column.converted_type == "INTERVAL"}
        sizes = [said.row_group(group).num_rows for group in range(said.num_row_groups)]
        starts = [0, *itertools.accumulate(sizes)]
        rows = range(starts[-1]) if rows is None else rows
        groups = [group for group in range(len(sizes)) if starts[group] < rows.stop and starts[group + 1] > rows.start]
        columns = _needed(file.schema_arrow.names, reading)
        traits, columns = Traits(has_expected=columns is not None), columns if reading.only_expected else None
        if not groups:
            empty = file.schema_arrow.empty_table()
            yield Batch(named(from_arrow(empty.select(columns) if columns else empty)), traits)
            return
        start, step = starts[groups[0]], 1 + CELLS_A_BATCH // max(1, len(columns or schema))
        for batch in file.iter_batches(step, groups, columns, use_threads=len(rows) == starts[-1]):
            low, high, start = max(rows.start - start, 0), min(rows.stop - start, len(batch)), start + len(batch)
            if low < high:
                yield Batch(named(from_arrow(batch.slice(low, high - low), intervals)), traits)
            if start >= rows.stop:
                return
        raise InputError(f"it is damaged: it should have {starts[-1]:,} rows, and ends after {start:,}")


def read_arrow(source: Any, start: bytes) -> Iterator[Batch]:
    with _read_as("Arrow"):
        if start.startswith(b"FEA1"):
            table = feather.read_table(source)
            schema, batches = table.schema, table.to_batches()
        elif start.startswith(b"ARROW1"):
            file = pa.ipc.open_file(source)
            schema, batches = file.schema, map(file.get_batch, range(file.num_record_batches))
        else:
            batches = pa.ipc.open_stream(source)
            schema = batches.schema
        yield from in_batches(schema, batches)


def in_batches(schema: Any, batches: Any) -> Iterator[Batch]:
    """Record batches of any size, as batches of ours."""
    step = 1 + CELLS_A_BATCH // max(1, len(schema))
    held: list[Any] = []
    count = 0
    for batch in itertools.chain(batches, [None]):
        if batch is not None:
            batch.validate(full=True)  # a damaged offset would otherwise be followed
            held.append(batch)
            count += len(batch)
        if batch is None or count >= step:
            table, held, count = pa.Table.from_batches(held, schema), [], 0
            for start in range(0, max(len(table), 1), step):
                yield Batch(named(from_arrow(table.slice(start, step))))
