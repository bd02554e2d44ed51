"""The real command, run as users run it."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose
from tables import table

import farflung


def write_csv(path, X):
    np.savetxt(path, X, delimiter=",", header=",".join(f"x{i}" for i in range(X.shape[1])), comments="")


@pytest.fixture
def X(tmp_path):
    X = table("gaussian", 500, 3) * [1, 1000, 0.001]
    X[41, 2] = 0.05
    write_csv(tmp_path / "data.csv", X)
    return X


def test_detect_scales_the_columns(run, X):
    rows = run("detect", "data.csv", "--top", 3).rows
    assert list(rows[0])[:3] == ["rank", "row", "score"]
    assert [row["rank"] for row in rows] == ["1", "2", "3"]
    assert (rows[0]["row"], float(rows[0]["x2"])) == ("42", 0.05)


def test_detect_without_scaling_is_the_plain_weight(run, X):
    rows = run("detect", "data.csv", "-k", 5, "--scale", "none", "--metric", "manhattan").rows
    expected = np.sort(naive.weights(X, X, 5, metric="manhattan"))[::-1][:20]
    assert_allclose([float(row["score"]) for row in rows], expected, rtol=1e-9)


@pytest.mark.parametrize("method", ["knn", "solving-set"])
def test_fit_predict_and_info(run, X, method, tmp_path):
    assert run("fit", "data.csv", "-o", "m", "--method", method, "--top", 4).status == 0
    rows = run("predict", "m", "data.csv").rows
    assert list(rows[0])[:3] == ["row", "score", "outlier"]
    flagged = {row["row"] for row in rows if row["outlier"] == "true"}
    assert flagged == {row["row"] for row in run("detect", "data.csv", "--top", 4).rows}

    write_csv(tmp_path / "one.csv", X[41:42])
    assert run("predict", "m", "one.csv").rows[0]["score"] == rows[41]["score"]
    assert method in run("info", "m").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["detect", "absent.csv"], "absent.csv: No such file"),
        (["detect", "empty.csv"], "empty.csv"),
        (["detect", "data.csv", "-k", 0], "-k"),
        (["detect", "data.csv", "--method", "magic"], "'magic'"),
        (["detect", "data.csv", "--kind", "plain"], "--kind does not apply"),
        (["detect", "data.csv", "--ignore", "x9"], "no column 'x9'"),
        (["detect", "data.csv", "-o", "./data.csv"], "will not be overwritten"),
        (["fit", "data.csv", "-o", "nowhere/m"], "folder does not exist"),
        (["predict", "data.csv", "data.csv"], "data.csv is not a farflung model"),
    ],
)
def test_errors(run, X, tmp_path, arguments, message):
    (tmp_path / "empty.csv").touch()
    before = (tmp_path / "data.csv").read_bytes()
    failed = run(*arguments)
    assert failed.status != 0
    assert message in failed.err
    assert (tmp_path / "data.csv").read_bytes() == before


def test_after_compile_no_run_compiles(run, X, tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    compiled = run("compile", env=env)
    assert (compiled.status, "Compiling" in compiled.err, str(tmp_path / "cache") in compiled.err) == (0, True, True)
    sources = "".join(
        path.read_text("utf-8") for path in Path(farflung.__file__).parent.rglob("*.py") if path.parent.name != "gpu"
    )
    kernels = set(re.findall(r"^@(?:light_)?kernel\ndef (\w+)", sources, re.MULTILINE))
    assert kernels and kernels <= {file.name.split(".")[-2] for file in (tmp_path / "cache").glob("*/*")}
    assert "Compiling" not in run("detect", "data.csv", env=env).err
    write_csv(tmp_path / "big.csv", table("gaussian", 9000, 40))
    assert (
        "Compiling" not in run("fit", "big.csv", "-o", "m", "--method", "solving-set", "--kind", "minimal", env=env).err
    )
    assert "Compiling" not in run("predict", "m", "big.csv", env=env).err


def test_the_commands_do_not_import_scikit_learn(run, X):
    assert " sklearn" not in run("detect", "data.csv", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).err


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_long_work_shows_progress_and_stops_at_ctrl_c(tmp_path):
    farflung.KNN().fit(table("gaussian", 5000, 2))
    write_csv(tmp_path / "big.csv", table("gaussian", 60_000, 8))
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "farflung", "fit", "big.csv", "-o", "m", "--metric", "canberra", "--jobs", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        seen = b""
        while b"Searching" not in seen:
            seen += os.read(screen, 1000)
        time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    os.close(screen)
    assert os.listdir(tmp_path) == ["big.csv"]
