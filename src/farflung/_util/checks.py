"""Checks on what users pass in. Every error names the cause and the place."""

import contextlib
import math
import sys
import warnings
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from farflung._util.arrays import Array
from farflung._util.errors import FarflungWarning, InputError, TooLargeError
from farflung._util.threads import in_chunks

# Sums of distances between larger numbers could overflow.
LARGEST = 1e300
MOST_ROWS = 2_000_000_000


_listeners: ContextVar[tuple[tuple[list[str], bool], ...]] = ContextVar("listeners", default=())


@contextlib.contextmanager
def noted(quietly: bool = False) -> Iterator[list[str]]:
    """Gather the warnings of some work, for a report. If `quietly`, they are left for another process to give."""
    notes: list[str] = []
    token = _listeners.set((*_listeners.get(), (notes, quietly)))
    try:
        yield notes
    finally:
        _listeners.reset(token)


def warn(message: str) -> None:
    """Warn at the first caller outside this package, unless the work that is being `noted` has said so already."""
    for notes, quietly in reversed(_listeners.get()):
        if message in notes:
            return
        notes.append(message)
        if quietly:
            return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(str(Path(__file__).parents[1])):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FarflungWarning, stacklevel=level)


def _named(name: str) -> str:
    """A parameter goes in backticks, where the command finds it and puts its flag."""
    return f"`{name}`" if name.isidentifier() else name


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{_named(name)} must be a whole number of at least {least}; got {value!r}")


def check_number(name: str, value: Any, low: float, high: float = math.inf, *, above: bool = False) -> None:
    """`value` must be from `low` (or `above` it) to `high`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not (is_number and low <= value <= high) or (above and value == low):
        limits = f"{'above' if above else 'of at least'} {low}" + (f" and at most {high}" if high < math.inf else "")
        kind = "finite number" if low == -math.inf else f"number {limits}"
        raise InputError(f"{_named(name)} must be a {kind}; got {value!r}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise InputError(f"{_named(name)} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def require_two_rows(rows: int) -> None:
    if rows < 2:
        raise InputError(f"the table {'has only one row' if rows else 'is empty'}, and at least 2 rows are needed")


def check_seed(value: Any) -> None:
    if not isinstance(value, np.random.RandomState | np.random.Generator | None):
        check_count("random_state", value, 0)


def is_on_dask(table: Any) -> bool:
    return hasattr(table, "to_delayed")


def column_names(table: Any) -> list[str] | None:
    """A data frame's column names, if they are all text."""
    names = getattr(table, "column_names", None) if hasattr(table, "schema") else None
    names = list(getattr(table, "columns", ()) if names is None else names)
    return names if names and all(isinstance(name, str) for name in names) else None


def is_sparse(table: Any) -> bool:
    return hasattr(table, "toarray") and hasattr(table, "nnz")


def refuse_sparse(table: Any) -> None:
    if is_sparse(table):
        raise InputError(
            "a sparse matrix cannot go through a plan or onto a cluster. "
            "Give it to top_outliers, to neighbors, or to an estimator with none of a plan's options"
        )


def from_tensor(table: Any) -> Any:
    """A tensor on any device as an array, with the short floats that NumPy lacks widened. Anything else as it is."""
    if type(table) is np.ndarray and table.dtype.isbuiltin == 1:  # a type's name takes long to look up
        return table
    if hasattr(table, "detach") and hasattr(table, "is_floating_point"):
        if str(table.layout) != "torch.strided":
            raise InputError("a sparse tensor cannot be used; give a SciPy sparse matrix")
        table = table.detach().cpu()
        return (table.float() if table.is_floating_point() and table.element_size() < 4 else table).numpy()
    is_short = getattr(getattr(table, "dtype", None), "name", "").startswith(("bfloat", "float8"))
    return np.asarray(table).astype(np.float32) if is_short else table


def check_table(array: Array, fewest_rows: int) -> None:
    """The wording has what scikit-learn's checks look for."""
    if array.ndim != 2:
        raise InputError(
            f"expected a table of rows and columns, got an array of shape {array.shape}. "
            "Reshape your data: X.reshape(-1, 1) for one column, X.reshape(1, -1) for one row."
        )
    for count, least, what in ((array.shape[0], fewest_rows, "sample"), (array.shape[1], 1, "feature")):
        if count < least:
            raise InputError(
                f"the table {'has only one row' if count else 'is empty'}: "
                f"{count} {what}(s) (shape={array.shape}) while a minimum of {least} is required."
            )
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported: use the real and imaginary parts as two columns")


def as_numbers(table: Any, *, fewest_rows: int = 1, flat_is_column: bool = False, threads: int = 1) -> Array:
    """A C-ordered float32 or float64 table of finite numbers. One that is so already is not copied."""
    refuse_sparse(table)
    table = from_tensor(table)
    if np.ma.is_masked(table):
        table = table.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(table)
    except ValueError as error:
        raise InputError(f"the rows are not all of the same length: {error}") from None
    if array.ndim == 1 and (flat_is_column or not len(array)):
        array = array[:, None]
    check_table(array, fewest_rows)
    if len(array) > MOST_ROWS:
        raise TooLargeError(f"the table has {len(array):,} rows, and one machine takes {MOST_ROWS:,}; use a cluster")
    if array.dtype.kind not in "fiub":
        array = _from_objects(array, table)
    array = np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64)

    step = 1 + (1 << 16) // array.shape[1]  # each stretch is read twice, the second time from cache

    def first_bad(begin: int, end: int) -> int | None:
        for start in range(begin, end, step):
            some = array[start : start + step]
            if not (float(some.min()) >= -LARGEST and float(some.max()) <= LARGEST):
                return start
        return None

    for start in in_chunks(first_bad, len(array), threads, 8 * step):
        if start is not None:
            row, column = np.argwhere(~(np.abs(array[start : start + step], dtype=np.float64) <= LARGEST))[0]
            raise bad_number(table, start + row, column, array[start + row, column])
    return array


def bad_number(table: Any, row: int, column: int, value: float) -> InputError:
    problem = "NaN" if np.isnan(value) else value if np.isinf(value) else f"{value:g}, beyond ±{LARGEST:g}"
    return InputError(f"{_place(table, row, column)} is {problem}; every cell must be a finite number")


class NotANumberError(InputError, TypeError):
    """scikit-learn expects a TypeError here."""


def _from_objects(array: Array, table: Any) -> Array:
    advice = "TableEncoder turns a mixed table into numbers."
    if array.dtype.kind in "mMV":
        raise InputError(f"the table holds {array.dtype} values, not numbers. {advice}")
    try:
        return array.astype(np.float64)
    except TypeError, ValueError:
        for (row, column), value in np.ndenumerate(array):
            try:
                float(value)
            except (TypeError, ValueError) as error:
                raise NotANumberError(f"{_place(table, row, column)} is not a number ({error}). {advice}") from None
        raise


def _place(table: Any, row: int, column: int) -> str:
    names = column_names(table)
    return f"row {row}, column {repr(names[column]) if names else column} (counted from 0)"
