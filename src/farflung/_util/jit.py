"""How kernels are compiled and where the machine code is kept.

Kernels are serial, release the GIL and allocate nothing. Without allocation Numba's reference counting can be off,
whose atomic operations would otherwise dominate the small inner functions.
"""

import contextlib
import functools
import hashlib
import inspect
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


# The folders that hold kernels, and those whose source each one's kernels may call.
_CALLED = {"search": ["search"], "methods": ["search", "methods"], "encoding/learned": ["encoding/learned"]}
_PACKAGE = Path(__file__).parents[1]


def kernel_sources(source: Path) -> list[Path]:
    """Every file that may hold a function or a constant that is compiled into the kernels of one."""
    (group,) = (called for folder, called in _CALLED.items() if source.is_relative_to(_PACKAGE / folder))
    return [Path(__file__), *sorted(other for folder in group for other in (_PACKAGE / folder).rglob("*.py"))]


@functools.cache
def _cache_folder(folder: Path) -> str:
    """A folder named after the kernels' source, because Numba misses edits to a callee in another file."""
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    for source in kernel_sources(folder):
        digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("farflung")
    return os.path.join(root, digest.hexdigest()[:16])


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on first use, and keep it on disk if any folder is writable."""
    compiled = numba.njit(**_OPTIONS)(function)
    folder = _cache_folder(Path(inspect.getfile(function)).parent)
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    numba.config.CACHE_DIR = usual
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a function that only kernels call, into its callers."""
    return cast(Function, numba.njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True)(function))


@contextlib.contextmanager
def when_compiling(notify: Callable[[], None]) -> Iterator[Callable[[], bool]]:
    """Call `notify` when the first kernel turns out not to be on disk. Yield a test for whether that happened."""

    class Listener(event.Listener):
        heard = False

        def on_start(self, _: Any) -> None:
            if not self.heard:
                self.heard = True
                notify()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()) as listener:
        yield lambda: listener.heard
