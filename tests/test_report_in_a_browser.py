"""The reports, used as a person uses them, in Chromium."""

import csv
import html
import io
import os
import re
import shutil
import subprocess
import uuid
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from reports import MARKUP, findings_of, payments, write_hostile

import farflung
from farflung.io.write import csv_bytes
from farflung.report import findings_page, view_of, write_findings
from farflung.report.view import Peers

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=20_000)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.skipif(CHROMIUM is None, reason="needs chromium"),
    pytest.mark.filterwarnings("ignore::farflung.FarflungWarning"),
]
LINES = "#ranked tbody tr"
LAPTOP = {"viewport": {"width": 1366, "height": 650}}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=quiet, chromium_sandbox=os.geteuid() != 0)


def wait(tab):
    tab.wait_for_function("() => !document.getElementById('ranked') || 'ready' in document.body.dataset")
    return tab


@pytest.fixture
def visit(browser):
    """Open a page with empty storage. It must raise no error, and fetch nothing."""
    contexts, errors = [], []

    def open_page(path, device=LAPTOP, before=""):
        contexts.append(browser.new_context(**device))
        tab = contexts[-1].new_page()
        tab.add_init_script(before)
        tab.on("pageerror", lambda error: errors.append(error.stack))
        tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
        tab.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))
        tab.goto(path.as_uri())
        return wait(tab)

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture(scope="module")
def findings():
    return findings_of(payments(), top=560)


@pytest.fixture(scope="module")
def report(findings, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_findings(findings, path, "payments.csv", "command")
    return path


@pytest.fixture
def report_of(tmp_path):
    def write(table, **options):
        write_findings(findings_of(table, **options), tmp_path / "report.html", "table.csv", "command")
        return tmp_path / "report.html"

    return write


def line_of(tab, text):
    return tab.locator(LINES, has=tab.locator(".name", has_text=text))


def texts(tab, selector):
    return tab.locator(selector).all_text_contents()


def downloaded(tab, path):
    with tab.expect_download() as download:
        tab.click("#download")
    download.value.save_as(path)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    return list(csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


def test_markup_stays_text(visit, tmp_path):
    write_hostile(tmp_path / "report.html")
    tab = visit(tmp_path / "report.html")
    chosen = tab.locator("#neighbors tbody th b").first
    tab.locator(f"{LINES} .why").nth(2).click()
    expect(chosen).to_have_text(MARKUP[2])
    expect(tab.locator("#neighbors th.odd").first).to_have_text(MARKUP[3])
    tab.fill("#remark", MARKUP[2])
    expect(tab.locator(f"{LINES} .remark").nth(2)).to_have_text(MARKUP[2])
    tab.locator("#ranked th").last.click()
    expect(tab.locator("#ranked th").last).to_have_text(MARKUP[2])

    x, y = tab.evaluate("""() => {
        const plot = document.getElementById("overview");
        const number = plot.data.findIndex((trace) => trace.meta?.first <= 3);
        const dots = plot.querySelectorAll(".scatterlayer .trace")[number].querySelectorAll(".point");
        const box = dots[3 - plot.data[number].meta.first].getBoundingClientRect();
        return [box.x + box.width / 2, box.y + box.height / 2];
    }""")
    tab.mouse.move(x, y)
    expect(tab.locator("#overview .hovertext")).to_contain_text(MARKUP[3])
    tab.mouse.click(x, y)
    expect(chosen).to_have_text(MARKUP[3])
    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert (tab.evaluate("typeof ran"), tab.locator("img").count()) == ("undefined", 0)


def test_search_sort_and_filter_reach_every_row(visit, report, findings):
    tab, table = visit(report), findings.table
    tab.fill("#search", f"PAYMENT {table['row'][-1] - 1} {table['id'][-1]}")
    assert texts(tab, f"{LINES} .rank") == ["560"]
    expect(tab.locator("#chosen h2")).to_contain_text(table["id"][-1])
    tab.fill("#search", "no such thing")
    expect(tab.locator(LINES)).to_have_text("No listed row matches.")
    tab.fill("#search", "")

    heading = tab.locator("#ranked th", has_text="amount")
    heading.click()
    expect(heading).to_have_attribute("aria-sort", "ascending")
    assert texts(tab, f"{LINES} .name b") == table.sort("amount", "rank")["id"][:50].to_list()
    tab.locator("#ranked th", has_text="Rank").click()

    odd_in_km = [
        str(rank) for rank, why in enumerate(findings.reasons, 1) if any(part.column == "km" for part in why.clauses)
    ]
    tab.select_option("#odd-in", label=f"\u2068km\u2069 ({len(odd_in_km)})")
    expect(tab.locator(f"{LINES} .rank")).to_have_text(odd_in_km[:50])
    tab.select_option("#show", "standing")
    assert texts(tab, f"{LINES} .name b") == ["P0007"]


def test_the_keyboard_marks_rows_and_leaves_other_keys_alone(visit, report):
    tab = visit(report)
    tab.locator(f"{LINES} .why").first.click()
    tab.evaluate("addEventListener('keydown', (event) => (window.cancelled = event.defaultPrevented))")
    for key in ["Control+c", "Control+f", "Meta+p", "ArrowRight", "ArrowLeft", "x", "Tab"]:
        tab.keyboard.press(key)
        assert tab.evaluate("cancelled") is False, key
    assert tab.evaluate("document.activeElement.closest('#ranked')") is None
    tab.keyboard.press("Shift+Tab")

    for key in ["p", "ArrowDown", "f", "r", *"paid", "Enter", "ArrowDown", "p", "u", "End", "f"]:
        tab.keyboard.press(key)
    expect(tab.locator(f"{LINES}:focus .rank")).to_have_text("560")
    expect(tab.locator(f"{LINES}:focus .rank")).to_be_in_viewport()
    expect(tab.locator("#tally")).to_contain_text("1 problem, 2 fine, 557 not marked.")
    tab.locator("#ranked th", has_text="Mark").get_by_role("button").press("Enter")
    expect(tab.locator(f"{LINES} .rank").nth(2)).to_have_text("560")
    for key in ["/", *"paid", "Enter"]:
        tab.keyboard.press(key)
    expect(tab.locator(f"{LINES}:focus .rank")).to_have_text("2")


def test_marks_survive_a_reload_and_stay_with_their_rows(visit, report_of):
    table = payments()
    tab = visit(report_of(table))
    line_of(tab, "P0007").get_by_label("problem").click()
    tab.fill("#remark", "call them")
    line_of(tab, "P0033").click()
    tab.click("#marking .fine")
    wait(tab.reload() and tab)
    expect(line_of(tab, "P0007").get_by_label("problem")).to_have_attribute("aria-pressed", "true")
    expect(line_of(tab, "P0007")).to_contain_text("call them")
    tab.select_option("#show", "fine")
    assert texts(tab, f"{LINES} .name b") == ["P0033"]

    table[7, "km"] = 8000.0
    report_of(table, top=9)
    wait(tab.reload() and tab)
    expect(tab.locator("#tally")).to_contain_text("0 problems, 1 fine, 8 not marked.")


def test_without_storage_the_page_works_and_says_so(visit, report):
    tab = visit(report, before="Object.defineProperty(window, 'localStorage', { get() { throw new Error(); } })")
    tab.keyboard.press("f")
    expect(tab.locator("#tally")).to_contain_text(re.compile("1 fine.*download them before you leave"))


def test_the_download_has_the_marked_rows_whole_and_as_text(visit, report_of, tmp_path):
    odd = ["=1+1", "-400", "@a", "\tb", "+ 5 €", "-٣", "\x85=1", "＝1", 'a "b",\r\nc; d', "é" * 300, "", "'=x"]
    table = pl.DataFrame({"x": [1e3 * 3**-power for power in range(14)], "review": [*odd, "", ""], "=row": 1, "row": 2})
    tab = visit(report_of(table, top=14, columns=["x"], scale="none"))
    expect(tab.locator("#download")).to_be_disabled()
    remarks = [text.replace("\r\n", "") for text in odd]
    for number, remark in enumerate(remarks, 1):
        line_of(tab, re.compile(f"row {number}$")).get_by_label("fine" if number % 2 else "problem").click()
        tab.fill("#remark", remark)
    header, *lines = downloaded(tab, tmp_path / "marks.csv")

    own = pl.DataFrame({"review_2": ["fine", "problem"] * 6, "review_remark": remarks, "row_2": range(1, 13)})
    expected = list(csv.reader(io.StringIO(csv_bytes(own.hstack(table[:12]), True).decode(), newline="")))
    assert [header, *sorted(lines, key=lambda line: int(line[2]))] == expected
    assert (expected[0][5], expected[1][1], expected[1][4], expected[2][4]) == ("'=row", "'=1+1", "'=1+1", "-400")


def test_fit_accepts_the_download_as_it_is(visit, run, tmp_path):
    table = payments()
    table[33, "shop"] = "=fax"
    table.write_csv(tmp_path / "payments.csv")
    farflung.detect(tmp_path / "payments.csv", report=tmp_path / "report.html")
    tab = visit(tmp_path / "report.html")
    line_of(tab, "P0007").get_by_label("problem").click()
    line_of(tab, "P0033").get_by_label("fine").click()
    tab.fill("#remark", '=we have a "fax"; really, yes')
    assert len(downloaded(tab, tmp_path / "marks.csv")) == 3
    assert "accepted rows: 1" in run("fit", "payments.csv", "--accept", "marks.csv", "-o", "model").err
    assert farflung.load(tmp_path / "model").predict(table[[7, 20, 33]]).tolist() == [-1, -1, 1]


def test_the_odd_cell_is_drawn_against_its_column_or_the_one_it_contradicts(visit, report):
    tab = visit(report)

    def spot(name):
        return tab.evaluate("(name) => document.getElementById('odd-cell').data.find((t) => t.meta === name)", name)

    line_of(tab, "P0007").click()
    expect(tab.locator("#odd-cell .xtitle")).to_have_text("km (log scale)")
    assert spot("own")["x"] == [9400]
    line_of(tab, "P0020").click()
    expect(tab.locator("#odd-cell .ytitle")).to_have_text(re.compile("tax|amount"))
    assert sorted(spot("own")["x"] + spot("own")["y"]) == [5, 110]
    assert sorted(spot("expected")["x"] + spot("expected")["y"]) in (
        pytest.approx([5, 25], 0.05),
        pytest.approx([22, 110], 0.05),
    )
    line_of(tab, "P0033").click()
    expect(tab.locator("#odd-cell .bartext").last).to_have_text("1 ← this row")
    assert texts(tab, "#odd-cell .ytick")[-1] == "fax"


@pytest.mark.parametrize("scale", ["learned", "robust"])
def test_dates_times_and_blanks_are_drawn(visit, report_of, scale):
    random = np.random.default_rng(0)
    days = np.datetime64("2024-01-01") + random.integers(0, 300, 400)
    table = pl.DataFrame({"when": [f"{day} {random.integers(9, 12):02}:{random.integers(60):02}" for day in days]})
    table = table.with_columns(size=random.normal(size=400))
    table[0, "when"], table[1, "when"], table[2, "size"] = "1970-03-03 10:00", "2024-03-03 22:30", None
    tab = visit(report_of(table, top=400, scale=scale))
    for row, title, tick in [(1, "when", "1980"), (2, "when, time of day", "0:00")]:
        line_of(tab, re.compile(f"row {row}$")).click()
        expect(tab.locator("#odd-cell .xtitle")).to_have_text(title)
        assert tick in texts(tab, "#odd-cell .xtick")
    if scale == "learned":
        line_of(tab, re.compile("row 3$")).click()
        expect(tab.locator("#odd-cell-hint")).to_contain_text("This row has no value here.")


def ring_is_in_view(tab):
    ring, plot = tab.locator("#overview .shapelayer path"), tab.locator("#overview .nsewdrag").first.bounding_box()
    expect(ring).to_be_in_viewport(ratio=0.99)
    return plot["x"] < ring.bounding_box()["x"] + 9 < plot["x"] + plot["width"]


def test_the_chosen_point_stays_in_view_also_after_a_zoom(visit, report):
    tab = visit(report)
    tab.locator(f"{LINES} .why").nth(45).click()
    expect(tab.locator("#chosen h2")).to_contain_text("46.")
    expect(tab.locator("#odd-cell")).to_be_in_viewport(ratio=1)
    assert ring_is_in_view(tab)

    def zoom():
        box = tab.locator("#overview .nsewdrag").bounding_box()
        tab.mouse.move(box["x"] + 2, box["y"] + 2)
        tab.mouse.down()
        tab.mouse.move(box["x"] + 14, box["y"] + 60, steps=3)
        tab.mouse.up()
        expect(tab.locator("#reset")).to_be_visible()

    for way_back in ["#next", "#reset"]:
        zoom()
        tab.click(way_back)
        expect(tab.locator("#reset")).to_be_hidden()
        assert ring_is_in_view(tab)
    tab.select_option("#overview-kind", "scores")
    expect(tab.locator("#overview .xtitle")).to_contain_text("score")
    assert ring_is_in_view(tab)


def left_edge(locator, text):
    """Of some text on the screen."""
    return locator.evaluate(
        """(element, text) => {
            const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
            while (!walker.nextNode().data.includes(text));
            const start = walker.currentNode.data.indexOf(text);
            range.setStart(walker.currentNode, start);
            range.setEnd(walker.currentNode, start + text.length);
            return range.getBoundingClientRect().left;
        }""",
        text,
    )


def test_neighbours_numbers_are_written_as_in_the_list_and_aligned(visit, report):
    tab = visit(report)
    line_of(tab, "P0007").click()
    cells = tab.locator("#neighbors td.odd")
    assert cells.first.text_content() == "9,400" == line_of(tab, "P0007").locator(".odd").text_content()
    assert all(re.fullmatch(r"\d+\.\d{1,3}", text) for text in cells.all_text_contents()[1:])
    points = [left_edge(cell, ".") for cell in cells.all()[1:]]
    assert max(points) - min(points) < 1
    assert left_edge(cells.first, "00") < points[0]


def test_a_hebrew_name_is_followed_by_its_negative_number(visit, report_of):
    values = np.append(np.random.default_rng(0).normal(50, 5, 99), -400)
    why = visit(report_of({"יתרה": values})).locator(f"{LINES} .why").first
    assert left_edge(why, "יתרה") < left_edge(why, "-") < left_edge(why, "400")


def test_long_and_repeated_ids_can_be_told_apart(visit, report_of):
    ids = [f"https://example.org/a/long/way/down/the/same/old/path/{number % 3}" for number in range(600)]
    tab = visit(report_of(payments().with_columns(id=pl.Series(ids)), id="id", top=20))
    assert len(set(texts(tab, f"{LINES} .name"))) == 20
    assert len(set(texts(tab, f"{LINES} .name b"))) == 3
    tab.click("#whole summary")
    expect(tab.locator("#whole dd").first).to_have_text(re.compile(re.escape(ids[0][:-1])))


def test_a_phone_can_read_it_and_swipe_over_the_plots(visit, report_of):
    ids = [str(uuid.UUID(int=hash((number, 1)) ** 2)) for number in range(600)]
    tab = visit(report_of(payments().with_columns(id=pl.Series(ids)), id="id"), PHONE)
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    assert tab.locator(f"{LINES} .why").first.bounding_box()["width"] > 320
    tab.locator(LINES).nth(1).get_by_label("fine").tap()
    expect(tab.locator("#tally")).to_contain_text("1 fine")
    tab.locator(f"{LINES} .why").first.tap()
    expect(tab.locator("#odd-cell")).to_be_in_viewport()
    name, value = (tab.locator(f"#neighbors tbody {tag}").first.bounding_box() for tag in ("th", "td"))
    assert name["x"] + name["width"] <= value["x"] + 0.5 < 390 - value["width"]

    finger = tab.context.new_cdp_session(tab)
    for plot in ["#odd-cell", "#overview"]:
        tab.locator(plot).evaluate("(plot) => plot.scrollIntoView({ block: 'center' })")
        box, before = tab.locator(f"{plot} .nsewdrag").bounding_box(), tab.evaluate("scrollY")
        x, y = box["x"] + box["width"] / 2, box["y"] + 10
        for step, kind in enumerate(["touchStart", *["touchMove"] * 5]):
            finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y + 25 * step}]})
        tab.wait_for_function("(before) => scrollY < before - 50", arg=before)
        finger.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})


@pytest.mark.skipif(shutil.which("pdftotext") is None, reason="needs pdftotext")
def test_paper_has_all_rows_and_columns(visit, report_of, tmp_path):
    wide = {f"extra{column}": [f"r{row}c{column}x" for row in range(600)] for column in range(35)}
    tab = visit(report_of(payments().hstack(pl.DataFrame(wide)), top=60, id="id", ignore=list(wide)))
    tab.keyboard.press("p")
    tab.fill("#remark", "ask the shop")
    tab.pdf(path=tmp_path / "report.pdf", format="A4")
    text = subprocess.run(["pdftotext", tmp_path / "report.pdf", "-"], capture_output=True, text=True).stdout
    assert len(set(re.findall(r"r\d+c\d+x", text))) == 60 * 35
    assert all(words in text for words in ["3 of the 600 rows", "60.", "Marked: problem. ask the shop"])


def test_neighbours_may_be_names_and_a_row_may_stand_for_more(visit, findings, tmp_path):
    peers = Peers(of=[np.array([0])] * 560, names=["training row 4"])
    view = replace(view_of(findings), peers=peers, sample_cells=None, stands_for=np.arange(560))
    (tmp_path / "new.html").write_text(findings_page(view, "", ""), "utf-8")
    tab = visit(tmp_path / "new.html")
    expect(tab.locator("#neighbors tbody tr").last).to_have_text("training row 4")
    expect(tab.locator(LINES).nth(2)).to_contain_text("stands for 2 more rows")


def test_it_works_in_a_notebooks_frame(visit, report, tmp_path):
    inner = html.escape(report.read_text("utf-8"))
    (tmp_path / "outer.html").write_text(f'<iframe width="1000" height="720" srcdoc="{inner}"></iframe>', "utf-8-sig")
    tab = visit(tmp_path / "outer.html")
    frame = tab.frame_locator("iframe")
    expect(frame.locator("#overview .shapelayer path")).to_be_visible()
    frame.locator("#marking .fine").click()
    with tab.expect_download() as download:
        frame.locator("#download").click()
    assert download.value.suggested_filename == "payments-reviewed.csv"


def test_an_evaluation_names_the_best_sorts_and_survives_back(visit, tmp_path):
    values = np.random.default_rng(0).normal(size=(150, 2))
    values[:12] *= 3
    found = farflung.evaluate(values, np.arange(150) < 12, ["knn", "lof"], [5, 20, 35], report=tmp_path / "e.html")
    tab, areas = visit(tmp_path / "e.html"), found.table["roc_auc"].sort(descending=True)
    expect(tab.locator("#best li").first).to_contain_text(f"The best ROC AUC is {areas[0]:.3f}")
    tab.locator(".results th", has_text="ROC AUC").click()
    expect(tab.locator(".results td:nth-child(4)")).to_have_text([f"{area:.3f}" for area in areas])

    k = 35 if tab.input_value("#k") != "35" else 5
    tab.select_option("#k", str(k))
    tab.goto("about:blank")
    tab.go_back()
    expect(tab.locator("#k")).to_have_value(str(k))
    curve = [float(f"{rate:.6g}") for rate in found.curves["lof", k][0]]
    tab.wait_for_function("(x) => String(document.getElementById('roc').data?.[2].x) === String(x)", arg=curve)
