"""RDOS. Tang and He, "A Local Density-Based Approach for Outlier Detection", Neurocomputing 241, 2017.

The kernel's constant factor cancels and is left out. The bandwidth has a default that follows the data's unit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from farflung.arrays import Array
from farflung.methods.graph import Graph
from farflung.methods.graph_method import DensityMethod, kernel_density
from farflung.search import Neighborhoods, inline, kernel, unsigned


@dataclass(kw_only=True)
class RDOS(DensityMethod):
    """The relative density-based outlier score: a kernel density over neighbours, reverse and shared neighbours."""

    name = "rdos"

    def _score(self, graph: Graph) -> Array:
        bandwidth, index = self._bandwidth(graph), graph.index
        has_copy = np.empty(graph.size, bool)

        def density_of(queries: Array, offsets: Array, positions: Array) -> Array:
            lists = Neighborhoods(
                queries, offsets, positions, *index.measure(graph.rows_of(queries), offsets, positions)
            )
            has_copy[queries] = np.add.reduceat(index.counts.take(positions) - lists.copies, offsets[:-1])
            return kernel_density(lists, bandwidth)

        density = _over_extended_neighborhoods(graph, density_of)
        known = graph.share("density", density)

        def mean_density(queries: Array, offsets: Array, positions: Array) -> Array:
            sums, sizes = Neighborhoods(queries, offsets, positions, known, index.counts.take(positions)).sums_at(known)
            return (sums - has_copy[queries] * density[queries]) / (sizes - has_copy[queries])

        return _over_extended_neighborhoods(graph, mean_density) / density


def _over_extended_neighborhoods(graph: Graph, job: Callable[[Array, Array, Array], Array]) -> Array:
    """Around hubs these sets are huge, so they are listed a few at a time, used and dropped."""
    incoming, reverse, positions = graph.training.incoming, graph.reverse, len(graph.index)
    edges_at_once = min(16, 1 + graph.index.rows.shape[1] // 48) << 16

    def run(part: Neighborhoods) -> Array:
        values, done = np.empty(len(part.queries)), 0
        seen, listed = np.zeros(positions, np.uint32), np.empty(positions + edges_at_once + 1, np.int32)
        while done < len(values):
            offsets = np.zeros(min(len(values) - done, edges_at_once) + 1, np.int64)
            count = _extend(part, done, reverse, *incoming, seen, offsets, listed)
            some = slice(done, done + count)
            values[some] = job(part.queries[some], offsets[: count + 1], listed[: offsets[count]])
            done += count
        return values

    return graph.each(run)


@inline
def _add_unseen(positions: Array, start: int, stop: int, seen: Array, stamp: int, listed: Array, end: int) -> int:
    for slot in range(unsigned(start), unsigned(stop)):
        position = unsigned(positions[slot])
        listed[end] = position
        end += unsigned(seen[position] != stamp)
        seen[position] = stamp
    return end


@kernel
def _extend(
    lists: Neighborhoods,
    start: int,
    reverse: Neighborhoods,
    starts: Array,
    incoming: Array,
    seen: Array,
    offsets: Array,
    listed: Array,
) -> int:
    """List the sets of the queries from `start` on, and return how many fitted."""
    end, count = unsigned(0), 0
    while count < len(offsets) - 1 and end + len(seen) < len(listed):
        query, stamp = start + count, start + count + 1
        first, last, number = lists.offsets[query], lists.offsets[query + 1], lists.queries[query]
        end = _add_unseen(lists.positions, first, last, seen, stamp, listed, end)
        end = _add_unseen(
            reverse.positions, reverse.offsets[number], reverse.offsets[number + 1], seen, stamp, listed, end
        )
        for neighbor in lists.positions[first:last]:
            end = _add_unseen(incoming, starts[neighbor], starts[neighbor + 1], seen, stamp, listed, end)
        count += 1
        offsets[count] = end
    return count
