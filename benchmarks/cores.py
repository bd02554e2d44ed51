"""The share of each job that more cores cannot speed up: outside the parallel sections, or inside under the GIL.

Each job runs on one thread while py-spy samples it, once for all samples and once for those that hold the GIL.

python benchmarks/cores.py [--where] [JOB ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import harness
import numpy as np
import polars as pl
from cases import Case

import farflung
from farflung.search import use_kernels

SECONDS, RATE = 2.5, 500
NARROW, MIDDLE, WIDE = Case("gaussian", 2_000_000, 2), Case("clustered", 300_000, 16), Case("gaussian", 40_000, 384)
FITS = {
    "top 100": lambda X: farflung.top_outliers(X, 100, n_jobs=1),
    "set, n=100": lambda X: farflung.SolvingSet(n_outliers=100, n_jobs=1).fit(X),
    "KNN.fit": lambda X: farflung.KNN(n_jobs=1).fit(X),
    "LOF.fit": lambda X: farflung.LOF(n_jobs=1).fit(X),
    "detect": lambda X: farflung.detect(X, n_jobs=1),
}
TABLES = {
    "2,000,000 × 2": lambda: NARROW.load(None)[0],
    "300,000 × 16": lambda: MIDDLE.load(None)[0],
    "40,000 × 384": lambda: WIDE.load(None)[0],
}


def mixed_table(rows=1_000_000):
    random = np.random.default_rng(0)
    shop, items = random.integers(40, size=rows), 1 + random.poisson(3, rows)
    amount = (items * (5 + shop) * random.lognormal(0, 0.2, rows)).round(2)
    shops = pl.Series([f"shop {number}" for number in range(40)])[shop]
    return pl.DataFrame({"shop": shops, "items": items, "amount": amount, "age": random.integers(18, 90, rows)})


JOBS = {f"{job}, {size}": (FITS[job], make) for size, make in TABLES.items() for job in list(FITS)[:4]}
JOBS["detect, 1,000,000 mixed rows"] = FITS["detect"], mixed_table


def repeat(name):
    warnings.simplefilter("ignore", farflung.FarflungWarning)
    use_kernels()
    job, table = JOBS[name][0], JOBS[name][1]()
    job(table)
    began = time.perf_counter()
    job(table)
    print(time.perf_counter() - began, flush=True)
    while True:
        job(table)


def stacks(process, seconds, *options):
    """How often the main thread was seen in each stack."""
    with tempfile.TemporaryDirectory() as folder:
        spy = [Path(sys.executable).with_name("py-spy"), "record", "--pid", process.pid, "--format", "raw", *options]
        spy += ["--rate", RATE, "--duration", seconds, "--nonblocking", "--output", path := Path(folder, "stacks")]
        subprocess.run(list(map(str, spy)), capture_output=True)
        lines = path.read_text().splitlines() if path.exists() else []
    return Counter({line.rpartition(" ")[0]: int(line.rpartition(" ")[2]) for line in lines if "repeat (" in line})


def is_parallel(stack):
    """A counting sort makes a piece for each thread, and polars has threads of its own."""
    in_section = "work (farflung/_util/threads.py" in stack or ".deal.<locals>" in stack
    return in_section or "(polars/" in stack.rpartition(";")[2]


def place(stack):
    return next((frame for frame in reversed(stack.split(";")) if "(farflung/" in frame and "jit.py" not in frame), "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[""], help="parts of their names")
    parser.add_argument("--where", action="store_true", help="also print the lines that cost the most")
    parser.add_argument("--repeat", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.repeat:
        repeat(arguments.repeat)
    harness.print_machine()
    harness.print_header("job", "on one core", "outside parallel sections", "inside, under the GIL")
    for name in (name for name in JOBS if any(part in name for part in arguments.jobs)):
        with subprocess.Popen([sys.executable, __file__, "--repeat", name], stdout=subprocess.PIPE) as process:
            try:
                taken = float(process.stdout.readline())
                seconds = round(max(SECONDS, 2 * taken))
                seen, holding = stacks(process, seconds, "--idle"), stacks(process, seconds, "--gil")
            finally:
                process.terminate()
        outside = Counter({stack: count for stack, count in seen.items() if not is_parallel(stack)})
        inside = Counter({stack: count for stack, count in holding.items() if is_parallel(stack)})
        shares = (f"{found.total() / seen.total():.1%}" for found in (outside, inside))
        harness.print_row(name, harness.seconds(taken), *shares)
        if arguments.where:
            places = Counter()
            for stack, count in (outside + inside).items():
                places[place(stack)] += count
            print(*(f"    {count / seen.total():.1%} {at}" for at, count in places.most_common(8)), sep="\n")


if __name__ == "__main__":
    main()
