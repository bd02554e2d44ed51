"""From the top n to a finished set, with an estimate of its extra alarms."""

import math
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.solving.grow import Growth, cover, marked, spread_over, widen
from farflung.methods.solving.prune import make_minimal
from farflung.methods.solving.subset import Subset
from farflung.methods.top import TopPositions
from farflung.search import AtPositions, KnnScore, Searcher

_MOST_HELD_OUT = 30_000
_TELLING_ALARMS = 30  # fewer are too noisy to extrapolate from
_USUAL_POWER, _HIGHEST_POWER = 2, 3.5
_LEAST_GROWTH, _MOST_GROWTH = 1.3, 2.2  # in one step
_ROWS_A_SUSPECT = 2  # about so many join for each held-out row that the set does not cover
_AIM_UNDER_A_BUDGET = 0.92  # some room below the cut saves both rounds and extra alarms
_SAFETY = 0.75  # growth stops at the first estimate within the budget, which tends to be a lucky one


class Trial(NamedTuple):
    size: int
    extra_alarm_rate: float


class Solution(NamedTuple):
    support: Array  # rows of the table, rising
    extra_alarm_rate: float
    without_budget: Trial | None = None  # the set that was passed on the way, if the budget made it grow


def _factor_needed(tried: list[Trial], allowed: float) -> float:
    """By which the set has to grow. Extra alarms fall about as a power of its size."""
    (first_size, first_rate), (size, rate) = tried[0], tried[-1]
    power = max(1.25, math.log(first_rate / rate) / math.log(size / first_size)) if size > first_size else _USUAL_POWER
    return float((rate / allowed) ** (1 / power))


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

    If the searcher has only a part of a table, `start` has a position for each row that the set must hold.
    """
    if budget == 0:
        return Solution(np.arange(len(searcher.rows)), 0.0)
    distinct, rows = searcher.distinct, len(searcher.rows)
    share = min(1 / 3, _MOST_HELD_OUT / len(distinct))
    held_out = spread_over(len(distinct), share * len(distinct), growth.random)
    held_out = held_out[distinct.counts[held_out] == 1]  # a row with a copy would not be new
    is_served = ~marked(held_out, len(distinct))

    def finish(subset: Subset, weak: Array, is_served: Array) -> Subset:
        # A generator of its own for each use, so that plain lies within robust, and minimal starts from it.
        if kind == "minimal" or (kind == "robust" and len(weak)):
            own = growth._replace(random=np.random.default_rng(seed))
            cover(subset, marked(weak, len(distinct)), own, robust=True)
            if kind == "minimal":
                make_minimal(subset, np.flatnonzero(is_served), own)
        return subset

    seed, has_budget = growth.random.integers(1 << 62), budget < math.inf
    if has_budget:
        growth = growth._replace(aim=_AIM_UNDER_A_BUDGET)
    subset = Subset(searcher, knn, top, growth.random)
    if start is not None:
        subset.hold(*np.unique(start, return_counts=True))
    weak = cover(subset, is_served, growth, robust=has_budget)

    as_new = knn._replace(count_self=False)
    suspects = subset.flagged(held_out[~subset.is_clear[held_out]], as_new)
    trial = subset if has_budget or kind == "plain" else finish(subset.fork(), weak, is_served)
    extra = suspects if trial is subset else trial.flagged(held_out if kind == "minimal" else suspects, as_new)
    extra = extra[~subset.is_exempt[extra]]
    if knn.count_self or start is not None:  # otherwise only the outliers reach the cut
        extra = extra[searcher.knn_scores(AtPositions(extra), as_new, subset.cut) < subset.cut]

    def rate_of(extra: Array) -> float:
        # Some are in the set as neighbours. Without them other rows would be, and would fill about half the gap.
        return (len(extra) - int(np.count_nonzero(trial.held[extra])) / 2) / share / rows

    tried = [Trial(trial.size, rate_of(extra))]
    passed = Trial(min(rows, trial.size + _ROWS_A_SUSPECT * len(suspects)), tried[0].extra_alarm_rate)
    while (rate := tried[-1].extra_alarm_rate) > _SAFETY * budget:
        factor = _factor_needed(tried, _SAFETY * budget)
        if len(tried) > 1 and len(extra) > _TELLING_ALARMS:
            least_factor = factor
        else:  # with luck in every way
            least_factor = (rate * (1 - len(extra) ** -0.5) / (_SAFETY * budget)) ** (1 / _HIGHEST_POWER)
        is_hopeless = least_factor * tried[-1].size > (1 - share) * rows
        if is_hopeless or not widen(
            trial, is_served, min(max(factor, _LEAST_GROWTH), _MOST_GROWTH), len(tried), growth
        ):
            return Solution(np.arange(rows), 0.0, passed)
        suspects = extra = trial.flagged(extra, as_new)
        tried.append(Trial(trial.size, rate_of(extra)))

    if len(suspects):
        weak = np.append(weak, cover(subset, marked(suspects, len(distinct)), growth, robust=has_budget))
    finish(subset, weak, np.ones(len(distinct), bool))
    if kind == "plain":
        copies = distinct.counts[subset.flagged(weak)]
        rate += int(copies[copies > 1].sum()) / rows
    return Solution(subset.rows(), min(1.0, rate), passed if len(tried) > 1 else None)
