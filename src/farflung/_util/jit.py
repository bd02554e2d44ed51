"""Kernels: functions that Numba compiles. Nothing imports Numba until one of them is called.

Kernels are serial, release the GIL and allocate nothing. Without allocation Numba's reference counting can be off,
whose atomic operations would otherwise dominate the small inner functions.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, cast

lazy from farflung._util import compiler

_COMPILING = "Compiling for this processor. This happens once for each kind of job, and takes up to about 30 s."

_preparations: list[Callable[[], object]] = []
_listeners: list[Callable[[str], None]] = []


class CannotCompileError(RuntimeError):
    """The process's settings rule out the kernels. No data or model is at fault."""


class _Lazy:
    """Stands for a function as one of the decorators in `compiler.py` leaves it."""

    def __init__(self, function: Callable[..., Any], decorator: str, **options: Any) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self._decorator, self._options = function, decorator, options

    @functools.cached_property
    def compiled(self) -> Any:
        made = getattr(compiler, self._decorator)(self.py_func, **self._options)
        return vars(self).setdefault("compiled", made)  # threads that race all get the first

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """How Numba sees it when a kernel calls it."""
        return compiler.type_of(self.compiled)

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)


class _Inline(_Lazy):
    def __call__(self, *arguments: Any) -> Any:
        return self.py_func(*arguments)  # for a kernel that runs as Python


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, on first use, and keep it on disk if any folder is writable."""
    return cast(Function, _Lazy(function, "kernel"))


def for_the_same_types[Function: Callable[..., Any]](compiled: Function) -> Function:
    """A kernel for a caller whose arguments always have the types of its first call, which nothing checks.

    Numba takes longer to tell the types of some nested tuples than a search for one row does.
    """
    entry: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        entry = entry or compiler.entry_point(cast(_Lazy, compiled).compiled, arguments)
        return entry(*arguments)

    return cast(Function, call)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, into its callers."""
    return cast(Function, _Inline(function, "inline"))


def intrinsic(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Numba's decorator of this name."""
    return functools.partial(intrinsic, **options) if function is None else _Lazy(function, "intrinsic", **options)


def before_compiling(prepare: Callable[[], object]) -> None:
    """Put off something that needs Numba, such as teaching it a type, until a kernel has to be compiled."""
    _preparations.append(prepare)


def start_compiling() -> None:
    for listener in _listeners.copy():
        with contextlib.suppress(ValueError):
            _listeners.remove(listener)
            listener(_COMPILING)
    while _preparations:
        _preparations[0]()
        del _preparations[0]


@contextlib.contextmanager
def when_compiling(say: Callable[[str], None]) -> Iterator[None]:
    """Have `say` give notice when the first kernel turns out not to be on disk."""
    _listeners.append(say)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            _listeners.remove(say)
