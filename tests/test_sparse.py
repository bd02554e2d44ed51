"""Sparse matrices give the scores of their dense twins, and stay sparse."""

import pickle
import tracemalloc

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder
from tables import SHAPES, table
from test_exactness import check
from test_neighborhood_methods import METHODS, without_piles

import farflung
from farflung.api.estimators import ESTIMATORS

METRICS = ["euclidean", "manhattan", "cosine"]


def thinned(shape, rows, columns, seed=0):
    """Some columns are common and most are rare, as words are. No row is empty, and copies stay copies."""
    X = table(shape, rows, columns, seed)
    distinct, group = np.unique(X, axis=0, return_inverse=True)
    random = np.random.default_rng(seed)
    kept = random.random(distinct.shape) < 1 / (1 + np.arange(columns))
    kept[:, 0] &= random.random(len(kept)) < 0.5
    kept[np.arange(len(kept)), random.integers(columns, size=len(kept))] = True
    return X * kept[group]


def documents(rows, width=1_000_000, words=12, seed=0):
    random = np.random.default_rng(seed)
    columns = (width ** random.random(rows * words)).astype(np.int64) - 1
    places = np.repeat(np.arange(rows), words), columns
    return sparse.csr_array((np.log(2 + columns) * random.random(len(columns)), places), shape=(rows, width))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("rows", "columns"), [(1500, 3), (1200, 60)])
def test_every_shape_and_metric(shape, metric, rows, columns):
    check(thinned(shape, rows, columns), thinned(shape, 20, columns, 1), 7, 25, sparse.csr_array, metric=metric)


@settings(max_examples=120)
@given(
    shape=st.sampled_from(list(SHAPES)),
    metric=st.sampled_from(METRICS),
    columns=st.sampled_from([1, 2, 9, 33, 130]),
    rows=st.integers(2, 700),
    k=st.integers(1, 12) | st.integers(1, 500),
    n=st.integers(1, 60),
    aggregate=st.sampled_from(["sum", "mean", "median", "kth"]),
    count_self=st.booleans(),
    is_positive=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_table_and_settings(shape, columns, rows, k, n, is_positive, seed, **options):
    X, Q = thinned(shape, rows, columns, seed), thinned(shape, 5, columns, seed + 1)
    check(np.abs(X) if is_positive else X, Q, min(k, rows - 1), min(n, rows), sparse.csr_array, **options)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("name", "options"), METHODS)
@pytest.mark.parametrize("shape", ["gaussian", "copies"])
def test_every_method_equals_its_twin(shape, name, options, metric):
    X, Q = without_piles(thinned(shape, 90, 12) + np.eye(12)[0] / 3, 5), table("gaussian", 6, 12, seed=1)
    X[:, 1] += np.sin(X.sum(axis=1))  # so that no rows are parallel
    twin, model = naive.Neighborhoods(X, 5, metric), getattr(farflung, name)(5, metric=metric, **options)
    assert_allclose(model.fit(sparse.csr_array(X)).scores_, twin.scores(name, X, **options), rtol=1e-9)
    assert_allclose(model.outlier_score(sparse.csr_array(Q)), twin.scores(name, Q, **options), rtol=1e-9)
    assert_array_equal(model.outlier_score(Q), model.outlier_score(sparse.coo_matrix(Q)))
    assert_array_equal(model.outlier_score(sparse.csc_array(X)), model.scores_)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize(("name", "options"), METHODS)
def test_one_hot_rows_with_ties_and_piles_score_as_dense_ones(name, options, metric):
    levels = np.random.default_rng(0).geometric(0.55, (400, 4))
    X, model = OneHotEncoder().fit_transform(levels), getattr(farflung, name)(6, metric=metric, **options)
    dense = model.fit(X.toarray()).scores_
    assert_allclose(model.outlier_score(X), dense, rtol=1e-9)
    assert_allclose(model.fit(X).scores_, dense, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::farflung.FarflungWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS.values())
def test_a_million_columns_and_an_empty_document(estimator, tmp_path):
    X, Q = (sparse.vstack([documents(rows, seed=rows), sparse.csr_array((1, 10**6))]).tocsr() for rows in (500, 9))
    estimator(5, metric="cosine").fit(X[:50])
    tracemalloc.start()
    model = estimator(5, metric="cosine", n_outliers=5).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    scores = model.outlier_score(Q)
    assert np.isfinite(scores).all()
    model.save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 200_000
    for copy in (farflung.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.outlier_score(Q), scores)
    assert "column_" in model.explain(Q[:1])[0] and "nearest: training row" in model.explain(Q[-1:])[0]


def test_an_empty_document_is_1_from_all_but_its_copies():
    X = sparse.csr_array(np.array([[1, 2, 0], [0, 0, 0], [2, 1, 0], [0, 0, 0], [1, 1, 1]]))
    assert farflung.KNN(3, metric="cosine").fit(X).scores_[[1, 3]].tolist() == [2, 2]
    assert farflung.top_outliers(X[[0, 1, 2, 4]], 1, 2, metric="cosine").indices.tolist() == [1]


@pytest.mark.parametrize("metric", METRICS)
def test_the_widest_matrix_equals_its_used_columns(metric):
    X = documents(320, width=2**31 - 1)
    used, columns = np.unique(X.indices, return_inverse=True)
    dense = sparse.csr_array((X.data, columns, X.indptr), shape=(320, len(used))).toarray()
    scores = farflung.KNN(4, metric=metric).fit(X[:300]).outlier_score(X[290:])
    assert_allclose(scores, naive.weights(dense[290:], dense[:300], 4, metric=metric), rtol=1e-9)


@pytest.mark.parametrize("kind", ["robust", "minimal"])
@pytest.mark.parametrize("metric", METRICS)
def test_a_solving_set(kind, metric):
    X = thinned("gaussian", 700, 4)
    options = {"kind": kind, "metric": metric, "n_outliers": 8, "max_extra_alarms": None}
    model = farflung.SolvingSet(4, **options).fit(sparse.csr_array(X))
    assert len(model.support_) < len(X) / 2
    assert_array_equal(model.predict(sparse.csr_array(X)) < 0, naive.flags(naive.weights(X, X, 4, metric=metric), 8))


def test_threads_row_order_and_spelling_change_nothing():
    X, order = documents(1500, width=3000), np.random.default_rng(0).permutation(1500)
    scores = farflung.COF(5, metric="cosine", n_jobs=1).fit(X).scores_
    assert_array_equal(farflung.COF(5, metric="cosine", n_jobs=3).fit(X[order]).scores_, scores[order])
    halves = X.tocoo()
    places = np.append(np.tile(halves.row, 2), 0), np.append(np.tile(halves.col, 2), 2999)
    spelled = sparse.coo_array((np.append(np.tile(halves.data / 2, 2), 0), places), shape=X.shape)
    assert_array_equal(farflung.COF(5, metric="cosine").fit(spelled).scores_, scores)


def test_what_sparse_rows_cannot_do_is_named():
    X = documents(30, width=50)
    for metric in ("chebyshev", "mahalanobis", "haversine", lambda a, b: 0):
        with pytest.raises(farflung.InputError, match="for a sparse matrix, `metric` must be"):
            farflung.KNN(metric=metric).fit(X)
    with pytest.raises(farflung.InputError, match="cannot go through a plan"):
        farflung.detect(X)
    with pytest.raises(farflung.InputError, match="neither sparse"):
        farflung.KNN().fit(X).partial_fit(X.toarray())
    X.indices[3] = 50
    with pytest.raises(farflung.InputError, match="malformed"):
        farflung.KNN().fit(X)
