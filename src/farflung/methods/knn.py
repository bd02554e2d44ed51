"""KNN: the sum of the k smallest distances (Angiulli and Pizzuti), or the k-th (Ramaswamy, Rastogi and Shim)."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from farflung._util.arrays import Array
from farflung._util.checks import check_choice
from farflung.methods.base import Learned, Method, Ranking, Scorer, TopOutliers, nearest_rows
from farflung.methods.graph import Graph
from farflung.methods.top import find_leaders
from farflung.search import Index, Weight


@dataclass(kw_only=True)
class KNN(Method):
    """Flags the rows that are farthest from their k nearest neighbours. It keeps every training row.

    aggregate : {"sum", "kth"}, default "sum"
        Score a row by the sum of its k smallest distances, or by the k-th alone.
    count_self : bool, default False
        Count a training row among its own neighbours, as the solving-set paper does. New rows then score higher
        than training rows, and too many are flagged.
    """

    name = "knn"

    aggregate: str = "sum"
    count_self: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("aggregate", self.aggregate, ("sum", "kth"))
        check_choice("count_self", self.count_self, (False, True))

    def _fitting_k(self, rows: int) -> int:
        most = rows - (not self.count_self)
        return (
            super()._fitting_k(rows)
            if self.n_neighbors > most and self.aggregate == "kth"
            else min(self.n_neighbors, most)
        )

    def weight(self, k: int) -> Weight:
        return Weight(k, self.aggregate == "kth", bool(self.count_self))

    def learn(self, index: Index) -> Learned:
        k = self.neighbors_for(len(index.rows))
        return self._from_scores(index, k, index.weights(np.arange(len(index)), self.weight(k)))

    def scorer(self, index: Index, learned: Learned) -> Scorer:
        weight = self.weight(learned.k)
        return lambda queries, cut: index.weights(queries, weight, cut)

    def score_graph(self, graph: Graph) -> Array:
        return graph.each(lambda part: part.weights(graph.k - bool(self.count_self), self.aggregate == "kth"))

    def ranking(self, index: Index) -> Ranking:
        n, weight = self.outliers_for(len(index.rows)), self.weight(self.neighbors_for(len(index.rows)))
        top = TopOutliers.first_of(*find_leaders(index, weight, n).ranked(index), n)
        return Ranking(
            top, weight.k, lambda rows: index.weights(index.rows[rows], weight), partial(nearest_rows, index, weight.k)
        )
