"""Writing files so that a failure loses nothing."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from farflung._util.errors import InputError

PathLike = str | os.PathLike[str]

_unfinished: set[Path] = set()


def discard_unfinished() -> None:
    """Remove the temporary files of all writes in progress, before the process is cut short."""
    for temporary in list(_unfinished):
        if temporary.is_dir():
            shutil.rmtree(temporary, ignore_errors=True)
        else:
            temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder that goes away afterwards, even at Ctrl-C."""
    with tempfile.TemporaryDirectory(prefix="farflung-") as folder:
        _unfinished.add(Path(folder))
        yield Path(folder)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write to a temporary file, which takes the place of `path` only once it is whole."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe cannot be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name[:64]}.{secrets.token_hex(4)}.tmp")
    _unfinished.add(temporary)
    try:
        with open(temporary, "x+b") as stream:
            if target.exists():
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
        _unfinished.discard(temporary)


def refuse_overwriting(outputs: list[PathLike | None], *inputs: PathLike) -> None:
    """Also fail now, and not after the work, if an output has no folder to go in."""
    written = [Path(output) for output in outputs if output is not None]
    if len({output.resolve() for output in written}) < len(written):
        raise InputError(f"{written[0]} is named for two outputs")
    for output in written:
        if output.is_dir() or not output.resolve().parent.is_dir():
            raise InputError(f"{output}: {'it is a folder' if output.is_dir() else 'its folder does not exist'}")
        sources = ("/dev/stdin" if str(source) == "-" else source for source in inputs)
        if output.is_file() and any(os.path.exists(source) and output.samefile(source) for source in sources):
            raise InputError(f"{output} is an input, and will not be overwritten; choose another name")
