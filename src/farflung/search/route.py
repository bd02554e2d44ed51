"""Whether this process searches with the kernels yet.

They are the faster by far, but take a moment to load and seconds to compile. So a process does without them until
that has cost it about as much as getting them would. No score depends on the route.
"""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np

from farflung._util import kernel_cache
from farflung._util.jit import kernel

_LOADING_SECONDS, _COMPILING_SECONDS = 0.1, 8.0
_NOTICEABLE_SECONDS = 0.3
_TREE, _TALLY = "farflung.search.tree", "seconds-without-kernels"
_SECONDS_A_STEP = 5e-7  # of a kernel's loop, in Python

_spent = 0.0  # seconds of waiting, since compiling uses one core and a search all of them


def use_kernels() -> None:
    """From now on, however small the job."""
    global _spent
    _spent = math.inf


@functools.cache
def is_compiled() -> bool:
    return kernel_cache.has_kernels(_TREE)


def kernels_pay(seconds: float = 0.0) -> bool:
    """For a job that would take so long without them."""
    total = _spent + seconds
    return total > _COMPILING_SECONDS or (total > _LOADING_SECONDS and is_compiled())


def starts_without_kernels(seconds: float) -> bool:
    """For a new table. Longer jobs are added up on disk, so that whoever keeps running them gets the kernels too."""
    if kernels_pay(seconds):
        return False
    if seconds < _NOTICEABLE_SECONDS:
        return True
    seconds += float(kernel_cache.read(_TREE, _TALLY) or 0)
    kernel_cache.write(_TREE, _TALLY, str(seconds).encode())
    return seconds <= _COMPILING_SECONDS


@contextlib.contextmanager
def without_kernels() -> Iterator[Callable[[], bool]]:
    """Count the time that some work takes. The work can ask whether the kernels pay by now."""
    global _spent
    began = time.perf_counter()
    yield lambda: kernels_pay(time.perf_counter() - began)
    taken = time.perf_counter() - began
    _spent += taken


def light_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that runs as Python until the kernels pay. It makes one pass over flat arrays, in float64."""
    compiled = kernel(function)

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        if _spent == math.inf or kernels_pay(_SECONDS_A_STEP * max(map(np.size, arguments))):
            return compiled(*arguments)
        with without_kernels():  # a memory view gives Python's own numbers, which are quicker than NumPy's
            return function(*(some.data if isinstance(some, np.ndarray) else some for some in arguments))

    return cast(Function, run)
