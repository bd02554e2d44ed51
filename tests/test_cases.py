"""Small inputs with known answers, one for each kind of fault that outlier tools are known for."""

import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tables import column

import farflung
from farflung.api.estimators import ESTIMATORS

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


@pytest.mark.parametrize("unit", [1, 1e-12, 1e150])
def test_the_unit_does_not_matter(unit):
    scores = farflung.LOF(2).fit(column(0, 1, 3, 7, 30) * unit).scores_
    assert_allclose(scores, [0.916667, 1.2, 0.916667, 1.833333, 7.5], atol=1e-6)


@pytest.mark.parametrize("values", list(itertools.permutations([0, 2, 4, 4.5])))
def test_a_tie_among_neighbours(values):
    assert_allclose(farflung.LOF(1).fit(column(*values)).scores_, [2.5 if value == 2 else 1 for value in values])


def test_copies():
    scores = farflung.LOF(2).fit(column(0, 0, 0, 0.1, 5, 6, 7, 50)).scores_
    assert np.isfinite(scores).all()
    assert (scores.argmax(), scores.max()) == (7, pytest.approx(25.375))


def test_the_chain_of_cof():
    scores = farflung.COF(3).fit(column(0, 1, -1.5, 2.1, 10)).scores_
    assert_allclose(scores, [0.952607, 0.952607, 1.128713, 0.971429, 3.995050], atol=1e-6)


@pytest.mark.parametrize("batch", [[], [99, 101, 100], [5]])
def test_the_batch_does_not_matter(batch):
    model = farflung.COF(2).fit(column(0, 1, 3, 7, 12, 18))
    assert model.outlier_score(column(100, *batch))[0] == pytest.approx(10.303030)


def test_reverse_neighbours():
    assert_allclose(farflung.INFLO(1).fit(column(0, 1, 3)).scores_, [1, 0.75, 2])


def test_memory_is_in_proportion_to_rows_times_k():
    X = np.random.default_rng(0).normal(size=(100_000, 2))
    farflung.COF().fit(X[:5000])
    tracemalloc.start()
    farflung.COF().fit(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 60 * len(X) * 20


def test_a_huge_k(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=32e9))
    with pytest.raises(farflung.TooLargeError, match=r"would need 80\.0 GB"):
        farflung.LOF(50_000).fit(np.random.default_rng(0).normal(size=(100_000, 2)))


TRAINING = [(0, 0), (1, 0.1), (0.3, 1.2), (1.4, 1.1), (0.6, 0.5), (2.3, 0.2), (6, 5)]
NEW = [(0.8, 0.9), (4, 0)]
SCORES = [
    ("KNN", {}, [3.022944, 2.647706, 3.103045, 3.181569, 2.108288, 4.302900, 18.941830], [1.662764, 7.536509]),
    ("LOF", {}, [0.951331, 0.943487, 0.943487, 1.018639, 1.140568, 1.296076, 5.394707], [0.940525, 2.150569]),
    ("INFLO", {}, [1.244064, 0.962184, 0.971038, 0.826758, 0.629510, 1.406984, 5.236316], [0.492987, 1.920385]),
    ("LDOF", {}, [1.148927, 0.743430, 0.871281, 1.209215, 0.594594, 1.628210, 4.105832], [0.580146, 2.062726]),
    ("COF", {}, [0.969554, 0.973124, 1.107397, 1.119913, 0.899699, 1.456076, 4.014092], [0.685604, 1.691116]),
    ("RDOS", {}, [0.948051, 0.753529, 0.890730, 0.852126, 0.714990, 1.240673, 3.929601], [0.724213, 2.598831]),
    ("DDPOS", {}, [1.135897, 0.684834, 1.287257, 1.378684, 0.792445, 2.258448, 25.255439], [0.597735, 6.652944]),
    (
        "DDPOS",
        {"scope": "all"},
        [1.135897, 0.684834, 1.418048, 1.378684, 0.792445, 2.258448, 25.255439],
        [0.597735, 6.652944],
    ),
]


@pytest.mark.parametrize(("name", "options", "training", "new"), SCORES)
def test_one_table_for_every_method(name, options, training, new):
    model = getattr(farflung, name)(3, **options).fit(TRAINING)
    assert_allclose(model.scores_, training, atol=1e-6)
    assert_allclose(model.outlier_score(NEW), new, atol=1e-6)
