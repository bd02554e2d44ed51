"""What the commands write, and that a cell's text stays text."""

import os
import subprocess
import sys
import zipfile

import numpy as np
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
    ("name", "read"), [("o.xlsx", pd.read_excel), ("o.parquet", pl.read_parquet), ("o.jsonl.gz", pl.read_ndjson)]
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
