"""`device` reaches the search from every front, is refused where it cannot work, and is no part of a model."""

import pickle
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array
from sklearn.base import clone
from tables import table

import farflung

needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="needs PyTorch")
DEVICE = "torch:cpu"
X = table("gaussian", 200, 5)
FRAME = pl.DataFrame(X).with_columns(shop=pl.Series(["a", "b"] * 100), label=np.arange(200) % 20 == 0)

# As on a machine that lacks it. With None in sys.modules, SciPy would take PyTorch for imported.
WITHOUT_TORCH = """
import sys

class Absent:
    def find_spec(name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Absent)
import pickle, numpy as np, farflung
"""


def without_torch(code, folder):
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH + code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def products(monkeypatch):
    """A list that grows with each product on the device."""
    from farflung.search.gpu import scan

    made, multiply = [], scan.multiply
    monkeypatch.setattr(scan, "multiply", lambda *sides: made.append(1) or multiply(*sides))
    return made


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:01", "mps", "torch:cuda", 0, True])
def test_an_unknown_device(device):
    with pytest.raises(farflung.InputError, match="`device` must be 'cpu', 'cuda'"):
        farflung.KNN(device=device).fit(X)


def test_without_pytorch_only_a_gpu_is_refused(tmp_path):
    code = """
print(farflung.top_outliers([0, 1, 2, 9], 1, 1, device="cpu").indices)
try:
    farflung.top_outliers([0, 1, 2, 9], 1, 1, device="cuda")
except farflung.InputError as error:
    print(error)
"""
    found, refusal = without_torch(code, tmp_path).splitlines()
    assert found == "[3]" and "needs torch" in refusal and '".[gpu]"' in refusal


@needs_torch
@pytest.mark.parametrize(
    "job",
    [
        lambda **on: farflung.top_outliers(X, p=2, **on).scores,
        lambda **on: farflung.neighbors(X, metric="cosine", **on).scores("cof", 5),
        lambda **on: farflung.detect(FRAME, method="lof", **on)["score"],
        lambda **on: farflung.fit(FRAME, **on).judge(FRAME, top=5)["score"],
        lambda **on: farflung.evaluate(FRAME, "label", ["knn", "inflo"], 5, **on).table["roc_auc"],
        lambda **on: clone(farflung.LOF(window=150, **on)).partial_fit(X).with_cut(n_outliers=3).predict(X),
    ],
)
def test_every_function_searches_on_the_device(job, products):
    expected = job()
    assert not products
    assert_array_equal(job(device=DEVICE), expected)
    assert products


@needs_torch
@pytest.mark.parametrize(
    ("estimator", "rows", "message"),
    [
        (farflung.KNN(metric="manhattan"), X, "the metric is 'manhattan'"),
        (farflung.Ensemble(), X, "the metric is 'manhattan'"),
        (farflung.KNN(p=3), X, "the metric is 'minkowski' with these parameters"),
        (farflung.KNN(metric="mahalanobis"), X, "the metric is 'mahalanobis'"),
        (farflung.KNN(metric="precomputed"), X @ X.T, "the metric is 'precomputed'"),
        (farflung.KNN(metric=lambda a, b: 0), X, "the metric is a function"),
        (farflung.KNN(), csr_array(X), "needs a dense table"),
        (farflung.KNN(1), np.eye(2, 300_000), "takes up to 262,144 columns"),
        (farflung.KNN(metric="cosine"), X * (np.arange(200) != 7)[:, None], "row 7 .* is all zeros"),
    ],
)
def test_what_the_device_cannot_do_is_refused(estimator, rows, message):
    with pytest.raises(farflung.InputError, match=message):
        estimator.set_params(device=DEVICE).fit(rows)


@needs_torch
def test_a_cluster_is_refused():
    rows = pytest.importorskip("dask.array").from_array(X, chunks=(50, 5))
    with pytest.raises(farflung.InputError, match="`device` searches on one machine"):
        farflung.top_outliers(rows, device=DEVICE)


@needs_torch
def test_a_model_opens_anywhere(tmp_path, products):
    model = farflung.LOF(device=DEVICE).fit(X)
    model.save(tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))
    assert b"device" not in (tmp_path / "model").read_bytes()
    code = """
print(farflung.load("model").outlier_score(np.eye(5)).tolist())
print(pickle.load(open("pickle", "rb")).set_params(device=None).outlier_score(np.eye(5)).tolist())
"""
    expected = model.outlier_score(np.eye(5)).tolist()
    assert without_torch(code, tmp_path).splitlines() == [str(expected)] * 2

    for moved in (farflung.load(tmp_path / "model", device=DEVICE), farflung.LOF().fit(X).set_params(device=DEVICE)):
        products.clear()
        assert moved.outlier_score(np.eye(5)).tolist() == expected and products


@needs_torch
def test_the_commands(run, tmp_path):
    FRAME.write_csv(tmp_path / "t.csv")
    assert run("fit", "t.csv", "-o", "model", "--device", DEVICE).status == 0
    assert run("predict", "model", "t.csv", "--device", DEVICE).rows == run("predict", "model", "t.csv").rows
    farflung.KNN(metric="manhattan").fit(X).save(tmp_path / "other")
    for command in (["predict", "other", "t.csv"], ["serve", "other", "--port", "0"]):
        refused = run(*command, "--device", DEVICE)
        assert refused.status == 1 and "--device needs --metric euclidean or --metric cosine" in refused.err
        assert "not a valid" not in refused.err
