"""DDPOS, from the ODA-DDPOS paper on outlier scores from density and distance.

This is a reconstruction from the paper's prose: its equations were not at hand. The prose allows two readings of
which denser rows count, and `scope` picks one.
"""

from dataclasses import dataclass

import numpy as np

from farflung._util.arrays import Array
from farflung._util.checks import check_choice
from farflung.methods.graph import Graph
from farflung.methods.local.base import DensityMethod, kernel_heights
from farflung.search import TIE, Neighborhoods


@dataclass(kw_only=True)
class DDPOS(DensityMethod):
    """The mean distance to denser rows, over the row's own kernel density. It is a reconstruction of the paper's."""

    name = "ddpos"

    scope: str = "neighbors"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("scope", self.scope, ("neighbors", "all"))

    def _score(self, graph: Graph) -> Array:
        bandwidth = self._bandwidth(graph)

        def kernel_density(part: Neighborhoods) -> Array:
            sums, sizes = part.sums(kernel_heights(part.distances, bandwidth))
            return (1 + sums) / (1 + sizes)

        density = graph.each(kernel_density)
        known, floor = graph.share("density", density), density * (1 + TIE)

        def to_denser_neighbors(part: Neighborhoods) -> Array:
            denser = known.take(part.positions) > part.per_edge(floor[part.queries])
            return part._replace(copies=part.copies * denser).means(part.distances)

        if self.scope == "neighbors":
            distance = graph.each(to_denser_neighbors)
        else:
            searcher = graph.searcher_for(f'{self.name} with `scope="all"`')
            parts = searcher.nearest_higher(graph.queries, graph.k, known, floor)
            distance = graph.each(
                lambda part: part.knn_scores(graph.k, kth=False) / np.minimum(part.sizes(), graph.k), parts
            )
        densest = np.isnan(distance)
        return np.where(densest, graph.each(lambda part: part.means(part.distances)), distance) / density
