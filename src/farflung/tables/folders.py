"""The files that a path, a folder or a pattern stands for."""

import glob
import re
from pathlib import Path
from urllib.parse import unquote

from farflung.tables.formats import File, Reading

_TABLE_NAME = re.compile(r"(?i).*\.(parquet|parq|pq|csv|tsv|jsonl|ndjson|npy)(\.gz|\.gzip)?")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def paths_in(path: Path) -> list[Path]:
    """A file, or the files of a folder or a pattern, in order of name. Hidden and bookkeeping files are left out."""
    if path.is_dir():
        found = [other for other in path.rglob("*") if _TABLE_NAME.fullmatch(other.name)]
        found = [other for other in found if not any(map(_is_hidden, other.relative_to(path).parts))]
    elif path.exists():
        return [path]
    else:
        found = [other for other in map(Path, glob.glob(str(path), recursive=True)) if not _is_hidden(other.name)]
    if not (paths := sorted(filter(Path.is_file, found))):
        raise FileNotFoundError(2, "No table in this folder" if path.is_dir() else "No such file", str(path))
    return paths


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def _partition_keys(file: Path, folder: Path) -> dict[str, str | None]:
    """Spark and pandas move a partitioning column into the names of subfolders, such as `country=FR`."""
    pairs = (part.split("=", 1) for part in file.relative_to(folder).parts[:-1] if "=" in part[1:])
    return {unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}


def files_at(path: Path, reading: Reading) -> list[File]:
    if (paths := paths_in(path)) == [path]:
        return [File(path if path.is_file() else path.read_bytes(), reading)]  # a pipe can be read only once
    return [File(one, reading, str(one), keys=_partition_keys(one, path) if path.is_dir() else {}) for one in paths]
