"""Each kind of solving set meets its definition, by brute force."""

import re

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tables import table

import farflung

KINDS = ["plain", "robust", "minimal"]


def check_definition(X, kind, k, n, rule, **options):
    model = farflung.SolvingSet(k, n_outliers=n, kind=kind, **rule, **options).fit(X)
    exact = farflung.KNN(k, n_outliers=n, **rule).fit(X)
    assert_allclose(exact.scores_, naive.weights(X, X, k, **rule), rtol=1e-9)
    assert model.threshold_ == exact.threshold_
    assert_array_equal(model.outliers_, exact.outliers_)

    support = model.support_
    assert_array_equal(support, np.unique(support))
    assert np.isin(model.outliers_, support).all()
    against_set = naive.weights(X, X[support], k, **rule)
    assert_allclose(model.outlier_score(X), against_set, rtol=1e-9)

    must_pass = np.ones(len(X), bool)
    must_pass[support if kind == "plain" else model.outliers_] = False
    assert (model.predict(X)[must_pass] == 1).all()
    assert (model.predict(X)[model.outliers_] == -1).all()
    if kind == "minimal" and must_pass.any():
        for row in np.setdiff1d(support, model.outliers_):
            without = naive.weights(X[must_pass], X[support[support != row]], k, **rule)
            assert without.max() >= model.threshold_ * (1 - 1e-12)


@settings(max_examples=90)
@given(
    shape=st.sampled_from(["gaussian", "sorted", "heavy tails", "clusters", "copies", "grid", "one 1e30"]),
    kind=st.sampled_from(KINDS),
    rows=st.integers(10, 140),
    columns=st.sampled_from([2, 3, 20]),
    k=st.integers(1, 8),
    n=st.integers(1, 10),
    metric=st.sampled_from(["euclidean", "manhattan", "cosine", "canberra"]),
    aggregate=st.sampled_from(["sum", "kth"]),
    count_self=st.booleans(),
    batch_size=st.none() | st.integers(1, 300),
    greediness=st.sampled_from([0, 0.5, 1]),
)
def test_the_definition_holds(shape, kind, rows, columns, k, n, metric, aggregate, count_self, **options):
    rule = {"metric": metric, "aggregate": aggregate, "count_self": count_self}
    if metric == "cosine" and shape in ("clusters", "one 1e30"):
        shape = "gaussian"
    check_definition(table(shape, rows, columns, rows), kind, k, n, rule, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", ["gaussian", "copies"])
def test_the_definition_holds_when_most_rows_are_left_out(shape, kind):
    check_definition(table(shape, 500 if kind == "minimal" else 5000, 2), kind, 4, 3, {})


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_of_copies(kind):
    check_definition(np.ones((60, 2)), kind, 5, 1, {})
    check_definition(np.vstack([np.zeros((200, 1)), [[100]]]), kind, 5, 2, {})


def test_the_kinds_are_small_and_in_order():
    X = table("gaussian", 50_000, 2)
    plain, robust, minimal = (
        farflung.SolvingSet(20, n_outliers=20, kind=kind, max_extra_alarms=None).fit(X).support_ for kind in KINDS
    )
    assert np.isin(plain, robust).all()
    assert len(minimal) < len(robust) < 1500


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "columns", "n"), [(50_000, 2, 50), (20_000, 4, 200), (8000, 30, 80)])
def test_no_outlier_is_missed_and_the_extra_alarms_are_foreseen(kind, rows, columns, n):
    X, Q = table("gaussian", rows, columns), table("gaussian", 40_000, columns, seed=1)
    model = farflung.SolvingSet(n_outliers=n, kind=kind, max_extra_alarms=None).fit(X)
    by_set, by_table = model.predict(Q) == -1, farflung.KNN(n_outliers=n).fit(X).predict(Q) == -1
    assert by_set[by_table].all()
    measured = np.mean(by_set & ~by_table)
    assert abs(model.extra_alarm_rate_ - measured) <= 0.001 or 0.5 <= model.extra_alarm_rate_ / measured <= 2


@pytest.mark.filterwarnings("ignore:this table hardly compresses")
@pytest.mark.parametrize("count_self", [False, True])
@pytest.mark.parametrize("aggregate", ["sum", "mean", "median", "kth"])
@pytest.mark.parametrize(
    ("shape", "columns"), [("clusters", 3), ("copies", 2), ("grid", 5), ("tiny unit", 2), ("gaussian", 40)]
)
def test_a_set_of_many_rounds_labels_every_row_as_the_table_does(shape, columns, aggregate, count_self):
    X, rule = table(shape, 4000, columns), {"aggregate": aggregate, "count_self": count_self, "contamination": 0.03}
    one, three = (farflung.SolvingSet(10, max_extra_alarms=None, n_jobs=jobs, **rule).fit(X) for jobs in (1, 3))
    assert_array_equal(one.support_, three.support_)
    assert_array_equal(one.predict(X), farflung.KNN(10, **rule).fit_predict(X))


def test_a_budget_that_keeps_every_row_names_the_way_out():
    X = table("gaussian", 6000, 24)
    with pytest.warns(farflung.FarflungWarning, match='keeps 100%.*`max_extra_alarms="none"`') as caught:
        farflung.SolvingSet(max_extra_alarms=0.0001).fit(X)
    size, percent = re.search(r"about ([\d,]+) rows .* about ([\d.]+)% extra", str(caught[0].message)).groups()
    small = farflung.SolvingSet(max_extra_alarms="none").fit(X)
    assert_allclose(int(size.replace(",", "")), len(small.support_), rtol=0.15)
    assert_allclose(float(percent) / 100, small.extra_alarm_rate_, rtol=0.3)
