"""Small inputs with known answers, one for each kind of fault that outlier tools are known for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tables import column

import farflung
from farflung.estimators import ESTIMATORS

every_method = pytest.mark.parametrize("method", ESTIMATORS.values())


def test_a_big_offset_cancels():
    X = np.zeros((40, 16))
    X[:, 0] = 1.7e9 + np.array([*range(39), 48])
    assert_array_equal(farflung.KNN(1).fit(X).scores_, [1] * 39 + [10])


def test_a_training_row_does_not_find_itself():
    X = column(0, 1, 2, 10)
    model = farflung.KNN(1).fit(X)
    assert_array_equal(model.scores_, [1, 1, 1, 8])
    assert_array_equal(model.outlier_score(X), [1, 1, 1, 8])


def test_a_tie_at_the_cut():
    X = column(*range(8), 50, -43)
    top = farflung.top_outliers(X, n_outliers=1, n_neighbors=1)
    assert (top.indices.tolist(), top.n_tied) == ([8], 1)
    assert_array_equal(farflung.KNN(1, n_outliers=1).fit(X).predict(X), [1] * 8 + [-1, -1])


@every_method
def test_nothing_stands_out(method):
    X = np.full((30, 2), 3.5)
    model = method().fit(X)
    assert np.isfinite(model.outlier_score(X)).all()
    assert (model.predict(X) == 1).all()
    assert (model.decision_function(X) >= 0).all()
    assert model.predict([[3.5, 9]]) == -1


@every_method
def test_a_constant_table(method):
    X = column(*[0] * 1000, 100)
    model = method().fit(X)
    assert model.outliers_.tolist() == [1000]
    assert model.outlier_score(X).argmax() == 1000
    assert_array_equal(model.predict(X), [1] * 1000 + [-1])


@every_method
def test_k_too_large(method):
    X = column(0, 1, 2, 100)
    with pytest.warns(farflung.FarflungWarning, match="n_neighbors"):
        scores = method().fit(X).outlier_score(X)
    assert scores[3] > scores[:3].max()


@every_method
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_cell(method, bad):
    with pytest.raises(ValueError, match="row 2, column 1"):
        method().fit([[0, 0], [1, 1], [2, bad]])


TRAINING = [(0, 0), (1, 0.1), (0.3, 1.2), (1.4, 1.1), (0.6, 0.5), (2.3, 0.2), (6, 5)]
NEW = [(0.8, 0.9), (4, 0)]
SCORES = [
    ("KNN", {}, [3.022944, 2.647706, 3.103045, 3.181569, 2.108288, 4.302900, 18.941830], [1.662764, 7.536509]),
]


@pytest.mark.parametrize(("name", "options", "training", "new"), SCORES)
def test_one_table_for_every_method(name, options, training, new):
    model = getattr(farflung, name)(3, **options).fit(TRAINING)
    assert_allclose(model.scores_, training, atol=1e-6)
    assert_allclose(model.outlier_score(NEW), new, atol=1e-6)
