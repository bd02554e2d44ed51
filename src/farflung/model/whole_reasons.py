"""What a vector or a place has to do with a row's standing out."""

from collections.abc import Iterator

import numpy as np

from farflung._util.arrays import Array, on_the_globe
from farflung.encoding.plan import Plan
from farflung.encoding.wholes import Place, Whole


def _gaps(whole: Whole, own: Array, theirs: Array) -> Array:
    if isinstance(whole, Place) and whole.as_angles:
        return 2 * np.arcsin(np.minimum(np.linalg.norm(on_the_globe(theirs) - on_the_globe(own[None]), axis=1) / 2, 1))
    return np.linalg.norm(theirs - own, axis=1)


def far_wholes(plan: Plan, row: Array, peers: Array) -> Iterator[tuple[str, str, str, float]]:
    """For each that lies unusually far from the peers', or is all there is: its name, its words and its share."""
    rest = ((peers - row)[:, : plan.plain_width] ** 2).sum(axis=1).mean()
    for whole, axes in plan.wholes:
        weight = plan.weight_of(whole)
        gap = float(np.sort(_gaps(whole, row[axes] / weight, peers[:, axes] / weight))[:10].mean())
        excess = max(gap**2 - whole.usual_gap**2, 0) * weight**2
        if plan.by_direction:
            yield whole.name, "points away from its neighbours'", "", 1.0
        elif excess or len(row) == whole.size:
            yield whole.name, *whole.gap_in_words(gap), excess / (excess + rest) if rest else 1.0
