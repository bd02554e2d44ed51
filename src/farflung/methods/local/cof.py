"""COF. Tang, Chen, Fu and Cheung, "Enhancing Effectiveness of Outlier Detections for Low Density Patterns", 2002.

The paper leaves ties in the chain open. Here the row nearer to the query goes first, and then the one with the
lower coordinates. A pile counts as k rows of the chain, or its short links would hide the long first one.
"""

from dataclasses import dataclass

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.graph import Graph
from farflung.methods.local.among import among_neighbors
from farflung.methods.local.base import GraphMethod
from farflung.search import Members, Neighborhoods, inline, kernel, measure_from, open_members
from farflung.search.kernels.simd import DOUBLES, bits, first_bit, load, lower_of, lowest, repeat, store, where


@dataclass(kw_only=True)
class COF(GraphMethod):
    """The connectivity-based outlier factor: like LOF, with distances taken along a chain through the neighbours."""

    name = "cof"

    def _score(self, graph: Graph) -> Array:
        searcher = graph.searcher_for(self.name)
        chaining = among_neighbors(
            graph, searcher, _chaining_distances, graph.pile_spacing, graph.k, correct=_corrected
        )
        known = graph.learned("chaining", lambda: np.where(graph.kth > 0, chaining, graph.pile_spacing))
        return graph.on_piles(1, chaining / graph.each(lambda part: part.means_at(known)))


def _corrected(averages: Array, lists: Neighborhoods, samples: Neighborhoods) -> Array:
    """Give the first link, which outweighs all others around a wild row, the share that it has in the whole chain."""
    share, in_sample = 2 / (lists.sizes() + 1), 2 / (samples.sizes() + 1)
    others = np.maximum(averages - in_sample * samples.distances[samples.offsets[:-1]], 0) / (1 - in_sample)
    whole = share * lists.distances[lists.offsets[:-1]] + (1 - share) * others
    return np.where(lists.lengths > samples.lengths, whole, averages)


@inline
def _shortest_link(links: Array, left: Array, distances: Array, size: int) -> tuple[int, float]:
    """Bring the links up to date with the distances from the chain's newest row, and find the first shortest."""
    least = repeat(np.inf, DOUBLES)
    for start in range(0, size, DOUBLES):
        shorter = lower_of(load(links, (start,), DOUBLES), load(distances, (start,), DOUBLES))
        shorter = where(load(left, (start,), DOUBLES) > 0, shorter, np.inf)
        store(links, (start,), shorter)
        least = lower_of(shorter, least)
    shortest, nearest = lowest(least), 0
    for start in range((size - 1) // DOUBLES * DOUBLES, -1, -DOUBLES):
        found = bits(load(links, (start,), DOUBLES) <= shortest)
        nearest = start + first_bit(found) if found else nearest
    return nearest, shortest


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
        store(left, ((size - 1) // DOUBLES * DOUBLES,), repeat(0.0, DOUBLES))
        for member in range(size):
            edge = members.edges[member]
            links[member] = members.distances[member] = lists.distances[edge]
            left[member] = min(lists.copies[edge], k) if pile_spacing[lists.positions[edge]] else lists.copies[edge]
            rows += left[member]
        average, to_go, share = 0.0, rows, 2 / (rows * (rows + 1))
        while to_go:
            nearest, shortest = _shortest_link(links, left, members.distances, size)
            average += to_go * share * shortest
            to_go -= 1
            left[nearest] -= 1
            measure_from(members, lists, query, nearest, size, unit)
            members.distances[nearest] = pile_spacing[lists.positions[members.edges[nearest]]]
        averages[query] = average
