"""Distances and graphs from elsewhere give the scores of the table that they came from."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import KNeighborsTransformer, LocalOutlierFactor, NearestNeighbors, kneighbors_graph
from tables import SHAPES, table
from test_neighborhood_methods import METHODS
from test_searcher import FROM_LISTS, NEEDING_MORE

import farflung
from farflung import NeighborGraph

X, Q = table("gaussian", 200, 4), table("gaussian", 15, 4, seed=1)


def matrix(rows, training):
    return np.array([naive.distances(row, training) for row in rows])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("count_self", [False, True])
def test_knn_and_the_top_n_of_every_shape(shape, count_self):
    rows, new = table(shape, 300, 3), table(shape, 9, 3, seed=1)
    given = np.minimum(matrix(rows, rows), 1e300)
    expected = naive.weights(rows, rows, 6, count_self=count_self)
    for distances in (given, farflung.neighbors(rows, 6).to_sparse()):
        model = farflung.KNN(6, metric="precomputed", count_self=count_self).fit(distances)
        assert_allclose(model.scores_, expected, rtol=1e-9)
        found = model.outlier_score(matrix(new, rows))
        assert_allclose(found, naive.weights(new, rows, 6, count_self=count_self), rtol=1e-9)
        top = farflung.top_outliers(distances, 9, 6, metric="precomputed", count_self=count_self)
        assert_array_equal(top.indices, np.argsort(-model.scores_, kind="stable")[:9])


@pytest.mark.parametrize(("name", "options"), METHODS)
@pytest.mark.parametrize("shape", ["gaussian", "copies"])
def test_every_method_on_all_distances(name, options, shape, tmp_path):
    rows, estimator = table(shape, 150, 4), getattr(farflung, name)
    new, direct = np.vstack([Q, rows[:5]]), estimator(5, **options).fit(rows)
    estimator(5, metric="precomputed", **options).fit(cdist(rows, rows)).save(tmp_path / "m")
    model = farflung.load(tmp_path / "m")
    assert_allclose(model.scores_, direct.scores_, rtol=1e-9)
    assert_allclose(model.outlier_score(cdist(new, rows)), direct.outlier_score(new), rtol=1e-9)
    assert model.explain(cdist(Q[:1], rows))[0].endswith(direct.explain(Q[:1])[0].rpartition(" | ")[2])


def test_a_diagonal_of_rounding_errors():
    unit = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
    model = farflung.LOF(metric="precomputed").fit(given := 1 - unit @ unit.T)
    assert given.min() < 0 < given.diagonal().max()
    assert_allclose(model.scores_, farflung.LOF(metric="cosine").fit(X).scores_, rtol=1e-4)
    assert_array_equal(model.outlier_score(given), model.scores_)


@pytest.mark.parametrize("name", ["KNN", "DBOutlier", "LOF", "INFLO", "DDPOS"])
@pytest.mark.parametrize("include_self", [False, True])
def test_a_sparse_graph(name, include_self, tmp_path):
    estimator, graph = getattr(farflung, name), kneighbors_graph(X, 9, mode="distance", include_self=include_self)
    estimator(8, metric="precomputed").fit(graph).save(tmp_path / "m")
    model, direct = farflung.load(tmp_path / "m"), estimator(8).fit(X)
    assert_allclose(model.scores_, direct.scores_, rtol=1e-9)
    new = KNeighborsTransformer(n_neighbors=8).fit(X).transform(Q)
    if name == "INFLO":
        with pytest.raises(farflung.InputError, match="count a new row as their neighbour needs distances"):
            model.predict(new)
    else:
        assert_allclose(model.outlier_score(new), direct.outlier_score(Q), rtol=1e-9)
        assert_array_equal(model.outlier_score(graph), model.scores_)


@pytest.mark.parametrize(("name", "options"), FROM_LISTS)
@pytest.mark.parametrize("with_self", [False, True])
def test_lists_with_or_without_the_rows_themselves(name, options, with_self):
    distances, indices = NearestNeighbors(n_neighbors=10 + with_self).fit(X).kneighbors(X if with_self else None)
    graph = NeighborGraph.from_arrays(indices, distances)
    assert graph.n_neighbors == 10
    assert_allclose(graph.scores(name, 7), farflung.neighbors(X, 7).scores(name), rtol=1e-9)


@pytest.mark.parametrize("name", ["lof", "inflo", "ddpos"])
@pytest.mark.parametrize("at", [0.0, 50.0])
def test_a_pile_in_the_lists_is_no_outlier(name, at):
    rows = np.vstack([X, np.full((40, 4), at), [[-9, 9, 9, 9]]])
    distances, indices = NearestNeighbors(n_neighbors=11).fit(rows).kneighbors(rows)
    scores = NeighborGraph.from_arrays(indices, distances).scores(name)
    assert np.isfinite(scores).all() and scores.argmax() == 240
    assert np.ptp(scores[200:240]) == 0 and scores[200] <= np.quantile(scores[:200], 0.5)
    assert_allclose(scores, farflung.neighbors(rows, 10).scores(name), rtol=0.15)


def test_faiss_lists():
    faiss = pytest.importorskip("faiss")
    rows, index = X.astype(np.float32), faiss.IndexFlatL2(4)
    index.add(rows)
    squares, indices = index.search(rows, 11)
    scores = NeighborGraph.from_arrays(indices, np.sqrt(squares)).scores("lof")
    assert_allclose(scores, farflung.LOF(10).fit(rows).scores_, rtol=1e-4)


@pytest.mark.parametrize(("name", "options"), [*NEEDING_MORE, ("ensemble", {})])
def test_a_method_that_needs_more_than_the_lists_says_so(name, options):
    distances, indices = NearestNeighbors(n_neighbors=5).fit(X).kneighbors()
    with pytest.raises(farflung.InputError, match=f"^{name} .*a neighbour graph does not hold"):
        NeighborGraph.from_arrays(indices, distances).scores(name, **options)


def test_lists_that_are_short_or_wrong():
    distances, indices = NearestNeighbors(n_neighbors=5).fit(X).kneighbors()

    def with_entry(value):
        changed = indices.copy()
        changed[7, 4] = value
        return NeighborGraph.from_arrays(changed, distances)

    with pytest.warns(farflung.FarflungWarning, match="row 7 .* only 4"):
        assert with_entry(-1).n_neighbors == 4
    for value, message in ((200, "row 7 .* lists row 200"), (indices[7, 0], "row 7 .* twice")):
        with pytest.raises(farflung.InputError, match=message):
            with_entry(value)
    with pytest.raises(farflung.InputError, match="come before"):
        NeighborGraph.from_arrays(distances, indices)


@pytest.mark.parametrize(
    ("estimator", "given", "message"),
    [
        (farflung.LOF, np.abs(X), "square"),
        (farflung.LOF, -cdist(X, X), "Negative"),
        (farflung.LOF, np.exp(-cdist(X, X)), "similarities"),
        (farflung.LOF, kneighbors_graph(X, 5, mode="distance"), "row 0 .* only 5 neighbours .* 20 are needed"),
        (farflung.SolvingSet, pairwise_distances(X), "needs the table itself"),
        (farflung.Ensemble, pairwise_distances(X), "needs the table itself"),
    ],
)
def test_what_given_distances_cannot_do_is_named(estimator, given, message):
    with pytest.raises(farflung.InputError, match=message):
        estimator(metric="precomputed").fit(given)


def test_scikit_learn_takes_our_graph():
    graph = farflung.neighbors(X, 10).to_sparse(ties=False, include_self=True)
    theirs = LocalOutlierFactor(10, metric="precomputed").fit(graph).negative_outlier_factor_
    assert_allclose(-theirs, farflung.LOF(10).fit(X).scores_, rtol=1e-8)
