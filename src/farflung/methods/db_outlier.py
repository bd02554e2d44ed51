"""Distance-based outliers. Knorr and Ng, "Algorithms for Mining Distance-Based Outliers", VLDB 1998.

The paper's share of far rows is given here as a count of near ones, and the k-th distance serves as a score.
"""

from dataclasses import dataclass

from farflung._util.arrays import Array
from farflung._util.checks import check_number
from farflung.methods.base import Learned, Method, Ranking, Scorer
from farflung.methods.cut import Cut
from farflung.methods.graph import Graph
from farflung.methods.knn import KNN
from farflung.search import KnnScore, Searcher


@dataclass(kw_only=True)
class DBOutlier(Method):
    """Flags a row if fewer than k other rows lie within a radius of it. Its score is the k-th distance."""

    name = "db-outlier"

    radius: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.radius is not None:
            check_number("radius", self.radius, 0)

    def learn(self, searcher: Searcher) -> Learned:
        k = self.neighbors_for(len(searcher.rows))
        return self._from_scores(searcher, k, searcher.knn_scores(searcher.all_positions(), KnnScore(k, kth=True)))

    @property
    def is_automatic(self) -> bool:
        return self.radius is not None or super().is_automatic

    def automatic_cut(self, scores: Array, highest: Array | None = None, rows: int | None = None) -> Cut:
        if self.radius is None:
            return super().automatic_cut(scores, highest, rows)
        return Cut(float(self.radius), strict=True)

    def scorer(self, searcher: Searcher, learned: Learned) -> Scorer:
        return KNN(aggregate="kth").scorer(searcher, learned)

    def score_graph(self, graph: Graph) -> Array:
        return graph.kth

    def ranking(self, searcher: Searcher) -> Ranking:
        n = self.outliers_for(len(searcher.rows))
        return KNN(self.n_neighbors, n_outliers=n, aggregate="kth").ranking(searcher)
