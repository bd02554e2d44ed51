"""`partial_fit` equals a fresh fit on the window, and waits for the next use."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import farflung
from farflung.api.estimators import ESTIMATORS
from farflung.model.model import Model

random = np.random.default_rng(0)
X = random.normal(size=(700, 3))
FRAME = pd.DataFrame(X, columns=list("abc"), index=pd.Index([f"r{row}" for row in range(700)], name="key")).assign(
    town=random.choice(["Bern", "Oslo", None], 700),
    day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.where(X[:, 0] > 1, np.nan, np.arange(700)), "D"),
)
WINDOWED = [estimator for name, estimator in ESTIMATORS.items() if name not in ("solving-set", "ensemble")]


def assert_same(found, expected, new):
    assert found.threshold_ == expected.threshold_
    assert {name for name in vars(found) if name.endswith("_")} == {name for name in vars(expected) if name[-1] == "_"}
    for name in ("scores_", "outliers_", "offset_", "n_neighbors_", "n_features_in_"):
        assert_array_equal(getattr(found, name), getattr(expected, name))
    assert_array_equal(found.decision_function(new), expected.decision_function(new))
    assert found.explain(new) == expected.explain(new)


@pytest.mark.parametrize("estimator", WINDOWED)
@pytest.mark.parametrize("window", [None, 150])
def test_equals_a_fresh_fit(estimator, window):
    model = estimator(window=window).fit(X[:200])
    assert_same(model, estimator().fit(X[:200][-(window or 0) :]), X[:5])
    for start, stop in ((200, 201), (201, 201), (201, 260), (260, 700)):
        assert_same(model.partial_fit(X[start:stop]), estimator().fit(X[:stop][-(window or 0) :]), X[:5] + 1)
    assert_same(model.fit(X[:100]).partial_fit(X[100:120]), estimator().fit(X[:120]), X[:5])
    assert len(estimator(window=window).fit_predict(X)) == len(X)


def test_rows_one_at_a_time_are_fitted_once_and_held_in_bounds(monkeypatch):
    fits, trained, row = [], Model.trained, np.empty((1, 3))
    monkeypatch.setattr(Model, "trained", lambda *arguments: fits.append(1) or trained(*arguments))
    model = farflung.LOF(window=300)
    for values in np.tile(X, (4, 1)):
        row[:] = values  # the caller's array is used again
        model.partial_fit(row)
        assert sum(map(len, model._buffer._pieces)) <= 600
    assert not fits
    scores = pickle.loads(pickle.dumps(model)).scores_
    assert model.predict(X[:3]).shape == (3,) and model.threshold_ and len(fits) == 2
    monkeypatch.undo()
    assert_array_equal(scores, farflung.LOF().fit(X[-300:]).scores_)


def test_with_a_plan():
    model = farflung.KNN(scale="learned", window=400).fit(FRAME[:100])
    for row in range(100, 380):
        model.partial_fit(FRAME[row : row + 1])
    model = pickle.loads(pickle.dumps(model)).partial_fit(FRAME[380:450].iloc[:, ::-1].rename(columns=str.upper))
    expected = farflung.KNN(scale="learned").fit(FRAME[50:450])
    assert str(model.plan_) == str(expected.plan_)
    assert_same(model, expected, FRAME[600:610])
    with pytest.raises(farflung.InputError, match="differ in the column 'b'"):
        model.partial_fit(FRAME.drop(columns="b"))


def test_bad_rows_are_refused_at_once_and_change_nothing():
    model = farflung.KNN().partial_fit(X[:100])
    for bad, message in ((X[:, :2], "has 2 features"), (X * np.nan, "NaN")):
        with pytest.raises(farflung.InputError, match=message):
            model.partial_fit(bad)
    assert_same(model, farflung.KNN().fit(X[:100]), X[:5])
    for window in (1, 2.5, "9"):
        with pytest.raises(farflung.InputError, match="`window`"):
            farflung.KNN(window=window).partial_fit(X)
    assert clone(model.set_params(window=9)).window == 9 and not hasattr(model, "support_")


def test_where_the_rows_are_not_at_hand(tmp_path):
    assert not hasattr(farflung.SolvingSet(), "partial_fit") and not hasattr(farflung.Ensemble(), "partial_fit")
    with pytest.raises(farflung.InputError, match="only as coordinates"):
        farflung.fit(FRAME, scale="robust").partial_fit(FRAME)
    farflung.LOF().fit(X[:100]).save(tmp_path / "m")
    assert_same(farflung.load(tmp_path / "m").partial_fit(X[100:]), farflung.LOF().fit(X), X[:5])


def test_threads_add_and_score_at_once():
    model = farflung.KNN(5).fit(X[:100])

    def work(start):
        model.partial_fit(X[start : start + 10])
        return len(model.predict(X[:2])) == 2 and len(model.scores_) > 100

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(100, 700, 10)))
    np.testing.assert_allclose(np.sort(model.scores_), np.sort(farflung.KNN(5).fit(X).scores_))
