"""Messages, progress and Ctrl-C. All of it goes to standard error."""

import contextlib
import functools
import shlex
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from farflung._util import progress
from farflung._util.errors import FarflungWarning, InputError, ModelFileError, RowError
from farflung._util.jit import when_compiling
from farflung._util.safe_text import harmless, without_password
from farflung.cli.flags import with_flags
from farflung.cli.stopping import run_until_stopped

_QUIET_SECONDS = 0.5


def censored(message: str) -> str:
    """Without the password of any URL among the command's arguments, wherever that was given."""
    for argument in sys.argv[1:]:
        for given in (argument, str(Path(argument)), argument.partition("=")[2]):
            if (safe := without_password(given)) != given:
                message = message.replace(given, safe).replace(repr(given)[1:-1], safe)
    return message


def say(*lines: str) -> None:
    for line in lines:
        print(harmless(censored(line)), file=sys.stderr)


def complain(message: str) -> None:
    """Say an error or a note, in the command's terms."""
    say(f"farflung: {with_flags(message)}")


def fail(message: str) -> NoReturn:
    complain(f"error: {message}")
    sys.exit(1)


@contextlib.contextmanager
def about(source: object) -> Iterator[None]:
    """Name the file in errors about its contents, and count its rows from 1."""
    source = "standard input" if str(source) == "-" else source
    try:
        yield
    except ModelFileError:
        raise
    except RowError as error:
        raise InputError(f"{source}: row {error.row + 1} {error.problem}") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


@contextlib.contextmanager
def _progress_bar() -> Iterator[None]:
    """A bar for the current step, once the work has gone on for a while."""
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, began = bar.add_task(""), time.monotonic()

    def report(step: str, done: int, total: int) -> None:
        bar.update(task, description=step, completed=min(done, total - 1), total=total)
        if done >= total:
            bar.stop()
        elif time.monotonic() > began + _QUIET_SECONDS:
            bar.start()

    progress.listener.set(report if sys.stderr.isatty() and bar.console.is_interactive else None)
    try:
        yield
    finally:
        if bar.live.is_started:
            bar.stop()


def compile_notice() -> contextlib.AbstractContextManager[None]:
    return when_compiling(say)


_NOTES: set[str] = set()
_MOST_NOTES = 20


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if str(message) not in _NOTES and len(_NOTES) <= _MOST_NOTES:
        _NOTES.add(str(message))
        complain(f"note: {message if len(_NOTES) <= _MOST_NOTES else 'further notes are left out'}")


def command_line() -> str:
    return shlex.join(["farflung", *map(without_password, sys.argv[1:])])


def long_running[**Arguments](command: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Run a command on another thread, so that Ctrl-C is heard even while a library is busy."""

    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        warnings.showwarning = _show_warning
        warnings.simplefilter("always", FarflungWarning)
        with compile_notice(), _progress_bar():
            command(*args, **kwargs)

    @functools.wraps(command)
    def wait(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        run_until_stopped(lambda: run(*args, **kwargs))

    return wait
