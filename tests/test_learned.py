"""The learned space: its kernels against their twins, what it is blind to, what it finds, and its reasons."""

import re

import naive_space
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import farflung
from farflung.encoding.features import feature_values
from farflung.encoding.learned import candidates
from farflung.encoding.learned.layout import NODE, is_sound
from farflung.encoding.learned.trees import Lesson, bench_for, grow_tree
from farflung.io.frames import as_frame
from farflung.methods import METHODS


def orders(count=2000, seed=0):
    """A sum, a product, a curve, a lookup of many levels, a price for each product, blanks, and dates."""
    random = np.random.default_rng(seed)
    city, product, units = (
        random.integers(80, size=count),
        random.integers(40, size=count),
        random.poisson(6, count) + 1,
    )
    price = (5 * 1.12**product * random.normal(1, 0.03, count)).round(2)
    net, shipping, degrees = (
        (units * price).round(2),
        random.uniform(3, 30, count).round(2),
        random.uniform(-5, 35, count),
    )
    table = pd.DataFrame(
        {
            "city": [f"city {chr(97 + c % 26)}{chr(97 + c // 26)}" for c in city],
            "region": [f"region {chr(97 + c * 7 % 12)}" for c in city],
            "product": [f"product {chr(97 + p % 26)}{chr(97 + p // 26)}" for p in product],
            "price": price,
            "units": units,
            "net": net,
            "shipping": shipping,
            "total": net + shipping,
            "degrees": degrees.round(1),
            "energy": (50 + (degrees - 15) ** 2 + random.normal(0, 4, count)).round(1),
            "tip": np.where(random.random(count) < 0.3, np.nan, random.exponential(2, count).round(2)),
            "port": random.choice([22, 80, 443], count),
            "year": random.integers(2020, 2023, count),
            "at": pd.Timestamp("2024-03-01") + pd.to_timedelta(random.integers(0, 30 * 86_400, count), "s"),
            "currency": "EUR",
            "errors": 0,
        }
    )
    return table


def scrambled(table, seed):
    """Cells from other rows, blanks, wild numbers, new levels and later dates."""
    random, table = np.random.default_rng(seed), table.astype(dict.fromkeys(table.select_dtypes("number"), float))
    for name, cells in table.items():
        draws = random.random(len(table))
        novel = {
            "f": cells.to_numpy() * random.choice([100, 0.01, -1, 1e200, 1.001], len(table))
            if cells.dtype.kind == "f"
            else 0
        }
        other = novel.get(cells.dtype.kind, cells + pd.Timedelta(days=90) if name == "at" else "new")
        table[name] = (
            cells.mask(draws < 0.05).mask(draws > 0.95, other).mask(abs(draws - 0.5) < 0.03, random.permutation(cells))
        )
    return table


def values_of(plan, table):
    return feature_values(plan.compared, [values for values, _ in plan.read(as_frame(table))])


@pytest.mark.parametrize("seed", range(3))
def test_coordinates_equal_the_twins(seed):
    encoder = farflung.TableEncoder(weights={"price": 2, "city": 0.5}).fit(orders(800, seed))
    layout, new = encoder.plan_.space.layout, scrambled(orders(150, seed + 10), seed)
    assert len(layout.formulas) >= 3 and len(layout.forests) >= 5 and is_sound(layout)
    expected = [naive_space.point(layout, row) for row in values_of(encoder.plan_, new)]
    assert_allclose(encoder.transform(new), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("levels", [0, 2, 9])
@pytest.mark.parametrize("seed", range(3))
def test_a_tree_equals_the_twins(levels, seed):
    random = np.random.default_rng(seed)
    inputs = np.where(random.random((4, 300)) < 0.1, -1, random.random((4, 300))).astype(np.float32)
    inputs[3] = inputs[3].round(1)
    targets = (np.sin(5 * inputs[0]) + inputs[3] + random.normal(0, 0.1, 300)).argsort().argsort() / 300
    order = targets.argsort()
    targets = (np.floor(targets * levels) if levels else targets)[order].astype(np.float32)
    lesson, nodes = Lesson(inputs[:, order].copy(), targets, levels, 2 + seed), np.empty(600, NODE)
    count = grow_tree(lesson, bench_for(lesson), seed, nodes)
    assert count > 5
    assert_allclose(nodes[:count].tolist(), naive_space.tree(lesson.inputs, targets, levels, 2 + seed, seed), atol=1e-6)


def test_candidates_equal_the_twins():
    random = np.random.default_rng(0)
    groups = random.integers(7, size=500)
    targets = candidates._standardised(random.random((500, 3)) + groups[:, None] * [0, 0.1, 1])
    expected = 1 - (1 - naive_space.share_explained(groups, targets)) * 499 / 493 - 4 * 12**0.5 / 493
    assert_allclose(candidates._explained(groups, targets), expected, atol=1e-5)


def test_a_row_is_encoded_alike_in_any_batch_and_after_saving(tmp_path):
    model, new = farflung.fit(orders()), scrambled(orders(1500, 1), 1)
    scores = model.outlier_score(new)
    assert np.isfinite(scores).all()
    assert_array_equal(np.concatenate([model.outlier_score(new[i : i + 1]) for i in range(40)]), scores[:40])
    assert_array_equal(model.outlier_score(orders()), model.scores_)
    model.save(tmp_path / "model")
    loaded = farflung.load(tmp_path / "model", n_jobs=1)
    assert_array_equal(loaded.outlier_score(new), scores)
    assert loaded.explain(new[:200]) == model.explain(new[:200]) and str(loaded.plan_) == str(model.plan_)


@pytest.mark.parametrize("count", [1500, 20_000])
def test_the_order_of_rows_and_the_threads_change_nothing(count):
    table = orders(count)
    order = np.random.default_rng(0).permutation(count)
    assert_array_equal(farflung.fit(table.iloc[order], n_jobs=1).scores_, farflung.fit(table).scores_[order])


def test_units_and_the_order_of_columns_change_nothing():
    table = orders().drop(columns=["total", "region"])  # without exact ties between relations
    scores = farflung.fit(table).scores_
    assert_allclose(
        farflung.fit(table.assign(energy=table["energy"] * 1e-9, net=table["net"] * 100)).scores_, scores, rtol=1e-5
    )
    assert_allclose(farflung.fit(table.iloc[:, ::-1]).scores_, scores, rtol=1e-5)


FAULTS = {
    "too large": ("shipping", lambda row: row["shipping"] * 100),
    "too small": ("energy", lambda row: row["energy"] / 100),
    "off a sum": ("shipping", lambda row: row["shipping"] + 60),
    "off a product": ("units", lambda row: row["units"] * 3),
    "off a curve": ("energy", lambda row: 400.0 if row["energy"] < 200 else 55.0),
    "wrong level": ("region", lambda row: "region a" if row["region"] != "region a" else "region b"),
    "typo": ("currency", lambda row: "EUE"),
    "blank": ("price", lambda row: np.nan),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_cell_is_found_and_putting_the_named_cells_right_clears_its_row(fault):
    name, spoil = FAULTS[fault]
    clean = orders()
    table, rows = clean.copy(), [100, 900, 1500]
    table.loc[rows, name] = [spoil(clean.loc[row]) for row in rows]
    model = farflung.fit(table)
    assert set(rows) <= set(model.outliers_[:10])
    fitted, values = model._model, values_of(model.plan_, table.loc[rows])
    for row, reason in zip(values, fitted.reasons(as_frame(table), fitted.rows, np.array(rows)), strict=True):
        assert name in [clause.column for clause in reason.clauses[:1]] + [reason.clauses[0].against] * (
            fault == "off a curve"
        )
        for clause in reason.clauses:
            row[model.plan_.owners.index(model.plan_.names.index(clause.column))] = clause.repair
    assert not fitted.flags(fitted._scores(model.plan_.space.points(values))).any()


def test_reasons_say_what_was_expected():
    table = orders()
    model, row = farflung.fit(table), table[:1]
    region, city = row["region"][0], row["city"][0]
    for cells, reason in (
        (
            {"region": "region a" if region != "region a" else "region b"},
            rf"region .*; usually '{region}' for city '{city}'",
        ),
        ({"tip": 9400}, r"tip 9,400; usually 0\.0\d+ to \d\.\d+ \|"),
        ({"currency": "USD"}, r"currency 'USD' \(never seen\); usually 'EUR' \|"),
        ({"degrees": None}, r"degrees missing; it is never blank \|"),
        ({"errors": 3}, r"errors 3; usually 0 \|"),
        ({"at": pd.Timestamp("1999-01-01")}, r"at 1999-01-01 00:00:00; usually 2024-03-01 to 2024-03-30 \|"),
    ):
        assert re.match(reason, model.explain(row.assign(**cells))[0])


@pytest.mark.filterwarnings("ignore:this table hardly compresses")
@pytest.mark.parametrize("method", [name for name in METHODS if name != "rdos"])
def test_every_method_gains(method):
    table = orders()[["city", "region", "units", "price", "net"]]
    table.loc[7, "net"] *= 1.5
    assert 7 in farflung.detect(table, 10, method=method).index


@pytest.mark.parametrize("seed", range(2))
def test_new_rows_raise_no_more_alarms_than_training_rows(seed):
    assert 0.005 < np.mean(farflung.fit(orders(4000, seed)).predict(orders(8000, seed + 5)) == -1) < 0.016


def test_levels_may_come_and_go():
    random = np.random.default_rng(0)
    session = np.arange(4000) // 8
    table = pd.DataFrame({"visit": [f"v{s}x" for s in session], "age": random.normal(40, 9, 500)[session].round()})
    table = table.assign(a=random.normal(size=4000), b=random.normal(size=4000), c=random.normal(size=4000))
    assert np.mean(farflung.fit(table[:3000]).predict(table[3000:]) == -1) < 0.04


def test_what_only_the_date_decides_is_not_checked_on_later_days():
    random = np.random.default_rng(0)
    day = np.arange(6000) // 30
    table = pd.DataFrame(
        {"date": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"), "x": random.normal(size=6000)}
    )
    table = table.assign(rate=random.uniform(1, 2, 200)[day], y=random.normal(size=6000))
    model = farflung.fit(table[:4500])
    assert "rate from date" in str(model.plan_)
    assert np.mean(model.predict(table[4500:]) == -1) < 0.03


def test_the_plan_names_every_column_its_relations_and_its_blanks():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 400)), columns=[f"v{i}" for i in range(400)])
    words = [first + second for first in "abcde" for second in "abcdef"]
    text = str(farflung.TableEncoder().fit(wide.assign(**dict.fromkeys(words, 1.5))).plan_)
    assert text == f"number: v0 to v399\nconstant: {', '.join(words)}"
    lines = dict(line.split(": ") for line in str(farflung.TableEncoder().fit(orders()).plan_).splitlines())
    assert "region from city" in lines["relations"] and re.search(
        r"energy from degrees|degrees from energy", lines["relations"]
    )
    assert re.fullmatch(r"tip \((29|30|31)%\)", lines["often blank"]) and lines["moves on with time"] == "year"


@pytest.mark.parametrize("columns", [100, 1000])
def test_a_wild_cell_leads_a_wide_table(columns):
    X = np.random.default_rng(0).normal(size=(600, columns))
    X[5, 7] = 100
    assert farflung.detect(X, 1)["row"][0] == 6


@pytest.mark.filterwarnings("ignore::farflung.FarflungWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(40))
def test_any_small_table_gives_finite_scores_and_a_reason(seed):
    random = np.random.default_rng(seed)
    count = int(random.choice([2, 3, 7, 30, 120]))
    pool = [0, 0, 1, -1, 0.1, 1e-310, 1e300, -1e300, 1.7e308, np.inf, np.nan, 1e9, 1e9 + 1]
    table = pd.DataFrame({f"c{place}": random.choice(random.choice(pool, 4), count) for place in "abc"})
    table = table.assign(x=random.normal(size=count), kind=random.choice(["a", "b", None], count))
    table["y"] = table["x"] * 10.0 ** random.integers(-300, 300)
    model = farflung.fit(table)
    assert np.isfinite(model.scores_).all() and is_sound(model.plan_.space.layout) and all(model.explain(table))


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("features", "start", 10**6),
        ("features", "width", 3),
        ("features", "forest", 99),
        ("features", "codes", 10**6),
        ("features", "weight", np.nan),
        ("formulas", "inputs", 99),
        ("forests", "roots", -1),
        ("forests", "ordered", 10**6),
        ("nodes", "child", 0),
        ("nodes", "input", 7),
    ],
)
def test_a_space_that_would_lead_the_kernel_astray_is_refused(tmp_path, part, field, value):
    model = farflung.fit(orders(400))
    getattr(model.plan_.space.layout, part)[field][-1] = value
    model.save(tmp_path / "model")
    with pytest.raises(farflung.ModelFileError, match="learned space"):
        farflung.load(tmp_path / "model")
