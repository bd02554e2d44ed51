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


def test_under_a_fixed_scale_a_missing_number_is_the_median_and_no_row_is_dropped():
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
    assert found.loc[11, "why"].startswith("amount 9,400; usually ")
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


@pytest.mark.parametrize(
    ("name", "usual", "wild"),
    [
        ("response_time", lambda x: 42_000 + 900 * x, 950_000),
        ("sales_per_day", lambda x: 42_000 + 900 * x, 950_000),
        ("lead", lambda x: f"{x:.2f}" if x > 0.3 else "<0.01", "9999"),
        ("few", lambda x: "<1" if x < 0 else str(int(2 + x)), "950"),
        ("call", lambda x: f"0:{int(20 + 4 * x)}:10", "23:55:00"),
        ("race", lambda x: f"3:{int(30 + 4 * x)}", "27:17"),
        ("NO", lambda x: int(300 + 40 * x), 9000),
    ],
)
def test_measurements_stay_numbers(name, usual, wild):
    cells = [usual(x) for x in np.random.default_rng(0).normal(size=300)]
    found = farflung.detect(payments(301)[["age"]].assign(**{name: [*cells, wild]}), 1)
    assert found.index.tolist() == [300] and found["why"][300].startswith(name)


def test_one_other_unit_is_a_stray():
    weights = [f"{age:.1f} kg" for age in payments(200)["age"]]
    with pytest.warns(farflung.FarflungWarning, match="'70000 g'"):
        assert farflung.TableEncoder().fit({"w": [*weights, "70000 g"]}).roles_ == {"w": "number"}


def test_what_a_pandas_frame_says_of_its_columns_counts():
    table = payments(200)
    table = table.assign(
        shop=pd.Categorical(table["line"] % 3 * 400), day=table["at"].dt.date.astype("date32[pyarrow]")
    )
    roles = farflung.TableEncoder(numbers=["line"]).fit(table.assign(**{"Unnamed: 0": 7 * table["line"]})).roles_
    assert [roles[name] for name in ("shop", "day", "line", "Unnamed: 0")] == [
        "category",
        "date",
        "number",
        "identifier",
    ]
    assert "nearest: P0" in farflung.detect(table.set_index("payment")["age"], 1)["why"].iloc[0]


def test_a_model_knows_its_values_after_another_program_has_retyped_them():
    written = {"zip": ["02130", "10115"] * 50, "cover": ["None", "full"] * 50, "gift": [True, False] * 50}
    model = farflung.fit(pd.DataFrame(written).assign(share=np.linspace(0.1, 0.2, 100)))
    scores = (
        model.outlier_score([{"zip": 2130, "cover": None, "gift": 1, "share": "15%"}]),
        model.outlier_score([{"zip": "02130", "cover": "None", "gift": True, "share": 0.15}]),
    )
    assert scores[0] == pytest.approx(scores[1])


def test_a_row_with_a_copy_is_not_its_own_neighbour():
    found = farflung.detect(np.array([0.5, 1.5, 2.5, 3.5, 90.5, 90.5])[:, None], 2, 3)
    assert [why.split("nearest: ")[1][:5] for why in found["why"]] == ["row 6", "row 5"]
