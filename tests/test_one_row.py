"""One row takes a short way through the search, and gets the score that it has in a batch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tables import table

import farflung
from farflung.search import use_kernels


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "chebyshev"])
@pytest.mark.parametrize(("shape", "columns"), [("gaussian", 2), ("grid", 6), ("copies", 3), ("heavy tails", 40)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_row_scores_as_in_a_batch(shape, columns, metric, dtype):
    use_kernels()
    X = (table(shape, 700, columns) + 0.5).astype(dtype)
    Q = np.vstack([X[:4], table(shape, 4, columns, seed=1) + 0.5, np.full((1, columns), 1e12)])
    for model in (farflung.KNN(7, metric=metric).fit(X), farflung.LOF(7, metric=metric).fit(X)):
        for judge in (model.outlier_score, model.predict):
            assert_array_equal(np.concatenate([judge(row[None]) for row in Q]), judge(Q))
