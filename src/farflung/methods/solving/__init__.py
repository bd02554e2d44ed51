"""Solving sets: a small subset of a table that judges rows as the whole table does.

Angiulli, Basta and Pizzuti, "Distance-Based Detection and Prediction of Outliers", IEEE TKDE 18(2), 2006.

The sets meet the paper's definitions but are reached by a shorter route. The top n are found first, so the cut is
known from the start. Batches grow with the set, and are drawn from a running sample of the rows not yet covered,
so the rounds are few and most rows are looked at once. The set's own weak rows compete for a place in each batch,
so a plain set is nearly robust.
"""

from dataclasses import dataclass

import numpy as np

from farflung.arrays import Array
from farflung.checks import check_choice, check_count, check_number
from farflung.methods.graph import Graph
from farflung.methods.knn import KNN
from farflung.methods.method import Learned, Method
from farflung.methods.solving.grow import Growth
from farflung.methods.solving.solve import solve
from farflung.methods.top import find_leaders
from farflung.search import Index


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
    random_state : int or None, default 0
        The seed. None gives another set each time.
    """

    name = "solving-set"

    kind: str = "robust"
    batch_size: int | None = None
    greediness: float = 0.5
    random_state: int | None = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("kind", self.kind, ("plain", "robust", "minimal"))
        check_number("greediness", self.greediness, 0, 1)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size)
        if not isinstance(self.random_state, np.random.RandomState | np.random.Generator | None):
            check_count("random_state", self.random_state, 0)

    def learn(self, index: Index) -> Learned:
        k = self.neighbors_for(len(index.rows))
        leaders = find_leaders(index, self.weight(k), self.outliers_for(len(index.rows)))
        growth = Growth(int(self.batch_size or k), float(self.greediness), np.random.default_rng(self.random_state))
        solution = solve(index, self.weight(k), leaders, self.kind, growth)
        outliers, _ = leaders.flagged().ranked(index)
        facts = {"extra_alarm_rate": solution.extra_alarm_rate}
        return Learned(k, leaders.cut, outliers, support=solution.support, facts=facts)

    def score_graph(self, graph: Graph) -> Array:
        return Method.score_graph(self, graph)  # KNN's scores are not those of the set
