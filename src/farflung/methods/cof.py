"""COF. Tang, Chen, Fu and Cheung, "Enhancing Effectiveness of Outlier Detections for Low Density Patterns", 2002.

The paper leaves ties in the chain open. Here the row nearer to the query goes first, and then the one with the
lower coordinates. A pile counts as k rows of the chain, or its short links would hide the long first one.
"""

from dataclasses import dataclass

import numpy as np

from farflung.arrays import Array
from farflung.methods.graph import Graph
from farflung.methods.graph_method import GraphMethod
from farflung.search import Members, Neighborhoods, kernel, measure_from, open_members


@dataclass(kw_only=True)
class COF(GraphMethod):
    """The connectivity-based outlier factor: like LOF, with distances taken along a chain through the neighbours."""

    name = "cof"

    def _score(self, graph: Graph) -> Array:
        chaining = graph.among_neighbors(_chaining_distances, graph.pile_spacing, graph.k)
        known = graph.learned("chaining", lambda: np.where(graph.kth > 0, chaining, graph.pile_spacing))
        return graph.on_piles(1, chaining / graph.each(lambda part: part.means_at(known)))


@kernel
def _chaining_distances(
    members: Members,
    lists: Neighborhoods,
    start: int,
    stop: int,
    averages: Array,
    scratch: Array,
    pile_spacing: Array,
    k: int,
) -> None:
    links, left = scratch[0], scratch[1]  # each member's distance to the chain, and its copies not yet in it
    for query in range(start, stop):
        size, unit = open_members(members, lists, query)
        rows = 0.0
        for member in range(size):
            edge = members.edges[member]
            links[member] = lists.distances[edge]
            left[member] = min(lists.copies[edge], k) if pile_spacing[lists.positions[edge]] else lists.copies[edge]
            rows += left[member]
        average, to_go, share = 0.0, rows, 2 / (rows * (rows + 1))
        while to_go:
            nearest, shortest = 0, np.inf
            for member in range(size):
                nearest = member if links[member] < shortest else nearest
                shortest = min(shortest, links[member])
            average += to_go * share * shortest
            to_go -= 1
            left[nearest] -= 1
            measure_from(members, lists, query, nearest, size, unit)
            members.distances[nearest] = pile_spacing[lists.positions[members.edges[nearest]]]
            for member in range(size):
                links[member] = min(links[member], members.distances[member]) if left[member] else np.inf
        averages[query] = average
