"""Column roles, encoding and reasons."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import farflung
from farflung.methods import METHODS


def payments(count=2000, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "payment": [f"P{seed}{number:06}" for number in range(count)],
            "line": np.arange(count) + 1,
            "at": pd.Timestamp("2024-03-01")
            + pd.to_timedelta(random.integers(30, size=count) * 24 + random.uniform(9, 17, count), "h"),
            "amount": random.lognormal(4, 0.5, count).round(2),
            "age": random.normal(40, 10, count),
            "refund": random.exponential(30, count) * (random.random(count) < 0.05),
            "channel": random.choice(["web", "shop", "None"], count),
            "merchant": [f"m{number}" for number in random.zipf(1.5, count) % 3000],
            "currency": "EUR",
            "memo": [f"paid for order {number} in full" for number in random.integers(10**6, size=count)],
        }
    )


def test_roles():
    encoder = farflung.TableEncoder().fit(payments())
    assert list(encoder.roles_.values()) == [
        *("identifier", "identifier", "date", "number", "number", "number"),
        *("category", "category", "constant", "free text"),
    ]
    assert "category: channel, merchant" in str(encoder.plan_)
    assert encoder.transform(payments()).shape[1] == len(encoder.get_feature_names_out()) < 20


def test_overrides():
    table = payments()
    encoder = farflung.TableEncoder(
        columns=["line", "Age", "amount"], ignore=["amount"], weights={"age": 3}, scale="none"
    )
    assert_allclose(clone(encoder).fit_transform(table), np.column_stack([table["line"], 3 * table["age"]]))
    assert farflung.TableEncoder(id="age", categories=["line"]).fit(table).plan_.id == "age"


@pytest.mark.parametrize("levels", [2, 5, 40])
def test_a_category_counts_about_as_much_as_a_number(levels):
    random = np.random.default_rng(0)
    encoded = farflung.TableEncoder().fit_transform(
        pl.DataFrame({"x": random.normal(size=4000), "c": [f"c{i}" for i in random.integers(levels, size=4000)]})
    )
    assert 0.4 < encoded[:, 1:].var(axis=0).sum() / encoded[:, 0].var() < 1.3


def test_renaming_levels_and_shuffling_rows_change_nothing():
    table = payments()
    other = table.assign(merchant="shop " + table["merchant"].str[::-1]).sample(frac=1, random_state=0)
    assert_allclose(farflung.detect(other, 50)["score"], farflung.detect(table, 50)["score"], rtol=1e-9)


def test_one_wild_value_does_not_flatten_its_column():
    table = payments()
    table.loc[[5, 6], "age"] = 1e30, 400
    assert farflung.detect(table, 2).index.tolist() == [5, 6]


def test_a_missing_number_is_the_median_and_no_row_is_dropped():
    encoder = farflung.TableEncoder(scale="none")
    assert_array_equal(encoder.fit_transform(pd.DataFrame({"x": [1.5, None, 2.5, 9.5]})).ravel(), [1.5, 2.5, 2.5, 9.5])


def test_a_code_for_missing_is_recognised():
    table = payments()[["age", "amount"]]
    with pytest.warns(farflung.FarflungWarning, match="-999"):
        coded = farflung.TableEncoder().fit_transform(table.assign(age=table["age"].mask(table.index < 50, -999)))
    assert_array_equal(
        coded, farflung.TableEncoder().fit_transform(table.assign(age=table["age"].mask(table.index < 50)))
    )


# RDOS is a ratio of kernel densities, which stops growing once a row is a few bandwidths away.
@pytest.mark.parametrize("method", [name for name in METHODS if name != "rdos"])
def test_wild_cells_come_first_and_are_named(method):
    table = payments()
    wild = {
        11: ("amount", 9400),
        500: ("age", -700.0),
        1200: ("refund", 1e5),
        1500: ("at", pd.Timestamp("1999-03-02 12:00")),
    }
    for row, (column, value) in wild.items():
        table.loc[row, column] = value
    found = farflung.detect(table, 4, method=method)
    assert {row: why.split()[0] for row, why in found["why"].items()} == {row: cell[0] for row, cell in wild.items()}
    assert found.loc[11, "why"].startswith("amount 9,400; its neighbours ")
    assert "nearest: P0" in found.loc[11, "why"]
    assert list(found.columns) == ["rank", "row", "score", "why", *table.columns]


def test_new_rows():
    model = make_pipeline(farflung.TableEncoder(), farflung.KNN()).fit(payments())
    new = payments(1000, seed=1)
    new["at"] += pd.Timedelta(days=60)
    assert np.mean(model.predict(new) == -1) < 0.03

    scores = model.score_samples(new)
    assert_array_equal(model.score_samples(new.iloc[:, ::-1].assign(extra=1).rename(columns=str.upper)), scores)
    assert_allclose(model.score_samples(new[:1].astype(str)), scores[:1], rtol=1e-6)
    assert model.predict(new[:1].assign(channel="pigeon")) == -1
    assert model.predict(new[:1].assign(currency="USD")) == -1
    with pytest.raises(farflung.InputError, match="no column 'age'"):
        model.predict(new.drop(columns="age"))


def test_explain_on_plain_numbers():
    model = farflung.KNN(3).fit(pd.DataFrame({"a": [1.0, 2, 3, 4], "b": [10.0, 11, 12, 13]}))
    assert model.explain([[2.1, 500]]) == [
        "b 500; its neighbours 11 to 13 | nearest: training row 3, training row 2, training row 1"
    ]
