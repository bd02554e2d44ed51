"""The files or the query that a path, a folder, a pattern, an archive, a URL or a pipe stands for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import Any
from urllib.parse import unquote

from farflung._util.errors import InputError
from farflung._util.files import PathLike
from farflung._util.safe_text import without_password
from farflung.io.batch import Batch, Note, Part, Reading
from farflung.io.cells import chosen_sheet
from farflung.io.database import Query, kind_of_database
from farflung.io.files import START, File, is_binary
from farflung.io.lines import TextTable
from farflung.io.text import live_blocks
from farflung.io.totals import without_live_total
lazy from farflung.io.s3 import S3Object, objects_at

# Later kinds count only where there is none of the earlier, beside which they are mostly descriptions.
_TABLE_KINDS = (
    "parquet|parq|pq|csv|tsv|jsonl|ndjson|npy",
    "json|txt|xlsx|xls|arff|npz",
    "arrow|arrows|feather|ipc|log|data|dat|xlsm|xlsb|ods|zip",
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def _scheme(place: PathLike) -> str | None:
    found = re.match(r"([a-zA-Z][a-zA-Z0-9]+)(\+\w+)?://", place) if isinstance(place, str) else None
    return found and found[1].lower()


def _local(place: PathLike) -> Path | None:
    """None for what is on a server. A URL of a database file is read as SQLAlchemy reads it."""
    if (scheme := _scheme(place)) in ("sqlite", "duckdb"):
        return Path(str(place).partition("://")[2].removeprefix("/"))
    return None if scheme else Path(place)


def local_paths(place: PathLike) -> list[Path]:
    """The files on this machine that are read, and so must not be written."""
    return [] if (path := _local(place)) is None else _on_disk(path)[0]


def title_of(place: PathLike) -> str:
    """A short name for a report, with no password in it."""
    return without_password(str(place)) if (path := _local(place)) is None else path.name


def _on_disk(path: Path) -> tuple[list[Path], list[Note]]:
    """A file, or the files of a folder or a pattern, in order of name. Hidden and empty files are left out."""
    if path.exists() and not path.is_dir():
        return [path], []
    fixed = len(list(takewhile(lambda part: path.is_dir() or not glob.has_magic(part), path.parts)))
    found = path.rglob("*") if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))
    paths, notes = [one for one in _visible(found, fixed) if one.is_file() and one.stat().st_size], list[Note]()
    if path.is_dir():
        paths, notes = _tables_among(paths, "give a quoted pattern")
    if not paths:
        raise FileNotFoundError(2, "No table in this folder" if path.is_dir() else "No such file", str(path))
    return paths, notes


def _visible[SomePath: PurePath](found: Iterable[SomePath], fixed_parts: int) -> list[SomePath]:
    return sorted(path for path in found if not any(part.startswith((".", "_")) for part in path.parts[fixed_parts:]))


def _tables_among[SomePath: PurePath](paths: list[SomePath], remedy: str) -> tuple[list[SomePath], list[Note]]:
    for kinds in _TABLE_KINDS:
        if tables := [path for path in paths if re.search(rf"(?i)\.({kinds})(\.gz|\.gzip)?$", path.name)]:
            if others := set(paths) - set(tables):
                more = f" and {len(others) - 1:,} more" * (len(others) > 1)
                return tables, [Note(f"leaving out {min(others)}{more}; to choose the files, {remedy}")]
            return tables, []
    return [], []


def _partition_keys(file: PurePath, folder: PurePath) -> dict[str, str | None]:
    """Spark and pandas move a partitioning column into the names of subfolders, such as `country=FR`."""
    pairs = (part.split("=", 1) for part in file.relative_to(folder).parts[:-1] if "=" in part[1:])
    return {unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}


def unpacked(file: File) -> list[File]:
    """The tables in a zip archive, which is read as a folder is, or else the file itself."""
    if (members := file.members()) is None:
        return [file]
    by_path = {PurePosixPath(member.name): member for member in members}
    paths, notes, reading = _visible(by_path, 0), list[Note](), file.reading
    is_member = any(member.name == reading.sheet for member in members)
    if reading.sheet and (len(paths) != 1 or is_member):  # or it names a sheet of that one
        paths = [PurePosixPath(chosen_sheet("file", list(map(str, paths)), reading.sheet))]
        reading = replace(reading, sheet=None)
    elif len(paths) > 1:
        paths, notes = _tables_among(paths, "name one with `sheet`")
    if not paths:
        raise InputError(f"{file.name or 'it'} is a zip archive with no table in it")
    files = []
    for path in paths:
        name = f"{file.name}/{path}" if file.name else str(path) * (len(paths) > 1)
        keys = file.keys | _partition_keys(path, PurePosixPath(path.anchor))
        files.append(File(file.content, reading, name, by_path[path], keys=keys))
    return [replace(files[0], notes=[*file.notes, *notes]), *files[1:]]


def _in_s3(url: str) -> tuple[list[tuple[Any, str, dict[str, str | None]]], list[Note]]:
    folder, paths = objects_at(url.partition("://")[2])
    if folder is None:
        return [(S3Object(url.partition("://")[2]), "", {})], []
    paths, notes, is_folder = _visible(paths, len(folder.parts)), list[Note](), not glob.has_magic(url)
    if is_folder:
        paths, notes = _tables_among(paths, "give a quoted pattern")
    if not paths:
        raise InputError("there is no such object, and no table under that name")
    keys = (_partition_keys(path, folder) if is_folder else {} for path in paths)
    return [(S3Object(str(path)), f"s3://{path}", some) for path, some in zip(paths, keys, strict=True)], notes


def parts_at(place: PathLike | bytes, reading: Reading) -> list[Part]:
    """Bytes are the content of a pipe."""
    notes: list[Note] = []
    found: list[tuple[Any, str, dict[str, str | None]]]
    if isinstance(place, bytes):
        found = [(place, "", {})]
    elif (scheme := _scheme(place)) == "s3":
        found, notes = _in_s3(str(place))
    elif (path := _local(place)) is None:
        return [Query(os.fspath(place), str(scheme), reading)]
    elif path.is_file():
        with path.open("rb") as stream:
            if kind := kind_of_database(stream.read(START)):
                return [Query(path, kind, reading)]
        found = [(path, "", {})]
    else:
        paths, notes = _on_disk(path)
        if paths == [path]:
            return parts_at(path.read_bytes(), reading)  # a pipe can be read only once
        found = [(one, str(one), _partition_keys(one, path) if path.is_dir() else {}) for one in paths]
    if reading.query is not None:
        raise InputError("`query` needs an SQLite or DuckDB file, or a database's URL")
    files = [File(content, reading, name, keys=keys) for content, name, keys in found]
    files[0] = replace(files[0], notes=notes)
    # Looking into each of many files would cost a request each, so among those only a name tells an archive.
    return [one for file in files for one in (unpacked(file) if re.search(r"(?i)^$|\.zip$", file.name) else [file])]


def live_batches(pipe: Any, reading: Reading) -> Iterator[Batch] | bytes:
    """The rows of text as they arrive, or all the bytes of a format that can only be read whole."""
    start = b""
    while len(start) < START and not start.endswith(b"\n") and (more := pipe.read1(START)):
        start += more
    if is_binary(start) or reading.query is not None:
        return start + bytes(pipe.read())
    table = TextTable(live_blocks(pipe, reading.encoding or "utf-8", start), reading, live=True)
    return without_live_total(table.batches()) if table.may_have_totals else table.batches()
