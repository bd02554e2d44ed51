"""Signals, memory limits, bad addresses, and how Windows differs."""

import contextlib
import errno
import io
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import psutil
import pytest
from tables import table

import farflung
from farflung._util import files, memory
from farflung.cli.output import emit
from farflung.cluster import connection
from farflung.model.model import Model
from farflung.model.reasons import Explained

MODELS = Path(__file__).parent / "models"
MODEL, LINES = MODELS / "knn.farflung", (MODELS / "new_rows.csv").read_bytes()
posix = pytest.mark.skipif(os.name != "posix", reason="sends signals")
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")


@contextlib.contextmanager
def started(folder, *arguments, prelude="", **options):
    """The command, in a process group of its own, with Ctrl-C heard however the tests were started."""
    code = f"import signal; signal.signal(2, signal.default_int_handler)\n{prelude}\nimport farflung.cli as c; c.main()"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", code, *arguments], cwd=folder, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@posix
@pytest.mark.parametrize(
    ("name", "status", "output"),
    [("SIGINT", 130, "out.csv"), ("SIGTERM", -15, "out.parquet"), ("SIGHUP", -1, "o.csv.gz")],
)
def test_a_stopped_stream_keeps_its_results(name, status, output, tmp_path):
    with started(tmp_path, "predict", MODEL, "-", "-o", output) as process:
        process.stdin.write(LINES + b"1,2\n" + LINES.splitlines()[1][:-1])  # half a line is no row
        until(lambda: b"farflung: line" in process.stderr.readline())
        process.send_signal(getattr(signal, name))
        assert process.wait(240) == status
        assert b"Flagged" in process.stderr.read()
    assert os.listdir(tmp_path) == [output]
    written = (pl.read_parquet if "parquet" in output else pl.read_csv)(tmp_path / output)
    assert written["score"].to_list() == farflung.load(MODEL).outlier_score(pl.read_csv(LINES)).tolist()


STALLED = "import farflung.io.write as w, time; w.csv_bytes = lambda *_: time.sleep(600)"


@posix
def test_sigterm_leaves_the_earlier_output_and_nothing_else(tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    with started(tmp_path, "predict", MODEL, MODELS / "new_rows.csv", "-o", "out.csv", prelude=STALLED) as process:
        until(lambda: len(os.listdir(tmp_path)) > 1)
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": "earlier"}


@posix
@pytest.mark.parametrize("whole_group", [False, True])
def test_a_stopped_local_cluster_leaves_no_file_and_no_process(whole_group, tmp_path):
    prelude = f"{STALLED}; import farflung.cluster.pieces as p; p._LARGEST_WHOLE = 0"
    arguments = "predict", MODEL, MODELS / "new_rows.csv", "-o", "out.csv", "--cluster", "local", "--jobs", "1"
    with started(tmp_path, *arguments, prelude=prelude, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        until(lambda: list(tmp_path.glob("farflung-*/tmp*")))
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT) if whole_group else process.terminate()
        said = process.stderr.read()  # to its end, so every process that shares it has gone
    assert children and said.endswith(b"Interrupted.\n") and b"Traceback" not in said, said.decode()
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("address", ["http://127.0.0.1:8787", "", "tcp://", "127.0.0.1:port", "tcp://127.0.0.1:99999"])
def test_what_is_no_scheduler_s_address(address):
    with pytest.raises(farflung.InputError, match="such as tcp://host:8786"):
        farflung.detect(MODELS / "new_rows.csv", cluster=address)


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_a_scheduler_that_is_not_there(scheme, monkeypatch):
    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as ours, pytest.raises(farflung.InputError, match="cannot reach a Dask scheduler at"):
        ours.bind(("127.0.0.1", 0))
        farflung.detect(MODELS / "new_rows.csv", cluster=f"{scheme}://127.0.0.1:{ours.getsockname()[1]}")


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't start new thread"), ImportError("no map")])
def test_a_fault_of_the_machine_is_not_blamed_on_the_model(error, monkeypatch):
    def fail(_):
        raise error

    monkeypatch.setattr(Model, "warm_up", fail)
    with pytest.raises(type(error)) as caught:
        farflung.load(MODEL)
    assert caught.value is error


@pytest.mark.parametrize(
    ("own", "folder", "limit", "held"),
    [
        ("4:memory:/a/b\n0::/", "memory/a/b", "memory.limit_in_bytes", "total_rss"),
        ("4:cpu,memory:/docker/unseen", "memory", "memory.limit_in_bytes", "total_rss"),
        ("0::/", ".", "memory.max", "anon"),
        ("0::/slice/job", "slice", "memory.max", "anon"),
    ],
)
def test_a_container_s_limit_counts(own, folder, limit, held, tmp_path, monkeypatch):
    (tmp_path / "slice/job").mkdir(parents=True)
    (tmp_path / "slice/job/memory.max").write_text("max\n")
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / folder / limit).write_text("5000\n")
    (tmp_path / folder / "memory.stat").write_text(f"file 3000\n{held} 1200\n")
    (tmp_path / "own").write_text(own + "\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_memory() == 3800


@linux
@pytest.mark.parametrize(("room", "message"), [(0.1e9, b"ulimit leaves 0."), (0.9e9, b"would need 1.6 GB")])
def test_ulimit_gives_a_refusal(room, message, tmp_path):
    pl.select(x=pl.repeat(0, 100_000_000, dtype=pl.Int8), y=pl.lit(1, pl.Int8)).write_parquet(tmp_path / "t")
    limit = f"import psutil, farflung.cli.detect; p = psutil.Process(); most = p.memory_info().vms + {int(room)}"
    with started(tmp_path, "detect", "t", prelude=f"{limit}; p.rlimit(psutil.RLIMIT_AS, (most, most))") as process:
        assert message in process.stderr.read() and process.wait() == 1


def test_a_file_is_closed_before_it_is_removed_or_moved(tmp_path, monkeypatch):
    def as_on_windows(act):
        def strictly(path, *others):
            if not stream.closed:
                raise PermissionError(errno.EACCES, "in use", path)
            act(path, *others)

        return strictly

    monkeypatch.setattr(os, "unlink", as_on_windows(os.unlink))
    monkeypatch.setattr(os, "replace", as_on_windows(os.replace))
    monkeypatch.setattr(files, "_making", type(files._making)())
    with files.replacing(tmp_path / "whole") as stream:
        stream.write(b"1")
    with pytest.raises(KeyboardInterrupt), files.replacing(tmp_path / "half") as stream:
        files.discard_unfinished()
        assert os.listdir(tmp_path) == ["whole"]
        raise KeyboardInterrupt


def test_info_where_the_output_cannot_spell_a_name(run, tmp_path):
    farflung.KNN().fit(pl.DataFrame(table("gaussian", 50, 2), ["цена", "x"])).save(tmp_path / "m")
    shown = run("info", "m", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert shown.status == 0 and "\\u0446\\u0435\\u043d\\u0430, x" in shown.out


def test_a_closed_pipe_as_windows_reports_it(monkeypatch):
    class Closed(io.BytesIO):
        def write(self, _):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(Closed()))
    with pytest.raises(BrokenPipeError):
        emit([Explained(pl.DataFrame({"x": [1]}), {})], None)
