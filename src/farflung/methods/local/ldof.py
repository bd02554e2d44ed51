"""LDOF. Zhang, Hutter and Jin, "A New Local Distance-Based Outlier Detection Approach", PAKDD 2009.

A neighbourhood holds all tied rows, where the paper takes exactly k.
"""

from dataclasses import dataclass

from farflung._util.arrays import Array
from farflung._util.errors import InputError
from farflung.methods.graph import Graph
from farflung.methods.local.among import among_neighbors
from farflung.methods.local.base import GraphMethod
from farflung.search import Members, Neighborhoods, kernel, measure_from, open_members


@dataclass(kw_only=True)
class LDOF(GraphMethod):
    """The local distance-based outlier factor: how far a row is from its neighbours, over how far apart they are."""

    name = "ldof"

    def _score(self, graph: Graph) -> Array:
        if graph.k < 2:
            raise InputError("LDOF compares pairs of neighbours, so it needs `n_neighbors` of 2 or more, and 3 rows")
        searcher = graph.searcher_for(self.name)
        inner = among_neighbors(graph, searcher, _inner_distances, graph.pile_spacing, graph.spacing)
        return graph.on_piles(0, graph.each(lambda part: part.means(part.distances)) / inner)


@kernel
def _inner_distances(
    members: Members,
    lists: Neighborhoods,
    start: int,
    stop: int,
    means: Array,
    scratch: Array,
    pile_spacing: Array,
    spacing: Array,
) -> None:
    copies, sums = scratch[0], scratch[1]
    for query in range(start, stop):
        size, unit = open_members(members, lists, query)
        rows = 0.0
        for member in range(size):
            rows += lists.copies[members.edges[member]]
        for member in range(size):
            edge = members.edges[member]
            copies[member] = lists.copies[edge]
            sums[member] = (copies[member] - 1) / 2 * pile_spacing[lists.positions[edge]]
            measure_from(members, lists, query, member, member, unit)
            for other in range(member):
                sums[other] += copies[member] * members.distances[other]
        mean = 0.0
        for member in range(size):
            mean += sums[member] / (rows - 1) * (2 * copies[member] / rows)
        means[query] = mean if mean > 0 else spacing[lists.positions[members.edges[0]]]
