"""`predict` and `judge` give the row's own cells and the top rows, and `max_per` thins a list exactly."""

import io
import json

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
import reports
from distributed import Client

import farflung
from farflung.cli.predict import predict
from farflung.io import text
from farflung.io.cells import Spelling
from farflung.jobs import review
from farflung.jobs.listing import Leaderboard
from farflung.jobs.predict import Results

FIELDS = ["row", "score", "outlier", "p_value", "why"]


def payments(rows, seed):
    """With many ties, and one vendor whose fees fill the top."""
    random = np.random.default_rng(seed)
    vendor = random.integers(0, 40, rows)
    amount = np.where(vendor == 0, random.integers(500, 50_000, rows), random.lognormal(3, 0.5, rows).round())
    moments = np.datetime64("2024-01-01T00:00") + random.integers(0, 30 * 24, rows).astype("timedelta64[h]")
    return pl.DataFrame(
        {
            "when": [str(moment).replace("T", " ") for moment in moments],
            "id": [f"P{seed}-{row}" for row in range(rows)],
            "vendor": [f"shop {number}" if row % 2 else f" SHOP  {number}" for row, number in enumerate(vendor)],
            "amount": amount,
            "items": random.integers(1, 3, rows),
        }
    )


def values_of(table, column):
    return [cell[:10] if column == "when" else " ".join(str(cell).lower().split()) for cell in table[column]]


TRAINING, NEW = payments(500, 0), payments(700, 1)
PLAN = {"id": "id", "ignore": ["vendor", "when"], "scale": "standard"}


@pytest.fixture(scope="module")
def fitted():
    return farflung.fit(TRAINING, **PLAN)


@pytest.fixture
def model(fitted, tmp_path):
    fitted.save(tmp_path / "m")
    return tmp_path / "m"


@pytest.fixture(scope="module")
def cluster():
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, processes=False, set_as_default=False, **options) as client:
        yield client.scheduler.address


def folder_of(table, path, parts=3):
    path.mkdir()
    for place, part in enumerate(table.iter_slices(len(table) // parts + 1)):
        part[part.columns[:: (-1) ** place]].write_csv(path / f"{place}.csv")
    return path


def test_judge_gives_the_fields_and_then_the_cells(fitted):
    judged = fitted.judge(NEW.with_columns(score=pl.lit("theirs")))
    assert judged.columns == [*FIELDS, "id", "when", "vendor", "amount", "items", "score_2"]
    assert judged[NEW.columns].equals(NEW) and judged["score"].to_list() == fitted.outlier_score(NEW).tolist()
    assert judged["why"].is_not_null().equals(judged["outlier"]) and judged["outlier"].any()
    assert fitted.judge(NEW[:0]).columns == judged.columns[:-1]
    assert fitted.judge(NEW[:0], top=3, max_per="vendor").shape == (0, 11)


@pytest.mark.parametrize("index", [None, "id"])
def test_pandas_keeps_its_index_and_types(fitted, index):
    frame = NEW.to_pandas().astype({"vendor": "category"})
    frame = frame.set_index(index) if index else frame.set_index(frame.index * 2 + 5)
    judged, top = fitted.judge(frame), fitted.judge(frame, top=4)
    pd.testing.assert_frame_equal(judged[frame.columns], frame)
    assert list(judged.columns[:5]) == FIELDS and len(judged.columns) == 5 + frame.shape[1]
    assert list(top.index) == list(judged.sort_values("score", ascending=False, kind="stable").index[:4])


def test_a_model_of_plain_numbers_judges_arrays_and_frames():
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = farflung.KNN().fit(X)
    assert model.judge(X).columns == [*FIELDS, "column_1", "column_2"]
    for names in ([0, 1], ["a", "b"]):
        judged = model.judge(pd.DataFrame(X, columns=names))
        assert list(judged.columns) == FIELDS + names and judged["score"].tolist() == model.scores_.tolist()


@pytest.mark.parametrize("top", [1, 7, 45, 2000])
@pytest.mark.parametrize("max_per", [None, "vendor", "when", "items"])
def test_the_top_of_many_batches(fitted, tmp_path, monkeypatch, top, max_per):
    monkeypatch.setattr(text, "_BLOCK", 3000)
    scores = fitted.outlier_score(NEW).tolist()
    rows, others = naive.thinned(scores, values_of(NEW, max_per or "id"), top)
    found = fitted.judge(folder_of(NEW, tmp_path / "new"), top=top, max_per=max_per)
    assert (found["row"] - 1).to_list() == rows and found["id"].to_list() == NEW["id"][rows].to_list()
    assert found["why"].to_list() == fitted.explain(NEW[rows])
    assert found["stands_for"].to_list() == others if max_per else "stands_for" not in found.columns


def test_the_top_holds_few_rows(fitted):
    results = Results(fitted._model, top=5, max_per="vendor")
    board = Leaderboard(results)
    for batch in range(40):
        board.add(scored := results.of_batch(Spelling(), payments(500, batch), 500 * batch))
        assert len(scored.written.cells) <= 5
    assert len(board.final().fields) == 5 and sum(map(len, board._contenders)) < 1000


@pytest.mark.parametrize("method", ["knn", "lof", "db-outlier", "ensemble"])
@pytest.mark.parametrize(("max_per", "top"), [("vendor", 3), ("vendor", 30), ("when", 10), ("items", 5)])
def test_detect_keeps_each_values_highest_row(method, max_per, top):
    everything = farflung.detect(NEW, len(NEW), method=method, **PLAN).sort("row")
    rows, others = naive.thinned(everything["score"].to_list(), values_of(NEW, max_per), top)
    found = farflung.detect(NEW, top, method=method, max_per=max_per, **PLAN)
    assert found.columns == ["rank", "row", "score", "why", "stands_for", *NEW.columns]
    assert ((found["row"] - 1).to_list(), found["stands_for"].to_list()) == (rows, others)


def test_a_compared_date_groups_by_day():
    found = farflung.detect(NEW.to_pandas(), 100, max_per="When", scale="robust")
    assert len(found) == found["when"].str[:10].nunique() == 30 and "stands_for" in found


def test_a_cluster_gives_what_one_machine_gives(model, cluster, tmp_path, capsys):
    folder = folder_of(NEW, tmp_path / "new")
    here, there = (farflung.detect(folder, 12, max_per="vendor", cluster=where, **PLAN) for where in (None, cluster))
    assert there.drop("why", "score").equals(here.drop("why", "score")) and here["stands_for"].max() > 5
    for options in ({}, {"top": 6, "max_per": "vendor"}):
        said = []
        for name, where in (("a.csv", None), ("b.csv", cluster)):
            predict.__wrapped__(model, str(folder), output=tmp_path / name, cluster=where, **options)
            said.append(capsys.readouterr().err)
        assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text() and said[0] == said[1]
    solving = farflung.fit(folder, "solving-set", cluster=cluster, **PLAN)
    assert solving.drift(NEW.with_columns(amount=None))["kind"].to_list() == ["blanks"]


def test_parquet_keeps_its_columns_when_json_changes_its_keys_and_types(model, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 2000)
    records = [row | {"amount": 5, "note": 1} for row in NEW[:100].drop("when").to_dicts()]
    records += [row | {"amount": 5.5, "note": "x", "late": 1} for row in NEW[:100].to_dicts()]
    (tmp_path / "new.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    with pytest.warns(farflung.FarflungWarning, match="'late'"):
        assert "late" not in farflung.load(model).judge(tmp_path / "new.jsonl").columns
    predict.__wrapped__(model, str(tmp_path / "new.jsonl"), output=tmp_path / "out.parquet")
    written = pl.read_parquet(tmp_path / "out.parquet")
    assert written.columns == [*FIELDS, "id", "when", "vendor", "amount", "items", "note"]
    assert written["amount", "note"][[0, -1]].rows() == [(5, "1"), (5.5, "x")] and written["when"].null_count() == 100


def test_parquet_files_that_differ_in_their_other_columns(fitted, tmp_path):
    NEW[:5].write_parquet(tmp_path / "1.parquet")
    NEW[5:9].drop("when").write_parquet(tmp_path / "2.parquet")
    judged = fitted.judge(tmp_path)
    assert judged["vendor"].equals(NEW["vendor"][:9]) and judged["when"].null_count() == 4
    assert fitted.drift(tmp_path).is_empty()


def test_the_command_on_a_stream(model, fitted, run):
    lines = NEW.with_columns(ticket=pl.lit("T")).write_ndjson().encode()
    done = run("predict", model, "-", "--top", 3, "--max-per", "vendor", input=lines)
    found, expected = pl.read_csv(io.StringIO(done.out)), fitted.judge(NEW, top=3, max_per="vendor")
    assert found.columns == [*expected.columns, "ticket"]
    assert found["row", "stands_for"].equals(expected["row", "stands_for"])
    assert "of 700 rows. That is " in done.err and "the model expects 1%." in done.err
    refused = run("predict", model, "-", "--max-per", "vendor", input=lines)
    assert refused.status == 1 and "--max-per thins a list of the highest rows, so it needs --top" in refused.err


@pytest.mark.parametrize("options", [{}, {"top": 30}, {"top": 4, "max_per": "vendor"}])
def test_the_report_lists_the_flagged_rows_and_the_drift(fitted, tmp_path, monkeypatch, options):
    monkeypatch.setattr(review, "SAMPLE_ROWS", 100)
    folder, page = folder_of(NEW.with_columns(items=None), tmp_path / "new"), tmp_path / "page.html"
    judged, flagged = fitted.judge(folder, report=page, **options), fitted.judge(folder).filter("outlier")
    listed = judged if options else flagged.sort("score", descending=True, maintain_order=True)
    markup, data = reports.read(page)
    assert [(row["row"], row["id"]) for row in data["rows"]] == listed["row", "id"].rows() and len(flagged) > 4
    assert data["standing_out"] == listed["outlier"].sum()
    assert f">{len(flagged)} of the 700 rows really stand out." in markup
    assert "the model expects 1%" in markup and "items is blank in 100% of rows" in markup
    assert set(data["neighbors"]["ids"]) <= set(TRAINING["id"])
    if "max_per" in options:
        assert [row["stands_for"] for row in data["rows"]] == judged["stands_for"].to_list()


@pytest.mark.parametrize("rows", [0, 3, 700])
def test_the_report_of_a_stream(model, run, tmp_path, rows):
    done = run("predict", model, "-", "--report", "page.html", input=NEW[:rows].write_csv().encode())
    markup, data = reports.read(tmp_path / "page.html")
    assert len(done.rows) == rows and done.err.splitlines()[-1] in markup
    assert len(data["rows"]) == sum(row["outlier"] == "true" for row in done.rows)


def test_the_report_of_detect_says_what_a_row_stands_for(tmp_path):
    found = farflung.detect(NEW, 5, max_per="vendor", report=tmp_path / "page.html", **PLAN)
    assert [row["stands_for"] for row in reports.read(tmp_path / "page.html")[1]["rows"]] == list(found["stands_for"])


def test_bad_options(fitted):
    for options, message in (({"top": 0}, "`top`"), ({"top": 2, "max_per": "shop"}, "no column 'shop'")):
        with pytest.raises(farflung.InputError, match=message):
            fitted.judge(NEW, **options)
    with pytest.raises(farflung.InputError, match="one column"):
        farflung.detect(NEW, max_per=["vendor", "when"], **PLAN)
