"""A reader for each file format. Each yields the table in batches."""

import contextlib
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO, cast

import chardet
import numpy as np
import polars as pl

from farflung._util.checks import check_choice, warn
from farflung._util.errors import InputError, within
from farflung.io.cells import chosen_sheet, shorten
from farflung.io.delimited import blocks_of, find_dialect, read_arff_header, read_head, read_records
from farflung.io.frames import as_frame, flattened, frame_of
from farflung.io.layout import MOST_COLUMNS

Batches = Iterator[pl.DataFrame]

_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_NUMPY = b"\x93NUMPY"
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_OTHER_ARCHIVES = rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf"
_REMARKS = ("%", "#", "//", "```")
_CELLS_A_BATCH = 1 << 21
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
# A table has too little prose to tell legacy code pages apart, so only the commonest is on the list.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a user says of a file, where it leaves something open."""

    sheet: str | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    expected: Sequence[str] = ()  # the columns that a model needs

    def __post_init__(self) -> None:
        for name in ("sheet", "separator", "encoding"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"`{name}` must be text; got {value!r}")
        if self.header is not None:
            check_choice("header", self.header, (True, False))
            object.__setattr__(self, "header", bool(self.header))
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
                raise InputError(f"`separator` takes one ASCII character, 'tab' or 'space'; got {separator!r}")
            object.__setattr__(self, "separator", separator)


class Traits(NamedTuple):
    """What reading learns of a file, beyond its cells."""

    comma_separated: bool = False
    may_lack_columns: bool = False  # a JSON record leaves out what it has no value for


@dataclass(frozen=True)
class File:
    """A path, or the bytes of standard input."""

    content: Path | bytes
    reading: Reading
    name: str = ""  # for errors, if it is one of several
    rows: range | None = None  # only these, of a Parquet file
    keys: dict[str, str | None] = field(default_factory=dict)  # columns that its path gives

    def _open(self) -> BinaryIO:
        raw = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")
        is_zipped = raw.read(2) == _GZIP
        raw.seek(0)
        if not is_zipped:
            return raw
        with raw:
            return cast(
                BinaryIO, gzip.open(io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content)
            )

    def _text(self, stream: BinaryIO) -> TextIO:
        encoding = self.reading.encoding
        if encoding is None:
            stretches = iter(lambda: stream.read(1 << 16) + stream.readline(1 << 16), b"")
            encoding = encoding_of(next(filter(shows_encoding, stretches), b""))
            stream.seek(0)
            if not encoding.startswith("utf"):
                warn(f"the text is read as {encoding}; if its letters look wrong, name the encoding with `encoding`")
        try:
            return io.TextIOWrapper(stream, encoding)
        except LookupError:
            raise InputError(f"there is no encoding {encoding!r}") from None

    def require_columns(self, names: list[str], first: list[str], traits: Traits) -> None:
        if not traits.may_lack_columns and (odd := set(names) ^ set(first)):
            raise InputError(f"{self.name} and the first file differ in the column {min(odd)!r}")

    def parquet_shape(self) -> tuple[int, int] | None:
        """None for any other file, or one that reading will report as damaged."""
        with contextlib.suppress(pl.exceptions.PolarsError, OSError):
            table = pl.scan_parquet(self.content, glob=False)
            return table.select(pl.len()).collect().item(), max(1, len(table.collect_schema()))
        return None

    def batches(self) -> Iterator[tuple[pl.DataFrame, Traits]]:
        with within(self.name):
            for frame, traits in self._batches():
                keys = {name: pl.lit(value, pl.String) for name, value in self.keys.items() if name not in frame}
                yield frame.with_columns(**keys) if keys else frame, traits

    def _batches(self) -> Iterator[tuple[pl.DataFrame, Traits]]:
        try:
            with self._open() as stream:
                start = stream.read(8)
                stream.seek(0)
                if reader := self._binary_reader(start, stream):
                    yield from zip(reader(stream), repeat(Traits()))
                else:
                    with self._text(stream) as text:
                        batches, traits = self._records(text)
                        yield from zip(batches, repeat(traits))
        except UnicodeError as error:
            raise InputError(
                f"it is not all in one encoding ({shorten(error, 90)}); name one with `encoding`"
            ) from None
        except (EOFError, NotImplementedError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
            raise InputError(f"it is damaged ({error})") from None

    def _binary_reader(self, start: bytes, stream: BinaryIO) -> Callable[[BinaryIO], Batches] | None:
        """By content, since extensions are often wrong. None for text."""
        if start.startswith(_PARQUET):
            return self._parquet
        if start.startswith(_NUMPY):
            return self._numpy
        if start.startswith(_ZIP):
            names = zipfile.ZipFile(stream).namelist()
            stream.seek(0)
            if all(name.endswith(".npy") for name in names):
                return self._numpy
            if any(name.endswith(".xml") for name in names):
                return self._excel
        if start.startswith(_ZIP) or re.match(_OTHER_ARCHIVES, start):
            raise InputError("it is an archive other than gzip; unpack it first")
        return self._excel if start.startswith(_OLD_EXCEL) else None

    def _records(self, text: TextIO) -> tuple[Batches, Traits]:
        head, reading = read_head(text), self.reading
        if any("\0" * 3 in line for line in head):
            raise InputError("it is not text, nor a Parquet, Excel or NumPy file")
        content = (line.strip().lower() for line in head if line.strip() and not line.startswith(_REMARKS))
        opening = next(content, "@relation" if head and head[0].startswith("%") else "")
        if opening.startswith(("{", "[{")) or opening == "[":
            text.seek(0)
            return _json(text, is_array=opening[0] == "["), Traits(may_lack_columns=True)
        if opening.startswith("@relation"):
            text.seek(0)
            return read_records(text, *read_arff_header(text)), Traits(comma_separated=True)
        dialect, skipped = find_dialect(head, reading.separator, reading.header, reading.expected)
        batches = read_records(text, dialect, skipped, "".join(head[skipped:]))
        return batches, Traits(comma_separated=dialect.separator == ",")

    def _parquet(self, stream: BinaryIO) -> Batches:
        try:
            is_plain = isinstance(self.content, Path) and not isinstance(stream, gzip.GzipFile)
            table = pl.scan_parquet(cast(Path, self.content) if is_plain else stream.read(), glob=False)
            rows, step = table.select(pl.len()).collect().item(), 1 + 4 * _CELLS_A_BATCH // len(table.collect_schema())
            wanted = self.rows or range(max(rows, 1))
            for start in wanted[::step]:
                yield as_frame(table.slice(start, min(step, wanted.stop - start)))
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, ZeroDivisionError) as error:
            raise InputError(f"it cannot be read as Parquet ({str(error).splitlines()[0]})") from None

    def _numpy(self, stream: BinaryIO) -> Batches:
        try:
            loaded = np.load(stream, allow_pickle=False)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except Exception as error:  # NumPy's header parser raises many kinds
            raise InputError(f"it cannot be read as a NumPy file ({shorten(error, 120)})") from None
        tables = [name for name, array in arrays.items() if array.ndim != 1 and array.shape[1:] != (1,) and array.ndim]
        if self.reading.sheet or len(tables) > 1:
            tables = [chosen_sheet("array", tables, self.reading.sheet)]
        rows = len(arrays[tables[0]]) if tables else max(map(np.size, arrays.values()), default=0)
        beside = {
            name or "column_1": array.ravel()
            for name, array in arrays.items()
            if array.size == rows and name not in tables
        }
        step = 1 + _CELLS_A_BATCH * rows // max(1, sum(map(np.size, arrays.values())))
        for start in range(0, max(rows, 1), step):
            parts = [as_frame(arrays[name][start : start + step]) for name in tables]
            for name, array in beside.items():
                some = array[start : start + step]
                parts.append(
                    as_frame(some) if array.dtype.names else as_frame(some[:, None]).rename({"column_1": name})
                )
            yield pl.DataFrame([column for part in parts for column in part])

    def _excel(self, stream: BinaryIO) -> Batches:
        from farflung.io.workbook import read_workbook

        yield read_workbook(stream, self.reading.sheet, self.reading.header, self.reading.expected)


def is_read_whole(start: bytes) -> bool:
    """Whether a file that starts so cannot be read line by line."""
    return start.startswith((_GZIP, _PARQUET, _NUMPY, _ZIP, _OLD_EXCEL)) or bool(re.match(rb"\s*\[\s*(\{|$)", start))


def shows_encoding(sample: bytes) -> bool:
    """Plain ASCII does not, so the library is shown the first stretch that is something else."""
    return not sample.isascii() or b"\0" in sample


def encoding_of(sample: bytes) -> str:
    guess = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)
    return (guess["encoding"] or "utf-8").lower()


def json_record(line: str) -> dict[str, Any]:
    """One line of JSON Lines. The error's text follows the words "line N"."""
    try:
        return _object(json.loads(line))
    except InputError as error:
        raise InputError(f"is not a usable record: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not valid JSON ({getattr(error, 'msg', 'too long or too deep')})") from None


def _object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError('expected an object such as {"column": 1}')
    return flattened(value)


def _json(text: TextIO, is_array: bool) -> Batches:
    names: dict[str, None] = {}

    def batch(records: list[dict[str, Any]]) -> pl.DataFrame:
        names.update(dict.fromkeys(name for record in records for name in record))
        if len(names) > MOST_COLUMNS or len(names) * len(records) > 100 * sum(map(len, records)) + 10**6:
            raise InputError(f"its records have {len(names):,} different keys, too many to be a table")
        return frame_of(records, names)

    if is_array:
        try:
            yield batch([_object(value) for value in json.load(text)])
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"it is not valid JSON ({error})") from None
        return
    number = 0
    for block in blocks_of(text):
        records = []
        for line in block[:-1].split("\n"):
            number += 1
            try:
                records += [json_record(line)] if line.strip() and not line.startswith(_REMARKS) else []
            except InputError as error:
                raise InputError(f"line {number} {error}") from None
        yield batch(records)
