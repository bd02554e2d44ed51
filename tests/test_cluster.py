"""A real local cluster, with worker processes, gives the answers of one machine."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client
from numpy.testing import assert_array_equal
from tables import table

import farflung
from farflung.cluster import files, pieces, solving, top
from farflung.encoding.choices import Choices
from farflung.io.batch import Reading
from farflung.io.places import parts_at
from farflung.io.source import Source
from farflung.jobs.prepare import prepare


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        yield client


@pytest.fixture(autouse=True)
def little_traffic(monkeypatch):
    """So that small tables need as many rounds as large ones."""
    monkeypatch.setattr(top, "_FRINGE_ROWS", 50)
    monkeypatch.setattr(top, "_CONTENDERS_A_ROUND", 150)
    monkeypatch.setattr(solving, "_SAMPLE_ROWS", 100)
    monkeypatch.setattr(solving, "_ROWS_A_ROUND", 100)


def spread(X):
    """With empty partitions, and ones of fewer than k rows."""
    return da.from_array(X, chunks=((0, 3, len(X) // 2, 0, 1, len(X) - len(X) // 2 - 304, 300), X.shape[1]))


def assert_same_top(found, expected):
    assert_array_equal(found.indices, expected.indices)
    assert_array_equal(found.scores, expected.scores)
    assert (found.threshold, found.n_tied) == (expected.threshold, expected.n_tied)


@pytest.mark.parametrize(
    ("shape", "columns", "options"),
    [
        ("gaussian", 2, {}),
        ("sorted", 3, {"aggregate": "kth"}),
        ("copies", 2, {"count_self": True}),
        ("grid", 2, {}),
        ("grid", 5, {"metric": "cosine"}),
        ("heavy tails", 20, {"metric": "manhattan"}),
    ],
)
def test_any_partitioning(client, shape, columns, options):
    X = table(shape, 3000, columns)
    assert_same_top(farflung.top_outliers(spread(X), 15, 6, **options), farflung.top_outliers(X, 15, 6, **options))
    exact = farflung.KNN(6, n_outliers=15, **options).fit(X)
    for kind in ("plain", "robust"):
        model = farflung.SolvingSet(6, n_outliers=15, kind=kind, max_extra_alarms=None, **options).fit(spread(X))
        assert model.threshold_ == exact.threshold_
        assert_array_equal(model.outliers_, exact.outliers_)
        assert np.isin(model.outliers_, model.support_).all() and len(model.support_) < len(X)
        must_pass = np.delete(X, model.support_ if kind == "plain" else model.outliers_, axis=0)
        assert (model.predict(must_pass) == 1).all()
        assert naive.weights(must_pass, X[model.support_], 6, **options).max() <= model.threshold_ * (1 + 1e-12)


def test_however_the_partitions_are_made(client):
    X = table("gaussian", 2000, 2)
    plain = da.from_array(X, chunks=(500, 1))
    pieces = [
        da.from_delayed(dask.delayed(np.negative)(client.scatter(-some)), some.shape, float) for some in (X[:9], X[9:])
    ]
    with dask.annotate(retries=1):
        annotated = plain * 1
    for made in (
        plain.persist(),
        plain - plain.mean(axis=0),
        da.concatenate(pieces),
        annotated,
        da.vstack([plain] * 2),
    ):
        assert_same_top(farflung.top_outliers(made), farflung.top_outliers(made.compute()))


def test_scoring_is_lazy_and_frames_work(client):
    frame = pd.DataFrame(table("gaussian", 2000, 2), columns=["a", "b"])
    partitioned, model = dd.from_pandas(frame, 3), farflung.LOF().fit(frame)
    assert_same_top(farflung.top_outliers(partitioned), farflung.top_outliers(frame))
    labels = model.predict(partitioned[["b", "a"]])
    assert dask.is_dask_collection(labels)
    assert_array_equal(labels.compute(), model.predict(frame))
    assert_array_equal(model.outlier_score(spread(frame.to_numpy())).compute(), model.scores_)
    for refused in (model, farflung.KNN(), farflung.SolvingSet(kind="minimal")):
        with pytest.raises(farflung.InputError, match=r"cannot (run|fit) on a cluster"):
            refused.fit(partitioned)


def test_a_worker_that_ends_in_mid_run_changes_nothing(client, tmp_path):
    X, marker = table("gaussian", 3000, 2), tmp_path / "ended"

    def distances(these, those):
        if os.getpid() != driver and len(these) < 40 and not marker.exists():
            marker.touch()
            os._exit(1)
        return np.abs(these[:, None] - those).sum(axis=2)

    driver = os.getpid()
    found = farflung.top_outliers(spread(X), metric=distances)
    assert marker.exists()
    assert_same_top(found, farflung.top_outliers(X, metric=distances))
    client.wait_for_workers(2)


@pytest.fixture
def folder(tmp_path):
    X, shops = table("gaussian", 3000, 2), np.random.default_rng(0).choice(["a", "b"], 3000)
    frame = pl.DataFrame(X).with_columns(shop=pl.Series(shops), id=pl.format("P{}", pl.int_range(3000)))
    (tmp_path / "parts").mkdir()
    for number, (start, length) in enumerate([(0, 1000), (1000, 0), (1000, 5), (1005, 1995)]):
        frame.slice(start, length).write_parquet(tmp_path / "parts" / f"{number}.parquet")
    frame.write_parquet(tmp_path / "whole.parquet")
    return tmp_path


def test_the_commands(client, folder, run):
    address, expected = client.scheduler.address, run("detect", "whole.parquet").rows
    assert run("detect", "parts").rows == expected
    assert run("detect", "parts/*.parquet", "--cluster", "local", "--report", "r.html").rows == expected
    assert (folder / "r.html").exists()
    assert run("fit", "parts", "--method", "solving-set", "--top", 20, "-o", "m", "--cluster", address).status == 0
    flagged = run("predict", "m", "parts", "--only-outliers", "--cluster", address).rows
    assert flagged == run("predict", "m", "whole.parquet", "--only-outliers").rows
    assert {row["id"] for row in flagged} == {row["id"] for row in expected}


def test_an_unreadable_partition_is_named_and_nothing_is_written(client, folder, run):
    (folder / "parts" / "2.parquet").write_bytes(b"PAR1 and no more")
    for options in ([], ["--cluster", client.scheduler.address]):
        failed = run("detect", "parts", "-o", "out.csv", *options)
        assert failed.status == 1 and "2.parquet" in failed.err
        assert not (folder / "out.csv").exists()


def test_partitions_are_matched_by_column_name(tmp_path):
    frame = pl.DataFrame(np.random.default_rng(0).normal([1000, 0], size=(300, 2)), ["a", "b"])
    frame[:290].write_csv(tmp_path / "1.csv")
    frame[290:]["b", "a"].write_csv(tmp_path / "2.csv")
    spread, model = dd.read_csv(str(tmp_path / "*.csv")), farflung.KNN().fit(frame)
    assert farflung.top_outliers(spread, 3).scores == pytest.approx(farflung.top_outliers(frame, 3).scores)
    assert model.p_value(spread).compute() == pytest.approx(model.p_value(frame), abs=0.01)
    with pytest.raises(farflung.InputError, match="On Dask"):
        farflung.detect(spread)


def test_python_runs_a_path_on_a_cluster(client, tmp_path):
    frame = pl.DataFrame(table("gaussian", 600, 2)).with_columns(id=pl.format("P{}", pl.row_index()))
    for number, part in enumerate(frame.iter_slices(200)):
        part.write_csv(tmp_path / f"{number}.csv", separator="!")
    options = {"n_outliers": 5, "separator": "!", "weights": {"column_0": 2}}
    expected, address = farflung.detect(tmp_path, **options), client.scheduler.address
    assert farflung.detect(tmp_path, cluster=address, **options).equals(expected)
    model = farflung.fit(tmp_path, "solving-set", cluster=address, **options)
    assert_array_equal(model.outliers_ + 1, expected["row"])
    assert "nearest: P" in model.explain(frame[:1])[0]


def test_json_that_is_rewritten_for_a_cluster_may_still_lack_columns(client, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "_LARGEST_WHOLE", 0)
    texts = {"1.jsonl": '{"a": 1.5}\n{"a": 2.5}\n', "2.jsonl": '{"a": 4.5, "b": 0.5}\n{"a": 3.5, "b": 9.5}\n'}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    found = parts_at(tmp_path, Reading())
    spread, local = (prepare(some, Choices())[0] for some in (files.PartitionedFiles(found, tmp_path), Source(found)))
    assert spread == local and local.loose == ["b"]
