"""The stream filter on a real pipe, and the service on a real socket."""

import contextlib
import csv
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np
import polars as pl
import pytest

import farflung
from farflung.server.app import MOST_BYTES, MOST_ROWS

COMMAND = [sys.executable, "-m", "farflung"]
USUAL, ODD = {"amount": 50.5, "age": 40, "shop": "a"}, {"amount": 9400, "age": 40, "shop": "a"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("production"), np.random.default_rng(0)
    ids = [f"SECRET{number}" for number in range(3000)]
    amounts, ages, shops = random.normal(50, 9, 3000), random.normal(40, 9, 3000), random.choice(["a", "b"], 3000)
    pl.DataFrame({"id": ids, "amount": amounts, "age": ages, "shop": shops}).write_csv(folder / "t.csv")
    for method in ("solving-set", "lof"):
        subprocess.run([*COMMAND, "fit", "t.csv", "--method", method, "-o", method], cwd=folder, check=True)
    return folder


def streaming(folder):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([*COMMAND, "predict", "solving-set", "-"], cwd=folder, text=True, bufsize=1, **pipes)


@pytest.mark.parametrize(
    ("header", "usual", "odd", "bad"),
    [
        ("shop;age;amount\n", "a;40;50.5", "a;40;9400", ["a;40;50,5", "a;1", 'a;1;"2']),
        ("", json.dumps(USUAL), json.dumps(ODD), ["{", json.dumps(USUAL | {"age": "old"}), '{"age": 1}']),
    ],
)
def test_each_line_is_answered_as_it_comes_and_a_bad_one_is_passed_over(folder, header, usual, odd, bad):
    with streaming(folder) as process:
        results = csv.DictReader(process.stdout)
        process.stdin.write(f"{header}{usual}\n")
        assert next(results)["outlier"] == "false"
        for number, line in enumerate(bad, 2 + bool(header)):
            process.stdin.write(f"{line}\n")
            while not (message := process.stderr.readline()).startswith("farflung:"):
                assert message
            assert message.startswith(f"farflung: line {number} ")
        process.stdin.write(f"{odd}\n")
        last = next(results)
        assert (last["row"], last["outlier"], last["why"][:12]) == ("5", "true", "amount 9,400")
        process.stdin.close()
        assert process.wait(60) == 1


def test_a_closed_pipe_ends_the_stream_quietly(folder):
    with contextlib.suppress(BrokenPipeError), streaming(folder) as process:
        process.stdout.close()
        process.stdin.write(json.dumps(USUAL) + "\n")
        assert process.wait(60) == 0
        assert "Error" not in process.stderr.read()


def test_only_outliers_and_bad_lines_in_a_large_batch(folder, run):
    lines = (folder / "t.csv").read_bytes().splitlines(keepends=True)
    expected = run("predict", folder / "lof", folder / "t.csv", "--only-outliers").rows
    assert len(expected) == 30 and all(row["why"] and row["id"] for row in expected)
    assert run("predict", folder / "lof", "-", "--only-outliers", input=b"".join(lines)).rows == expected
    lines[700] = b"x,1,old,a\n"
    spoiled = run("predict", folder / "lof", "-", input=b"".join(lines))
    assert (spoiled.status, spoiled.out.count("\n")) == (1, 3000)
    assert "line 701 has 'old' in column 'age'" in spoiled.err


def test_a_stream_takes_what_a_file_would(folder, run, tmp_path):
    for content in ("# shop,age,amount\na,40,50\n", json.dumps([USUAL | {"amount": 50}])):
        assert run("predict", folder / "lof", "-", input=content.encode()).rows[0]["outlier"] == "false"

    records = [{"x": i % 17 / 3, "tags": ["a"] * (i % 2)} | ({"y": i % 5} if i % 3 else {}) for i in range(90)]
    (tmp_path / "t.jsonl").write_text(lines := "".join(json.dumps(record) + "\n" for record in records))
    run("fit", "t.jsonl", "-o", "m")
    assert run("predict", "m", "-", input=lines.encode()).rows == run("predict", "m", "t.jsonl").rows


@contextlib.contextmanager
def serving(model, *options, token="", command=COMMAND):
    command, env = [*command, "serve", model, "--port", "0", *options], os.environ | {"FARFLUNG_TOKEN": token}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            address = next(match[0] for line in process.stderr if (match := re.search(r"http://127\S+", line)))
            with httpx2.Client(base_url=address, trust_env=False, timeout=60) as client:
                client.process = process
                yield client
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def client(folder):
    with serving(folder / "solving-set") as client:
        yield client


def test_every_front_gives_the_same_scores(folder, client, run):
    frame = pl.read_csv(folder / "t.csv")
    expected = farflung.load(folder / "solving-set").outlier_score(frame).tolist()
    assert [float(row["score"]) for row in run("predict", folder / "solving-set", folder / "t.csv").rows] == expected
    assert [r["score"] for r in client.post("/predict", json={"rows": frame.to_dicts()}).json()["results"]] == expected

    def alone(row):
        return client.post("/predict", json={"rows": [row]}).json()["results"][0]["score"]

    with ThreadPoolExecutor(32) as clients:
        assert list(clients.map(alone, frame.head(320).to_dicts())) == expected[:320]


def test_replies_give_away_no_training_row(folder, client):
    request = {"rows": [USUAL, ODD], "reasons": True}
    assert [result["why"] for result in client.post("/predict", json=request).json()["results"]] == [
        None,
        "amount 9,400",
    ]
    assert not any("SECRET" in client.get(path).text for path in ("/model", "/metrics", "/openapi.json"))
    with serving(folder / "solving-set", "--show-neighbors") as open_client:
        assert "SECRET" in open_client.post("/predict", json=request).text


def test_description_schema_and_metrics(client):
    assert client.get("/health").json() == {"status": "ok"}
    assert client.get("/model").json()["columns"] == list(USUAL)
    assert '"required":["amount","age","shop"]' in client.get("/openapi.json").text
    assert client.post("/predict", json={"rows": []}).json() == {"results": []}
    client.post("/predict", json={"rows": [ODD] * 40_000})
    metrics = dict(line.split(" ") for line in client.get("/metrics").text.splitlines() if line[0] != "#")
    assert float(metrics["farflung_alarm_rate"]) > 0.9 > 0.02 > float(metrics["farflung_expected_alarm_rate"])
    assert float(metrics["farflung_rows_total"]) >= 40_000


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ({"rows": [USUAL, USUAL | {"age": "old"}]}, 422, "row 1 .* column 'age'"),
        ({"rows": [USUAL, {"age": 1, "shop": "a"}]}, 422, "row 1 .* column 'amount'"),
        ({"rows": [USUAL | {"shop": ["a"]}]}, 422, "row 0 .* column 'shop'"),
        ({"rows": [USUAL | {"age": True}]}, 422, "row 0 .* column 'age'"),
        ({"rows": [USUAL, 7]}, 422, "row 1"),
        ({"rows": [USUAL | {"age": 10**400, "shop": None}]}, 200, "true"),
        ([USUAL], 422, "must look like"),
        (b"\xff{", 422, "not valid JSON"),
        (b"[" * 100_000, 422, "recursion limit"),
        ({"rows": [{}] * (MOST_ROWS + 1)}, 413, "rows"),
        (b" " * (MOST_BYTES + 1), 413, "MiB"),
        (iter([b" " * MOST_BYTES, b" "]), 413, "MiB"),
    ],
    ids=range(12),
)
def test_bad_requests(client, body, status, message):
    reply = client.post("/predict", content=json.dumps(body) if isinstance(body, dict | list) else body)
    assert reply.status_code == status
    assert re.search(message, reply.text)


def test_tokens(folder, client, run):
    assert client.get("/model", headers={"Host": "elsewhere.example"}).status_code == 403
    refused = run("serve", "absent-model", "--host", "0.0.0.0", env=os.environ | {"FARFLUNG_TOKEN": ""})
    assert refused.status == 1 and "FARFLUNG_TOKEN" in refused.err
    with serving(folder / "lof", token="right") as guarded:
        assert guarded.get("/health").status_code == 200
        assert {guarded.get(path).status_code for path in ("/model", "/metrics", "/openapi.json")} == {401}
        for token, status in (("wrong", 401), ("right", 200)):
            reply = guarded.post("/predict", json={"rows": [USUAL]}, headers={"Authorization": f"Bearer {token}"})
            assert reply.status_code == status


def test_a_swap_under_load_drops_no_request_and_a_bad_file_is_ignored(folder, tmp_path):
    path, scores = tmp_path / "model", []
    path.write_bytes((folder / "solving-set").read_bytes())
    with serving(path) as client, ThreadPoolExecutor(4) as clients:

        def load_until(text):
            for _ in range(2000):
                replies = clients.map(lambda _: client.post("/predict", json={"rows": [ODD]}), range(8))
                scores.extend(reply.raise_for_status().json()["results"][0]["score"] for reply in replies)
                if re.search(text, client.get("/metrics").text):
                    return
                time.sleep(0.01)
            pytest.fail(f"no {text}")

        path.write_bytes(b"half a model")
        load_until("farflung_model_failures_total [1-9]")
        assert len(set(scores)) == 1
        farflung.load(folder / "lof").save(path)
        load_until("farflung_model_switches_total 1")
        load_until("farflung")
        assert client.get("/model").json()["method"] == "lof"
        assert len(set(scores)) == 2


# A service with little patience, whose model never finishes with a request of two rows.
IMPATIENT = """
import signal, sys, time
from farflung.cli import main
from farflung.model.model import Model
from farflung.server import connections
signal.signal(signal.SIGINT, signal.default_int_handler)
connections.READ_SECONDS, connections.SHUTDOWN_SECONDS, judge = float(sys.argv.pop(1)), 0.2, Model.judge
def slowly(model, cells, **options):
    if len(cells) == 2:
        print("stuck", file=sys.stderr, flush=True)
        time.sleep(600)
    return judge(model, cells, **options)
Model.judge = slowly
main()
"""
HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


def sent(client, data):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=60)
    connection.sendall(data)
    return connection


def stuck(client):
    body = json.dumps({"rows": [USUAL] * 2}).encode()
    connection = sent(client, HEAD % len(body) + body)
    assert "stuck\n" in client.process.stderr
    return connection


def test_a_slow_request_holds_up_no_other_and_a_stalled_one_is_ended(folder):
    with serving(folder / "lof", command=[sys.executable, "-c", IMPATIENT, "2"]) as client, stuck(client) as slow:
        assert client.get("/health").status_code == 200
        assert client.post("/predict", json={"rows": [ODD]}).json()["results"][0]["outlier"]
        second = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea"
        for connection in [sent(client, start) for start in (b"", b"POST /pre", HEAD % 99 + b"{", second)]:
            with connection, connection.makefile("rb") as replies:
                assert b"408 Request Timeout" in replies.read()
        assert (
            "# TYPE farflung_model_switches_total counter"
            in httpx2.get(f"{client.base_url}/metrics", trust_env=False).text
        )
        client.process.terminate()
        assert slow.recv(99).startswith(b"HTTP/1.1 503")  # not 408: it had arrived whole


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, 0)])
def test_no_request_keeps_the_service_from_ending(folder, number, status):
    with serving(folder / "lof", command=[sys.executable, "-c", IMPATIENT, "600"]) as client:
        with sent(client, HEAD % 99 + b"{"), stuck(client):
            client.process.send_signal(number)
            assert client.process.wait(60) == status
        assert "Traceback" not in client.process.stderr.read()
