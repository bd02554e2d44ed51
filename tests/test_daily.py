"""Fitting for the daily job: rows odd for their own group, rows that were accepted, and the newest rows."""

import re
import sqlite3

import naive_space
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import farflung
from farflung.io import source
from farflung.jobs import census
from farflung.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore:this table hardly compresses")


def cards(count=6000, seed=0, vendors=600):
    """Vendors of every size, each with its own level and spread."""
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    levels, spreads, shares = (
        fixed.normal(4, 1.5, vendors),
        fixed.uniform(0, 0.35, vendors),
        1 / np.arange(1, vendors + 1),
    )
    levels[0], spreads[0] = np.log(5), 0.25
    vendor = random.choice(vendors, count, p=shares / shares.sum())
    return pd.DataFrame(
        {
            "vendor": [f"shop {chr(97 + v % 26)}{chr(97 + v // 26)}" if v else "COFFEE" for v in vendor],
            "amount": np.exp(random.normal(levels[vendor], spreads[vendor])).round(2),
            "hour": random.normal(13, 2, count).round(1),
            "items": random.poisson(3, count) + 1,
            "channel": random.choice(["card", "web"], count),
        }
    )


def with_faults(table, seed=0):
    groups = table.groupby("vendor")["amount"]
    rows = np.random.default_rng(seed).choice(table.index[groups.transform("size") >= 4], 10, replace=False)
    table = table.copy()
    table.loc[rows, "amount"] = 5 * groups.transform("max")[rows]
    return table, rows


def flagged(model, table):
    return (model.predict(table) == -1).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_a_row_is_odd_for_its_own_group(seed):
    table, rows = with_faults(cards(seed=seed), seed)
    assert np.isin(rows, farflung.detect(table, 30, by="vendor").index).sum() >= 9


@pytest.mark.parametrize("method", [name for name in METHODS if name != "rdos"])
def test_every_method_takes_groups(method):
    table = cards(3000)
    model = farflung.fit(table, method, by="vendor")
    row = table[:1].assign(vendor="COFFEE", amount=150, hour=13, items=4)
    assert flagged(model, row) == [True] and flagged(model, row.assign(amount=5)) == [False]
    assert re.match(r"amount 150; usually [23]\.\d+ to [78]\.\d+ for COFFEE \|", model.explain(row)[0])


def test_a_groups_spread_counts_too():
    random = np.random.default_rng(0)
    spreads = np.resize([0.03, 0.6], 2000)
    table = pd.DataFrame({"vendor": np.resize(["steady", "erratic"], 2000), "amount": random.lognormal(4, spreads)})
    model = farflung.fit(table.assign(hour=random.normal(size=2000)), by="vendor")
    assert flagged(model, pd.DataFrame({"vendor": ["steady", "erratic"], "amount": 100, "hour": 0})) == [True, False]


def test_scores_within_groups_equal_the_twins():
    table = cards(500, vendors=150)[["vendor", "amount"]]
    new = pd.concat([table[:100], cards(100, 1, 300)[["vendor", "amount"]]])
    encoder = farflung.TableEncoder(by="vendor").fit(table[table.groupby("vendor").cumcount() < 32])
    feature = encoder.plan_.space.layout.features[1]
    knee, centre, unit = feature["in_group"]
    groups = {name: (np.arcsinh(own[:32] / knee) - centre) / unit for name, own in table.groupby("vendor")["amount"]}
    expected = [
        naive_space.within_group(
            np.float32(groups.get(name, [])), (np.arcsinh(amount / knee) - centre) / unit, *feature["pooled"]
        )
        for name, amount in new.itertuples(index=False)
    ]
    assert_allclose(encoder.transform(new)[:, 0], np.clip(expected, -5, 5), atol=1e-5)


def test_small_and_unseen_groups_borrow_from_the_table():
    model, fresh = farflung.fit(cards(), by="vendor"), cards(seed=1)
    assert 0.004 < np.mean(flagged(model, fresh)) < 0.018
    assert np.mean(flagged(model, fresh.drop_duplicates("vendor").assign(vendor="unseen"))) < 0.03
    assert flagged(model, fresh[:1].assign(vendor="unseen", amount=1e8)) == [True]


def test_several_columns_make_a_group_and_a_file_keeps_them(tmp_path, run):
    table = cards(vendors=20)
    table["amount"] *= np.where(table["channel"] == "web", 10, 1)
    table.to_csv(tmp_path / "cards.csv", index=False)
    assert "group: vendor, channel" in run("fit", "cards.csv", "--by", "vendor,channel", "-o", "model").err
    model, row = (
        farflung.load(tmp_path / "model"),
        table[:1].assign(vendor=" coffee", channel="card", amount=50, hour=13),
    )
    assert_array_equal(model.outlier_score(table), model.scores_)
    assert_array_equal(clone(model).fit(pd.read_csv(tmp_path / "cards.csv")).scores_, model.scores_)
    assert "for coffee, card" in model.explain(row)[0] and flagged(model, row.assign(channel="web")) == [False]


def test_a_large_tables_small_groups_are_not_lost_to_its_sample(monkeypatch, tmp_path):
    monkeypatch.setattr(source, "_SAMPLE_ROWS", 1000)
    monkeypatch.setattr(census, "_ROWS_BETWEEN_THINNINGS", 3000)
    table, rows = with_faults(cards(8000))
    table.to_csv(tmp_path / "whole.csv", index=False)
    (tmp_path / "parts").mkdir()
    for start in range(0, 8000, 2000):
        table[start : start + 2000].to_csv(tmp_path / "parts" / f"{start}.csv", index=False)
    whole, parts = (farflung.fit(tmp_path / name, by="vendor") for name in ("whole.csv", "parts"))
    assert len(whole.plan_.space.layout.keys) == table["vendor"].nunique()
    assert np.isin(rows, whole.outliers_[:30]).sum() >= 9
    assert_array_equal(parts.scores_, whole.scores_)


def reviewed(table):
    """Rows that are odd in each way, as they would come again."""
    changes = [{"amount": 9e6}, {"channel": "fax"}, {"hour": None}, {"hour": 1.0, "items": 14}, {"items": 40}]
    return pd.concat([table[place : place + 1].assign(**change) for place, change in enumerate(changes)])


@pytest.mark.parametrize("method", METHODS)
def test_accepted_rows_are_not_flagged_again(method):
    table = cards(3000, vendors=8)
    table = pd.concat([table, reviewed(table)], ignore_index=True)
    before = table.iloc[farflung.fit(table, method).outliers_]
    model = farflung.fit(table, method, accept=before)
    assert len(before) == 30 and not any(flagged(model, before))
    assert len(model.outliers_) == 30 and not set(model.outliers_) & set(before.index)
    assert_array_equal(np.flatnonzero(flagged(model, table)), np.sort(model.outliers_))


def test_rows_like_them_pass_and_rows_odd_in_a_new_way_do_not(tmp_path):
    table = cards(3000, vendors=8)
    fine = reviewed(table)
    assert all(flagged(farflung.fit(table), fine))
    farflung.fit(table, accept=fine).save(tmp_path / "model")
    model = farflung.load(tmp_path / "model")
    others = cards(200, 1, vendors=8)
    for change in ({"channel": "FAX"}, {"hour": None}, {"items": 42}):
        assert np.mean(flagged(model, others.assign(**change))) < 0.15
    assert flagged(model, fine[:1].assign(amount=9.5e6, hour=14)) == [False]
    for row, change in ((0, {"amount": 9e7}), (0, {"hour": 40}), (1, {"channel": "pigeon"}), (1, {"items": None})):
        odd = fine[row : row + 1].assign(**change)
        assert flagged(model, odd) == [True] and model.explain(odd)[0].startswith(*change)
    assert not any(flagged(clone(model).fit(table), fine))


def test_an_accepted_amount_holds_for_its_own_group_alone():
    table = cards(vendors=30)
    small = table.groupby("vendor")["amount"].max().drop("COFFEE").idxmin()
    row = table[:1].assign(vendor="COFFEE", amount=1500, hour=13, items=3)
    model = farflung.fit(table, by="vendor", accept=row)
    assert flagged(model, pd.concat([row, row.assign(amount=1600), row.assign(vendor=small)])) == [False, False, True]


def test_a_solving_set_still_flags_all_that_the_whole_table_would():
    table, fresh = cards(vendors=8), cards(seed=1, vendors=8)
    whole, small = (farflung.fit(table, method, accept=reviewed(table)) for method in ("knn", "solving-set"))
    fresh = pd.concat([fresh, fresh.assign(channel="fax")])
    assert small.threshold_ == whole.threshold_ and (small.predict(fresh) <= whole.predict(fresh)).all()


def test_only_the_rows_marked_fine_are_accepted(run, tmp_path):
    table = cards(2000, vendors=8)
    table.to_csv(tmp_path / "cards.csv", index=False)
    marks = reviewed(table)[:3].assign(channel=["web", "'=fax", "web"])
    marks.insert(0, "Review", ["problem", "Fine", None])
    marks.to_csv(tmp_path / "marks.csv", index=False, encoding="utf-8-sig", sep=";")
    assert "accepted rows: 1" in run("fit", "cards.csv", "--accept", "marks.csv", "-o", "model").err
    assert flagged(farflung.load(tmp_path / "model"), marks.replace("'=fax", "=fax")) == [True, False, True]
    assert "is an input" in run("fit", "cards.csv", "--accept", "marks.csv", "-o", "marks.csv").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "shop"}, "no column 'shop'"),
        ({"by": "vendor", "scale": "robust"}, '`by` needs `scale="learned"`'),
        ({"by": "vendor", "columns": ["vendor"]}, "no column can be compared"),
        ({"accept": cards(5).drop(columns="hour")}, "`accept`: there is no column 'hour'"),
        ({"accept": cards(5).assign(review="ok")}, "'ok', where 'fine' or 'problem'"),
        ({"last": "30d"}, "no date column"),
        ({"last": "30m"}, "`last` takes a number of rows, or a time"),
        ({"last": 0}, "`last` must be a whole number"),
        ({"last": 50, "last_by": "hour"}, "'hour' does not hold dates"),
    ],
)
def test_what_cannot_be_done_is_named(options, message):
    with pytest.raises(farflung.InputError, match=re.escape(message)):
        farflung.fit(cards(200), **options)


def dated(count=3000):
    days = np.random.default_rng(0).integers(100, size=count)
    return cards(count, vendors=8).assign(
        day=(pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
    ), days


@pytest.mark.parametrize(("last", "first_day"), [("30d", 70), ("2 weeks", 86), ("48H", 98), ("1y", 0)])
def test_the_newest_days(last, first_day):
    table, days = dated()
    expected = farflung.fit(table[days >= first_day], dates="day-first")
    assert_array_equal(farflung.fit(table, last=last, dates="day-first").scores_, expected.scores_)


def test_the_newest_rows_go_by_date_or_else_by_place():
    table, days = dated()
    newest = np.sort(np.argsort(days, kind="stable")[-1000:])
    assert_array_equal(farflung.fit(table, last=1000).scores_, farflung.fit(table.iloc[newest]).scores_)
    table = table.drop(columns="day")
    assert_array_equal(farflung.fit(table, last="1,000").scores_, farflung.fit(table[-1000:]).scores_)


def test_a_mistyped_year_does_not_move_the_window():
    table, days = dated()
    table.loc[np.flatnonzero(days < 70)[:2], "day"] = ["01/01/2042", None]
    with pytest.warns(farflung.FarflungWarning, match="leaves out 2 of the rows"):
        assert len(farflung.fit(table, last="30d").scores_) == np.sum(days >= 70)


def test_the_newest_rows_of_a_folder_or_a_query(run, tmp_path):
    table, days = dated()
    (tmp_path / "days").mkdir()
    for start in range(0, 3000, 1000):
        table[start : start + 1000].to_csv(tmp_path / "days" / f"{start}.csv", index=False)
    with sqlite3.connect(tmp_path / "cards.sqlite") as database:
        table.assign(booked=table["day"]).to_sql("cards", database, index=False)
    query = "cards.sqlite", "--query", "select * from cards"
    assert "say which tells a row's age with --last-by" in run("fit", *query, "--last", "30d", "-o", "model").err
    for place in (["days"], [*query, "--last-by", "day"]):
        assert f"of {np.sum(days >= 70):,} rows" in run("fit", *place, "--last", "30d", "-o", "model").err


def test_a_saved_model_remembers_its_groups(tmp_path):
    farflung.fit(cards(), by="vendor").save(tmp_path / "cards.farflung")
    assert farflung.load(tmp_path / "cards.farflung").by == ["vendor"]


def with_places_and_vectors(count=1500):
    random = np.random.default_rng(0)
    places = {"lat": random.normal(40.7, 0.1, count), "lon": random.normal(-74, 0.1, count)}
    return cards(count, vendors=4).assign(**places, meaning=random.normal(size=(count, 16)).tolist())


@pytest.mark.parametrize(
    ("odd", "other"),
    [({"lat": 48.9, "lon": 2.3}, {"lat": -33.9, "lon": 151.2}), ({"meaning": [9.0] * 16}, {"meaning": [-9.0] * 16})],
)
def test_an_accepted_place_or_vector_is_not_flagged_again(odd, other, tmp_path):
    table = with_places_and_vectors()
    rows = pd.DataFrame([table.iloc[0].to_dict() | changes for changes in (odd, other)])
    assert flagged(farflung.fit(table, contamination=0.01), rows) == [True, True]
    farflung.fit(table, contamination=0.01, accept=rows[:1]).save(tmp_path / "model.farflung")
    assert flagged(farflung.load(tmp_path / "model.farflung"), rows) == [False, True]


def test_the_newest_rows_of_a_table_with_vectors():
    assert len(farflung.fit(with_places_and_vectors(), last=700).scores_) == 700


def test_accepting_our_own_output_where_the_table_has_a_score():
    table = cards(2000, vendors=4).rename(columns={"hour": "score"})
    odd = table[:1].assign(score=500.0)
    judged = farflung.fit(table, contamination=0.01).judge(odd)
    assert judged["outlier"].tolist() == [True]
    assert flagged(farflung.fit(table, contamination=0.01, accept=judged), odd) == [False]


@pytest.mark.parametrize(("seen", "later"), [(range(7, 13), 1), ([12], 1), ([11, 12, 1], 2)])
def test_the_months_start_again(seen, later):
    table = cards(3000, vendors=4).assign(month=np.resize(seen, 3000))
    model, new = farflung.fit(table, contamination=0.01), cards(1000, seed=1, vendors=4)
    assert np.mean(flagged(model, new.assign(month=later))) < 0.03
    assert all(flagged(model, new.assign(month=90)))


def test_summer_time_is_no_news():
    def office_hours(start, seed):
        random = np.random.default_rng(seed)
        seconds = random.integers(0, 50, 2000) * 86_400 + random.integers(9 * 3600, 12 * 3600, 2000)
        when = pd.Timestamp(start, tz="America/New_York") + pd.to_timedelta(seconds, unit="s")
        return cards(2000, seed, vendors=4).assign(when=when)

    model = farflung.fit(office_hours("2024-01-01", 0), contamination=0.01)
    assert np.mean(flagged(model, office_hours("2024-04-01", 1))) < 0.025


def test_a_huge_amount_in_an_unseen_group_is_flagged():
    table = cards()
    new = table[:2].assign(vendor="a new shop", amount=[60.0, 100 * table["amount"].max()])
    assert flagged(farflung.fit(table, by="vendor", contamination=0.01), new) == [False, True]


def test_an_option_of_another_function_is_not_blamed_on_the_method():
    with pytest.raises(ValueError, match="this function has no option `last`"):
        farflung.detect(cards(100), last=50)
