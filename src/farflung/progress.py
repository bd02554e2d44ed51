"""How long work reports its progress to whichever front is listening."""

from collections.abc import Callable
from contextvars import ContextVar

# Called with the name of the step, the units done and the units in all.
Listener = Callable[[str, int, int], None]

listener: ContextVar[Listener | None] = ContextVar("farflung_progress", default=None)
