"""Columns that have moved are named, and fresh rows from the same source pass in silence."""

import functools
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient

import farflung
from farflung.encoding.profile import Profile, Tally
from farflung.model.drift import show_share
from farflung.model.file import load_model
from farflung.server.app import make_app
from farflung.server.live_model import LiveModel
from farflung.server.relay import Relay


def shop(rows, seed, first_day=0, days=50):
    random = np.random.default_rng(seed)
    day = np.sort(random.integers(first_day, first_day + days, rows))
    return pl.DataFrame(
        {
            "date": np.datetime64("2024-01-01") + day,
            "odometer": day * 100 + random.random(rows),
            "weather": np.sin(day * 7.0).round(2),
            "amount": random.lognormal(3, 0.6, rows).round(2),
            "km": random.normal(100, 15, rows).round(1),
            "town": random.choice(["Bern", "Oslo", "Rome"], rows),
            "customer": [f"c{number}" for number in random.zipf(1.4, rows)],
        }
    )


TODAY = shop(200, 1, first_day=400, days=1)
PLAN = {"categories": ["customer"], "numbers": ["odometer"]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    farflung.fit(shop(2000, 0), **PLAN).save(path := tmp_path_factory.mktemp("drift") / "m")
    return path


def test_later_days_from_the_same_source_are_quiet(model):
    fitted = farflung.load(model)
    for seed, rows in enumerate([0, 1, 5, 30, 200, 200, 200, 20_000]):
        assert fitted.drift(shop(rows, seed + 1, 60 + 40 * seed, days=1).cast({"customer": pl.String})).is_empty()


@pytest.mark.parametrize(
    ("column", "cells", "kind", "words"),
    [
        ("amount", pl.lit(None), "blanks", "amount is blank in 100% of rows, against 0% in training"),
        ("town", pl.lit("n/a"), "blanks", "town is blank in 100% of rows"),
        ("date", pl.lit(None), "blanks", "date is blank"),
        ("odometer", pl.lit(None), "blanks", "odometer is blank"),
        ("town", pl.col("town").replace("Oslo", "OSL"), "new levels", "town has new levels in 3"),
        ("customer", pl.col("customer") + "x", "new levels", "customer has new levels in 100% of rows"),
        ("amount", pl.col("amount") * 100, "rescaled", "amount looks rescaled, by about 100 times"),
        ("km", pl.col("km") * 1.609, "rescaled", "km looks rescaled, by about 1.6 times"),
        ("km", pl.col("km") - 60, "shifted", "km has shifted down"),
        ("km", pl.lit(100), "constant", "km has gone constant: it is always 100"),
        ("town", pl.lit("Rome"), "constant", "town has gone constant: it is always 'Rome'"),
    ],
)
def test_what_has_moved_is_named(model, column, cells, kind, words):
    found = farflung.load(model).drift(TODAY.with_columns(cells.alias(column)))
    assert found["column", "kind"].rows() == [(column, kind)] and words in found["message"][0]


def test_a_sure_change_that_is_small_is_passed_over(model):
    assert farflung.load(model).drift(shop(50_000, 3).with_columns(pl.col("km") + 2)).is_empty()


def test_tallies_merge_and_match_plain_counting():
    random = np.random.default_rng(0)
    profile = Profile.of_numbers(random.integers(0, 9, (500, 2)).astype(float))
    new = np.where(random.random((2, 300)) < 0.1, np.nan, random.integers(-2, 12, (2, 300)))
    tally = functools.reduce(Tally.merged, map(profile.tally, np.split(new, [0, 1, 40], axis=1)))
    for place, values in enumerate(new.tolist()):
        known = [value for value in values if value == value]
        under = [[sum(v < mark for v in known), sum(v <= mark for v in known)] for mark in profile.marks[place]]
        assert tally.under[place].reshape(-1, 2).tolist() == under
        assert (tally.given[place], tally.lowest[place], tally.highest[place]) == (len(known), min(known), max(known))


@pytest.mark.parametrize("estimator", [farflung.KNN, farflung.SolvingSet, farflung.Ensemble])
def test_models_of_plain_numbers(estimator, tmp_path):
    X, new = np.random.default_rng(0).integers(1, 9, (2, 1500, 3)) / 10
    estimator().fit(X.astype(np.float32)).save(tmp_path / "m")
    fitted = farflung.load(tmp_path / "m")
    assert fitted.drift(new).is_empty() and fitted.drift(new * [1, 100, 1])["column"].to_list() == ["column_2"]


def test_the_command_names_the_columns(model, run, tmp_path):
    TODAY.with_columns(amount=None, town=None).write_csv(tmp_path / "today.csv")
    lines = run("predict", model, "today.csv", "--only-outliers").err.splitlines()
    assert lines[-2:] == [
        f"Drift: {name} is blank in 100% of rows, against 0% in training." for name in ("amount", "town")
    ]


def test_a_model_of_version_1_gives_the_rates_alone(run, tmp_path):
    old = Path(__file__).parent / "models" / "knn.farflung"
    names = load_model(old).table_plan.names
    with pytest.raises(farflung.InputError, match="no profile"):
        farflung.load(old).drift({name: [None] for name in names})
    done = run("predict", old, "-", input=f"{','.join(names)}\n{','.join(['NA'] * len(names))}\n".encode())
    assert "the model expects" in done.err and "Drift is not checked: this model has no profile" in done.err


def test_the_service_watches_recent_rows(model):
    live = LiveModel(model, 1, print)
    client = TestClient(make_app(live, Relay(), None, False), base_url="http://localhost")

    def metrics_after(table, size):
        for rows in table.cast({"date": pl.String}).iter_slices(size):
            assert client.post("/predict", json={"rows": rows.to_dicts()}).status_code == 200
        return [line for line in client.get("/metrics").text.splitlines() if line.startswith("farflung_drift")]

    assert metrics_after(shop(3000, 2), 500) == ["farflung_drifted_columns 0.0", "farflung_drift_rows 1000.0"]
    spoiled = TODAY.with_columns(pl.col("km") * 100, amount=None)
    assert metrics_after(spoiled, 10)[:3] == [
        'farflung_drift{column="amount",kind="blanks"} 1.0',
        'farflung_drift{column="km",kind="shifted"} 1.0',
        "farflung_drifted_columns 2.0",
    ]
    assert metrics_after(shop(1000, 4), 100)[0] == "farflung_drifted_columns 0.0"
    metrics_after(spoiled, 200)
    live.model = load_model(model)
    assert metrics_after(spoiled[:0], 1) == ["farflung_drifted_columns 0.0", "farflung_drift_rows 0.0"]


def test_a_share_is_never_rounded_to_none_or_all():
    shares = [0, 0.00004, 0.0022, 0.01, 0.125, 0.9996, 1]
    assert list(map(show_share, shares)) == ["0%", "0.004%", "0.22%", "1%", "12%", "99.96%", "100%"]
