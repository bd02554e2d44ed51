"""What the commands write, and that a cell's text stays text."""

import datetime
import os
import subprocess
import sys
import zipfile
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

HOSTILE = ["=1+1", "{=1+1}", "@SUM(A1)", "+cmd|x", "-2+3", "\x1b]0;title\x07[red]"]


@pytest.fixture(autouse=True)
def table(tmp_path):
    x = np.random.default_rng(0).normal(size=60).round(2)
    x[:6] = -(9.5 + 40 * np.arange(6))
    ids = HOSTILE + [f"{number:05}" for number in range(54)]
    pl.DataFrame({"id": ids, "=x": x, "score": 1}).write_csv(tmp_path / "t.csv")


def test_csv_holds_no_formula(run):
    rows = run("detect", "t.csv", "--top", 60).rows
    assert list(rows[0]) == ["rank", "row", "score", "why", "id", "'=x", "score_2"]
    assert {row["id"] for row in rows} >= {"'=1+1", "'@SUM(A1)", "'+cmd|x", "'-2+3", "00007"}
    assert rows[0]["'=x"] == "-209.5"
    assert rows[0]["why"].startswith("'=x")


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("o.xlsx", partial(pd.read_excel, engine="openpyxl")),
        ("o.parquet", pl.read_parquet),
        ("o.jsonl.gz", pl.read_ndjson),
    ],
)
def test_typed_formats(run, tmp_path, name, read):
    assert run("detect", "t.csv", "--top", 60, "-o", name).status == 0
    found = read(tmp_path / name)
    assert set(found["id"]) >= {*HOSTILE[:5], "00007"}
    assert found["=x"][0] == -209.5
    if name == "o.xlsx":
        assert b"<f" not in zipfile.ZipFile(tmp_path / name).read("xl/worksheets/sheet1.xml")


def test_standard_input(run, tmp_path):
    assert run("detect", "-", input=(tmp_path / "t.csv").read_bytes()).rows == run("detect", "t.csv").rows


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_no_escape_sequence_reaches_the_terminal(tmp_path):
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "farflung", "detect", "t.csv", "--top", "6"]
    subprocess.run(command, cwd=tmp_path, stdout=terminal, env=os.environ | {"COLUMNS": "200"}, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "\\x1b]0;title\\x07[red]" in shown
    assert "\x1b]" not in shown


@pytest.mark.parametrize("name", ["o.csv", "o.xlsx", "o.parquet", "o.jsonl", "model"])
def test_a_full_disk_leaves_the_old_file(name, run, tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "t.csv").write_text("x\n" + "".join(f"{number**0.5}\n" for number in range(3000)))
    arguments = ["fit", "t.csv"] if name == "model" else ["detect", "t.csv", "--top", 3000]
    assert run(*arguments, "-o", name).status == 0
    before = (tmp_path / name).read_bytes()
    full = run(*arguments, "-o", name, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)))
    assert full.status == 1 and "too large" in full.err
    assert (tmp_path / name).read_bytes() == before and len(list(tmp_path.iterdir())) == 2


def test_excel_output_is_ready_to_use(run, tmp_path):
    random = np.random.default_rng(0)
    days = [datetime.date(2024, 1, 13) + datetime.timedelta(int(day)) for day in random.integers(9, size=30)]
    frame = pl.DataFrame({"day": days, "x": random.normal(size=30).round(2), "note": ["y" * 40_000, *["short"] * 29]})
    frame = frame.with_columns(pl.col("x").cast(pl.Decimal(9, 2)), at=pl.col("day").dt.combine(datetime.time(9, 30)))
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_csv(tmp_path / "t.csv", date_format="%d/%m/%Y")
    for source in ("t.parquet", "t.csv"):
        assert "of column 'note' is cut to the 32,767" in run("detect", source, "--top", 30, "-o", "o.xlsx").err
        sheet = openpyxl.load_workbook(tmp_path / "o.xlsx").active
        assert (sheet.auto_filter.ref, sheet.freeze_panes) == ("A1:H31", "A2")
        assert sheet.column_dimensions["A"].width < 12 < sheet.column_dimensions["H"].width
        assert sheet.column_dimensions["G"].width < 100
        day, x, note, at = next(row[4:] for row in sheet.values if row[1] == 1)
        assert (day.date(), x, len(note), at) == (days[0], float(frame[0, "x"]), 32_767, frame[0, "at"])
