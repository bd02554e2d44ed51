"""A small job does without the search kernels, and no score shows it."""

import contextlib
import math
import os
from types import SimpleNamespace

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reports import payments
from tables import FAST_METRICS, SHAPES, table
from test_compiling import python

import farflung
from farflung.methods import METHODS, method_named
from farflung.model.model import Model
from farflung.search import FromTable, KnnScore, Neighborhoods, build_index, metric_for, route, use_kernels
from farflung.search.queries import SearchSpec
from farflung.search.uncompiled import UncompiledSearcher

TOO_WILD = ["tiny unit", "huge unit", "every scale", "one 1e299"]


@contextlib.contextmanager
def fresh_process(patience=1e9):
    """As if nothing had been searched yet, and the kernels took so many seconds to get."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"_spent": 0.0, "_LOADING_SECONDS": patience, "_COMPILING_SECONDS": patience}.items():
            patch.setattr(route, name, value)
        yield


def index(X, metric="euclidean", threads=2):
    return build_index(X, metric_for(metric, None, X), threads)


def by_row(searcher, parts):
    """Each edge's query, row, distance and copies, in an order that no searcher has a part in."""
    lists = Neighborhoods.joined(parts)
    edges = np.array([lists.per_edge(lists.queries), searcher.distinct.first[lists.positions], *lists[3:]])
    return edges[:, np.lexsort(edges)]


def answers(searcher, Q, k):
    distinct, own = searcher.distinct, searcher.all_positions()
    return [
        distinct.by_row(searcher.knn_scores(own, KnnScore(k))),
        distinct.by_row(searcher.without_copies().knn_scores(own, KnnScore(3, kth=True))),
        searcher.knn_scores(FromTable(Q), KnnScore(k, kth=True)),
        searcher.knn_scores(FromTable(Q), KnnScore(k, count_self=True)),
        by_row(searcher, searcher.nearest(FromTable(Q), k)),
    ]


def assert_all_equal(these, those):
    for this, that in zip(these, those, strict=True):
        assert_array_equal(this, that)


def test_the_other_tests_search_with_the_tree():
    assert type(index(table("gaussian", 30, 2))).__name__ == "TreeSearcher"


@pytest.mark.parametrize("metric", FAST_METRICS)
@pytest.mark.parametrize("shape", SHAPES)
def test_both_routes_give_the_same_bits(shape, metric):
    for rows, columns, k in ((420, 3, 7), (70, 8, 60), (230, 37, 20)):
        X = table(shape, rows, columns)
        Q = np.vstack([table(shape, 30, columns, seed=1), X[:10], 3 * X[:5]])
        with fresh_process():
            searcher = index(X, metric)
            found = answers(searcher, Q, k)
            assert route.kernels_pay() == (shape in TOO_WILD)
        assert_all_equal(found, answers(index(X, metric), Q, k))


@pytest.mark.parametrize("metric", FAST_METRICS)
@pytest.mark.parametrize("shape", ["gaussian", "copies", "grid", "half offset"])
def test_the_uncompiled_route_agrees_with_the_naive_twin(shape, metric):
    X = table(shape, 250, 4)
    with fresh_process():
        scores = Model.fit(method_named("knn")(n_neighbors=6, metric=metric), X).learned.scores
        assert not route.kernels_pay()
    assert_allclose(scores, naive.weights(X, X, 6, metric=metric), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("shape", ["grid", "decimal grid"])
def test_both_routes_list_tied_neighbours_alike(shape):
    def listed():
        graph = farflung.neighbors(X, 5)
        return [graph.to_sparse(ties=ties).indices for ties in (True, False)]

    X = table(shape, 900, 3)
    with fresh_process():
        found = listed()
    assert_all_equal(found, listed())


@pytest.mark.parametrize("metric", FAST_METRICS)
@pytest.mark.parametrize(("shape", "columns"), [("grid", 3), ("grid", 9), ("decimal grid", 2)])
def test_both_routes_choose_among_tied_neighbours_alike(shape, columns, metric):
    def chosen():
        detector = farflung.KNN(7, metric=metric).fit(X)
        return [detector.kneighbors()[1], detector.kneighbors(X[:200] + 1)[1], detector.explain(X[:30] + 1)]

    X = table(shape, 900, columns)
    with fresh_process():
        found = chosen()
    assert_all_equal(found, chosen())


@pytest.mark.parametrize("detector", [farflung.SolvingSet(5), farflung.Ensemble(5, rescale=False)])
def test_both_routes_keep_the_same_rows(detector):
    X = table("gaussian", 700, 2)
    X[::2, 0] = 1e30  # which swamps the other column in a projection
    with fresh_process():
        scores = detector.fit(X).outlier_score(X)
    assert_array_equal(scores, detector.fit(X).outlier_score(X))


def test_a_negative_zero_is_a_copy_of_zero():
    with fresh_process():
        assert index(np.array([[0.0, 1], [-0.0, 1], [2, 1]])).distinct.counts.tolist() == [2, 1]


@pytest.mark.parametrize("shape", ["gaussian", "copies", "decimal grid", "float32"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in METHODS if name != "solving-set"),
        ("ddpos", {"scope": "all"}),
        ("knn", {"aggregate": "median", "novelty": True}),
        ("cof", {"metric": "cosine"}),
    ],
)
def test_every_method_scores_alike_before_and_after_the_kernels_are_loaded(name, options, shape):
    X, method = table(shape, 300, 2), method_named(name)(n_neighbors=6, **options)
    Q = np.vstack([table(shape, 20, 2, seed=1), X[:10]])
    with fresh_process():
        model = Model.fit(method, X)
        assert isinstance(model.index, UncompiledSearcher)
        found = [model.learned.scores, model.learned.outliers, model.scores(Q)]
    usual = Model.fit(method, X)
    assert_all_equal(found, [usual.learned.scores, usual.learned.outliers, usual.scores(Q)])
    assert_array_equal(model.scores(Q), usual.scores(Q))
    assert_array_equal(method.learn(model.index).scores, usual.learned.scores)


def test_a_search_that_outlasts_its_estimate_is_finished_by_the_tree(monkeypatch):
    X, nearest = table("copies", 2000, 3), UncompiledSearcher._nearest
    calls = []

    def slowly(*arguments):
        calls.append(use_kernels())
        return nearest(*arguments)

    monkeypatch.setattr(UncompiledSearcher, "_nearest", slowly)
    for ask in (
        lambda searcher: searcher.knn_scores(FromTable(X), KnnScore(5)),
        lambda searcher: by_row(searcher, searcher.nearest(FromTable(X), 5)),
    ):
        with fresh_process():
            found = ask(index(X, threads=1))
        assert_array_equal(found, ask(index(X)))
    assert len(calls) == 2


def test_wild_and_empty_queries_are_left_to_the_tree():
    X, Q = table("gaussian", 200, 3), table("every scale", 200, 3)
    with fresh_process():
        scores = index(X).knn_scores(FromTable(Q), KnnScore(4))
    assert_array_equal(scores, index(X).knn_scores(FromTable(Q), KnnScore(4)))
    Q = np.vstack([X, np.zeros(3)])
    with fresh_process(), pytest.raises(farflung.InputError, match=r"row 200 .* all zeros"):
        index(X, "cosine").knn_scores(FromTable(Q), KnnScore(4))


def test_a_large_job_and_a_process_that_keeps_asking_use_the_kernels():
    with fresh_process(0.05):
        searcher = index(X := table("gaussian", 300, 3))
        while not route.kernels_pay():
            searcher.knn_scores(FromTable(X[:1]), KnnScore(4))
        searcher.knn_scores(FromTable(X[:1]), KnnScore(4))
        assert route._spent == math.inf
    with fresh_process(0.05):
        assert not isinstance(index(table("gaussian", 20_000, 3)), UncompiledSearcher)


def test_a_search_counts_its_wait_once_however_many_threads_share_it(monkeypatch):
    X, nearest, clock = table("gaussian", 1000, 3), UncompiledSearcher._nearest, [0.0]

    def side_by_side(*arguments):
        clock[0] = 5.0
        return nearest(*arguments)

    monkeypatch.setattr(UncompiledSearcher, "_nearest", side_by_side)
    monkeypatch.setattr(route, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    with fresh_process(8):
        index(X, threads=4).search(FromTable(X), SearchSpec(4, skip_copy=True))
        assert route._spent == 5


def test_middling_jobs_add_up_across_runs_and_small_ones_do_not(tmp_path):
    code = "from farflung.search.route import starts_without_kernels as s; print(s(3), all(map(s, [0.05] * 200)))"
    assert [python(code, tmp_path) for _ in range(3)] == ["True True\n", "True True\n", "False True\n"]


def test_small_arrays_need_no_numba(tmp_path):
    code = f"""
import sys, numpy as np, farflung
X = np.random.default_rng(0).normal(size=(1000, 5))
farflung.top_outliers(X), farflung.detect(X, scale="robust")
for detector in (farflung.KNN(), farflung.LOF(), farflung.Ensemble()):
    detector.fit(X).save({str(tmp_path / "model")!r})
    farflung.load({str(tmp_path / "model")!r}).predict(X[:5])
print("numba" in sys.modules)
"""
    assert python(code, tmp_path / "cache") == "False\n"


def test_a_first_run_compiles_no_search_and_says_what_later_runs_say(run, tmp_path):
    payments().write_csv(tmp_path / "data.csv")
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPROFILEIMPORTTIME": "1"}
    first = run("detect", "data.csv", env=env)
    assert run("fit", "data.csv", "-o", "model", env=env).status == 0
    later = run("predict", "model", "data.csv", env=env)
    assert {file.name.split(".")[1] for file in (tmp_path / "cache").glob("*/*")} == {"encoding"}
    assert not any(word in later.err for word in ("Compiling", " scipy.sparse", " sklearn", " pandas"))
    assert [float(row["score"]) for row in first.rows] == farflung.detect(tmp_path / "data.csv")["score"].to_list()
    scores = farflung.fit(tmp_path / "data.csv").outlier_score(payments())
    assert [float(row["score"]) for row in later.rows] == scores.tolist()
