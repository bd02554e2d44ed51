"""What a table means: results under the defaults, for each kind of table that once gave a wrong one."""

import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import farflung
from farflung.encoding.choices import Choices
from farflung.io.source import Source
from farflung.jobs.detect import find
from farflung.methods.knn import KNN


def noise(count, columns=3, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(50, 10, (count, columns)), columns=list("abcdef")[:columns])


def flagged(model, table):
    return int(np.sum(model.predict(table) == -1))


def flats(count=2000, seed=0):
    random = np.random.default_rng(seed)
    area = random.uniform(30, 150, count).round()
    rent, heating = ((rate * area * random.uniform(0.98, 1.02, count)).round() for rate in (12, 9))
    return pd.DataFrame({"area": area, "rent": rent, "heating": heating})


def office_hours(count, seed=0, start="2021-03-01"):
    random = np.random.default_rng(seed)
    hours = 24 * random.integers(30, size=count) + random.uniform(9, 17, count)
    return pd.Series((pd.Timestamp(start) + pd.to_timedelta(hours, "h")).round("s"))


@pytest.mark.parametrize("share", [0.05, 0.25])
def test_new_levels_are_routine(share):
    def made(count, seed):
        random = np.random.default_rng(seed)
        names = [f"own {seed} {i}" if random.random() < share else f"m{random.integers(30)}" for i in range(count)]
        return noise(count, 2, seed).assign(merchant=names)

    model, fresh = farflung.fit(made(2000, 0)), made(1000, 1)
    assert 3 <= flagged(model, fresh) <= 20
    assert 3 <= np.sum(model.p_value(fresh) <= 0.01) <= 20


@pytest.mark.parametrize("seed", range(3))
def test_a_blank_is_not_judged_by_its_filling(seed):
    table = flats(seed=seed)
    table.loc[table.index % 20 == 3, "rent"] = np.nan
    table.loc[700, ["area", "rent", "heating"]] = 100, 1500, 900
    found = farflung.detect(table)
    assert found.index[0] == 700 and found["rent"].isna().sum() <= 2
    assert re.match(r"rent 1,500; about 1,(19|20|21)0 for .*(area 100|heating 900)", found["why"][700])


def test_a_relation_is_checked_around_a_blank():
    table = flats()
    table.loc[table.index % 20 == 3, "rent"] = np.nan
    table.loc[3, ["area", "heating"]] = 100, 1100
    assert farflung.detect(table).index[0] == 3


@pytest.mark.parametrize("kind", ["number", "category", "date"])
@pytest.mark.parametrize("count", [200, 3000])
def test_a_blank_is_the_oddity(kind, count):
    cells = {"number": noise(count, seed=1)["a"], "category": np.resize(["x", "y"], count), "date": office_hours(count)}
    table = noise(count).assign(odd=cells[kind])
    table.loc[77, "odd"] = None
    assert farflung.detect(table, 3)["why"][77].startswith("odd missing")


MOVING = {
    "fiscal_year": lambda day: 2021 + day // 365,
    "when": lambda day: 2021 + day // 365,
    "period": lambda day: 202101 + day // 365 * 100 + day % 365 // 31,
    "week_no": lambda day: day // 30 + 1,
    "odometer": lambda day: 5000 + 3.7 * day,
    "quarter": lambda day: [f"{2021 + d // 365}-Q{d % 365 // 92 + 1}" for d in day],
    "release": lambda day: [f"v{d // 100}" for d in day],
}


@pytest.mark.parametrize("name", MOVING)
def test_a_column_may_move_on_with_time(name):
    days = np.append(*(np.random.default_rng(0).integers(*span) for span in ((0, 730, 3000), (731, 1090, 600))))
    table = noise(3600).assign(**{name: MOVING[name](days)})
    if name in ("odometer", "release"):
        table["date"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")
    model = farflung.fit(table[:3000])
    assert flagged(model, table[3000:]) <= 15
    assert f"moves on with time: {name}" in str(model.plan_)
    wild = "fax" if table[name].dtype.kind == "O" else 100 * table[name].max()
    assert flagged(model, table[3000:3001].assign(**{name: wild})) == 1


def test_a_running_total_moves_on_but_a_sorted_measure_does_not():
    table = noise(3600).assign(total=np.random.default_rng(0).exponential(5, 3600).cumsum())
    assert flagged(farflung.fit(table[:3000]), table[3000:]) <= 15
    assert flagged(farflung.fit(noise(3000).sort_values("a")), noise(1).assign(a=130)) == 1


@pytest.mark.parametrize("errors", [0.9, 1, 90, -1e-3])
def test_a_constant_wakes(errors):
    table, row = noise(500, 5).assign(errors=0.0), noise(1, 5, seed=1).assign(errors=errors)
    model = farflung.fit(table)
    assert flagged(model, row) == 1
    assert model.outlier_score(row) >= 0.99 * farflung.fit(pd.concat([table, row])).outlier_score(row)


@pytest.mark.parametrize(("usual", "rounded"), [(0.3, 0.1 + 0.2), (0.0, 0.1 + 0.2 - 0.3)])
@pytest.mark.parametrize("cells", [2, 10])
def test_rounding_is_not_variation(usual, rounded, cells):
    table = noise(1000).assign(rate=[rounded] * cells + [usual] * (1000 - cells))
    table.loc[500, "a"] = 110
    assert farflung.detect(table).index[0] == 500
    assert_allclose(farflung.fit(table).scores_, farflung.fit(table.assign(rate=usual)).scores_)


def test_a_flag_may_be_spelt_otherwise():
    table = noise(300).assign(flag=np.resize([0, 1, 1], 300))
    model, new = farflung.fit(table), table[:6]
    truths = new["flag"] == 1
    for cells in (truths, truths.astype(str), truths.astype(object), np.where(truths, "yes", "NO")):
        assert_array_equal(model.outlier_score(new.assign(flag=cells)), model.scores_[:6])
    assert_array_equal(model.outlier_score(new.assign(flag=truths).to_dict("records")), model.scores_[:6])


@pytest.mark.parametrize("levels", [["0.50", "1.50"], ["428.125", "other"], ["0,50", "007"], ["1e3", "-2.0"]])
def test_a_level_may_be_spelt_otherwise(levels):
    table = noise(300).assign(size=np.resize(levels, 300))
    model, records = farflung.fit(table, categories=["size"]), table[:2].to_dict("records")
    for record in records:
        record["size"] = record["size"] if record["size"] == "other" else float(record["size"].replace(",", "."))
    assert_array_equal(model.outlier_score(records), model.scores_[:2])
    assert_array_equal(model.outlier_score(records[:1]), model.scores_[:1])


@pytest.mark.parametrize(("usual", "odd"), [([53, 80, 443, 8080], 23), ([200, 301, 404, 500], 302), ([80, 443], 110)])
def test_numbers_that_are_names(usual, odd):
    table = noise(1000).assign(dst_port=np.resize(usual, 1000))
    assert flagged(farflung.fit(table), table[:1].assign(dst_port=odd)) == 1
    table.loc[600, "dst_port"] = odd
    found = farflung.detect(table)
    assert found.index[0] == 600 and found["why"][600].startswith(f"dst_port {odd}; usually {usual[0]}, ")


def test_the_same_instant_in_another_zone():
    table = noise(1000, 2).assign(at=office_hours(1000).dt.tz_localize("Asia/Tokyo"))
    utc = table["at"].dt.tz_convert("UTC")
    spellings = [
        table["at"],
        table["at"].map(pd.Timestamp.isoformat),
        utc,
        utc.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        utc.dt.strftime("%d %b %Y %H:%M:%S GMT"),
        utc.dt.tz_convert("Asia/Kolkata").dt.strftime("%d/%b/%Y:%H:%M:%S %z"),
        utc.dt.tz_convert("America/New_York"),
    ]
    for trained_on in spellings[:2]:
        model = farflung.fit(table.assign(at=trained_on))
        for cells in spellings:
            assert_array_equal(model.outlier_score(table.assign(at=cells)), model.scores_)
        assert_array_equal(model.outlier_score(pl.from_pandas(table.assign(at=utc))), model.scores_)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d-%H:%M:%S",
        "%Y-%m-%d-%H.%M.%S.000000",
        "%Y-%m-%d_%H-%M-%S",
        "%Y%m%dT%H%M%S",
        "%d/%b/%Y:%H:%M:%S",
        "%a %b %d %H:%M:%S %Y",
        "%d%b%Y:%H:%M:%S",
    ],
)
def test_a_date_may_be_spelt_otherwise(form):
    table = noise(1000, 2).assign(at=office_hours(1000))
    table.loc[400, "at"] = pd.Timestamp("2021-03-10 03:10")
    found = farflung.detect(table.assign(at=table["at"].dt.strftime(form)))
    assert found.index[0] == 400 and re.match(r"at .*; usually 09:\d\d to 16:\d\d", found["why"][400])
    assert_array_equal(found["score"], farflung.detect(table)["score"])


@pytest.mark.parametrize("shape", ["lognormal", "uniform", "normal"])
def test_a_repeated_value_is_no_missing_code(shape):
    random = np.random.default_rng(0)
    amounts = {"lognormal": (4, 0.8), "uniform": (5, 200), "normal": (100, 20)}[shape]
    table = noise(1010, 2).assign(amount=[-500.0] * 10 + getattr(random, shape)(*amounts, 1000).round(2).tolist())
    assert sorted(farflung.detect(table, 10).index) == list(range(10))


def test_a_code_that_columns_share_is_missing():
    table = noise(1000, 4)
    is_gone = np.random.default_rng(0).random(table.shape) < 0.05
    with pytest.warns(farflung.FarflungWarning, match="-200"):
        coded = farflung.fit(table.mask(is_gone, -200))
    assert_array_equal(coded.scores_, farflung.fit(table.mask(is_gone)).scores_)


def test_a_reason_leads_with_the_main_thing():
    random = np.random.default_rng(0)
    delays = np.append(random.normal(200, 5, 26), random.normal(10, 3, 2000)).round()
    origins = ["JFK"] + ["EWR"] * 25 + random.choice(["EWR", "JFK", "LGA"], 2000).tolist()
    table = pd.DataFrame({"delay": delays, "origin": origins})
    assert re.match(r"delay \d{3}; usually \d+ to \d\d ", farflung.fit(table).explain(table[:1])[0])


def test_a_wild_cell_leads_its_reason_and_accuses_no_other():
    table = flats()
    why = farflung.fit(table).explain(table[:1].assign(rent=120_000, heating=90_000))[0]
    assert sorted(re.findall(r"(?:^|\| )(\w+) \d", why)) == ["heating", "rent"]


@pytest.mark.parametrize("column", ["degrees", "visits", "share"])
def test_a_column_may_reach_zero_by_nature(column):
    random = np.random.default_rng(0)
    cells = {"degrees": random.normal(18, 6.5, 5000).round(1), "visits": [0, *random.geometric(0.02, 4999)]}
    cells["share"] = [0, *random.random(4999).round(6)]
    table = noise(5000).assign(**{column: cells[column]})
    table.loc[9, "a"] = 105
    assert table[column].min() <= 0 and farflung.detect(table).index[0] == 9


def test_amounts_never_print_like_years():
    table = noise(500).assign(amount=np.resize(np.arange(2030, 4700, 7), 500), year=np.resize(range(2001, 2021), 500))
    model = farflung.fit(table)
    assert re.match(r"amount 900,000; usually 2,0\d0 to 4,", model.explain(table[:1].assign(amount=900_000))[0])
    assert model.explain(table[:1].assign(year=1901))[0].startswith("year 1901; usually 2001 to 2020")
    assert "a 2,034" in farflung.KNN().fit(noise(50)).explain(noise(1).assign(a=2034))[0]


@pytest.mark.parametrize(("rows", "columns"), [(100_000, 2), (20_000, 1), (3000, 8)])
def test_nothing_stands_out_in_noise(rows, columns):
    tables = (Source.in_memory(np.random.default_rng(seed).normal(size=(rows, columns))) for seed in range(10))
    assert sum(find(table, Choices(), KNN(n_outliers=20)).standing_out == 0 for table in tables) >= 8


@pytest.mark.parametrize("count", [1, 300])
def test_far_rows_stand_out_in_a_large_table(run, tmp_path, count):
    X = np.random.default_rng(0).normal(size=(100_000, 2))
    X[:count] = np.random.default_rng(1).uniform(9, 5000, (count, 2))
    np.save(tmp_path / "odd.npy", X)
    said = run("detect", "odd.npy", "--scale", "standard" if count == 1 else "none").err
    assert f"{min(count, 20)} of the 20 listed rows really stand" in said


def test_a_csv_file_means_what_its_frame_does(tmp_path):
    table = flats().assign(at=office_hours(2000), kind=np.resize(["a", "b", "c"], 2000))
    table.to_csv(tmp_path / "flats.csv", index=False)
    assert_array_equal(farflung.fit(tmp_path / "flats.csv").scores_, farflung.fit(table).scores_)
    assert_array_equal(
        farflung.fit(pl.read_csv(io.StringIO(table.to_csv(index=False)))).scores_, farflung.fit(table).scores_
    )
