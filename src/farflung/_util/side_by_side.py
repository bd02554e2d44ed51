"""Doing one job for many items on several threads, with the warnings and the error that a loop would give."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from farflung._util.checks import noted, warn
from farflung._util.threads import in_chunks

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(job: Callable[[Item], Result], items: Sequence[Item], threads: int) -> Iterator[Result]:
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


class kept_property(Generic[Result]):
    """`functools.cached_property`, without the lock by which Python 3.11 makes all instances wait for one."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
