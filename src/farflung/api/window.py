"""`partial_fit` and `window`, for the estimators that keep all rows. Rows wait in a buffer until the next use."""

import contextlib
import threading
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from sklearn.utils.metaestimators import available_if

from farflung._util.checks import as_numbers, check_count, column_names, is_on_dask, is_sparse, noted
from farflung._util.errors import InputError, rows_from
from farflung._util.sparse import SparseRows
from farflung.api.detector import Detector, takes_rows_for_its_own
from farflung.api.parameters import WindowParameters
from farflung.api.sources import in_memory
from farflung.encoding.choices import Choices
from farflung.encoding.plan import Plan
from farflung.encoding.wholes import Vector
from farflung.io.batch import Traits
from farflung.io.source import Columns, Source, compact, completed, joined
from farflung.jobs.fit import fit_table
from farflung.methods.base import Method
from farflung.model.model import Model, numbers_like

_LOOSE_PIECES = 256
_TELLING_ROWS = 20  # enough to tell a vector from lists of any length
_STARTING = threading.Lock()


class _Buffer:
    """The newest rows, in pieces. It holds at most about twice the window."""

    def __init__(self) -> None:
        self._pieces: deque[Any] = deque()
        self._count = self._loose = 0
        self.is_fitted = False
        self.lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            return vars(self) | {"lock": None, "_pieces": self._pieces.copy()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    def checked(self, table: Any, choices: Choices, method: Method, window: int | None) -> Any:
        """A copy of the last rows of a table that has the same columns as the earlier ones."""
        raise NotImplementedError

    def model(self, choices: Choices, method: Method, window: int | None) -> Model:
        raise NotImplementedError

    def _joined(self, pieces: list[Any]) -> Any:
        raise NotImplementedError

    def add(self, piece: Any, window: int | None) -> None:
        pieces = self._pieces
        pieces.append(piece)
        self._count, self._loose = self._count + len(piece), self._loose + 1
        while window and self._count - len(pieces[0]) >= window:
            self._count -= len(pieces.popleft())
        if min(self._loose, len(pieces)) >= _LOOSE_PIECES:  # a piece takes more room than a row does
            pieces.append(self._joined([pieces.pop() for _ in range(_LOOSE_PIECES)][::-1]))
            self._loose = 0

    def _newest(self, window: int | None) -> Any:
        self._pieces[0] = self._pieces[0][max(0, self._count - (window or self._count)) :]
        rows = self._joined(list(self._pieces))[-(window or 0) :]
        self._pieces, self._count, self._loose = deque([rows]), len(rows), 0
        return rows


class _Numbers(_Buffer):
    _columns: list[str] | None = None

    @staticmethod
    def of(model: Model) -> _Numbers:
        buffer = _Numbers()
        buffer._columns, buffer.is_fitted = model.columns, True
        buffer.add(model.rows, None)
        return buffer

    def checked(self, table: Any, choices: Choices, method: Method, window: int | None) -> Any:
        if self._pieces:
            rows = numbers_like(table, self._columns, self._pieces[0].shape[1], type(method).__name__)
        else:
            rows, self._columns = as_numbers(table), column_names(table)
        return np.array(rows[-(window or 0) :])

    def _joined(self, pieces: list[Any]) -> Any:
        return np.concatenate(pieces)

    def model(self, choices: Choices, method: Method, window: int | None) -> Model:
        return Model.trained(method, as_numbers(self._newest(window), fewest_rows=2), self._columns)


class _Cells(_Buffer):
    def __init__(self) -> None:
        super().__init__()
        self._columns = Columns()
        self._id: str | None = None
        self._categories: tuple[str, ...] = ()
        self._vectors: list[Vector] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_columns": self._columns.names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_columns": Columns()})
        self._columns.renames("", state["_columns"], Traits())

    def checked(self, table: Any, choices: Choices, method: Method, window: int | None) -> Any:
        source, choices = in_memory(table, choices)
        _, cells, traits = next(source.batches())
        if not self._pieces:
            self._id, self._categories, self._columns = choices.id, traits.categories, Columns()
        trial = Columns()
        trial.renames("", self._columns.names or cells.columns, traits)
        cells = cells.rename(trial.renames("", cells.columns, Traits(may_lack_columns=True)))
        if odd := set(cells.columns) ^ set(self._columns.names or cells.columns):
            raise InputError(f"these rows and the earlier ones differ in the column {min(odd)!r}")
        kept, vectors = cells[-(window or 0) :], self._vectors
        if vectors is None and self._count + len(kept) >= min(_TELLING_ROWS, window or _TELLING_ROWS):
            vectors = []
            with noted(quietly=True), contextlib.suppress(InputError):  # the fit will say what else is wrong
                first = self._joined([*self._pieces, kept[:_TELLING_ROWS]], trial)
                vectors = _vectors_of(Plan.make(first, choices))
        with rows_from(len(cells) - len(kept)):
            for vector in vectors or ():
                vector.read(kept[vector.name], choices.spelling)
        self._columns, self._vectors = trial, vectors
        return compact(kept)

    def _joined(self, pieces: list[Any], columns: Columns | None = None) -> Any:
        """A column that is all blank in a piece says nothing of its type."""
        names = (columns or self._columns).names
        types = {own.name: own.dtype for piece in pieces for own in piece if own.null_count() < len(own)}
        for place, piece in enumerate(pieces):
            blank = [own.name for own in piece if own.null_count() == len(own) and own.name in types]
            if retyped := [pl.lit(None, types[name]).alias(name) for name in blank]:
                pieces[place] = piece.with_columns(retyped)
        return compact(completed(joined(pieces), names)[names])

    def model(self, choices: Choices, method: Method, window: int | None) -> Model:
        source = Source(self._newest(window), self._categories)
        model = fit_table(source, replace(choices, id=choices.id or self._id), method)
        self._vectors = _vectors_of(model.table_plan)
        return model


def _vectors_of(plan: Plan) -> list[Vector]:
    return [column for column in plan.compared if isinstance(column, Vector)]


class Windowed(WindowParameters, Detector):
    """An estimator that keeps all of its rows, and so can take more."""

    _buffer: _Buffer

    def _checked_window(self) -> int | None:
        if self.window is not None:
            check_count("window", self.window, least=2)
        return None if self.window is None else int(self.window)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a table of shape (n_samples, n_features), or from its last `window` rows. `y` is ignored."""
        if self._checked_window() is None:
            super().fit(X)
            self.__dict__.pop("_buffer", None)
            return self
        choices, method = self._settings()
        buffer = _Cells() if choices.given() else _Numbers()
        self._add(buffer, X, choices, method)
        self._adopt(buffer.model(choices, method, self.window))
        buffer.is_fitted, self._buffer = True, buffer
        return self

    @available_if(takes_rows_for_its_own)
    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """The same as `fit(X).predict(X)`."""
        return super().fit_predict(X) if self.window is None else self.fit(X).predict(X)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows. The estimator then equals one that was fitted on all its rows, or on the last `window` of them.

        The rows are checked and copied at once. The fit waits until a score or an attribute is asked for, so adding
        rows one at a time is cheap. `y` is ignored.
        """
        choices, method = self._settings()
        with _STARTING:
            if (buffer := vars(self).get("_buffer")) is None:
                self._add(buffer := self._first_buffer(choices), X, choices, method)
                self._buffer = buffer
                return self
        if isinstance(buffer, _Cells) != bool(choices.given()):
            raise InputError("the options of a plan were added or taken away since the first rows; call fit")
        self._add(buffer, X, choices, method)
        return self

    def _first_buffer(self, choices: Choices) -> _Buffer:
        if (model := vars(self).get("_model")) is None:
            return _Cells() if choices.given() else _Numbers()
        if model.plan is not None or choices.given():
            raise InputError(
                "this model has its rows only as coordinates, and a new plan needs their cells. "
                "Give the earlier rows to partial_fit on a new estimator, or to fit on one that has a `window`"
            )
        return _Numbers.of(model)

    def _add(self, buffer: _Buffer, table: Any, choices: Choices, method: Method) -> None:
        window = self._checked_window()
        if is_on_dask(table):
            raise InputError("partial_fit and `window` need a table in memory")
        is_of_sparse = "_model" in vars(self) and isinstance(self._model.rows, SparseRows)
        if is_sparse(table) or is_of_sparse or method.metric == "precomputed":
            raise InputError("partial_fit and `window` take neither sparse matrices nor given distances; use fit")
        with buffer.lock:
            if len(piece := buffer.checked(table, choices, method, window)) or "_model" not in vars(self):
                buffer.add(piece, window)
                buffer.is_fitted = False
                self._forget()

    def _fitted(self) -> Model:
        if (buffer := vars(self).get("_buffer")) is None:
            return super()._fitted()
        with buffer.lock:
            if not buffer.is_fitted:
                self._adopt(buffer.model(*self._settings(), self._checked_window()))
                buffer.is_fitted = True
            return super()._fitted()

    def __sklearn_is_fitted__(self) -> bool:
        return "_buffer" in vars(self) or "_model" in vars(self)

    if not TYPE_CHECKING:  # or any attribute would pass

        def __getattr__(self, name: str) -> Any:
            """The fitted attributes are absent while rows are waiting."""
            if name.endswith("_") and not name.startswith("_") and "_buffer" in vars(self):
                with self._buffer.lock:
                    self._fitted()
                    return object.__getattribute__(self, name)
            return object.__getattribute__(self, name)
