"""The top 100 and a robust solving set of a Parquet table, on single-threaded workers with little memory."""

import argparse
import logging
import tempfile
import threading
import time
from pathlib import Path

from harness import best_time, print_header, print_machine, print_row, seconds, times

# isort: split
import dask
import dask.array as da
import numpy as np
import polars as pl
import psutil
from distributed import Client

import farflung
from farflung._util import progress

ROWS_A_FILE = 1_000_000
JOBS = {
    "top 100": lambda X: farflung.top_outliers(X, 100).threshold,
    "robust set, n=100": lambda X: farflung.SolvingSet(n_outliers=100).fit(X).threshold_,
}


def read(path):
    return pl.read_parquet(path).to_numpy(order="c")


def table_of(paths):
    return da.concatenate([da.from_delayed(dask.delayed(read)(path), (ROWS_A_FILE, 4), float) for path in paths])


def cluster(workers, memory):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    client = Client(n_workers=workers, threads_per_worker=1, memory_limit=memory, **options)
    JOBS["robust set, n=100"](
        da.random.default_rng(0).normal(size=(80_000, 4), chunks=(10_000, 4))
    )  # loads the kernels
    return client


def loopback_bytes():
    return next(card.bytes_sent for name, card in psutil.net_io_counters(pernic=True).items() if name.startswith("lo"))


def watched(client, job):
    """Seconds, rounds, bytes sent, and the peak memory of a worker and of the driver."""
    workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
    peaks, steps, done = np.zeros(2), set(), threading.Event()

    def watch():
        while not done.wait(0.05):
            now = max(worker.memory_info().rss for worker in workers), psutil.Process().memory_info().rss
            np.maximum(peaks, now, out=peaks)

    threading.Thread(target=watch, daemon=True).start()
    progress.listener.set(lambda step, *_: steps.add(step))
    sent, began = loopback_bytes(), time.perf_counter()
    job()
    done.set()
    return time.perf_counter() - began, sum(step.startswith("Round") for step in steps), loopback_bytes() - sent, *peaks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100, help="of a million rows each")
    files = parser.parse_args().files
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.parquet") for number in range(files)]
        for number, path in enumerate(paths):
            rows = np.random.default_rng(number).normal(size=(ROWS_A_FILE, 4))
            pl.DataFrame(rows).write_parquet(path, compression="uncompressed")

        with cluster(1, "1.2GB") as client:
            by_one = [watched(client, lambda: job(table_of(paths)))[0] for job in JOBS.values()]
        columns = "two workers", "faster than one", "rounds", "bytes sent", "worker's peak", "driver's peak"
        print_header(f"{files * ROWS_A_FILE:,} × 4", *columns)
        with cluster(2, "1.2GB") as client:
            for (name, job), one in zip(JOBS.items(), by_one, strict=True):
                taken, rounds, sent, *peaks = watched(client, lambda: job(table_of(paths)))
                traffic = f"{sent / 1e6:.1f} MB, {sent / (32 * ROWS_A_FILE * files):.2%}"
                memory = (f"{peak / 1e9:.2f} GB" for peak in peaks)
                print_row(name, seconds(taken), times(one / taken), rounds, traffic, *memory)

        some, timings = paths[:10], []
        for workers in (1, 2):
            with cluster(workers, "4GB"):
                timings.append([best_time(lambda: job(table_of(some)), 3) for job in JOBS.values()])
        timings.append([best_time(lambda: job(np.vstack(list(map(read, some)))), 3) for job in JOBS.values()])
    print_header(f"{len(some) * ROWS_A_FILE:,} × 4", "two workers", "faster than one", "time ÷ one machine's")
    for name, (one, answer), (two, same), (alone, expected) in zip(JOBS, *timings, strict=True):
        assert answer == same == expected
        print_row(name, seconds(two), times(one / two), times(two / alone))


if __name__ == "__main__":
    main()
