"""Solving sets: a small subset of a table that judges rows as the whole table does.

Angiulli, Basta and Pizzuti, "Distance-Based Detection and Prediction of Outliers", IEEE TKDE 18(2), 2006.

The sets meet the paper's definitions but are reached by a shorter route. The top n are found first, so the cut is
known from the start. Batches grow with the set, and are drawn from a running sample of the rows not yet covered,
so the rounds are few and most rows are looked at once. The set's own weak rows compete for a place in each batch,
so a plain set is nearly robust.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from farflung._util.arrays import Array
from farflung._util.checks import check_choice, check_count, check_number, check_seed, warn
from farflung.methods.base import Learned, Method
from farflung.methods.cut import automatic_cut
from farflung.methods.graph import Graph
from farflung.methods.knn import KNN
from farflung.methods.solving.grow import Growth
from farflung.methods.solving.solve import solve
from farflung.methods.top import Leaders, find_leaders
from farflung.search import Index, Weight


@dataclass(kw_only=True)
class SolvingSet(KNN):
    """KNN that keeps only a small subset of the rows. It flags every row that KNN would, and a few more.

    After `fit`, `support_` has the numbers of the kept rows, and `extra_alarm_rate_` the estimated share of new
    rows that are flagged only because the others are gone.

    kind : {"robust", "plain", "minimal"}, default "robust"
        A robust set labels every training row as KNN does. A plain one may also flag some of its own rows. A
        minimal one is a robust one from which no row can be taken.
    batch_size : int, optional
        The fewest rows that join in a round. The default is `n_neighbors`.
    greediness : float, default 0.5
        The share of each batch that is picked for its high score. The rest is picked at random.
    max_extra_alarms : float, "auto" or None, default "auto"
        A robust set grows until its extra alarms are within this share of new rows. "auto" is a quarter of the
        share that is flagged, or 0.0005 if that is more. None (or "none") gives the paper's set.
    random_state : int or None, default 0
        The seed. None gives another set each time.
    """

    name = "solving-set"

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

    def _leaders(self, index: Index, weight: Weight) -> Leaders:
        if not self.is_automatic:
            return find_leaders(index, weight, self.outliers_for(len(index.rows)))
        scores = index.weights(np.arange(len(index)), weight)
        return Leaders(np.arange(len(index)), scores, automatic_cut(index.by_row(scores))).flagged()

    def learn(self, index: Index) -> Learned:
        rows = len(index.rows)
        weight = self.weight(self.neighbors_for(rows))
        leaders = self._leaders(index, weight)
        outliers, _ = leaders.flagged().ranked(index)
        growth = self.growth(weight.k)
        support, rate = solve(index, weight, leaders, self.kind, growth, self.alarm_budget(len(outliers) / rows))
        if len(support) > rows / 2 >= 500:
            warn(f"this table hardly compresses: the set keeps {len(support) / rows:.0%} of it, and KNN would be exact")
        return Learned(weight.k, leaders.cut, outliers, support=support, facts={"extra_alarm_rate": rate})

    def score_graph(self, graph: Graph) -> Array:
        return Method.score_graph(self, graph)  # KNN's scores are not those of the set
