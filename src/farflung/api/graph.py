"""One neighbour search that serves every method and every smaller k."""

from typing import TYPE_CHECKING, Any

import numpy as np

from farflung._util.arrays import Array, ranges, require_memory
from farflung._util.checks import as_numbers, check_count
from farflung._util.errors import InputError
from farflung.methods import method_named
from farflung.methods.graph import Graph
from farflung.methods.knn import KNN
from farflung.search import MetricLike, Neighborhoods

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class NeighborGraph:
    """Every row's nearest neighbours, ties included. `farflung.neighbors` makes one."""

    def __init__(self, graph: Graph, search: KNN) -> None:
        # The ensemble makes its own searches, and keeps its own default metric.
        self._metric: dict[str, Any] = (
            {} if search.metric == KNN.metric else {"metric": search.metric, "metric_params": search.metric_params}
        )
        self._whole = self._latest = graph
        self.n_neighbors, self.n_rows = graph.k, graph.distinct.n_rows

    def __repr__(self) -> str:
        return f"NeighborGraph(n_rows={self.n_rows}, n_neighbors={self.n_neighbors})"

    def _at(self, k: int | None) -> Graph:
        k = self.n_neighbors if k is None else k
        check_count("n_neighbors", k)
        if k > self.n_neighbors:
            raise InputError(f"`n_neighbors={k}` is more than the {self.n_neighbors} that this graph was searched for")
        graph = self._latest
        if graph.k != k:
            graph = self._latest = self._whole.narrowed(int(k))
        return graph

    def scores(self, method: str = "knn", n_neighbors: int | None = None, **options: Any) -> Array:
        """Each row's score by a method, such as "lof". The options are the estimator's, such as `scope="all"`."""
        kind = method_named(method)
        if foreign := options.keys() - kind.own_options():
            raise InputError(f"`{min(foreign)}` is not an option of {kind.name} on a graph")
        graph = self._at(n_neighbors)
        return graph.distinct.by_row(kind(graph.k, **self._metric, **options).score_graph(graph))

    def to_sparse(self, n_neighbors: int | None = None, *, ties: bool = True) -> "csr_array":
        """An N × N matrix whose row i holds the distances to i's neighbours, nearest first, and 0 for its copies.

        With `ties=False` every row has exactly k entries, as scikit-learn's `metric="precomputed"` expects.
        """
        from scipy.sparse import csr_array

        graph = self._at(n_neighbors)
        distinct, lists = graph.distinct, Neighborhoods.joined(graph.parts)
        list_of = np.argsort(lists.queries)[distinct.position]
        lengths = lists.sizes()[list_of] if ties else np.full(self.n_rows, graph.k)
        require_memory(60.0 * lengths.sum(), f"A matrix of {lengths.sum():,} entries", "Pass `ties=False`.")

        # Number the neighbours of all lists, copy by copy, then find the edge and the copy for each entry.
        ends = lists.copies.cumsum()
        starts = np.append(0, ends)[lists.offsets[list_of]]
        entries = ranges(starts, starts + lengths)
        edges = np.searchsorted(ends, entries, "right")
        grouped, owners = np.argsort(distinct.position, kind="stable"), np.repeat(np.arange(self.n_rows), lengths)
        targets, group_starts = lists.positions[edges], distinct.counts.cumsum() - distinct.counts
        slots = group_starts[targets] + entries - (ends - lists.copies)[edges]
        slots += (targets == distinct.position[owners]) & (grouped[slots] >= owners)  # not the row itself
        offsets = np.append(0, lengths.cumsum())
        return csr_array((lists.distances[edges], grouped[slots], offsets), shape=(self.n_rows, self.n_rows))


def neighbors(
    X: Any,
    n_neighbors: int = 20,
    *,
    metric: MetricLike = "euclidean",
    metric_params: dict[str, Any] | None = None,
    n_jobs: int | None = None,
) -> NeighborGraph:
    """Find every row's neighbours once, for use with any method at this or any smaller k."""
    search = KNN(n_neighbors, metric=metric, metric_params=metric_params, n_jobs=n_jobs)
    searcher = search.index(as_numbers(X, fewest_rows=2, flat_is_column=True))
    searcher.own_rows()
    return NeighborGraph(Graph.of(searcher, search.neighbors_for(len(searcher.rows))), search)
