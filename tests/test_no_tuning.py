"""The ensemble, the automatic cut, p-values and the budget for extra alarms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tables import table

import farflung


@pytest.mark.parametrize("columns", [2, 8])
def test_the_ensemble_finds_a_hidden_group_and_a_local_outlier(columns):
    random = np.random.default_rng(columns)
    loose, dense = random.normal(size=(6000, columns)), random.normal(2.5, 0.02, (3949, columns))
    group, local = random.normal(-5, 0.01, (50, columns)), np.full((1, columns), 2.8)
    X = np.vstack([group, local, loose, dense])
    model = farflung.Ensemble().fit(X)
    assert set(range(51)) <= set(model.outliers_)
    assert not set(range(50)) & set(farflung.KNN().fit(X).outliers_)


def test_the_ensemble_depends_on_its_seed_alone():
    X = table("copies", 9000, 4)
    order = np.random.default_rng(0).permutation(len(X))
    model = farflung.Ensemble().fit(X)
    assert_array_equal(model.outlier_score(X), model.scores_)
    assert_array_equal(farflung.Ensemble(n_jobs=1).fit(X[order]).scores_, model.scores_[order])
    assert_allclose(farflung.Ensemble().fit(X * [1, 1e6, 1e-6, 3] + 7).scores_, model.scores_, rtol=1e-6)
    assert (farflung.Ensemble(random_state=1).fit(X).scores_ != model.scores_).any()


def test_the_ensemble_takes_the_metric_of_a_graph():
    X = table("gaussian", 500, 5)
    expected = farflung.Ensemble(metric="cosine").fit(X).scores_
    assert_array_equal(farflung.neighbors(X, metric="cosine").scores("ensemble"), expected)


@pytest.mark.parametrize("method", [farflung.KNN, farflung.Ensemble])
@pytest.mark.parametrize("rows", [1000, 8000])
@pytest.mark.parametrize("columns", [2, 8, 64])
@pytest.mark.parametrize("shape", ["gaussian", "uniform", "two clusters"])
def test_the_automatic_cut(method, rows, columns, shape):
    random = np.random.default_rng(rows + columns)
    X = random.uniform(-1.7, 1.7, (rows, columns)) if shape == "uniform" else random.normal(size=(rows, columns))
    if shape == "two clusters":
        X[: rows // 3] = X[: rows // 3] / 2 + 5
    assert len(method(contamination="auto").fit(X).outliers_) <= rows / 1000

    directions = random.normal(size=(10, columns))
    X[-10:] = -np.abs(directions) / np.linalg.norm(directions, axis=1, keepdims=True) * (10 + 2 * columns**0.5)
    found = set(method(contamination="auto").fit(X).outliers_)
    assert set(range(rows - 10, rows)) <= found and len(found) <= 10 + rows / 1000


@pytest.mark.parametrize(("rows", "far"), [(15, 2), (40, 4), (100, 10)])
def test_gross_outliers_do_not_hide_each_other_in_a_small_table(rows, far):
    X = np.vstack([100 * np.eye(10)[:far], table("gaussian", rows - far, 10)])
    assert set(farflung.KNN(5, contamination="auto").fit(X).outliers_) == set(range(far))


def test_a_solving_set_takes_the_automatic_cut():
    X = np.vstack([table("gaussian", 3000, 3), [[20, 0, 0]]])
    exact, small = (method(contamination="auto").fit(X) for method in (farflung.KNN, farflung.SolvingSet))
    assert (small.threshold_, small.outliers_.tolist()) == (exact.threshold_, [3000])
    assert (farflung.SolvingSet(contamination="auto").fit(X[:-1]).predict(X[:-1]) == 1).all()


def test_detect_says_how_many_stand_out(run, tmp_path):
    X = table("gaussian", 2000, 3)
    np.save(tmp_path / "clean.npy", X)
    np.save(tmp_path / "odd.npy", np.vstack([X, 30 * np.eye(3)]))
    assert "No gap sets these rows apart" in run("detect", "clean.npy").err
    assert "3 of the 20 listed rows really stand out" in run("detect", "odd.npy").err


@pytest.mark.parametrize("method", [farflung.KNN, farflung.LOF, farflung.Ensemble])
def test_p_values_of_fresh_rows_are_uniform(method):
    model, fresh = method().fit(table("gaussian", 8000, 5)), table("gaussian", 20_000, 5, seed=1)
    p_values = model.p_value(fresh)
    assert_allclose([np.mean(p_values <= level) for level in (0.01, 0.1, 0.5)], [0.01, 0.1, 0.5], rtol=0.3)
    assert p_values[0] == (1 + np.sum(model.scores_ >= model.outlier_score(fresh[:1]))) / 8001


def test_a_solving_set_says_where_its_p_value_is_a_bound():
    X = table("gaussian", 8000, 2)
    exact, small = farflung.KNN().fit(X), farflung.SolvingSet().fit(X)
    p_values, is_bound = small.p_value(X, return_is_bound=True)
    assert_array_equal(is_bound, exact.predict(X) == 1)
    assert (p_values[is_bound] == 1).all()
    scores = small.outlier_score(X)
    assert_allclose(p_values[~is_bound], [(1 + np.sum(scores >= score)) / 8001 for score in scores[~is_bound]])


@pytest.mark.filterwarnings("ignore:this table hardly compresses")
@pytest.mark.parametrize(("columns", "budget"), [(4, "auto"), (30, "auto"), (30, 0.01)])
def test_extra_alarms_stay_within_the_budget(columns, budget):
    X, fresh = table("gaussian", 12_000, columns), table("gaussian", 40_000, columns, seed=1)
    exact, model = farflung.KNN().fit(X), farflung.SolvingSet(max_extra_alarms=budget).fit(X)
    assert np.mean(model.predict(fresh) < exact.predict(fresh)) <= 1.5 * (0.0025 if budget == "auto" else budget)
    assert_array_equal(model.predict(X), exact.predict(X))


def test_a_table_that_hardly_compresses_is_pointed_out():
    with pytest.warns(farflung.FarflungWarning, match="hardly compresses"):
        farflung.SolvingSet(max_extra_alarms=1e-5).fit(table("gaussian", 3000, 20))
