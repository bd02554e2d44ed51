"""Unscaled float32 numbers are searched as float32, and no number loses a digit for it."""

import naive
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tables import table

import farflung

X = table("float32", 200, 6)


@pytest.mark.parametrize("rows", [X, X * np.float32(1e30), np.round(X * 3e6)])
def test_a_float32_array_stays_so(rows):
    model, found = farflung.fit(rows, scale="none"), farflung.detect(rows, 3, scale="none")
    assert model._model.rows.dtype == np.float32
    assert_allclose(model.scores_, naive.weights(rows, rows, 20), rtol=1e-12)
    wider = rows.astype(float)
    wider[model.scores_.argmin(), -1] *= 1 + 1e-12
    assert found["why"].to_list() == farflung.detect(wider, 3, scale="none")["why"].to_list()


@pytest.mark.parametrize("value", [0.1, 1e200])
def test_one_longer_number_in_a_later_file_keeps_its_digits(value, tmp_path):
    rows = X.astype(float)
    rows[-1, 3] = value
    for name, some in (("a", rows[:100]), ("b", rows[100:])):
        pl.DataFrame(some).write_parquet(tmp_path / f"{name}.parquet")
    assert_array_equal(farflung.fit(tmp_path, scale="none")._model.rows, rows)
