"""In a table, an embedding is one column, and a latitude with a longitude is one place."""

import json
import tracemalloc

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import farflung

ODD = [17, 230, 411]


def embeddings(rows=600, size=48, seed=0):
    """Five topics, of very unequal spread by dimension, and a few rows of none."""
    topics, random = np.random.default_rng(0).normal(size=(5, size)), np.random.default_rng(seed + 1)
    E = topics[np.arange(rows) % 5] + 0.4 * random.normal(size=(rows, size))
    E[[row for row in ODD if row < rows and not seed]] = random.normal(size=(3 * (not seed), size))
    return (E * np.geomspace(0.1, 2, size)).astype(np.float32)


def sentence(number):
    return "some words of " + " ".join(3 * chr(ord("a") + int(digit)) for digit in str(number))


def documents(E, **more):
    numbers = range(len(E))
    cells = {"id": [f"doc-{n}" for n in numbers], "text": [sentence(n) for n in numbers]}
    return pl.DataFrame(cells | {"embedding": E} | more)


def as_form(form, table, folder):
    lists = table.with_columns(pl.col("embedding").arr.to_list())
    if form in ("polars", "lists", "pandas", "arrow", "records"):
        return {"polars": table, "lists": lists, "pandas": table.to_pandas(), "arrow": table.to_arrow()}.get(
            form, lists.to_dicts()
        )
    path = folder / form
    if form.endswith(".parquet"):
        (table if form == "arrays.parquet" else lists).write_parquet(path)
    elif form.endswith(".jsonl"):
        path.write_text("".join(json.dumps(record) + "\n" for record in lists.to_dicts()))
    else:
        table.with_columns(embedding=pl.Series(list(map(json.dumps, lists["embedding"].to_list())))).write_csv(path)
    return path


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    "form", ["polars", "lists", "pandas", "arrow", "records", "arrays.parquet", "lists.parquet", "t.jsonl", "t.csv"]
)
def test_a_vector_alone_is_taken_as_it_is(form, metric, tmp_path):
    E = embeddings()
    table, expected = as_form(form, documents(E), tmp_path), naive.weights(E, E, 20, metric=metric)
    for options in ({}, {"columns": ["embedding"]}):
        found = farflung.detect(table, 30, metric=metric, **options)
        assert_array_equal(np.array(found["row"]) - 1, np.argsort(-expected)[:30])
        assert_allclose(np.array(found["score"]), np.sort(expected)[::-1][:30], rtol=1e-9)
    why, row = np.array(found["why"])[0], np.array(found["row"])[0] - 1
    nearest = np.argsort(naive.distances(E[row], E, metric))[1]
    assert why.startswith("embedding ") and f"nearest: doc-{nearest} '{sentence(nearest)}'" in why


@pytest.mark.parametrize("scale", [None, "robust"])
def test_beside_other_columns_each_has_its_say(scale):
    E, amounts = embeddings(), np.random.default_rng(5).normal(100, 10, 600).round(2)
    amounts[50] = 9400
    table = documents(E, amount=amounts, channel=np.array(["web", "shop"])[np.arange(600) % 2])
    found = farflung.detect(table, 4, scale=scale)
    reasons = dict(zip(found["row"] - 1, found["why"], strict=True))
    assert set(reasons) == {50, *ODD}
    assert reasons[50].startswith("amount 9,400") and all(reasons[row].startswith("embedding is") for row in ODD)
    tiny = farflung.detect(table.with_columns(embedding=E / 1024), 4, scale=scale)
    assert_allclose(tiny["score"], found["score"], rtol=1e-4)


def test_under_cosine_the_other_columns_are_carried():
    E = embeddings()
    model = farflung.fit(documents(E, label=np.arange(600) % 5), metric="cosine")
    assert "vector: embedding" in str(model.plan_) and "(not compared): label" in str(model.plan_)
    assert_array_equal(model.scores_, farflung.KNN(metric="cosine").fit(E).scores_)


@pytest.mark.parametrize("method", ["knn", "lof", "ensemble", "solving-set"])
def test_a_saved_model_flags_few_ordinary_rows(method, tmp_path):
    table, new = (documents(embeddings(seed=seed), size=np.sin(np.arange(600))) for seed in (0, 1))
    model = farflung.fit(table, method)
    model.save(tmp_path / "m")
    loaded = farflung.load(tmp_path / "m")
    assert np.mean(loaded.predict(new) < 0) < 0.04 and set(ODD) <= set(loaded.outliers_)
    assert_array_equal(loaded.outlier_score(new), model.outlier_score(new))
    assert "'some words of" in loaded.explain(new[:1])[0]
    assert_array_equal(loaded.fit(table).outliers_, model.outliers_)


def test_float32_vectors_get_no_float64_copy():
    E = np.random.default_rng(0).standard_normal((30_000, 128), np.float32)
    table = pl.DataFrame({"embedding": E, "size": np.sin(np.arange(len(E)))})
    encoder = farflung.TableEncoder().fit(table)
    tracemalloc.start()
    rows = encoder.transform(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.dtype == np.float32 and peak < 1.6 * E.nbytes


def test_missing_and_wrong_vectors():
    records = documents(embeddings()).to_dicts()
    model = farflung.fit(records)
    assert model.predict([records[0] | {"embedding": None}]).tolist() == [1]
    for cell, message in (([1.5] * 9, "9 numbers"), ("soon", "'soon'"), ([np.nan] * 48, "nan in the vector")):
        with pytest.raises(farflung.InputError, match=f"row 1 .* has {message} in column 'embedding'"):
            model.predict([records[0], records[1] | {"embedding": cell}])


def test_lists_that_are_no_vectors_stay_text():
    table = pl.DataFrame({"tags": [[1, 2], [3, 4]] * 20, "steps": [[0.5], [0.5, 1.5]] * 20, "x": np.sin(range(40))})
    assert farflung.TableEncoder().fit(table).roles_ == {"tags": "category", "steps": "category", "x": "number"}
    assert farflung.detect(table, 1)["steps"][0] in ("[0.5]", "[0.5, 1.5]")


def test_cosine_takes_an_array_as_it_is_and_carries_its_labels(tmp_path):
    E = embeddings()
    np.savez(tmp_path / "t.npz", X=E, y=np.arange(600) % 5)
    top = farflung.top_outliers(E, 30, metric="cosine")
    for table in (E, pd.DataFrame(E), tmp_path / "t.npz"):
        found = farflung.detect(table, 30, metric="cosine")
        assert_array_equal(found["row"] - 1, top.indices)
        assert_allclose(found["score"], top.scores, rtol=1e-9)
    assert_array_equal(found["y"], top.indices % 5)
    assert farflung.detect(tmp_path / "t.npz")["score"].equals(farflung.detect(E)["score"])
    assert "y" in farflung.fit(tmp_path / "t.npz", numbers=["y"]).feature_names_in_
    assert_allclose(farflung.fit(E, metric="cosine").outlier_score(E)[top.indices], top.scores, rtol=1e-9)


def test_the_commands(run, tmp_path):
    E = embeddings()
    for form in ("arrays.parquet", "t.jsonl"):
        as_form(form, documents(E), tmp_path)
    np.save(tmp_path / "e.npy", E)
    top = [str(row + 1) for row in farflung.top_outliers(E, 3, metric="cosine").indices]
    for data in ("e.npy", "arrays.parquet"):
        rows = run("detect", data, "--top", 3, "--metric", "cosine", "--report", "r.html").rows
        assert [row["row"] for row in rows] == top
    assert len(json.loads(rows[0]["embedding"])) == 48
    assert run("fit", "arrays.parquet", "-o", "m", "--top", 3, "--novelty", "-k", 5).status == 0
    lines = (tmp_path / "t.jsonl").read_bytes()
    streamed, read = run("predict", "m", "-", input=lines).rows, run("predict", "m", "arrays.parquet").rows
    assert [(row["score"], row["why"]) for row in streamed] == [(row["score"], row["why"]) for row in read]
    assert json.loads(read[0]["embedding"]) == E[0].tolist()


def towns(rows=1200, seed=0):
    """On both sides of the date line, and far enough north for a degree of longitude to be short."""
    random = np.random.default_rng(seed)
    centres = np.array([[60, 179.92], [62, 170], [66, -172], [70, 175]])
    lat, lon = (centres[np.arange(rows) % 4] + random.normal(size=(rows, 2)) * [0.1, 0.04]).T
    return pl.DataFrame({"pickup_lat": lat, "pickup_lon": (lon + 180) % 360 - 180, "fare": random.normal(20, 3, rows)})


def test_a_latitude_and_a_longitude_are_one_place(tmp_path):
    table = towns()
    assert 0 < (table["pickup_lon"] < -179).sum() < 12
    table[5, "pickup_lat"], table[9, "pickup_lat"] = 70.0, 620.0  # another town's latitude, and none at all
    found = farflung.detect(table, 2, report=tmp_path / "r.html")
    reasons = dict(zip(found["row"] - 1, found["why"], strict=True))
    assert set(reasons) == {5, 9} and reasons[9].startswith("pickup_lat 620")
    farflung.fit(table).save(tmp_path / "m")
    model = farflung.load(tmp_path / "m")
    assert "place: pickup_lat, pickup_lon" in str(model.plan_)
    assert model.predict([{"pickup_lat": 60, "pickup_lon": lon, "fare": 20} for lon in (180, -180)]).tolist() == [1, 1]
    assert_allclose(model.outlier_score(table.with_columns(pl.col("pickup_lon") % 360)), model.scores_, rtol=1e-6)
    assert (
        "pickup_lat and pickup_lon are 1,100 km"
        in model.explain([{"pickup_lat": 70, "pickup_lon": 145, "fare": 20}])[0]
    )
    assert "place" not in str(farflung.fit(table, numbers=["pickup_lat"]).plan_)


def test_haversine_on_a_table_in_degrees():
    table = towns(300)
    angles = np.radians(table.drop("fare").to_numpy())
    expected = naive.weights(angles, angles, 20, metric="haversine")
    assert_allclose(farflung.fit(table, metric="haversine").scores_, expected, rtol=1e-9)
    for given in (table, angles):
        assert_allclose(farflung.detect(given, 1, metric="haversine")["score"], expected.max(), rtol=1e-9)


def test_vectors_beside_groups_accepted_rows_drift_and_judge(tmp_path):
    amounts = np.random.default_rng(5).normal(100, 10, 600).round(2)
    amounts[50] = 9400
    table = documents(embeddings(), amount=amounts, shop=np.array(["a", "b", "c"])[np.arange(600) % 3])
    assert set(farflung.detect(table, 4, by="shop")["row"] - 1) == {50, *ODD}
    model = farflung.fit(table, n_outliers=3, accept=table[50:51])
    assert set(model.judge(table, top=3, report=tmp_path / "r.html")["row"] - 1) == set(ODD)
    assert model.drift(table).is_empty()
