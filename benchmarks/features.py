"""The processor time of each feature, through the functions, the estimators and the command, on one thread.

The command runs in this process, so its start is left out; first_run.py has that.

python benchmarks/features.py [--where] [--rows N ...] [--jobs JOB ...]
"""

import argparse
import contextlib
import cProfile
import functools
import io
import pstats
import sqlite3
import tempfile
import time
import warnings

import harness
import numpy as np
import polars as pl
from cores import mixed_table

import farflung
from farflung.cli import app
from farflung.search import use_kernels

detect, fit = functools.partial(farflung.detect, n_jobs=1), functools.partial(farflung.fit, n_jobs=1)


def command(line):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())), contextlib.redirect_stderr(io.StringIO()):
        app([*line.split(), "--jobs", "1"])


def add_in_pieces(estimator, table):
    for start in range(0, len(table), 1000):
        estimator.partial_fit(table[start : start + 1000])
    return estimator.threshold_


def jobs_on(rows):
    """Write the files to the current folder, and return the jobs by name."""
    random = np.random.default_rng(0)
    moments = np.datetime64("2024-01-01", "ms") + np.sort(random.integers(365 * 86_400, size=rows)) * 1000
    table = mixed_table(rows).with_columns(id="T" + pl.int_range(rows).cast(pl.String), time=moments)
    table.write_csv("t.csv"), table.write_parquet("t.parquet"), table.write_ndjson("t.jsonl")
    frame, checked = table.to_pandas(), table.sample(rows // 100, seed=0)
    with contextlib.closing(sqlite3.connect("t.sqlite")) as database:
        frame.to_sql("t", database, index=False, if_exists="replace")
    places = random.uniform(-1, 1, (rows, 2))
    vectors = pl.DataFrame({"vector": (random.normal(size=(rows, 3)) @ random.normal(size=(3, 32))).astype("f4")})
    model = fit(table)
    model.save("model")
    return {
        "detect, robust scale": lambda: detect(table, scale="robust"),
        "detect": lambda: detect(table),
        "detect, pandas": lambda: detect(frame),
        "detect, by": lambda: detect(table, by="shop"),
        "detect, accept": lambda: detect(table, accept=checked),
        "detect, report": lambda: detect(table, report="r.html"),
        "detect, vectors": lambda: detect(vectors),
        "detect, haversine": lambda: detect(places, metric="haversine"),
        "fit": lambda: fit(table),
        "fit, last": lambda: fit(table, last="30d"),
        "judge": lambda: model.judge(table),
        "judge, report": lambda: model.judge(table, top=20, report="r.html"),
        "drift": lambda: model.drift(table),
        "partial_fit, array": lambda: add_in_pieces(farflung.KNN(window=rows // 3, n_jobs=1), places),
        "partial_fit, frame": lambda: add_in_pieces(farflung.KNN(window=rows // 3, scale="learned", n_jobs=1), frame),
        "command, detect CSV": lambda: command("detect t.csv"),
        "command, detect Parquet": lambda: command("detect t.parquet"),
        "command, detect JSON Lines": lambda: command("detect t.jsonl"),
        "command, detect SQL": lambda: command("detect t.sqlite"),
        "command, fit --by --last": lambda: command("fit t.csv --by shop --last 30d -o recent"),
        "command, predict": lambda: command("predict model t.csv -o scored.csv"),
    }


def processor_time(name, job, where):
    with cProfile.Profile() if where else contextlib.nullcontext() as profile:
        began = time.process_time()
        job()
        taken = time.process_time() - began
    if where:
        print(f"{name}: {taken:.2f} s")
        pstats.Stats(profile).sort_stats("cumtime").print_stats("farflung", 45)
    return taken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="*", default=[""], help="parts of their names")
    parser.add_argument("--rows", nargs="*", type=int, default=[3000, 300_000])
    parser.add_argument("--where", action="store_true", help="also print the functions that cost the most")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", farflung.FarflungWarning)
    use_kernels()
    harness.print_machine()
    harness.print_header("job", *(f"{rows:,} rows" for rows in arguments.rows))
    with tempfile.TemporaryDirectory() as folder:
        sizes = []
        for rows in (1000, *arguments.rows):  # the first pays for the imports
            with contextlib.chdir(own := tempfile.mkdtemp(dir=folder)):
                sizes.append((own, jobs_on(rows)))
        for name in (name for name in sizes[0][1] if any(part in name for part in arguments.jobs)):
            taken = []
            for own, jobs in sizes:
                with contextlib.chdir(own):
                    taken.append(processor_time(name, jobs[name], arguments.where and bool(taken)))
            harness.print_row(name, *map(harness.seconds, taken[1:]))


if __name__ == "__main__":
    main()
