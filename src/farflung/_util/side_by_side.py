"""Doing one job for many items on several threads, with the warnings and the error that a loop would give."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from farflung._util.checks import noted, warn
from farflung._util.threads import in_chunks


def side_by_side[Item, Result](job: Callable[[Item], Result], items: Sequence[Item], threads: int) -> Iterator[Result]:
    """Like `map`. An item's warnings and its error come when its result is due."""
    if threads == 1 or len(items) < 2:
        return map(job, items)
    context = contextvars.copy_context()  # it has NumPy's settings for errors

    def attempt(item: Item) -> tuple[list[str], Any, Exception | None]:
        with noted(quietly=True) as notes:
            try:
                return notes, job(item), None
            except Exception as error:
                return notes, None, error

    def attempts(start: int, stop: int) -> list[tuple[list[str], Any, Exception | None]]:
        return [context.copy().run(attempt, item) for item in items[start:stop]]

    def report(notes: list[str], result: Result, error: Exception | None) -> Result:
        for note in notes:
            warn(note)
        if error is not None:
            raise error
        return result

    return (report(*outcome) for some in in_chunks(attempts, len(items), threads, 1, 1) for outcome in some)
