"""A file, wherever it lies and however it is packed, and the reader that its content calls for."""

import contextlib
import functools
import gzip
import io
import re
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import polars as pl

from farflung._util.errors import InputError, within
from farflung.io.batch import Batch, Note, Reading
from farflung.io.database import kind_of_database
from farflung.io.lines import TextTable
from farflung.io.numpy_files import read_numpy
from farflung.io.text import encoding_of, file_blocks
from farflung.io.totals import without_total
lazy from farflung.io.arrow import read_arrow, read_parquet, row_groups
lazy from farflung.io.s3 import S3Object
lazy from farflung.io.workbook import read_workbook

type Content = Path | S3Object | bytes  # the bytes are those of a pipe

START = 16  # how many bytes tell a format

_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_ARROW = (b"ARROW1", b"FEA1", b"\xff\xff\xff\xff")
_NUMPY = b"\x93NUMPY"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_OTHER_ARCHIVES = rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf"
_WORKBOOK_PARTS = r"(?i)/?xl[/\\]workbook\.(xml|bin)|content\.xml"
_DAMAGE = (EOFError, NotImplementedError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, UnicodeDecodeError)


def is_binary(start: bytes) -> bool:
    """Whether a file that starts so cannot be read line by line."""
    magic = (_GZIP, _PARQUET, *_ARROW, _NUMPY, *_ZIP, _OLD_EXCEL)
    return start.startswith(magic) or bool(re.match(_OTHER_ARCHIVES, start) or kind_of_database(start))


def _start_of(stream: BinaryIO) -> bytes:
    start = stream.read(START)
    stream.seek(0)
    return start


def _kind_of_zip(stream: BinaryIO) -> str:
    names = zipfile.ZipFile(stream).namelist()
    stream.seek(0)
    if any(re.fullmatch(_WORKBOOK_PARTS, name) for name in names):
        return "workbook"
    return "numpy" if names and all(name.endswith(".npy") for name in names) else "archive"


class _Archive:
    """A zip archive that its members share, since opening it takes as long as they are many."""

    def __init__(self, file: File) -> None:
        self._file = file

    def __reduce__(self) -> tuple[Any, ...]:
        return _Archive, (self._file.from_anywhere(),)

    @functools.cached_property
    def opened(self) -> zipfile.ZipFile:
        weakref.finalize(self, (stream := self._file._stored()).close)
        return zipfile.ZipFile(stream)


class Member(NamedTuple):
    archive: _Archive
    name: str
    size: int

    def open(self) -> Any:
        if self.archive.opened.getinfo(self.name).flag_bits & 1:
            raise InputError("it is encrypted; unpack it first")
        try:
            return self.archive.opened.open(self.name)
        except (ValueError, OSError) as error:  # at a place that is not in the file
            raise zipfile.BadZipFile(error) from None


@dataclass(frozen=True)
class File:
    content: Content
    reading: Reading
    name: str = ""  # for messages, if it is one of several
    member: Member | None = None
    rows: range | None = None  # only these, of a Parquet file
    keys: dict[str, str | None] = field(default_factory=dict)  # columns that its path gives
    notes: Sequence[Note] = ()  # on how it was found
    _encodings: list[str] = field(default_factory=list, init=False, compare=False)  # the first pass finds the one

    def from_anywhere(self) -> File:
        """For a process that may have another working folder."""
        return replace(self, content=self.content.resolve()) if isinstance(self.content, Path) else self

    def _stored(self) -> Any:
        if isinstance(self.content, bytes):
            return io.BytesIO(self.content)
        return self.content.open("rb") if isinstance(self.content, Path) else self.content.open()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        try:
            with contextlib.ExitStack() as stack:
                stream = stack.enter_context(self._stored() if self.member is None else self.member.open())
                if _start_of(stream).startswith(_GZIP):
                    stream = stack.enter_context(gzip.GzipFile(fileobj=stream, mode="rb"))
                # Binary formats jump about, which in packed data means unpacking it again and again.
                if is_binary(_start_of(stream)) and isinstance(stream, gzip.GzipFile | zipfile.ZipExtFile):
                    stream = io.BytesIO(stream.read())
                yield cast(BinaryIO, stream)
        except _DAMAGE as error:
            raise InputError(f"it is damaged ({error})") from None

    def size(self) -> int:
        if self.member is not None:
            return self.member.size
        with within(self.name), self._stored() as stream:
            return int(stream.seek(0, io.SEEK_END))

    def members(self) -> list[Member] | None:
        """The files in it that are not empty, if it is a zip archive and not a format that is built on one."""
        with within(self.name), self._opened() as stream:
            if _start_of(stream).startswith(_ZIP) and _kind_of_zip(stream) == "archive":
                archive, entries = _Archive(self), zipfile.ZipFile(stream).infolist()
                return [Member(archive, entry.filename, entry.file_size) for entry in entries if entry.file_size]
        return None

    def row_groups(self) -> tuple[list[int], int] | None:
        """The rows in each group and the columns of a Parquet file, which are known without reading it."""
        with within(self.name), self._opened() as stream:
            if not _start_of(stream).startswith(_PARQUET):
                return None
            return row_groups(stream)

    def batches(self) -> Iterator[Batch]:
        notes, prefix = self.notes, f"{self.name}: " if self.name else ""
        with within(self.name), self._opened() as stream:
            for batch in self._read(stream):
                cells = batch.cells
                keys = [pl.lit(value, pl.String).alias(key) for key, value in self.keys.items() if key not in cells]
                own = [note._replace(text=prefix + note.text) for note in batch.notes]
                yield batch._replace(cells=cells.with_columns(keys) if keys else cells, notes=[*notes, *own])
                notes = ()

    def _read(self, stream: BinaryIO) -> Iterator[Batch]:
        """By content, since extensions are often wrong."""
        start = _start_of(stream)
        zipped = _kind_of_zip(stream) if start.startswith(_ZIP) else None
        if start.startswith((_PARQUET, *_ARROW)):
            source = str(self.content) if isinstance(stream, io.BufferedReader) else stream  # by name, it is quicker
            is_parquet = start.startswith(_PARQUET)
            return read_parquet(source, self.rows, self.reading) if is_parquet else read_arrow(stream, start)
        if start.startswith(_NUMPY) or zipped == "numpy":
            return read_numpy(stream, self.reading.sheet)
        if start.startswith(_OLD_EXCEL) or zipped == "workbook":
            return read_workbook(stream if isinstance(stream, io.IOBase) else io.BytesIO(stream.read()), self.reading)
        if kind_of_database(start):
            raise InputError("it is a database, which must be a plain file on this machine and be named alone")
        if is_binary(start):
            raise InputError("it is an archive other than gzip or zip, or one inside another; unpack it first")
        return self._text(stream)

    def _text(self, stream: BinaryIO) -> Iterator[Batch]:
        if not self._encodings:
            self._encodings.append(self.reading.encoding or encoding_of(stream))
        encoding = self._encodings[0]

        def table() -> TextTable:
            stream.seek(0)
            return TextTable(file_blocks(stream, encoding), self.reading)

        first, notes = table(), []
        if not self.reading.encoding and not encoding.startswith("utf"):
            notes.append(Note(f"the text is read as {encoding}; if its letters look wrong, name it with `encoding`"))
        batches = first.batches()
        rows, size, packed = 0, functools.cache(self.size), getattr(stream, "fileobj", stream)
        for batch in without_total(batches, lambda: table().batches(), "line") if first.may_have_totals else batches:
            expected = rows * size() // max(packed.tell(), 1) if rows and len(batch.cells) else 0
            rows += len(batch.cells)
            yield batch._replace(notes=[*notes, *batch.notes], expected_rows=expected)
            notes = []
