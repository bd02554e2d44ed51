"""Coordinates and rarities for the levels of a category."""

import math

import numpy as np

from farflung._util.arrays import Array

_MOST_AXES = 8
_SHARED_AXES = 4


def level_codes(count: int) -> Array:
    """A row for each level. Two lie about as far apart as two random values of a scaled number column."""
    if count <= 2:
        return np.array([[-1.0], [1.0]])[:count, : max(count - 1, 0)] * math.sqrt(0.5)
    if count <= _MOST_AXES:
        return np.eye(count)
    # NumPy promises that the legacy generator's stream will never change, and saved models rely on it.
    codes = np.random.RandomState(0).normal(size=(count, _SHARED_AXES))
    return codes / np.sqrt((codes**2).sum(axis=1, keepdims=True))


def rows_as_rare(counts: Array) -> Array:
    """For each level, how many rows have a level that is no more frequent."""
    rising = np.sort(counts)
    return rising.cumsum()[np.searchsorted(rising, counts, "right") - 1]


def level_rarities(counts: Array) -> Array:
    """Minus the logarithm of the chance of so rare a level, for each level and then for an unseen one.

    An unseen level is as likely as those seen once (Good and Turing).
    """
    return np.log(counts.sum() / np.append(rows_as_rare(counts), np.count_nonzero(counts == 1) or 0.5))
