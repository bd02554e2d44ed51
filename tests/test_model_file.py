"""Saved models come back whole, and bad files are refused."""

import itertools
import json
import os
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import SAVED, new_rows
from scipy.spatial.distance import cdist
from tables import table

import farflung
from farflung.api.estimators import ESTIMATORS
from farflung.methods import METHODS
from farflung.model import file

X, Q = table("copies", 400, 3), table("gaussian", 50, 3, seed=1)


@pytest.fixture
def saved(tmp_path):
    farflung.KNN(3).fit(X[:20]).save(tmp_path / "m.farflung")
    return tmp_path / "m.farflung"


@pytest.mark.parametrize("method", ESTIMATORS.values())
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "mahalanobis"])
def test_loading_gives_the_same_model(method, metric, tmp_path):
    model = method(np.int64(5), metric=metric, n_outliers=7).fit(np.asfortranarray(X))
    model.save(tmp_path / "m")
    loaded = farflung.load(tmp_path / "m")
    assert type(loaded) is method
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.outlier_score(np.vstack([Q, X])), model.outlier_score(np.vstack([Q, X])))
    for name in (name for name in vars(model) if name.endswith("_")):
        assert_array_equal(getattr(loaded, name), getattr(model, name))
    assert os.listdir(tmp_path) == ["m"]


def test_a_metric_function_must_be_given_again(tmp_path):
    model = farflung.KNN(metric=cdist).fit(X)
    model.save(tmp_path / "m")
    with pytest.raises(farflung.ModelFileError, match="metric="):
        farflung.load(tmp_path / "m")
    assert_array_equal(farflung.load(tmp_path / "m", metric=cdist).outlier_score(Q), model.outlier_score(Q))


def test_any_changed_byte_or_lost_end_is_noticed(saved):
    whole = saved.read_bytes()
    for place in range(len(whole)):
        for spoiled in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            saved.write_bytes(spoiled)
            with pytest.raises(farflung.ModelFileError, match=r"m\.farflung is (damaged|not a farflung|empty)"):
                farflung.load(saved)


def test_foreign_files(tmp_path):
    np.savez(tmp_path / "arrays.npz", rows=X)
    (tmp_path / "pickle").write_bytes(pickle.dumps(farflung.KNN().fit(X)))
    for name in ("arrays.npz", "pickle"):
        with pytest.raises(farflung.ModelFileError, match="not a farflung model"):
            farflung.load(tmp_path / name)


def test_a_newer_file(saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(file, "FORMAT_VERSION", 99)
        farflung.KNN().fit(X).save(saved)
    with pytest.raises(farflung.ModelFileError, match="version 99, from a newer farflung"):
        farflung.load(saved)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch, failure):
    def fail(*_, **__):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(np, "save", fail)
    with pytest.raises(type(failure)):
        farflung.KNN().fit(X).save(saved)
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == [saved.name]


def test_a_file_of_each_method_is_kept_for_each_format_version():
    headers = [json.loads(np.load(path)["farflung"].tobytes()) for path in SAVED]
    kept = {(header["format_version"], header["method"]) for header in headers}
    assert kept == set(itertools.product(range(1, file.FORMAT_VERSION + 1), METHODS))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_earlier_versions_open_and_agree(path):
    model, rows = farflung.load(path), new_rows(path)
    expected = pl.read_csv(path.parent / "scores.csv").filter(method=path.stem)
    assert_allclose(model.outlier_score(rows), expected["score"], rtol=1e-9)
    assert_array_equal(model.predict(rows) == -1, expected["outlier"])
    assert_allclose(model.p_value(rows), expected["p_value"])
    assert ("nearest: training row" if path.parent.name == "sparse" else "nearest: A") in model.explain(rows)[0]
