"""Rows with very many neighbours: around a hub, and around a wildly large value."""

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from tables import table

import farflung
from farflung.methods.local import among


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize(
    ("columns", "dtype", "unit"), [(30, "f8", 1), (64, "f4", 1), (150, "f8", 1), (70, "f8", 1e-170)]
)
def test_rdos_on_wide_rows(columns, dtype, unit, metric):
    X, Q = (table("gaussian", rows, columns, seed).astype(dtype) for seed, rows in enumerate((330, 70)))
    X[:4] = X[-4:]
    twin, model = naive.Neighborhoods(X.astype(float), 6, metric), farflung.RDOS(6, metric=metric).fit(X * unit)
    assert_allclose(model.scores_, twin.scores("rdos", X), rtol=1e-9)
    assert_allclose(model.outlier_score(Q * unit), twin.scores("rdos", Q), rtol=1e-9)
    assert_array_equal(model.outlier_score(X * unit), model.scores_)


def test_rdos_does_not_depend_on_the_threads():
    X = table("gaussian", 6000, 40)
    one, three = (farflung.RDOS(n_jobs=jobs).fit(X) for jobs in (1, 3))
    assert_array_equal(one.scores_, three.scores_)
    assert_array_equal(one.outlier_score(X[::50]), one.scores_[::50])


@pytest.mark.parametrize("name", ["LOF", "INFLO", "LDOF", "COF", "RDOS", "DDPOS"])
@pytest.mark.parametrize("value", [1e12, 1e30])
def test_a_wild_row_costs_a_bounded_number_of_pairs(name, value, monkeypatch):
    X = table("gaussian", 30_000, 3)
    model, members_of, longest = getattr(farflung, name)(5).fit(X), among.members_of, [0]

    def watched(searcher, lists):
        longest.append(lists.lengths.max())
        return members_of(searcher, lists)

    monkeypatch.setattr(among, "members_of", watched)
    Q = np.array([[0.1, 0.2, 0.3], [value, 0, 0]])
    scores = model.outlier_score(Q)
    assert max(longest) <= 10_000 and (max(longest) > 0) == (name in ("LDOF", "COF"))
    assert scores[0] == model.outlier_score(Q[:1])[0]
    assert scores[1] > model.scores_.max()


@pytest.mark.parametrize("name", ["LDOF", "COF"])
def test_a_sample_of_tied_rows_comes_close_to_all_of_them(name, monkeypatch):
    X, wild = table("gaussian", 3000, 3), np.array([[1e12, 0, 0]])
    exact = getattr(farflung, name)(5).fit(X).outlier_score(wild)
    if name == "LDOF":
        assert_allclose(exact, (1e12 - X[:, 0].mean()) / pdist(X).mean(), rtol=1e-9)
    monkeypatch.setattr(among, "most_measured", lambda searcher, k: 1000)
    sampled, reversed_ = (getattr(farflung, name)(5).fit(rows).outlier_score(wild) for rows in (X, X[::-1]))
    assert sampled != exact and sampled == reversed_
    assert_allclose(sampled, exact, rtol=0.05 if name == "LDOF" else 1e-9)
