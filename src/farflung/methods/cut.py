"""Where the line between outliers and the rest is drawn."""

import math
from typing import NamedTuple

import numpy as np

from farflung.arrays import Array


class Cut(NamedTuple):
    threshold: float
    strict: bool = False  # rows exactly at the threshold are not outliers

    @property
    def lowest_flagged(self) -> float:
        return math.nextafter(self.threshold, math.inf) if self.strict else self.threshold


def nth_largest(scores: Array, counts: Array, n: int) -> float:
    """The n-th largest score, where each stands for `counts` rows, or 0 if there are fewer than n."""
    largest = np.argpartition(scores, -n)[-n:] if n < len(scores) else np.arange(len(scores))
    largest = largest[np.argsort(-scores[largest])]
    place = np.searchsorted(counts[largest].cumsum(), n)
    return float(scores[largest[place]]) if place < len(largest) else 0.0


def cut_at(scores: Array, counts: Array, n: int, rows: int) -> Cut:
    """The cut for n outliers among `rows` rows. Ties are flagged too, unless that takes over half of the table."""
    threshold = nth_largest(scores, counts, n)
    return Cut(threshold, bool(2 * n <= rows < 2 * counts[scores >= threshold].sum()))
