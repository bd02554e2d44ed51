"""polars' threads do not survive a fork, and a call that waits for them never returns."""

import os
import sys
from pathlib import Path

from farflung._util.errors import InputError

_had_threads = _lost_threads = False


class ForkedError(InputError):
    """The fault is the process's, and not that of any file."""


def _before() -> None:
    global _had_threads
    _had_threads = "polars" in sys.modules and _has_threads()


def _has_threads() -> bool:
    """They start at its first large job. Only Linux tells their names, so elsewhere they are taken to have started."""
    try:
        threads = list(Path("/proc/self/task").iterdir())
    except OSError:
        return True
    for thread in threads:
        try:
            if (thread / "comm").read_text(errors="replace").startswith(("polars-0", "async-executor", "tokio-")):
                return True
        except OSError:  # it has just ended
            continue
    return False


def _in_child() -> None:
    global _lost_threads
    _lost_threads |= _had_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_in_child)


def require_threads() -> None:
    if _lost_threads:
        raise ForkedError(
            "this needs polars, which would hang in a process that was forked after polars had been used. "
            'Start workers with multiprocessing\'s "spawn" or "forkserver", or fit or load the model in each worker '
            "after the fork (for gunicorn, without preload_app)"
        )
