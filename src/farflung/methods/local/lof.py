"""LOF. Breunig, Kriegel, Ng and Sander, "LOF: Identifying Density-Based Local Outliers", SIGMOD 2000.

As in the paper, a neighbourhood holds all tied rows. The paper assumes that there are no piles of copies.
"""

from dataclasses import dataclass

import numpy as np

from farflung._util.arrays import Array
from farflung.methods.graph import Graph
from farflung.methods.local.base import GraphMethod
from farflung.search import inline, unsigned
from farflung.search.neighborhoods import add_exactly
from farflung.search.route import light_kernel


@dataclass(kw_only=True)
class LOF(GraphMethod):
    """The local outlier factor: how much denser a row's neighbours lie than the row itself. About 1 is usual."""

    name = "lof"

    def _score(self, graph: Graph) -> Array:
        scores, density = np.empty(graph.size), np.empty(graph.size)
        graph.run(_sparsities, graph.training_reach, scores, density)
        graph.run(_factors, graph.share("density", density), scores)
        return scores


@inline
def _mean(start: int, stop: int, positions: Array, copies: Array, values: Array, floors: Array) -> float:
    """Of a value for each position, which is raised to its edge's floor if there are any."""
    high = low = 0.0
    size = 0
    for edge in range(unsigned(start), unsigned(stop)):
        value = values[unsigned(positions[edge])]
        high, low = add_exactly(high, low, copies[edge] * (max(value, floors[edge]) if len(floors) else value))
        size += copies[edge]
    return (high + low if high < np.inf else high) / size


@light_kernel
def _sparsities(
    queries: Array,
    offsets: Array,
    positions: Array,
    distances: Array,
    copies: Array,
    reach: Array,
    sparsity: Array,
    density: Array,
) -> None:
    for number in range(len(queries)):
        mean = _mean(offsets[number], offsets[number + 1], positions, copies, reach, distances)
        sparsity[queries[number]] = mean
        density[queries[number]] = 1 / mean if mean else np.inf


@light_kernel
def _factors(
    queries: Array,
    offsets: Array,
    positions: Array,
    distances: Array,
    copies: Array,
    density: Array,
    scores: Array,
) -> None:
    """`scores` start as the sparsities."""
    for number in range(len(queries)):
        mean = _mean(offsets[number], offsets[number + 1], positions, copies, density, distances[:0])
        is_on_pile = distances[offsets[number + 1] - 1] == 0
        scores[queries[number]] = 1.0 if is_on_pile else scores[queries[number]] * mean
