"""RDOS. Tang and He, "A Local Density-Based Approach for Outlier Detection", Neurocomputing 241, 2017.

The kernel's constant factor cancels and is left out. The bandwidth has a default that follows the data's unit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.graph import Graph
from farflung.methods.local.base import DensityMethod, kernel_density
from farflung.search import Neighborhoods, kernel, measure_edges, unsigned
from farflung.search.kernels.bit_sets import BitSets, Union, add_position, add_set, drain, empty_union


@dataclass(kw_only=True)
class RDOS(DensityMethod):
    """The relative density-based outlier score: a kernel density over neighbours, reverse and shared neighbours."""

    name = "rdos"

    def _score(self, graph: Graph) -> Array:
        searcher = graph.searcher_for(self.name)
        bandwidth, counts = self._bandwidth(graph), graph.distinct.counts
        own, width = graph.queries, searcher.rows.shape[1]
        has_copy = np.empty(graph.size, bool)

        def density_of(queries: Array, offsets: Array, positions: Array) -> Array:
            table = searcher.rows_of(own, queries)
            lists = Neighborhoods(queries, offsets, positions, *measure_edges(searcher, table, offsets, positions))
            has_copy[queries] = np.add.reduceat(counts.take(positions) - lists.copies, offsets[:-1])
            return kernel_density(lists, bandwidth)

        density = _over_extended_neighborhoods(graph, width, density_of)
        known = graph.share("density", density)

        def mean_density(queries: Array, offsets: Array, positions: Array) -> Array:
            sums, sizes = Neighborhoods(queries, offsets, positions, known, counts.take(positions)).sums_at(known)
            return (sums - has_copy[queries] * density[queries]) / (sizes - has_copy[queries])

        return _over_extended_neighborhoods(graph, width, mean_density) / density


def _over_extended_neighborhoods(graph: Graph, width: int, job: Callable[[Array, Array, Array], Array]) -> Array:
    """Around hubs these sets are huge, so they are listed a few at a time, used and dropped."""
    incoming, reverse, positions = graph.training.incoming, graph.reverse, len(graph.distinct)
    edges_at_once = min(16, 1 + width // 48) << 16

    def run(part: Neighborhoods) -> Array:
        values, done = np.empty(len(part.queries)), 0
        union, listed = empty_union(positions), np.empty(positions + edges_at_once + 1, np.int32)
        while done < len(values):
            offsets = np.zeros(min(len(values) - done, edges_at_once) + 1, np.int64)
            count = _extend(part, done, reverse, incoming, union, offsets, listed)
            some = slice(done, done + count)
            values[some] = job(part.queries[some], offsets[: count + 1], listed[: offsets[count]])
            done += count
        return values

    return graph.each(run)


@kernel
def _extend(
    lists: Neighborhoods,
    start: int,
    reverse: Neighborhoods,
    incoming: BitSets,
    union: Union,
    offsets: Array,
    listed: Array,
) -> int:
    """List the sets of the queries from `start` on, and return how many fitted."""
    end, count = unsigned(0), 0
    while count < len(offsets) - 1 and end + len(incoming.starts) < len(listed):
        query, size = start + count, unsigned(0)
        for neighbor in lists.positions[lists.offsets[query] : lists.offsets[query + 1]]:
            size = add_set(union, add_position(union, size, neighbor), incoming, unsigned(neighbor))
        number = lists.queries[query]
        for position in reverse.positions[reverse.offsets[number] : reverse.offsets[number + 1]]:
            size = add_position(union, size, position)
        count += 1
        offsets[count] = end = drain(union, size, listed, end)
    return count
