"""The centre and the spread that a number column is measured by."""

from typing import Literal, get_args

import numpy as np

from farflung._util.arrays import Array

Scale = Literal["learned", "robust", "standard", "minmax", "none"]
SCALES = get_args(Scale)
DEFAULT_SCALE: Scale = "learned"

_WILD_GAP = 4


def tamed(deviations: Array) -> Array:
    """The deviations, capped near the one below the first wide gap among the largest few.

    Quartiles would give a mostly-zero column no spread and let a heavy tail drown all other columns, and the
    standard deviation lets one wild value flatten a column. So "robust" is the standard deviation with the values
    beyond that gap reined in.
    """
    ordered = np.sort(deviations[deviations > 0])
    tail = ordered[-2 - min(len(ordered) // 4, 5 + len(ordered) // 20) :]
    gaps = np.flatnonzero(tail[1:] / _WILD_GAP > tail[:-1])
    return np.minimum(deviations, 2 * tail[gaps[0]]) if len(gaps) else deviations


def centre_and_spread(ordered: Array, scale: str) -> tuple[float, float]:
    """From a column's finite values in rising order, so that the order of the rows leaves no trace."""
    if scale == "none":
        return 0.0, 1.0
    if scale == "minmax":
        return float(ordered[0]), float(ordered[-1] - ordered[0]) or 1.0
    centre = float(np.mean(ordered) if scale == "standard" else np.median(ordered))
    deviations = np.abs(ordered - centre)
    if not deviations.any():
        return centre, 1.0
    if scale == "robust":
        deviations = tamed(deviations)
    largest = deviations.max()
    return centre, float(np.sqrt(np.mean((deviations / largest) ** 2)) * largest)
