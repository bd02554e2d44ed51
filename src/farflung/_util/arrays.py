"""The array type used throughout, and helpers for making arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from farflung._util.errors import TooLargeError
from farflung._util.memory import free_memory
from farflung._util.threads import in_chunks

Array = npt.NDArray[Any]

_CACHE_LINE = 64
_CELLS_A_CALL = 1 << 18
_ALWAYS_FITS = 1 << 26


def aligned(shape: tuple[int, ...], dtype: npt.DTypeLike, zeroed: bool = True) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = (np.zeros if zeroed else np.empty)(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def made_in_pieces(
    shape: tuple[int, ...], dtype: npt.DTypeLike, fill: Callable[[Array, int], object], threads: int
) -> Array:
    """A new array, of which `fill(piece, start)` writes each piece. Even its first touch of memory is worth sharing."""
    made = np.empty(shape, dtype)
    in_chunks(lambda a, b: fill(made[a:b], a), len(made), threads, 1 + _CELLS_A_CALL // math.prod(shape[1:]))
    return made


def take_rows(table: Array, numbers: Array, threads: int) -> Array:
    if not isinstance(table, np.ndarray):  # sparse rows
        return table.take(numbers, axis=0)

    def fill(piece: Array, start: int) -> None:
        table.take(numbers[start : start + len(piece)], axis=0, out=piece, mode="clip")  # which needs no buffer

    return made_in_pieces((len(numbers), *table.shape[1:]), table.dtype, fill, threads)


def counting(count: int, threads: int) -> Array:
    """0, 1, 2 and so on."""
    return made_in_pieces(
        (count,), np.int64, lambda piece, at: np.copyto(piece, np.arange(at, at + len(piece))), threads
    )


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
