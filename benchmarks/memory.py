"""The peak memory of whole processes, the interpreter and the table included."""

import sys

from harness import print_header, print_row, run_process, seconds, times

JOBS = [("top_outliers(X, 100)", 10_000_000, 4), ("top_outliers(X, 100)", 1_000_000, 4)] + [
    (f"{name}().fit(X)", 1_000_000, 4) for name in ("LOF", "INFLO", "LDOF", "COF", "RDOS", "DDPOS")
]


def main():
    print_header("job", "table", "whole process", "peak", "peak ÷ table")
    for job, rows, columns in JOBS:
        code = f"import farflung, numpy; X = numpy.random.default_rng(0).normal(size=({{}}, {columns})); farflung.{job}"
        run_process(sys.executable, "-c", code.format(10_000))
        taken, peak = run_process(sys.executable, "-c", code.format(rows))
        print_row(
            f"`{job}`",
            f"{rows:,} × {columns}",
            seconds(taken),
            f"{peak / 1e9:.2f} GB",
            times(peak / (8 * rows * columns)),
        )


if __name__ == "__main__":
    main()
