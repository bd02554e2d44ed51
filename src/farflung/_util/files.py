"""Writing files so that a failure loses nothing."""

import contextlib
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from farflung._util.errors import InputError

PathLike = str | os.PathLike[str]

_MOST_SWEEPS = 3
_unfinished: list[Callable[[], object]] = []
_making = threading.RLock()

if hasattr(os, "register_at_fork"):  # or a child might inherit it locked
    os.register_at_fork(before=_making.acquire, after_in_parent=_making.release, after_in_child=_making.release)


def discard_unfinished() -> None:
    """Undo all work in progress, the latest first, before the process is cut short. No other thread starts more."""
    _making.acquire()
    for discard in _unfinished[::-1]:
        discard()


@contextlib.contextmanager
def if_cut_short(discard: Callable[[], object]) -> Iterator[None]:
    _unfinished.append(discard)
    try:
        yield
    finally:
        _unfinished.remove(discard)


@contextlib.contextmanager
def _temporary[Made](make: Callable[[], Made], remove: Callable[[Made], None]) -> Iterator[Made]:
    with contextlib.ExitStack() as stack:
        with _making:
            made = make()
            stack.enter_context(if_cut_short(lambda: remove(made)))
            stack.callback(remove, made)
        yield made


def _remove_folder(folder: Path) -> None:
    for _ in range(_MOST_SWEEPS):  # a thread may still be writing into it
        shutil.rmtree(folder, ignore_errors=True)


def _remove_file(stream: BinaryIO) -> None:
    with contextlib.suppress(OSError):
        stream.close()  # Windows removes no open file
    with contextlib.suppress(OSError):
        os.unlink(stream.name)


def scratch_folder() -> contextlib.AbstractContextManager[Path]:
    """A private folder that goes away afterwards, even if the command is stopped."""
    return _temporary(lambda: Path(tempfile.mkdtemp(prefix="farflung-")), _remove_folder)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write to a temporary file, which takes the place of `path` only once it is whole."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe cannot be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name[:64]}.{secrets.token_hex(4)}.tmp")
    try:
        with _temporary(lambda: open(temporary, "x+b"), _remove_file) as stream:
            if target.exists():
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            stream.close()
            os.replace(temporary, target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def refuse_overwriting(outputs: list[PathLike | None], *inputs: PathLike) -> None:
    """Also fail now, and not after the work, if an output has no folder to go in."""
    written = [Path(output) for output in outputs if output is not None]
    if len({output.resolve() for output in written}) < len(written):
        raise InputError(f"{written[0]} is named for two outputs")
    for output in written:
        if output.is_dir() or not output.resolve().parent.is_dir():
            raise InputError(f"{output}: {'it is a folder' if output.is_dir() else 'its folder does not exist'}")
        sources = (0 if str(source) == "-" else source for source in inputs)  # 0 is standard input
        found = (os.stat(source) for source in sources if os.path.exists(source))
        if output.is_file() and any(os.path.samestat(output.stat(), status) for status in found):
            raise InputError(f"{output} is an input, and will not be overwritten; choose another name")
