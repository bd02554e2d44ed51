"""RDOS. Tang and He, "A Local Density-Based Approach for Outlier Detection", Neurocomputing 241, 2017.

The kernel's constant factor cancels and is left out. The bandwidth has a default that follows the data's unit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.graph import Graph
from farflung.methods.local.base import DensityMethod, kernel_heights
from farflung.methods.local.extended import extended_sums
from farflung.search import AtPositions, Neighborhoods, Pairs, pair_measure


@dataclass(kw_only=True)
class RDOS(DensityMethod):
    """The relative density-based outlier score: a kernel density over neighbours, reverse and shared neighbours."""

    name = "rdos"

    def _score(self, graph: Graph) -> Array:
        searcher, bandwidth, queries = graph.searcher_for(self.name), self._bandwidth(graph), graph.queries
        is_mutual = isinstance(queries, AtPositions) and searcher.kernel_rows is not None
        has_copy = np.full(graph.size, is_mutual)  # the sums take in a query's own copy, which is no neighbour

        def heights_for(part: Neighborhoods) -> Callable[[Pairs], Array]:
            table = searcher.rows_of(queries, part.queries)
            measure = pair_measure(searcher, table)

            def heights(pairs: Pairs) -> Array:
                distances = measure(pairs)
                if not (is_mutual or searcher.queries_are_novel or distances.all()):
                    owners, positions = (values[distances == 0] for values in pairs.listed())
                    has_copy[part.queries[owners[searcher.are_copies(table[owners], positions)]]] = True
                return kernel_heights(distances, bandwidth, out=distances)

            return heights

        sums, sizes = extended_sums(graph, is_mutual, heights_for)
        density = (sums + ~has_copy) / (sizes + ~has_copy)
        sums, sizes = extended_sums(graph, is_mutual, graph.share("density", density))
        return (sums - has_copy * density) / (sizes - has_copy) / density
