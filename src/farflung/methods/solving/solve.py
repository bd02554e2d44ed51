"""From the top n to a finished set, with an estimate of its extra alarms."""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.solving.grow import Growth, cover, widen
from farflung.methods.solving.prune import make_minimal
from farflung.methods.solving.subset import Subset
from farflung.methods.top import TopPositions
from farflung.search import KnnScore, Searcher

_MOST_HELD_OUT = 30_000
_TELLING_ALARMS = 30  # fewer are too noisy to extrapolate from
_SAFETY = 0.75  # growth stops at the first estimate within the budget, which tends to be a lucky one


class Solution(NamedTuple):
    support: Array  # rows of the table, rising
    extra_alarm_rate: float


def _size_needed(tried: list[tuple[int, float]], allowed: float) -> float:
    """From sizes and their extra alarms, which fall about as a power of the size."""
    (first_size, first_alarms), (size, alarms) = tried[0], tried[-1]
    if size == first_size:
        return size
    power = max(1.25, math.log(first_alarms / alarms) / math.log(size / first_size))
    return size * (alarms / allowed) ** (1 / power)


def solve(
    searcher: Searcher,
    knn: KnnScore,
    top: TopPositions,
    kind: str,
    growth: Growth,
    budget: float,
    start: Array | None = None,
) -> Solution:
    """Build the set for most of the rows, try it on the others as if they were new, then build on for those.

    `start` has a position for each row that the set must hold from the outset.
    """
    if budget == 0:
        return Solution(np.arange(len(searcher.rows)), 0.0)
    everything = np.arange(len(searcher.distinct))
    share = min(1 / 3, _MOST_HELD_OUT / len(searcher.distinct))
    held_out = ((np.arange(round(share * len(searcher.distinct))) + growth.random.random()) / share).astype(np.int64)
    held_out = held_out[held_out < len(searcher.distinct)]
    held_out = held_out[searcher.distinct.counts[held_out] == 1]  # a row with a copy would not be new
    others = np.delete(everything, held_out)

    def finish(subset: Subset, served: Array) -> Subset:
        # A generator of its own for each use, so that plain lies within robust, and minimal starts from it.
        own = growth._replace(random=np.random.default_rng(seed))
        if kind != "plain":
            cover(
                subset,
                subset.members if served is everything else np.setdiff1d(subset.members, held_out, True),
                own,
                robust=True,
            )
        if kind == "minimal":
            make_minimal(subset, served, own)
        return subset

    seed = growth.random.integers(1 << 62)
    subset = Subset(searcher, knn, top, growth.random)
    if start is not None:
        positions, copies = np.unique(start, return_counts=True)
        subset.hold(positions, np.maximum(copies, subset.held[positions]))
    cover(subset, others, growth, robust=False)
    trial = finish(subset.fork(), others)
    allowed, tried = _SAFETY * budget * len(searcher.rows), []
    while (alarms := trial.extra_alarms(held_out) / share) > allowed:
        subset = trial
        tried.append((len(trial.members), alarms))
        is_hopeless = alarms * share > _TELLING_ALARMS and _size_needed(tried, allowed) > len(others)
        if is_hopeless or not widen(trial, others, growth):
            return Solution(np.arange(len(searcher.rows)), 0.0)
    cover(subset, held_out, growth, robust=False)
    finish(subset, everything)
    if kind == "plain":
        weak, _ = subset.weak_members()
        alarms += searcher.distinct.counts[weak][searcher.distinct.counts[weak] > 1].sum()
    return Solution(subset.rows(), min(1.0, float(alarms) / len(searcher.rows)))
