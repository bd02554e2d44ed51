"""What farflung raises and warns about.

A message names a Python parameter in backticks, as `sheet` or `decimal="point"`. The command rewrites those as flags.
"""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause and the place."""


class ModelFileError(InputError):
    """A model file is truncated, altered, foreign or from a newer release."""


class TooLargeError(InputError, MemoryError):
    """The job would not fit in memory or would never finish, and was refused."""


class FarflungWarning(UserWarning):
    """The job ran, but not quite as asked."""


class RowError(InputError):
    """One row cannot be used. Fronts that count rows from 1 reword it."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row, self.problem = row, problem

    def __str__(self) -> str:
        return f"row {self.row} (counted from 0) {self.problem}"


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Name one of several files or partitions in errors about its contents. An empty name leaves them as they are."""
    try:
        yield
    except InputError as error:
        raise (InputError(f"{place}: {error}") if place else error) from None


@contextlib.contextmanager
def rows_from(first_row: int) -> Iterator[None]:
    """Turn the row numbers in errors about a batch into those of the whole table."""
    try:
        yield
    except RowError as error:
        raise RowError(first_row + error.row, error.problem) from None


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}, which comes with the {extra} extra. In a clone of farflung, run: "
            f'pip install ".[{extra}]"'
        ) from None
