"""Solving sets: a small subset of a table that judges rows as the whole table does.

Angiulli, Basta and Pizzuti, "Distance-Based Detection and Prediction of Outliers", IEEE TKDE 18(2), 2006.

The sets meet the paper's definitions but are reached by a shorter route. The top n are found first, so the cut is
known from the start. Each round works on a sample of the rows not yet covered, about as large as the set, so the rounds
are few and most rows are looked at once. The set's own weak rows get help on the way, so a plain set is nearly robust.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from farflung._util.arrays import Array
from farflung._util.checks import check_choice, check_count, check_number, check_seed, warn
from farflung._util.errors import InputError
from farflung.methods.base import Learned, Method
from farflung.methods.cut import Cut, automatic_cut, cut_at
from farflung.methods.graph import Graph
from farflung.methods.knn import KNN
from farflung.methods.solving.grow import Growth
from farflung.methods.solving.solve import solve
from farflung.methods.top import TopPositions, find_top
from farflung.search import KnnScore, Searcher


def learned_set(knn: KnnScore, cut: Cut, outliers: Array, scores: Array, support: Array, rate: float) -> Learned:
    """The outliers' `scores` against the whole table are kept, for a later change of the cut."""
    by_row = {"outlier_score": np.zeros(len(support))}
    by_row["outlier_score"][support.searchsorted(outliers)] = scores
    return Learned(knn.n_neighbors, cut, outliers, support=support, by_row=by_row, facts={"extra_alarm_rate": rate})


@dataclass(kw_only=True)
class SolvingSet(KNN):
    """KNN that keeps only a small subset of the rows. It flags every row that KNN would, and a few more."""

    name = "solving-set"
    keeps_every_row = False

    kind: str = "robust"
    batch_size: int | None = None
    greediness: float = 0.5
    max_extra_alarms: float | Literal["auto", "none"] | None = "auto"
    random_state: int | None = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("kind", self.kind, ("plain", "robust", "minimal"))
        check_number("greediness", self.greediness, 0, 1)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if self.max_extra_alarms not in (None, "auto", "none"):
            check_number("max_extra_alarms", self.max_extra_alarms, 0, 1)
        check_seed(self.random_state)

    def alarm_budget(self, asked_rate: float) -> float:
        if self.kind != "robust" or self.max_extra_alarms is None or self.max_extra_alarms == "none":
            return math.inf
        return max(asked_rate / 4, 0.0005) if self.max_extra_alarms == "auto" else float(self.max_extra_alarms)

    def growth(self, k: int) -> Growth:
        return Growth(int(self.batch_size or k), float(self.greediness), np.random.default_rng(self.random_state))

    def _top(self, searcher: Searcher, knn: KnnScore) -> TopPositions:
        if not self.is_automatic:
            return find_top(searcher, knn, self.outliers_for(len(searcher.rows)))
        queries = searcher.all_positions()
        scores = searcher.knn_scores(queries, knn)
        return TopPositions(queries.positions, scores, automatic_cut(searcher.distinct.by_row(scores))).flagged()

    def learn(self, searcher: Searcher) -> Learned:
        searcher, rows = searcher.in_fixed_order(), len(searcher.rows)
        knn = self.knn_score(self.neighbors_for(rows))
        top = self._top(searcher, knn)
        outliers, scores = top.flagged().ranked(searcher.distinct)
        growth = self.growth(knn.k)
        budget = self.alarm_budget(len(outliers) / rows)
        support, rate, passed = solve(searcher, knn, top, self.kind, growth, budget)
        if len(support) > rows / 2 >= 500:
            message = f"this table hardly compresses: the set keeps {len(support) / rows:.0%} of it"
            if passed is None or passed.size >= len(support):
                warn(f"{message}, and KNN would be exact")
            else:
                warn(
                    f"{message} to stay within {budget:.2%} extra alarms, and KNN would be exact. "
                    f'`max_extra_alarms="none"` keeps about {passed.size:,} rows ({passed.size / rows:.0%}), '
                    f"with about {passed.extra_alarm_rate:.2%} extra alarms"
                )
        return learned_set(knn, top.cut, outliers, scores, support, rate)

    def with_cut(self, searcher: Searcher, learned: Learned, n_trained: int, cut: Cut | None) -> Learned:
        """Only a higher cut is safe: the rows that the set left out are known to be below the old one, and no more."""
        refusal = "a solving set cannot keep its guarantee at this cut, since {}. Fit it again"
        if cut == learned.cut:
            return learned
        if "outlier_score" not in learned.by_row or (cut is None and self.is_automatic):
            raise InputError(refusal.format("it does not hold the training scores that this needs"))
        assert learned.support is not None
        places = learned.support.searchsorted(learned.outliers)
        scores = learned.by_row["outlier_score"][places]
        if cut is None and (n := self.outliers_for(n_trained)) <= len(scores):
            cut = cut_at(scores, np.ones(len(scores), np.int32), n, n_trained)
        if cut is None or cut.lowest_flagged < learned.cut.lowest_flagged:
            raise InputError(refusal.format(f"it left out rows that score up to {learned.cut.threshold:.6g}"))
        flagged = scores >= cut.lowest_flagged
        if self.kind != "plain" and not flagged.all():
            against_set = self.scorer(searcher, learned)(searcher.rows[places[~flagged]], cut.lowest_flagged)
            if wrong := np.count_nonzero(against_set >= cut.lowest_flagged):
                raise InputError(refusal.format(f"it would flag {wrong} of its own rows that KNN would not"))
        return replace(learned, cut=cut, outliers=learned.outliers[flagged])

    def score_graph(self, graph: Graph) -> Array:
        return Method.score_graph(self, graph)  # KNN's scores are not those of the set
