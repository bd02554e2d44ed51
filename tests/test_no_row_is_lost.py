"""A line is skipped only on evidence, and always with a note."""

import io
import re
import warnings

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import read

import farflung
from farflung.io import text

pytestmark = pytest.mark.filterwarnings("ignore::farflung.FarflungWarning")

random = np.random.default_rng(0)
PATIENTS = "".join(f"P{number},{value:.1f}\n" for number, value in enumerate(random.normal(5, 1, 100)))
AMOUNTS = random.lognormal(8, 0.5, 100).round(2)
LEDGER = "id,who,kind,amount\n" + "".join(f'A{i},w{i % 7},k{i % 3},"{x:,.2f}"\n' for i, x in enumerate(AMOUNTS))


def test_first_rows_that_look_like_a_header(tmp_path):
    (tmp_path / "t.csv").write_text("patient,crp\nBob,9999\nCy,\nAl,pending\n" + PATIENTS)
    found = farflung.detect(tmp_path / "t.csv", 999)
    assert (len(found), found.columns[4:]) == (103, ["patient", "crp"])
    assert found["patient"][0] == "Bob"


@pytest.mark.parametrize("block", [1 << 22, 700])
@pytest.mark.parametrize(
    ("last", "is_skipped"),
    [
        (f',,,"{AMOUNTS.sum():,.2f}"', True),
        (f"Grand total,,,{AMOUNTS.sum():.2f}", True),
        (f"Итого,-,-,{AMOUNTS.sum():.2f}", True),
        (f'Total,,,"{AMOUNTS.sum() + 5:,.2f}"', False),
        ("Total,w1,k1,2500.10", False),
        (",,,999999.99", False),
    ],
)
def test_a_totals_row_has_the_sums(last, is_skipped, block, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", block)
    cells, notes = read(f"{LEDGER}{last}\n\n")
    assert len(cells) == 101 - is_skipped
    assert [note.text[:29] for note in notes] == ["line 102 is skipped as totals"] * is_skipped


def test_a_sum_by_chance_is_a_row():
    assert len(read("who,n\na,1\nb,2\nc,3\n")[0]) == 3
    assert len(read("who,n\n" + "a,1\n" * 100 + "b,100\n")[0]) == 101


def test_a_sheet_s_skipped_rows_are_named():
    with xlsxwriter.Workbook(stream := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write("B2", "Ledger")
        sheet.write_column("B4", ["id", *(f"A{number}" for number in range(100)), None])
        sheet.write_column("C4", ["amount", *AMOUNTS, AMOUNTS.sum()])
    cells, notes = read(stream.getvalue())
    assert cells["amount"].to_list() == AMOUNTS.tolist()
    assert [note.text.split(",")[0] for note in notes] == [
        "the sheet's row 2 is skipped as a title",
        "the sheet's row 105 is skipped as totals",
    ]


WORDS = st.sampled_from(["", "pending", "ND", "n/a", "Total", "kg", "#7", "5", "2024", "x y", '5"', "a|b", "1.5"])


@settings(max_examples=300)
@given(
    separator=st.sampled_from(",;\t"),
    width=st.integers(2, 5),
    count=st.sampled_from([30, 90]),
    above=st.sampled_from([[], ["Report"], ["# exported", ""], ["Payments", "", "by the till", ""]]),
    odd_cells=st.lists(st.tuples(st.sampled_from([0, 1, 2, 3, 17, -1]), st.integers(1, 4), WORDS), max_size=8),
    fillers=st.lists(st.tuples(st.integers(1, 29), st.sampled_from(["blank", "empty", "header", "note"])), max_size=4),
    below=st.sampled_from([[], ["", "Source: the till"]]),
    block=st.sampled_from([60, 900, 1 << 22]),
)
def test_lines_in_equal_rows_out_and_noted_skips(separator, width, count, above, odd_cells, fillers, below, block):
    """Nor is any line that was written as a row among the skipped."""
    header = ["id", *"pqrs"[: width - 1]]
    rows = [[f"R{row}x", *(f"{(row * 37 + place) % 101}.5" for place in range(1, width))] for row in range(count)]
    for row, place, word in odd_cells:
        rows[row][1 + place % (width - 1)] = word
    lines = list(map(separator.join, rows))
    for place, kind in fillers:
        made = {"blank": "", "empty": separator * (width - 1), "header": separator.join(header), "note": "# checked"}
        lines.insert(place, made[kind])
    lines = [*above, separator.join(header), *lines, *below]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BLOCK", block)
        cells, notes = read("\n".join(lines))
    assert (cells.columns, cells.fill_null("").rows()) == (header, list(map(tuple, rows)))
    assert sum(map(bool, lines)) - 1 == len(cells) + sum(note.skipped for note in notes)
    for note in notes:
        named = re.match(r"lines? ([\d, ]+)", note.text)[1].split(",")
        assert not any(lines[int(number) - 1].startswith("R") and "x" in lines[int(number) - 1] for number in named)


@settings(max_examples=300)
@given(st.lists(st.lists(WORDS, min_size=3, max_size=3).map(",".join), min_size=1, max_size=12))
def test_whatever_the_lines_each_is_a_row_or_the_header_or_noted(lines):
    try:
        cells, notes = read("\n".join(lines), separator=",")
    except farflung.InputError:
        assert not any(line.strip(",") and not line.startswith("#") for line in lines)
        return
    is_headed = cells.columns != ["column_1", "column_2", "column_3"]
    assert len(lines) == is_headed + len(cells) + sum(note.skipped for note in notes)


@pytest.mark.parametrize("job", ["detect", "evaluate"])
def test_notes_are_given_once_and_are_in_the_report(job, tmp_path, monkeypatch):
    monkeypatch.setattr("farflung.io.source._KEPT_BYTES", 0)  # so that the file is read several times
    frame = pl.DataFrame({"x": AMOUNTS.astype(str), "label": np.arange(100) < 5})
    frame[7, "x"] = "<b>late"
    (tmp_path / "t.csv").write_text("Payments\n\n" + frame.write_csv())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        arguments = {"detect": [], "evaluate": ["label", "knn", 5]}[job]
        getattr(farflung, job)(tmp_path / "t.csv", *arguments, report=tmp_path / "r.html")
    assert [str(warning.message) for warning in caught].count("line 1 is skipped as a title") == 1
    listed = re.search(r'(?s)<ul id="notes">(.*?)</ul>', (tmp_path / "r.html").read_text())[1]
    assert "line 1 is skipped as a title" in listed and listed.count("&lt;b&gt;late") == 1
