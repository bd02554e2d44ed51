"""How long work reports its progress to whichever front is listening."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

# Called with the name of the step, the units done and the units in all.
Listener = Callable[[str, int, int], None]

listener: ContextVar[Listener | None] = ContextVar("farflung_progress", default=None)


@contextlib.contextmanager
def step(name: str) -> Iterator[Callable[[int, int], None]]:
    """Report a step's progress, and keep the smaller steps inside it quiet."""
    report = listener.get()
    token = listener.set(None)
    try:
        yield lambda done, total: report(name, done, total) if report else None
    finally:
        listener.reset(token)
        if report:
            report(name, 1, 1)
