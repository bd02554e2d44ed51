"""INFLO. Jin, Tung, Han and Wang, "Ranking Outliers Using Symmetric Neighborhood Relationship", PAKDD 2006.

Every row gets its score: the paper's pruning of likely inliers is left out.
"""

from dataclasses import dataclass

from farflung._util.arrays import Array
from farflung.methods.graph import Graph
from farflung.methods.local.base import GraphMethod
from farflung.search import Neighborhoods


@dataclass(kw_only=True)
class INFLO(GraphMethod):
    """Influenced outlierness: like LOF, but a row is also compared with the rows that count it as a neighbour."""

    name = "inflo"

    def _score(self, graph: Graph) -> Array:
        density = graph.learned("density", lambda: 1 / graph.training_reach)
        sums, sizes = graph.reverse.sums_at(density)

        def mean_density(part: Neighborhoods) -> Array:
            own_sums, own_sizes = part.sums_at(density)
            return (own_sums + sums[part.queries]) / (own_sizes + sizes[part.queries])

        return graph.on_piles(1, graph.kth * graph.each(mean_density))
