"""The ensemble against its naive twin, and what it promises of any table."""

import naive
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tables import SHAPES, table

import farflung

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*is too many for")


def check(X, Q, k=20, metric="manhattan", rescale=True, seed=0):
    model = farflung.Ensemble(k, metric=metric, rescale=rescale, random_state=seed).fit(X)
    is_rescaled = rescale and metric not in ("cosine", "canberra")
    expected, sample = naive.ensemble(np.vstack([X, Q]), X, model.n_neighbors_, metric, is_rescaled, seed)
    assert_allclose(np.append(model.scores_, model.outlier_score(Q)), expected, rtol=1e-8)
    assert sorted(X[model.support_].tolist()) == sorted(sample.tolist())


@pytest.mark.parametrize("shape", ["gaussian", "heavy tails", "clusters", "one 1e30", "copies", "float32"])
@pytest.mark.parametrize("rows", [2, 3, 12, 200, 700])
def test_scores_are_the_naive_ones(shape, rows):
    check(table(shape, max(rows, 12 * (shape == "copies")), 3), table(shape, 20, 3, seed=1))


@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "chebyshev", "cosine", "canberra"])
@pytest.mark.parametrize(("k", "rescale", "seed"), [(1, True, 1), (50, False, 2)])
def test_every_option_counts_as_defined(metric, k, rescale, seed):
    check(table("gaussian", 300, 4) * [1, 2, 3, 4], table("gaussian", 20, 4, seed=1), k, metric, rescale, seed)


def test_a_large_table_is_sampled_and_a_local_outlier_lifted_as_defined():
    X = table("gaussian", 4500, 2)
    X[:1500] = X[:1500] / 50 + 2.5
    check(X, [[2.8, 2.8], [0, 0]])


def test_tied_neighbours_all_count():
    check(table("grid", 1200, 3), table("grid", 20, 3, seed=1) + 1, rescale=False)


@settings(max_examples=60)
@given(st.sampled_from(sorted(SHAPES)), st.integers(2, 5000), st.integers(1, 6), st.booleans(), st.integers(0, 99))
def test_a_score_depends_on_neither_the_order_of_the_rows_nor_the_batch(shape, rows, columns, rescale, seed):
    X, order = table(shape, rows, columns, seed), np.random.default_rng(seed).permutation(rows)
    model, shuffled = (farflung.Ensemble(rescale=rescale).fit(some) for some in (X, X[order]))
    assert np.isfinite(model.scores_).all()
    assert len(model.support_) == min(rows, 4096)
    assert_array_equal(shuffled.scores_, model.scores_[order])
    assert_array_equal(model.outlier_score(X[order[:7]]), model.scores_[order[:7]])


@pytest.mark.parametrize("unit", [1e-150, -3, 1e150])
def test_no_unit_matters(unit):
    X = table("heavy tails", 500, 3)  # in a larger table, a change of sign draws other samples
    assert_allclose(farflung.Ensemble().fit(X * [1, unit, 1]).scores_, farflung.Ensemble().fit(X).scores_, rtol=1e-8)


def test_a_wild_cell_stands_out_and_does_not_flatten_its_column():
    X = table("gaussian", 3000, 16)
    X[:2, 0] = 1e12, 40
    assert farflung.Ensemble(contamination="auto").fit(X).outliers_.tolist() == [0, 1]


def test_a_change_in_a_constant_column_is_flagged():
    X = np.column_stack([table("gaussian", 500, 2), np.full(500, 7.0)])
    assert farflung.Ensemble().fit(X).predict([[0, 0, 7], [0, 0, 70]]).tolist() == [1, -1]


@pytest.mark.parametrize("odd", [0, 3])
def test_among_copies_only_the_other_rows_stand_out(odd):
    X = np.vstack([table("gaussian", odd, 2), np.ones((2000, 2))])
    assert sorted(farflung.Ensemble(contamination="auto").fit(X).outliers_) == list(range(odd))


@pytest.mark.parametrize(("rows", "far"), [(15, 2), (40, 4), (100, 10)])
def test_gross_outliers_do_not_hide_each_other_in_a_small_table(rows, far):
    tables = (np.vstack([100 * np.eye(10)[:far], table("gaussian", rows - far, 10, seed)]) for seed in range(40))
    found = [set(farflung.Ensemble(contamination="auto").fit(X).outliers_) for X in tables]
    assert sum(some != set(range(far)) for some in found) <= 2


@pytest.mark.parametrize(("centre", "gap"), [(1, 0.3), (0.5, 0.2), (0, 0.2)])
def test_a_row_beside_a_dense_cluster_within_a_looser_one_is_mostly_flagged(centre, gap):
    """Loose rows that happen to lie beside the cluster compete with it."""
    found = 0
    for seed in range(10):
        X = table("gaussian", 10_000, 8, seed)
        X[:4000] = X[:4000] / 50 + centre
        X[0] = centre + gap
        found += 0 in farflung.Ensemble().fit(X).outliers_
    assert found >= 7


@pytest.mark.parametrize("columns", [2, 8])
def test_nothing_stands_out_in_noise(columns):
    model = farflung.Ensemble(contamination="auto").fit(table("gaussian", 100_000, columns))
    assert len(model.outliers_) == 0
    assert np.mean(model.scores_ > 1) < 0.01


@pytest.mark.parametrize("scale", ["robust", "learned"])
def test_a_group_of_look_alikes_is_found_and_explained_by_ordinary_rows(scale):
    X = table("gaussian", 3000, 3)
    X[:90] = X[:90] / 100 + [0, 9, 0]
    frame = pl.DataFrame(X, schema=["a", "b", "c"])
    found = farflung.detect(frame, 90, method="ensemble", scale=scale)
    model = farflung.fit(frame, "ensemble", scale=scale)
    assert (found["b"] > 8).all()
    assert all(why.startswith("b ") for why in [*found["why"], *model.explain(frame[:90])])
    labelled = frame.with_columns(odd=pl.col("b") > 8)
    assert farflung.evaluate(labelled, "odd", ["ensemble"], [20], scale=scale).table["roc_auc"].to_list() == [1]
