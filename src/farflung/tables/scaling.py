"""The centre and the spread that a number column is measured by."""

import numpy as np

from farflung.arrays import Array

SCALES = ("robust", "standard", "minmax", "none")

_WILD_GAP = 4


def _largest_tame(deviations: Array) -> float:
    """The deviation below the first wide gap among the largest few (a twentieth of a long column).

    Quartiles would give a mostly-zero column no spread and let a heavy tail drown all other columns, and the
    standard deviation lets one wild value flatten a column. So "robust" is the standard deviation with the values
    beyond that gap reined in.
    """
    tail = deviations[-2 - min(len(deviations) // 4, 5 + len(deviations) // 20) :]
    gaps = np.flatnonzero(tail[1:] / _WILD_GAP > tail[:-1])
    return float(tail[gaps[0] if len(gaps) else -1])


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
        deviations = np.minimum(deviations, _largest_tame(np.sort(deviations[deviations > 0])) * _WILD_GAP / 2)
    largest = deviations.max()
    return centre, float(np.sqrt(np.mean((deviations / largest) ** 2)) * largest)
