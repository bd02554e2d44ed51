"""LOF. Breunig, Kriegel, Ng and Sander, "LOF: Identifying Density-Based Local Outliers", SIGMOD 2000.

As in the paper, a neighbourhood holds all tied rows. The paper assumes that there are no piles of copies.
"""

from dataclasses import dataclass

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.graph import Graph
from farflung.methods.local.base import GraphMethod


@dataclass(kw_only=True)
class LOF(GraphMethod):
    """The local outlier factor: how much denser a row's neighbours lie than the row itself. About 1 is usual."""

    name = "lof"

    def _score(self, graph: Graph) -> Array:
        reach = graph.training_reach
        sparsity = graph.each(lambda part: part.means(np.maximum(reach.take(part.positions), part.distances)))
        density = graph.share("density", 1 / sparsity)
        return graph.on_piles(1, sparsity * graph.each(lambda part: part.means_at(density)))
