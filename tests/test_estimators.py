"""The estimators behave as scikit-learn expects, and refuse bad input clearly."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from tables import table

import farflung
from farflung.api.estimators import ESTIMATORS

X = table("gaussian", 100, 3)


@pytest.mark.filterwarnings("ignore::farflung.FarflungWarning")
@parametrize_with_checks([farflung.TableEncoder(), *(estimator() for estimator in ESTIMATORS.values())])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline():
    scaled = StandardScaler().fit_transform(X)
    assert_array_equal(
        make_pipeline(StandardScaler(), farflung.KNN()).fit_predict(X), farflung.KNN().fit_predict(scaled)
    )


def test_a_solving_set_keeps_only_the_set():
    big = table("gaussian", 50_000, 2)
    assert len(pickle.dumps(farflung.SolvingSet(n_outliers=10).fit(big))) < big.nbytes / 20


def test_frame_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = farflung.KNN().fit(frame)
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    assert_array_equal(model.outlier_score(frame[["c", "a", "b"]]), model.scores_)
    with pytest.raises(ValueError, match="column 'b'"):
        model.predict(frame.rename(columns={"b": "x"}))


def with_cell(value, dtype=float):
    spoiled = X.astype(dtype)
    spoiled[7, 2] = value
    return spoiled


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.empty((0, 3)), "is empty"),
        ([], "is empty"),
        (X[:1], "only one row"),
        (with_cell(np.nan), "row 7, column 2 .* is NaN"),
        (with_cell(-np.inf, np.float32), "row 7, column 2 .* is -inf"),
        (with_cell(1e305), "row 7, column 2 .* beyond"),
        (with_cell("ten", object), "row 7, column 2 .* not a number"),
        (np.ma.masked_equal(with_cell(5), 5), "row 7, column 2"),
        (pd.DataFrame(with_cell(np.nan), columns=["a", "b", "c"]), "row 7, column 'c'"),
        (sparse.csr_array(with_cell(np.nan)), "row 7, column 2 .* is NaN"),
        ([[1, 2], [3]], "same length"),
        (np.zeros((4, 4, 4)), "shape"),
    ],
)
def test_bad_tables(bad, message):
    for job in (farflung.top_outliers, farflung.KNN().fit, farflung.SolvingSet().fit):
        with pytest.raises(farflung.InputError, match=message):
            job(bad)


@pytest.mark.parametrize(
    "setting",
    [
        {"n_neighbors": 0},
        {"n_neighbors": 2.5},
        {"n_outliers": 0},
        {"contamination": 0},
        {"contamination": 1.5},
        {"metric": "nearness"},
        {"metric": lambda a, b: [1.0]},
        {"metric": lambda a, b: -np.ones((len(a), len(b)))},
        {"aggregate": "mode"},
        {"kind": "tiny"},
        {"greediness": 2},
        {"batch_size": 0},
        {"n_jobs": 0},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(farflung.InputError, match=next(iter(setting))):
        farflung.SolvingSet(**setting).fit(X)


def test_the_wrong_width():
    with pytest.raises(farflung.InputError, match=r"has 2 features.* expecting 3"):
        farflung.KNN().fit(X).predict(X[:, :2])


def test_a_zero_row_under_cosine():
    zeroed = X * (np.arange(len(X)) != 12)[:, None]
    for job in (farflung.KNN(metric="cosine").fit, farflung.KNN(metric="cosine").fit(X).predict):
        with pytest.raises(farflung.InputError, match=r"row 12 .* all zeros"):
            job(zeroed)


def test_too_large_a_k_or_n_is_lowered():
    with pytest.warns(farflung.FarflungWarning, match="`n_neighbors=500` .* using 99"):
        assert farflung.KNN(500).fit(X).n_neighbors_ == 99
    with pytest.warns(farflung.FarflungWarning, match="`n_outliers=500` .* using 100"):
        assert len(farflung.top_outliers(X, 500).indices) == 100
