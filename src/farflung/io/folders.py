"""The files that a path, a folder or a pattern stands for."""

import glob
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from farflung._util.checks import warn
from farflung.io.formats import File, Reading

# The second kinds count only where there is none of the first, beside which they are mostly descriptions.
_TABLE_KINDS = ("parquet|parq|pq|csv|tsv|jsonl|ndjson|npy", "json|txt|xlsx|xls|arff|npz")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def paths_in(path: Path) -> list[Path]:
    """A file, or the files of a folder or a pattern, in order of name. Hidden and empty files are left out."""
    if path.is_dir():
        paths = _tables_among(_visible(path.rglob("*"), len(path.parts)))
    elif path.exists():
        return [path]
    else:
        fixed = len(list(takewhile(lambda part: not re.search(r"[*?[]", part), path.parts)))
        paths = _visible(map(Path, glob.glob(str(path), recursive=True)), fixed)
    if not paths:
        raise FileNotFoundError(2, "No table in this folder" if path.is_dir() else "No such file", str(path))
    return paths


def _visible(found: Iterable[Path], fixed_parts: int) -> list[Path]:
    shown = (path for path in found if not any(part.startswith((".", "_")) for part in path.parts[fixed_parts:]))
    return sorted(path for path in shown if path.is_file() and path.stat().st_size)


def _tables_among(paths: list[Path]) -> list[Path]:
    for kinds in _TABLE_KINDS:
        if tables := [path for path in paths if re.search(rf"(?i)\.({kinds})(\.gz|\.gzip)?$", path.name)]:
            if others := set(paths) - set(tables):
                more = f" and {len(others) - 1:,} more" * (len(others) > 1)
                warn(f"leaving out {min(others)}{more}; to choose the files, give a quoted pattern")
            return tables
    return []


def _partition_keys(file: Path, folder: Path) -> dict[str, str | None]:
    """Spark and pandas move a partitioning column into the names of subfolders, such as `country=FR`."""
    pairs = (part.split("=", 1) for part in file.relative_to(folder).parts[:-1] if "=" in part[1:])
    return {unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}


def files_at(path: Path, reading: Reading) -> list[File]:
    if (paths := paths_in(path)) == [path]:
        return [File(path if path.is_file() else path.read_bytes(), reading)]  # a pipe can be read only once
    return [File(one, reading, str(one), keys=_partition_keys(one, path) if path.is_dir() else {}) for one in paths]
