"""Where the line between outliers and the rest is drawn."""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.search.tolerances import LARGEST_EXPONENT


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
    return Cut(threshold, strict=bool(2 * n <= rows < 2 * counts[scores >= threshold].sum()))


def _without_gross(scores: Array) -> Array:
    """Without the few highest scores above a threefold gap, which in a small table would set the percentiles."""
    few = min(10, len(scores) // 4) + 1
    highest = np.sort(np.partition(scores, -few)[-few:])
    below_a_gap = highest[:-1][highest[1:] / 3 > highest[:-1]]
    return scores[scores <= below_a_gap.min(initial=math.inf)]


def automatic_cut(scores: Array, widest_margin: float = math.inf) -> Cut:
    """Flag what lies well beyond where the tail of the scores is heading, which may be nothing.

    From the 80th to the 95th percentile the logarithm of the score takes one step. Three more steps would pass all
    but about one row in 1,300 of a power law, and the scores of ordinary tables thin out faster than that. A small
    table gets a wider margin, since its percentiles are less certain.
    """
    positive = scores[scores > 0]
    if len(positive) <= min(len(scores) // 20, 50):  # a table of copies, and a few rows that are not
        return Cut(0.0, strict=True)
    positive = _without_gross(positive)
    low, high = np.log(np.quantile(positive, [0.8, 0.95], method="lower"))
    steps = 3 + 10 / math.sqrt(len(positive))
    margin = min(steps * max(high - low, 0.03), math.log(widest_margin * steps / 3))
    return Cut(math.exp(min(high + margin, LARGEST_EXPONENT)), strict=True)
