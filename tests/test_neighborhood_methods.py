"""The neighbourhood methods equal their naive twins, and stay sane around piles of copies."""

import tracemalloc

import naive
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import LocalOutlierFactor
from tables import column, table

import farflung

METHODS = [
    *((name, {}) for name in ("KNN", "DBOutlier", "LOF", "INFLO", "LDOF", "COF", "RDOS", "DDPOS")),
    ("DDPOS", {"scope": "all"}),
]
every_method = pytest.mark.parametrize(("name", "options"), METHODS)


def without_piles(X, k):
    """At most k - 1 of each row."""
    _, group = np.unique(X, axis=0, return_inverse=True)
    return X[[np.count_nonzero(group[:i] == group[i]) < max(1, k - 1) for i in range(len(X))]]


def check(X, Q, k, metric, methods=METHODS):
    twin = naive.Neighborhoods(X, k, metric)
    graph = farflung.neighbors(X, min(2 * k, len(X) - 1), metric=metric)
    order = np.random.default_rng(0).permutation(len(X))
    for name, options in methods:
        if name == "LDOF" and k < 2:
            continue
        model = getattr(farflung, name)(k, metric=metric, **options).fit(X)
        assert_allclose(model.scores_, twin.scores(name, X, **options), rtol=1e-9, err_msg=name)
        assert_allclose(model.outlier_score(Q), twin.scores(name, Q, **options), rtol=1e-9, err_msg=name)
        assert_array_equal(model.outlier_score(X), model.scores_, err_msg=name)
        assert_array_equal(graph.scores(name, k, **options), model.scores_, err_msg=name)
        assert_array_equal(model.outlier_score(Q[:1]), model.outlier_score(Q)[:1], err_msg=name)
        assert_array_equal(model.fit(X[order]).scores_, graph.scores(name, k, **options)[order], err_msg=name)


@settings(max_examples=120)
@given(
    shape=st.sampled_from(["gaussian", "heavy tails", "offset", "tiny unit", "huge unit", "copies", "one 1e30"]),
    metric=st.sampled_from(["euclidean", "manhattan", "chebyshev", "cosine", "canberra"]),
    rows=st.integers(30, 150),
    columns=st.sampled_from([2, 3, 9, 20]),
    k=st.integers(1, 12),
)
def test_on_any_table(shape, metric, rows, columns, k):
    assume(not (metric == "cosine" and shape in ("offset", "one 1e30")))
    X = without_piles(table(shape, rows, columns, rows), k)
    assume(len(X) > k + 1)
    # Which of two links that tie only in exact arithmetic comes first is up to rounding.
    rounded_ties = metric == "canberra" or shape in ("offset", "one 1e30")
    methods = [method for method in METHODS if method[0] != "COF" or not rounded_ties]
    check(X, table(shape, 8, columns, seed=1), k, metric, methods)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "sqeuclidean"])
@pytest.mark.parametrize(("columns", "k"), [(2, 4), (4, 3), (4, 9), (18, 5)])
def test_on_grids_full_of_ties_and_copies(metric, columns, k):
    random = np.random.default_rng(k)
    side = {2: 12, 4: 4, 18: 2}[columns]
    X = without_piles(random.integers(side, size=(130, columns)).astype(float), k)
    check(X, random.integers(-1, side + 1, (15, columns)).astype(float), k, metric)


def test_on_a_table_of_many_leaves():
    check(table("clusters", 1200, 3), table("clusters", 50, 3, seed=1), 6, "euclidean")


def test_a_given_bandwidth():
    X = table("gaussian", 80, 2)
    for name in ("RDOS", "DDPOS"):
        model = getattr(farflung, name)(5, bandwidth=0.3).fit(X)
        assert model.bandwidth_ == 0.3
        assert_allclose(model.scores_, naive.Neighborhoods(X, 5, bandwidth=0.3).scores(name, X), rtol=1e-9)


def test_lof_equals_scikit_learn_without_ties():
    X, Q = table("gaussian", 6000, 5), table("gaussian", 300, 5, seed=1)
    ours, theirs = farflung.LOF().fit(X), LocalOutlierFactor(novelty=True).fit(X)
    assert_allclose(ours.scores_, -theirs.negative_outlier_factor_, rtol=1e-8)
    assert_allclose(ours.score_samples(Q), theirs.score_samples(Q), rtol=1e-8)


@every_method
@pytest.mark.parametrize("copies", [10, 11, 500])
@pytest.mark.parametrize("pile_at", [(0, 0), (3, 0), (20, 20)])
def test_piles(name, options, copies, pile_at):
    beside = np.add(pile_at, [[1e-7, 0], [0, 0.01]])
    X = np.vstack([table("gaussian", 300, 2), beside, np.tile(pile_at, (copies, 1)), [[-60, 5]]])
    model = getattr(farflung, name)(10, n_outliers=3, **options).fit(X)
    assert np.isfinite(model.scores_).all()
    assert len(set(model.scores_[302:-1])) == 1
    assert_array_equal(model.outlier_score(X), model.scores_)
    if copies > 10:
        assert model.predict([pile_at]) == 1
        assert model.scores_[-1] > model.scores_[300:302].max()


@every_method
def test_parallel_rows_pile_up_under_cosine(name, options):
    X = np.vstack([np.outer(np.arange(1, 31), [1, 2, 3]), table("gaussian", 50, 3)])
    model = getattr(farflung, name)(5, metric="cosine", **options).fit(X)
    assert np.isfinite(model.scores_).all() and model.scores_.max() < 1000
    assert (model.predict([[1, 2, 3], [0.5, 1, 1.5]]) == 1).all()


def test_a_radius_decides_who_is_an_outlier():
    model = farflung.DBOutlier(2, radius=2).fit(column(0, 1, 2, 4, 9))
    assert model.outliers_.tolist() == [4, 3]
    assert_array_equal(model.predict(column(3, 6)), [1, -1])


@pytest.mark.parametrize("shape", ["gaussian", "copies", "grid"])
def test_the_sparse_matrix(shape):
    X = table(shape, 120, 3)
    graph = farflung.neighbors(X, 9)
    whole, cut = graph.to_sparse(4), graph.to_sparse(4, ties=False)
    for i, row in enumerate(X):
        lengths = naive.distances(row, X)
        lengths[i] = np.inf
        entries = slice(*whole.indptr[i : i + 2])
        assert sorted(whole.indices[entries]) == np.flatnonzero(lengths <= np.sort(lengths)[3] * naive.TIE).tolist()
        assert_allclose(whole.data[entries], lengths[whole.indices[entries]])
        assert_allclose(cut.data[4 * i : 4 * i + 4], np.sort(lengths)[:4])


def test_a_graph_refuses_what_it_cannot_answer():
    graph = farflung.neighbors(table("gaussian", 50, 2), 5)
    for arguments, options, message in [
        (("lof", 6), {}, "more than the 5"),
        (("ldof", 1), {}, "2 or more"),
        (("lof",), {"scope": "all"}, "`scope` is not an option"),
        (("solving-set",), {}, "fit it on the table"),
    ]:
        with pytest.raises(farflung.InputError, match=message):
            graph.scores(*arguments, **options)


def test_massive_ties_are_refused_with_their_size():
    X = np.random.default_rng(0).integers(2, size=(200_000, 40))
    with pytest.raises(farflung.TooLargeError, match=r"would need [\d,.]+ GB"):
        farflung.LOF(metric="chebyshev").fit(X)


def test_rdos_does_not_store_the_sets_around_hubs():
    X = table("gaussian", 4000, 100)
    farflung.RDOS().fit(X[:50])
    tracemalloc.start()
    farflung.RDOS(n_jobs=1).fit(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * len(X) ** 2
