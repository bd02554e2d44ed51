"""The stream and the service, with a solving set of the Shuttle data, beside PyOD's KNN."""

import argparse
import contextlib
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness import best_time, print_header, print_machine, print_row, seconds, times

# isort: split
import polars as pl
import psutil
from pyod.models.knn import KNN

FARFLUNG = [sys.executable, "-m", "farflung"]
PYOD_SERVICE = """
import socket, sys, numpy as np, polars as pl, uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pyod.models.knn import KNN
table = pl.read_csv(sys.argv[1])
X = table.to_numpy().astype(float)
spread, app = X.std(axis=0), FastAPI()
model = KNN(contamination=0.01, n_neighbors=20, n_jobs=int(sys.argv[2])).fit(X / spread)
@app.post("/predict")
async def predict(request: Request):
    rows = np.array([[row[name] for name in table.columns] for row in (await request.json())["rows"]])
    scores = model.decision_function(rows / spread).tolist()
    return JSONResponse({"results": [{"score": s, "outlier": bool(s > model.threshold_)} for s in scores]})
listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print("Serving :", listener.getsockname()[1], file=sys.stderr, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
"""


@contextlib.contextmanager
def service(*command):
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = next(int(line.rsplit(":", 1)[1]) for line in process.stderr if line.startswith("Serving"))
            yield http.client.HTTPConnection("127.0.0.1", port)
        finally:
            process.terminate()


def http_rates(command, table):
    rates = []
    with service(*command) as connection:

        def post(body):
            connection.request("POST", "/predict", body)
            reply = connection.getresponse()
            assert reply.read() and reply.status == 200

        for size, count in ((1000, 20), (1, 500)):
            bodies = [json.dumps({"rows": table.slice(i * size, size).to_dicts()}).encode() for i in range(count)]
            rates.append(size * count / best_time(lambda: list(map(post, bodies)), 2)[0])
    return rates


def pyod_rates(X, path, table, n_jobs):
    pyod = KNN(contamination=0.01, n_neighbors=20, n_jobs=n_jobs).fit(X)
    batch = len(X) / best_time(lambda: pyod.predict(X), 3)[0]
    return batch, *http_rates([sys.executable, "-c", PYOD_SERVICE, path, str(n_jobs)], table)


def stream(model, table):
    """Rows a second, the median seconds for a lone line, and the memory after 1 and after 10 million rows."""
    header, body = table.write_csv().encode().split(b"\n", 1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*FARFLUNG, "predict", model, "-"], **pipes) as process:

        def send(*blocks):
            process.stdin.writelines(blocks)
            process.stdin.flush()

        def exchange(block, repeats=1):
            began, left = time.perf_counter(), block.count(b"\n") * repeats
            threading.Thread(target=send, args=[block] * repeats).start()
            while left > 0:
                left -= process.stdout.read1(1 << 20).count(b"\n")
            return time.perf_counter() - began

        lines = body.splitlines(keepends=True)
        exchange(header + b"\n" + lines[0])
        latency = statistics.median(map(exchange, lines[:300]))
        taken, memory, tenth = 0, [], 1_000_000 // len(table) + 1
        for repeats in (tenth, 9 * tenth):
            taken += exchange(body, repeats)
            memory.append(psutil.Process(process.pid).memory_info().rss)
        process.stdin.close()
    return 10 * tenth * len(table) / taken, latency, memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public tables")
    table = pl.read_csv(parser.parse_args().data / "solving-set-paper/shuttle_statlog_full.csv").drop("Class")
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        path, model = Path(folder, "shuttle.csv"), Path(folder, "model")
        table.write_csv(path)
        subprocess.run(
            [*FARFLUNG, "fit", path, "--method", "solving-set", "-o", model], check=True, capture_output=True
        )
        X = table.to_numpy() / table.to_numpy().std(axis=0)
        # PyOD has all cores, as we do. Its threads cost a small request more than they gain, so one is tried too.
        theirs = list(map(max, *(pyod_rates(X, path, table, n_jobs) for n_jobs in (-1, 1)), strict=True))
        rate, latency, memory = stream(model, table)
        ours = [rate, *http_rates([*FARFLUNG, "serve", model, "--port", "0"], table)]
    print_header("rows a second", "farflung", "PyOD", "ratio")
    names = "the stream, against a batch `predict`", "HTTP, 1,000 rows a request", "HTTP, one row a request"
    for name, mine, other in zip(names, ours, theirs, strict=True):
        print_row(name, f"{mine:,.0f}", f"{other:,.0f}", times(mine / other))
    print_header("the stream: a lone line (median)", "memory after 1 million rows", "after 10 million")
    print_row(seconds(latency), *(f"{size / 1e6:,.0f} MB" for size in memory))


if __name__ == "__main__":
    main()
