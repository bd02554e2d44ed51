"""`partial_fit` refuses a bad vector as it comes, while the estimator can still go on without it."""

import json

import polars as pl
import pytest
from numpy.testing import assert_array_equal
from tables import table

import farflung

X = table("gaussian", 60, 9)


def frame(vectors, form=list):
    return pl.DataFrame({"amount": X[: len(vectors), 0], "text": [form(list(vector)) for vector in vectors]})


@pytest.mark.parametrize("form", [list, json.dumps])
@pytest.mark.parametrize("start", ["fit", "at once", "row by row"])
def test_a_vector_of_another_length_is_refused_at_once(start, form):
    good, model = frame(X, form), farflung.KNN(3, scale="robust", window=100)
    for some in good.iter_slices(1 if start == "row by row" else len(good)):
        (model.fit if start == "fit" else model.partial_fit)(some)
    with pytest.raises(farflung.InputError, match=r"row 1 .* has 8 numbers in column 'text', where a vector of 9"):
        model.partial_fit(frame([X[0], X[1, :8]], form))
    with pytest.raises(farflung.InputError, match="has 5 numbers"):
        model.partial_fit(frame(X[:, :5], form))
    assert_array_equal(model.scores_, farflung.KNN(3, scale="robust").fit(good).scores_)


def test_the_first_rows_are_checked_too():
    with pytest.raises(farflung.InputError, match=r"row 59 .* has 8 numbers"):
        farflung.KNN(3, scale="robust").partial_fit(frame([*X[:59], X[59, :8]]))


def test_lists_that_are_not_compared_may_have_any_length():
    model = farflung.KNN(3, ignore="text").partial_fit(frame(X)).partial_fit(frame(X[:5, :4]))
    assert len(model.scores_) == 65
