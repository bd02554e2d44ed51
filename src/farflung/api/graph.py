"""One neighbour search that serves every method and every smaller k."""

from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from farflung._util.arrays import Array
from farflung._util.checks import check_count, from_tensor, require_two_rows, warn
from farflung._util.errors import InputError, RowError
from farflung._util.sparse import as_rows
from farflung.methods import method_named
from farflung.methods.graph import Graph
from farflung.methods.knn import KNN
from farflung.search import MetricLike, row_lists


class NeighborGraph:
    """Every row's nearest neighbours, ties included. `farflung.neighbors` and `from_arrays` make one."""

    def __init__(self, graph: Graph, search: KNN) -> None:
        # The ensemble makes its own searches, and keeps its own default metric.
        self._metric: dict[str, Any] = (
            {} if search.metric == KNN.metric else {"metric": search.metric, "metric_params": search.metric_params}
        )
        if search.has_power:
            self._metric |= {"metric": "minkowski", "p": search.p}
        self._whole = self._latest = graph
        self.n_neighbors, self.n_rows = graph.k, graph.distinct.n_rows

    @staticmethod
    def from_arrays(indices: Any, distances: Any, *, n_jobs: int | None = None) -> NeighborGraph:
        """From another library's neighbour lists, as two N × k arrays. A row may list itself or not, and -1 is no row.

        The distances must be real ones: take the root of faiss's squares. The methods that need other distances than
        these say so.
        """
        matrix, k = _as_matrix(indices, distances)
        search = KNN(k, metric="precomputed", n_jobs=n_jobs)
        return NeighborGraph(Graph.of(search.index(as_rows(matrix, search.metric)), k), search)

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

    def to_sparse(self, n_neighbors: int | None = None, *, ties: bool = True, include_self: bool = False) -> csr_array:
        """An N × N matrix whose row i holds the distances to i's neighbours, nearest first, and 0 for its copies.

        With `ties=False` every row has exactly k of them. With `include_self`, a 0 for the row itself comes first:
        scikit-learn's `metric="precomputed"` drops each row's first entry, and so needs both.
        """
        graph = self._at(n_neighbors)
        offsets, rows, distances = row_lists(graph.distinct, graph.parts, None if ties else graph.k, of_training=True)
        if include_self:
            rows, distances = (
                np.insert(rows, offsets[:-1], np.arange(self.n_rows)),
                np.insert(distances, offsets[:-1], 0),
            )
            offsets = offsets + np.arange(len(offsets))
        return csr_array((distances, rows, offsets), shape=(self.n_rows, self.n_rows))


def _as_matrix(indices: Any, distances: Any) -> tuple[csr_array, int]:
    """The lists without the rows themselves, and how many neighbours a whole one has."""
    indices, distances = np.asarray(from_tensor(indices)), np.asarray(from_tensor(distances))
    if indices.ndim != 2 or indices.shape != distances.shape:
        raise InputError(f"`indices` and `distances` must both be N × k; got {indices.shape} and {distances.shape}")
    if indices.dtype.kind not in "iu" or distances.dtype.kind not in "fiu":
        raise InputError(f"`indices` must be whole numbers, and come before `distances`; got {indices.dtype} first")
    count, indices = len(indices), indices.astype(np.int64)
    require_two_rows(count)
    if (is_bad := (indices < -1) | (indices >= count)).any():
        raise RowError(int(is_bad.any(axis=1).argmax()), f"lists row {indices[is_bad][0]}, and there are {count}")
    ordered = np.sort(indices, axis=1)
    if (is_bad := (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any():
        raise RowError(int(is_bad.any(axis=1).argmax()), f"lists row {ordered[:, 1:][is_bad][0]} twice")
    kept = indices >= 0
    offsets = np.append(0, kept.sum(axis=1).cumsum())
    matrix = csr_array((distances[kept].astype(np.float64), indices[kept], offsets), shape=(count, count))
    is_self = indices == np.arange(count)[:, None]
    k = int((kept & ~is_self).sum(axis=1).min())
    if k < indices.shape[1] - is_self.any():
        row = int((kept & ~is_self).sum(axis=1).argmin())
        if not k:
            raise RowError(row, "lists no other row")
        warn(f"row {row} (counted from 0) lists only {k} other rows, so the graph has that many neighbours")
    return matrix, k


def neighbors(
    X: Any,
    n_neighbors: int = 20,
    *,
    metric: MetricLike = "euclidean",
    metric_params: dict[str, Any] | None = None,
    p: float | None = None,
    n_jobs: int | None = None,
    device: str | None = None,
) -> NeighborGraph:
    """Find every row's neighbours once, for use with any method at this or any smaller k."""
    search = KNN(n_neighbors, metric=metric, metric_params=metric_params, p=p, n_jobs=n_jobs, device=device)
    searcher = search.index(as_rows(X, metric, fewest_rows=2, flat_is_column=True))
    searcher.own_rows()
    return NeighborGraph(Graph.of(searcher, search.neighbors_for(len(searcher.rows))), search)
