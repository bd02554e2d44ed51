import html
import json
import re
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from reports import MARKUP, findings_of, payments, read, write_hostile

import farflung
from farflung.cli.output import emit
from farflung.model.reasons import Explained
from farflung.report import findings_page, view_of, write_evaluation, write_findings
from farflung.report.best import best_of
from farflung.report.figures import OUTLIER
from farflung.report.text import short_ids
from farflung.report.view import Peers

pytestmark = pytest.mark.filterwarnings("ignore::farflung.FarflungWarning")


@pytest.fixture
def page(tmp_path):
    return tmp_path / "report.html"


def test_markup_stays_text(page):
    write_hostile(page)
    markup, data = read(page)
    assert not any(text in markup for text in [*MARKUP, "\u202e"])
    assert all(text in html.unescape(markup) for text in MARKUP)
    assert [row["id"] for row in data["rows"][:4]] == MARKUP
    assert data["columns"][data["rows"][0]["why"][0]["column"]]["name"] == MARKUP[3]
    assert not any(text in json.dumps([data["figures"], data["labels"], data["axes"]]) for text in MARKUP)
    assert "default-src 'none'" in markup


@pytest.mark.parametrize("cell", ["a", '<"😀' * 30], ids=["short", "long"])
def test_all_rows_and_columns_are_there_and_only_neighbours_are_capped(page, cell):
    values = np.random.default_rng(0).normal(size=(600, 5))
    notes = {f"note {number}": [cell] * 600 for number in range(50)}
    table = pl.DataFrame(values).hstack(pl.DataFrame(notes))
    write_findings(findings_of(table, top=600, ignore=list(notes)), page, cell * 10_000, cell * 10_000)
    markup, data = read(page)
    assert len(markup) < 100_000
    assert (len(data["rows"]), len(data["columns"])) == (600, 55)
    assert data["columns"][-1]["read"] == [cell] * 600
    neighbors = data["neighbors"]
    assert (neighbors["with_cells"] == len(neighbors["rows"])) == (cell == "a")
    assert max(data["rows"][0]["neighbors"]) < neighbors["with_cells"] == len(data["columns"][0]["neighbors"])


def test_the_finding_comes_first_and_only_those_rows_are_red(page):
    write_findings(findings_of(payments(), top=30), page, "", "")
    markup, data = read(page)
    assert ">3 of the 600 rows really stand out.</h1>" in markup
    finding = re.search('id="finding">(.*)</p>', markup)[1]
    assert all(words in finding for words in ["km", "shop", "The other 27 listed rows"])
    assert "knn" not in markup.split("<footer")[0]
    for figure in data["figures"].values():
        assert [len(trace["x"]) for trace in figure["data"] if trace["marker"]["color"] == OUTLIER] == [3]


def test_nothing_is_red_where_nothing_stands_out(page):
    write_findings(findings_of(np.random.default_rng(0).uniform(size=(300, 3)), top=50), page, "", "")
    markup, data = read(page)
    assert "<h1>No gap sets any of the 300 rows apart.</h1>" in markup
    assert OUTLIER not in json.dumps(data)


def test_a_list_that_is_too_short_says_so(page):
    write_findings(findings_of(payments(), top=2), page, "", "")
    assert "At least 2 of the 600 rows really stand out." in read(page)[0]


def test_only_the_columns_of_the_reasons_are_sampled(page):
    table = payments()
    write_findings(findings_of(table, top=3), page, "", "")
    data = read(page)[1]
    axes = {axis["title"]: axis for axis in data["axes"].values()}
    assert axes["tax"]["sample"] == table["tax"].to_list()
    assert axes.keys() == {"amount", "tax", "km", "shop"}
    assert page.read_text("utf-8").count("the note of payment") <= 2 * (3 + 3 * 5)


def test_a_view_of_new_rows_needs_neither_neighbours_nor_a_sample(page):
    view = view_of(findings_of(payments(), top=3))
    peers = Peers(of=[np.array([1, 0])] * 3, names=["training row 4", "T9"])
    cells = view.cells.select(reversed(view.cells.columns)).rename(str.upper).with_columns(extra=1)
    lead = ["The column <tax> has moved."]
    new = replace(view, peers=peers, cells=cells, sample_cells=None, stands_for=np.array([4, 0, 0]), lead=lead)
    page.write_text(findings_page(new, "", ""), "utf-8")
    markup, data = read(page)
    assert "The column &lt;tax&gt; has moved." in markup
    assert [row["stands_for"] for row in data["rows"]] == [4, 0, 0]
    assert [data["neighbors"]["ids"][place] for place in data["rows"][0]["neighbors"]] == ["T9", "training row 4"]
    assert {"KM", "SHOP"} <= {data["columns"][row["why"][0]["column"]]["name"] for row in data["rows"]}

    none = {name: getattr(view, name)[:0] for name in ["rows", "scores", "cells", "points", "reasons"]}
    empty = replace(view, **none, peers=Peers(of=[], names=[]), standing_out=0, n_flagged=0, lead=lead)
    assert all(text in findings_page(empty, "", "") for text in ["None of the 600 rows", "has moved"])


@pytest.mark.parametrize(
    "form", ["https://example.org/a/long/way/down/the/same/old/path/{}", "https://example.org/{}/" + "same/" * 20]
)
def test_long_ids_stay_apart(form):
    short = short_ids([form.format(f"item{number}") for number in range(10, 20)] + ["plain"])
    assert [f"item{number}" in id for number, id in enumerate(short[:-1], 10)] == [True] * 10
    assert max(map(len, short)) <= 40
    assert short[-1] == "plain"


@pytest.mark.parametrize("method", ["knn", "lof"])
@pytest.mark.parametrize(
    "table",
    [
        {"x": [1.5, 2.5]},
        {"x": [1.5, 2.25, 0.5, 3.75, 2.5, 1e300]},
        {"x": [0.5] * 30 + [7.5], "y": [1.5] * 31},
        {"x": [0.5] * 30, "y": [1.5] * 30},
        {"x": [0.5, None, float("nan"), float("inf"), 2.5, 1.25, 9.5], "kind": list("aabbaab")},
    ],
    ids=["two rows", "wild", "pile", "constant", "missing"],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_edge_tables(page, table, method):
    write_findings(findings_of(table, top=2, method=method), page, "edge", "command")
    for figure in read(page)[1]["figures"].values():
        assert sum(len(trace["x"]) for trace in figure["data"][1:]) == 2
        assert all(None not in trace["x"] + trace["y"] for trace in figure["data"])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_scores_that_are_not_finite(page):
    findings = findings_of({"x": [1.5, 2.25, 0.5, 3.75, 2.5, 80.5]}, top=2)
    findings.top.scores[0] = np.inf
    write_findings(replace(findings, sample_scores=np.array([0, 1e-200, 1, np.nan, np.inf, 1e200])), page, "", "")
    assert read(page)[1]["rows"][0]["score"] == "inf"


def test_a_wild_value_leaves_the_map_readable(page):
    values = np.random.default_rng(0).normal(size=(200, 3))
    values[7, 1] = 1e12
    write_findings(findings_of(values), page, "", "")
    x = read(page)[1]["figures"]["map"]["data"][0]["x"]
    assert np.ptp(np.delete(x, 7)) > np.ptp(x) / 20


@pytest.mark.parametrize("methods", [["knn", "ldof"], ["knn", "solving-set"]])
def test_evaluation(page, methods):
    values = np.random.default_rng(0).normal(size=(80, 2))
    values[:4] *= 20
    write_evaluation(farflung.evaluate(values, np.arange(80) < 4, methods, [1, 5]), page, MARKUP[0], MARKUP[2])
    markup, data = read(page)
    assert [line["name"] for line in data["figures"]["f1"]["data"]] == methods
    assert list(data["roc"]) == ["1", "5"]
    assert ("extra_alarms" in data["figures"]) == ("solving-set" in methods)
    assert not any(text in markup for text in MARKUP)


def test_the_best_settings_are_named_with_their_ties():
    areas = [0.9, 0.9, 0.9, 0.7, 0.8, 0.8999]
    table = pl.DataFrame({"method": ["knn", "knn", "lof", "lof", "cof", "cof"], "k": [5, 9] * 3, "roc_auc": areas})
    assert best_of(table, "roc_auc") == ("ROC AUC", "0.900", 4, "knn at every k; lof at k = 5; cof at k = 9")


def test_a_bar_in_a_cell_does_not_break_a_reason(page, capsys, monkeypatch):
    findings = findings_of({"shop": ["north"] * 99 + ["fish | chips"]}, top=1)
    write_findings(findings, page, "", "")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    emit([Explained(findings.table, dict(enumerate(findings.reasons)))], None, ["why"])
    clause = "shop 'fish | chips' (rare); usually 'north'"
    assert findings.table["why"][0] == f"{clause} | nearest: row 1"
    assert [part["text"] for part in read(page)[1]["rows"][0]["why"]] == [clause]
    assert [line.strip() for line in capsys.readouterr().out.splitlines()[-2:]] == [clause, "nearest: row 1"]
