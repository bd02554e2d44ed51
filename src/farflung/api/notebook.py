"""In a notebook: a progress bar, a word on compiling, and the report as the look of `detect`'s result."""

import functools
import html
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from farflung._util import progress
from farflung._util.jit import when_compiling
from farflung.jobs.detect import Findings
lazy from farflung.report import findings_page, view_of

_QUIET_SECONDS = 0.5
_SECONDS_BETWEEN = 0.2
_FRAME = '<iframe title="Odd rows" style="width: 100%; height: 720px; border: 0" srcdoc="{}"></iframe>'


def _in_notebook() -> bool:
    """IPython in a terminal has no kernel."""
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class _Status:
    """A line of a cell's output that appears once there is something to say, and is empty at the end."""

    def __init__(self) -> None:
        self.handle: Any = None
        self.thread, self.due = threading.get_ident(), time.monotonic() + _QUIET_SECONDS

    def show(self, markup: str) -> None:
        content = {"text/html": markup, "text/plain": ""}
        if self.handle is None:
            self.handle = sys.modules["IPython"].display.display(content, raw=True, display_id=True)
        else:
            self.handle.update(content, raw=True)

    def report(self, step: str, done: int, total: int) -> None:
        # The output of another thread may go to another cell.
        if threading.get_ident() == self.thread and done < total and time.monotonic() > self.due:
            self.due = time.monotonic() + _SECONDS_BETWEEN
            value = f' value="{done}" max="{total}"' if done else ""
            self.show(f"{html.escape(step)} <progress{value}></progress>")


def with_progress[**Arguments, Result](job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(job)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not _in_notebook() or progress.listener.get() is not None:
            return job(*args, **kwargs)
        status = _Status()
        token = progress.listener.set(status.report)
        try:
            with when_compiling(functools.partial(print, flush=True)):
                return job(*args, **kwargs)
        finally:
            progress.listener.reset(token)
            if status.handle is not None:
                status.show("")

    return run


def showing_report(frame: Any, findings: Findings, title: str, made_by: str) -> Any:
    """The same frame. Until it is changed, a notebook shows it as the report; frames made from it look as usual."""
    if not _in_notebook():
        return frame
    original = frame.copy() if hasattr(frame, "iloc") else frame.clone()

    def as_html() -> str:
        if not frame.equals(original):
            return type(frame)._repr_html_(frame)
        return _FRAME.format(html.escape(findings_page(view_of(findings), title, made_by)))

    vars(frame)["_repr_html_"] = as_html
    return frame
