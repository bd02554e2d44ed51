"""The array type used throughout, and helpers for making arrays."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from farflung._util.errors import TooLargeError
from farflung._util.memory import free_memory

Array = npt.NDArray[Any]

_CACHE_LINE = 64
_ALWAYS_FITS = 1 << 26


def aligned(shape: tuple[int, ...], dtype: npt.DTypeLike, zeroed: bool = True) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = (np.zeros if zeroed else np.empty)(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def evenly_spaced(total: int, count: int) -> Array:
    """At most `count` numbers below `total`, one from the middle of each equal stretch."""
    count = min(count, total)
    return (2 * np.arange(count) + 1) * total // max(2 * count, 1)


def require_memory(size: float, what: str, advice: str) -> None:
    """Refuse a job that needs `size` bytes more than the machine has free."""
    if size > _ALWAYS_FITS and size > (free := free_memory()):
        raise TooLargeError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. {advice}"
        )


def ranges(starts: Array, stops: Array) -> Array:
    """The numbers of several ranges, end to end."""
    lengths = stops - starts
    numbers = np.repeat(stops - lengths.cumsum(), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def on_the_globe(angles: Array) -> Array:
    """From latitudes and longitudes, in radians, to points at distance 1 from the centre."""
    latitudes, longitudes = angles.T
    across = np.cos(latitudes)
    return np.column_stack([across * np.cos(longitudes), across * np.sin(longitudes), np.sin(latitudes)])
