"""KNN: the sum of the k smallest distances (Angiulli and Pizzuti), or the k-th (Ramaswamy, Rastogi and Shim)."""

from dataclasses import dataclass
from functools import partial

from farflung._util.arrays import Array
from farflung._util.checks import check_choice
from farflung.methods.base import Learned, Method, Ranking, Scorer, TopOutliers, nearest_rows
from farflung.methods.graph import Graph
from farflung.methods.top import find_top
from farflung.search import FromTable, KnnScore, Searcher


@dataclass(kw_only=True)
class KNN(Method):
    """Flags the rows that are farthest from their k nearest neighbours. It keeps every training row."""

    name = "knn"

    aggregate: str = "sum"
    count_self: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("aggregate", self.aggregate, ("sum", "mean", "median", "kth"))
        check_choice("count_self", self.count_self, (False, True))

    def _fitting_k(self, rows: int) -> int:
        most = rows - (not self.count_self)
        return (
            super()._fitting_k(rows)
            if self.n_neighbors > most and self.aggregate == "kth"
            else min(self.n_neighbors, most)
        )

    def knn_score(self, k: int) -> KnnScore:
        knn = KnnScore(k, kth=self.aggregate in ("kth", "median"), count_self=bool(self.count_self))
        if self.aggregate == "median":
            return knn._replace(k=k // 2 + 1, median_of=k)
        return knn._replace(divisor=k) if self.aggregate == "mean" else knn

    def learn(self, searcher: Searcher) -> Learned:
        k = self.neighbors_for(len(searcher.rows))
        return self._from_scores(searcher, k, searcher.knn_scores(searcher.all_positions(), self.knn_score(k)))

    def scorer(self, searcher: Searcher, learned: Learned) -> Scorer:
        knn = self.knn_score(learned.k)
        return lambda table, cut: searcher.knn_scores(FromTable(table), knn, cut)

    def score_graph(self, graph: Graph) -> Array:
        knn = self.knn_score(graph.k)  # a row that counts itself has 0 as its first distance
        return graph.each(lambda part: knn.of(lambda k, kth: part.knn_scores(k - knn.count_self, kth)))

    def ranking(self, searcher: Searcher) -> Ranking:
        n, knn = self.outliers_for(len(searcher.rows)), self.knn_score(self.neighbors_for(len(searcher.rows)))
        top = TopOutliers.first_of(*find_top(searcher, knn, n).ranked(searcher.distinct), n)
        return Ranking(
            top,
            knn.n_neighbors,
            lambda rows: searcher.knn_scores(FromTable(searcher.rows[rows]), knn),
            partial(nearest_rows, searcher, knn.n_neighbors),
        )
