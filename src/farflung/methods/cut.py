"""Where the line between outliers and the rest is drawn."""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.search.tolerances import LARGEST_EXPONENT

TAIL_ROWS = 40  # below a gap in the scores, that show where the tail is heading
_LEAST_STEP = 0.03
_SAMPLE_STEP = 61


class Cut(NamedTuple):
    threshold: float
    strict: bool = False  # rows exactly at the threshold are not outliers

    @property
    def lowest_flagged(self) -> float:
        return math.nextafter(self.threshold, math.inf) if self.strict else self.threshold


def _contenders(scores: Array, n: int) -> Array:
    """The places of the n largest scores and of some more, which a sample finds sooner than a selection among all."""
    sample, wanted = scores[::_SAMPLE_STEP], 8 + 3 * n // (2 * _SAMPLE_STEP)
    if len(sample) > 8 * wanted:
        places = np.flatnonzero(scores >= np.partition(sample, -wanted)[-wanted])
        if len(places) >= n:
            return places
    return np.arange(len(scores))


def nth_largest(scores: Array, counts: Array, n: int) -> float:
    """The n-th largest score, where each stands for `counts` rows, or 0 if there are fewer than n."""
    largest = _contenders(scores, n)
    if n < len(largest):
        largest = largest[np.argpartition(scores[largest], -n)[-n:]]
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


def _above_a_gap(highest: Array, counts: Array, candidates: int) -> int:
    """How many of the first few scores lie beyond all that the tail just below them would lead one to expect.

    The tail's slope is Hill's estimate. Its highest row passes the bar in about one table in twenty.
    """
    logs = np.log(highest)
    rows, sums = (np.append(0, values.cumsum()) for values in (counts, counts * logs))
    starts = np.arange(1, min(candidates, len(logs) - 2) + 1)
    ends = np.minimum(starts + TAIL_ROWS, len(logs)) - 1
    between = rows[ends] - rows[starts]
    slopes = np.maximum((sums[ends] - sums[starts]) / between - logs[ends], _LEAST_STEP)
    return int(starts[logs[starts - 1] > logs[ends] + slopes * (np.log(between) + 3)].max(initial=0))


def automatic_cut(scores: Array, highest: Array | None = None, rows: int | None = None) -> Cut:
    """Flag what lies well beyond where the tail of the scores is heading, which may be nothing.

    From the 80th to the 95th percentile the logarithm of the score takes one step, and in a power law each further
    step leaves a quarter of the rows. A row stands out if it lies more steps away than any row of so large a table
    should. Ordinary tables thin out faster than that, so three steps are enough for rows above a gap in the scores.
    A small table gets wider margins, since its percentiles are less certain.

    `scores` may be a sample of `rows` rows, whose `highest` scores are then given too.
    """
    positive, rows = scores[scores > 0], rows or len(scores)
    if len(positive) <= min(len(scores) // 20, 50):  # a table of copies, and a few rows that are not
        return Cut(0.0, strict=True)
    usual = _without_gross(positive)
    low, high = np.log(np.quantile(usual, [0.8, 0.95], method="lower"))
    near, far = (
        math.exp(min(high + (steps + 10 / math.sqrt(len(usual))) * max(high - low, _LEAST_STEP), LARGEST_EXPONENT))
        for steps in (3, max(3, math.log(rows / 2, 4)))
    )
    highest = np.empty(0) if highest is None else highest[highest > 0]
    others = positive[positive < highest.min(initial=math.inf)]
    wanted = min(len(others), int(np.count_nonzero(others > near)) + TAIL_ROWS)
    tail = np.append(highest, -np.sort(np.partition(-others, wanted - 1)[:wanted]) if wanted else [])
    counts = np.append(np.ones(len(highest)), np.full(wanted, rows / len(scores)))
    if apart := _above_a_gap(tail, counts, int(np.count_nonzero(tail > near))):
        far = min(far, max(near, math.sqrt(tail[apart - 1]) * math.sqrt(tail[apart])))
    return Cut(far, strict=True)
