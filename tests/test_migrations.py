"""Files of earlier format versions keep their answers, also when they are saved again."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from tables import table

import farflung
from farflung.methods import METHODS
from farflung.model.file import FORMAT_VERSION

MODELS = Path(__file__).parent / "models"
ENSEMBLES = MODELS / "ensembles"
ANSWERS = json.loads((ENSEMBLES / "answers.json").read_text())


@pytest.mark.parametrize("name", ANSWERS["models"])
def test_an_ensemble_of_version_1_keeps_its_answers(name, tmp_path):
    rows, expected = np.array(ANSWERS["rows"]), ANSWERS["models"][name]
    metric = cdist if name == "function" else None
    model = farflung.load(ENSEMBLES / f"{name}.farflung", metric=metric)
    model.save(tmp_path / "again")
    for some in (model, farflung.load(tmp_path / "again", metric=metric), pickle.loads(pickle.dumps(model))):
        assert type(some) is farflung.Ensemble
        assert_allclose(some.outlier_score(rows), expected["scores"], rtol=1e-9)
        assert_allclose(some.p_value(rows), expected["p_values"])
        assert some.explain(rows) == expected["reasons"]


@pytest.mark.parametrize("method", METHODS)
def test_a_file_of_version_1_is_saved_again_in_the_current_version(method, tmp_path):
    model, rows = farflung.load(MODELS / f"{method}.farflung"), pl.read_csv(MODELS / "new_rows.csv")
    model.save(tmp_path / "again")
    with np.load(tmp_path / "again") as archive:
        assert json.loads(archive["farflung"].tobytes())["format_version"] == FORMAT_VERSION
    again = farflung.load(tmp_path / "again")
    assert_array_equal(again.outlier_score(rows), model.outlier_score(rows))
    assert_array_equal(again.p_value(rows), model.p_value(rows))
    assert again.explain(rows) == model.explain(rows)


def test_an_ensemble_of_version_1_is_fitted_again_as_a_current_one():
    X = table("gaussian", 200, 2)
    refitted = farflung.load(ENSEMBLES / "as-it-is.farflung").fit(X)
    assert_array_equal(refitted.scores_, farflung.Ensemble(rescale=False).fit(X).scores_)
