"""What the neighbourhood methods share: each is one function of a graph."""

import functools
import sys
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from farflung._util.arrays import Array
from farflung._util.checks import check_number
from farflung.methods.base import Learned, Method, Scorer
from farflung.methods.graph import Graph, NewRowsGraph
from farflung.search import Searcher
from farflung.search.tolerances import LARGEST_EXPONENT


@dataclass(kw_only=True)
class GraphMethod(Method):
    @abstractmethod
    def _score(self, graph: Graph) -> Array:
        """In an array of their own."""

    def score_graph(self, graph: Graph) -> Array:
        with np.errstate(all="ignore"):
            scores = self._score(graph)
        return np.minimum(scores, sys.float_info.max, out=scores)

    def learn(self, searcher: Searcher) -> Learned:
        graph = Graph.of(searcher, self.neighbors_for(len(searcher.rows)))
        learned = self._from_scores(searcher, graph.k, self.score_graph(graph))
        for name, values in graph.known.items():
            if values.ndim:
                learned.by_row[name] = searcher.distinct.by_row(values)
            else:
                learned.facts[name] = float(values)
        return learned

    def scorer(self, searcher: Searcher, learned: Learned) -> Scorer:
        known = {name: values[searcher.distinct.first].astype(np.float64) for name, values in learned.by_row.items()}
        known |= {name: np.array(value) for name, value in learned.facts.items()}
        training = functools.cache(lambda: Graph.of(searcher, learned.k))
        return lambda table, _: self.score_graph(NewRowsGraph(searcher, learned.k, known, training, table))


@dataclass(kw_only=True)
class DensityMethod(GraphMethod):
    """A method with a Gaussian kernel density."""

    bandwidth: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bandwidth is not None:
            check_number("bandwidth", self.bandwidth, 0, above=True)

    def _bandwidth(self, graph: Graph) -> float:
        def median() -> Array:
            counted = graph.distinct.counts * (graph.kth > 0)  # piles are left out, unless there is nothing else
            return np.median(np.repeat(graph.kth, counted) if counted.any() else graph.spacing)

        return float(graph.learned("bandwidth", lambda: np.array(self.bandwidth or median())))


def kernel_heights(distances: Array, bandwidth: float, out: Array | None = None) -> Array:
    heights = np.divide(distances, bandwidth, out=out)
    heights *= heights
    heights *= -0.5
    np.maximum(heights, -LARGEST_EXPONENT, out=heights)  # no slow denormals
    return np.exp(heights, out=heights)
