import html
import json
import os
import shutil
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import farflung
from farflung.cli.output import emit
from farflung.encoding.choices import Choices
from farflung.io.source import Source
from farflung.jobs.detect import find
from farflung.jobs.prepare import chosen_method
from farflung.model.reasons import Explained
from farflung.report import write_evaluation, write_findings

pytestmark = pytest.mark.filterwarnings("ignore::farflung.FarflungWarning")

MARKUP = ["</script><script>ran=1</script>", "<!--<script>", "<img src=x onerror=ran=1>", "<b>b</b> &lt; %{x}"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def findings_of(table, top=5, method="knn", **choices):
    return find(Source(pl.DataFrame(table)), Choices(**choices), chosen_method(method, n_neighbors=5, n_outliers=top))


def read(path):
    """The page without its scripts, and its data."""
    markup, rest = path.read_text("utf-8").split('<script type="application/json" id="data">', 1)
    return markup, json.loads(rest.split("</script>")[0], parse_constant=pytest.fail)


@pytest.fixture
def page(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def hostile(page):
    values = np.random.default_rng(0).normal(size=(40, 2))
    values[:4, 0] = 4000, -900, 200, -50
    ids = MARKUP + [f"id {number}" for number in range(36)]
    table = {"id": ids, MARKUP[3]: values[:, 0], MARKUP[0]: values[:, 1]}
    write_findings(
        findings_of(table, id="id", scale="none"), page, "</title>" + MARKUP[0], " ".join(MARKUP) + "\udcff\u202e"
    )
    return page


def test_markup_stays_text(hostile):
    markup, data = read(hostile)
    assert not any(text in markup for text in [*MARKUP, "\u202e"])
    assert all(text in html.unescape(markup) for text in MARKUP)
    assert [row["name"] for row in data["rows"][:4]] == MARKUP
    assert data["rows"][0]["columns"][0] == MARKUP[3]
    assert not any(text in json.dumps(data["figures"]) for text in MARKUP)
    assert "default-src 'none'" in markup


@pytest.mark.parametrize("cell", ["a", '<"😀' * 100], ids=["short", "long"])
def test_size_is_capped(page, cell):
    values = np.random.default_rng(0).normal(size=(600, 5))
    notes = {f"note {number} {cell}": [cell] * 600 for number in range(100)}
    table = pl.DataFrame(values).hstack(pl.DataFrame(notes))
    write_findings(findings_of(table, top=600, ignore=list(notes)), page, cell * 10_000, cell * 10_000)
    markup, data = read(page)
    assert page.stat().st_size < 10_000_000
    assert f"shows the first {len(data['rows'])} of the 600 rows" in markup
    assert data["rows"][0]["n_hidden"] == 75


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
        assert len(figure["data"][1]["x"]) == 2
        assert all(None not in trace["x"] + trace["y"] for trace in figure["data"])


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


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium")
def test_clicks_in_a_browser(hostile):
    playwright = pytest.importorskip("playwright.sync_api")
    quiet = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=quiet, chromium_sandbox=os.geteuid() != 0)
        tab, errors, requests = browser.new_page(viewport={"width": 1400, "height": 1100}), [], []
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(hostile.as_uri())
        chosen = tab.locator("#detail tbody th").first

        tab.locator("#ranked tbody tr").nth(2).click()
        playwright.expect(chosen).to_have_text(MARKUP[2])
        playwright.expect(tab.locator("#detail th.marked").first).to_contain_text(MARKUP[3])

        marker = tab.locator("#map .scatterlayer .trace").nth(1).locator(".point").nth(3)
        marker.hover(force=True)
        playwright.expect(tab.locator("#map .hovertext")).to_contain_text(MARKUP[3])
        marker.click(force=True)
        playwright.expect(chosen).to_have_text(MARKUP[3])

        assert tab.evaluate("typeof ran") == "undefined"
        assert (errors, requests, tab.locator("img").count()) == ([], [hostile.as_uri()], 0)


def test_a_bar_in_a_cell_does_not_break_a_reason(page, capsys, monkeypatch):
    findings = findings_of({"shop": ["north"] * 99 + ["fish | chips"]}, top=1)
    write_findings(findings, page, "", "")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    emit([Explained(findings.table, dict(enumerate(findings.reasons)))], None, ["why"])
    clause = "shop 'fish | chips' (rare); usually 'north'"
    assert findings.table["why"][0] == f"{clause} | nearest: row 1"
    assert f">{clause}</div>" in html.unescape(read(page)[0])
    assert [line.strip() for line in capsys.readouterr().out.splitlines()[-2:]] == [clause, "nearest: row 1"]
