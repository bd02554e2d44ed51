"""KNN scores and the top n equal a brute force."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from tables import FAST_METRICS, SHAPES, table

import farflung
from farflung.methods.knn import KNN


def assert_close(found, expected, metric):
    # Directions are known to about 1e-16, and a cosine distance is half the square of their difference.
    slack = 1e-14 * np.sqrt(expected) + 1e-29 if metric == "cosine" else 0
    assert (np.abs(found - expected) <= 1e-9 * expected + slack).all()


def check(X, Q, k, n, form=np.asarray, **options):
    metric = options.get("metric")
    model = farflung.KNN(k, n_outliers=n, **options).fit(form(X))
    some = np.union1d(np.arange(0, len(X), 1 + len(X) // 150), model.outliers_[:20])
    assert_close(model.scores_[some], naive.weights(X[some], X, k, **options), metric)
    assert_close(model.outlier_score(form(Q)), naive.weights(Q, X, k, **options), metric)
    assert_array_equal(model.outlier_score(form(X)), model.scores_)
    assert_array_equal(model.predict(form(X)) == -1, naive.flags(model.scores_, n))

    top = farflung.top_outliers(form(X), n, k, **options)
    assert_array_equal(top.indices, np.argsort(-model.scores_, kind="stable")[:n])
    assert_array_equal(top.scores, model.scores_[top.indices])
    assert top.threshold == model.threshold_
    assert top.n_tied == np.count_nonzero(model.scores_ >= top.threshold) - n


@pytest.mark.parametrize("metric", FAST_METRICS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("rows", "columns"), [(6000, 3), (1500, 11), (2500, 21)])
def test_every_shape_and_metric(shape, metric, rows, columns):
    check(table(shape, rows, columns), table(shape, 20, columns, seed=1), 7, 25, metric=metric)


@settings(max_examples=200)
@given(
    shape=st.sampled_from(list(SHAPES)),
    metric=st.sampled_from(FAST_METRICS),
    columns=st.sampled_from([1, 2, 5, 8, 9, 16, 17, 33, 64, 130]),
    rows=st.integers(2, 900),
    k=st.integers(1, 12) | st.integers(1, 500),
    n=st.integers(1, 60),
    aggregate=st.sampled_from(["sum", "mean", "median", "kth"]),
    count_self=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_table_and_settings(shape, columns, rows, k, n, seed, **options):
    X, Q = table(shape, rows, columns, seed), table(shape, 5, columns, seed + 1)
    check(X, Q, min(k, rows - 1), min(n, rows), **options)


@pytest.mark.parametrize("metric", FAST_METRICS)
@pytest.mark.parametrize("shape", ["gaussian", "offset", "huge unit", "one 1e30"])
def test_a_thousand_columns(shape, metric):
    check(table(shape, 140, 1000), table(shape, 5, 1000, seed=1), 5, 5, metric=metric)


@pytest.mark.parametrize("metric", ["canberra", "braycurtis", "sqeuclidean", "correlation", "hamming"])
@pytest.mark.parametrize("shape", ["gaussian", "copies", "decimal grid"])
def test_other_scipy_metrics(shape, metric):
    check(table(shape, 1500, 6), table(shape, 20, 6, seed=1), 6, 10, metric=metric)


@pytest.mark.parametrize("metric", FAST_METRICS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("columns", "k", "aggregate"), [(2, 5, "sum"), (3, 70, "kth"), (14, 70, "sum")])
def test_rows_that_a_quick_look_clears_are_truly_below_the_cut(shape, metric, columns, k, aggregate):
    X, method = table(shape, 1000, columns), KNN(k, metric=metric, aggregate=aggregate)
    searcher, sample = method.index(X), method.index(X[::4].copy())
    scores = naive.weights(X, X[::4], k, metric=metric, aggregate=aggregate, count_self=True)
    shares = []
    for cut in [*np.quantile(scores, [0.1, 0.5, 1.0], method="lower") * (1 - 1e-9), 3 * scores.max()]:
        cleared = searcher.distinct.by_row(searcher.surely_below(sample, method.knn_score(k), cut))
        assert (scores[cleared] < cut).all()
        shares.append(cleared.mean())
    # Under cosine with a large k, all scores are so alike that no bound lies below the highest.
    assert shape != "gaussian" or shares[3 if metric == "cosine" and k == 70 else 2] > 0.3


def test_a_metric_function_gets_blocks_of_rows():
    X = table("copies", 700, 3)
    model = farflung.KNN(5, metric=lambda a, b: cdist(a, b, "cityblock")).fit(X)
    assert_allclose(model.scores_, naive.weights(X, X, 5, metric="manhattan"), rtol=1e-9)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_metrics_estimated_from_data_use_the_training_table(metric):
    X, Q = table("heavy tails", 400, 3), table("gaussian", 9, 3, seed=1)
    fixed = {"V": X.var(axis=0, ddof=1)} if metric == "seuclidean" else {"VI": np.linalg.inv(np.cov(X.T))}
    expected = np.sort(cdist(Q, X, metric, **fixed))[:, :4].sum(axis=1)
    assert_allclose(farflung.KNN(4, metric=metric).fit(X).outlier_score(Q), expected, rtol=1e-9)


def test_parallel_rows_are_neighbours_under_cosine_but_copies_are_not():
    model = farflung.KNN(1, metric="cosine").fit([[1, 2, 3], [3, 0, 0], [0, 0, 1]])
    assert model.outlier_score([[3, 6, 9]]) == 0
    assert model.outlier_score([[1, 2, 3]]) > 0


def test_every_kind_of_array_gives_the_same_scores(tmp_path):
    X = np.random.default_rng(0).integers(-50, 50, (300, 4))
    expected = naive.weights(X, X, 5)
    np.save(tmp_path / "x.npy", X.astype(np.float32))
    frozen = X.astype(float)
    frozen.flags.writeable = False
    forms = [
        *(X.astype(dtype) for dtype in (np.int8, np.int64, np.float16, np.float32, ">f8", object)),
        *(frozen, np.asfortranarray(frozen), np.repeat(frozen, 2, axis=1)[:, ::2], X.tolist()),
        *(np.load(tmp_path / "x.npy", mmap_mode="r"), pd.DataFrame(X), pd.DataFrame(X, dtype="Int64"), pl.DataFrame(X)),
    ]
    for form in forms:
        assert_allclose(farflung.KNN(5).fit(form).outlier_score(form), expected, rtol=1e-9)


def test_changing_the_array_after_fit_leaves_the_model_alone():
    X, Q = table("gaussian", 300, 3), table("gaussian", 9, 3, seed=1)
    model = farflung.KNN().fit(X)
    expected = naive.weights(Q, X, 20)
    X[:] = 0
    assert_allclose(model.outlier_score(Q), expected, rtol=1e-9)


def results(n_jobs):
    X = table("copies", 40_000, 4)
    solving = farflung.SolvingSet(10, n_outliers=30, n_jobs=n_jobs).fit(X)
    top = farflung.top_outliers(X, 50, n_jobs=n_jobs)
    return np.concatenate([farflung.KNN(n_jobs=n_jobs).fit(X).scores_, top.indices, top.scores, solving.support_])


def test_the_number_of_threads_changes_nothing():
    for n_jobs in (2, 7, -1):
        assert_array_equal(results(n_jobs), results(1))


def test_several_threads_at_once():
    X = table("gaussian", 5000, 5)
    shared = farflung.KNN().fit(X)
    with ThreadPoolExecutor(6) as pool:
        for found in pool.map(results, [2] * 6):
            assert_array_equal(found, results(1))
        for found in pool.map(shared.outlier_score, [X] * 12):
            assert_array_equal(found, shared.scores_)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork():
    expected = results(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(results, [2]).get(120), expected)


def test_row_order_and_batches_change_nothing():
    X = table("decimal grid", 9000, 3)
    order = np.random.default_rng(0).permutation(len(X))
    model = farflung.KNN().fit(X)
    assert_array_equal(farflung.KNN().fit(X[order]).scores_, model.scores_[order])
    assert_array_equal([model.outlier_score(X[i : i + 1])[0] for i in range(50)], model.scores_[:50])


@pytest.mark.parametrize("columns", [2, 64])
def test_one_percent_of_fresh_rows_is_flagged(columns):
    model = farflung.KNN(contamination=0.01).fit(table("gaussian", 10_000, columns))
    assert 0.007 < np.mean(model.predict(table("gaussian", 20_000, columns, seed=1)) == -1) < 0.014
