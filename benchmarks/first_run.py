"""`farflung detect` on a small file with an empty cache and after that, beside a pandas and scikit-learn script."""

import os
import sys
import tempfile
from pathlib import Path

from harness import print_header, print_machine, print_row, run_process, seconds

# isort: split
import polars as pl
from files import write_mixed

SCRIPT = """
import sys
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import OneHotEncoder, RobustScaler
table = pd.read_csv(sys.argv[1])
one_hot = OneHotEncoder(max_categories=8, sparse_output=False)
scaled = (RobustScaler(), table.select_dtypes("number").columns)
X = make_column_transformer(scaled, (one_hot, ["channel", "country", "merchant"])).fit_transform(table)
distances = NearestNeighbors(n_neighbors=20, n_jobs=-1).fit(X).kneighbors()[0]
table.assign(score=distances.sum(axis=1)).nlargest(20, "score").to_csv(sys.stdout)
"""
TRIES = 3


def write_related(path, rows):
    """With columns that follow from others, so that formulas and forests are learned."""
    write_mixed(path, rows)
    pl.read_csv(path).with_columns(tax=(pl.col("amount") / 5).round(2), is_far=pl.col("km") > 10).write_csv(path)


def from_an_empty_cache(*commands):
    """The seconds of each command, run in turn."""
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        return [run_process(sys.executable, "-m", "farflung", *command)[0] for command in commands]


def main():
    print_machine()
    print_header("rows", "options", "script", "first run", "÷ script", "later runs", "÷ script")
    with tempfile.TemporaryDirectory() as folder:
        # Python keeps its bytecode, as it does for an installed package.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"], path = folder, Path(folder, "table.csv")
        for rows, options in ((3000, []), (3000, ["--scale", "robust"]), (30_000, [])):
            write_related(path, rows)
            theirs = min(run_process(sys.executable, "-c", SCRIPT, path)[0] for _ in range(TRIES))
            tries = [from_an_empty_cache(*[["detect", path, *options]] * 2) for _ in range(TRIES)]
            ours = [(seconds(taken), f"{taken / theirs:.2f}×") for taken in map(min, zip(*tries, strict=True))]
            print_row(f"{rows:,}", " ".join(options) or "default", seconds(theirs), *ours[0], *ours[1])
        print(f"\n`farflung compile` takes {seconds(*from_an_empty_cache(['compile']))}")


if __name__ == "__main__":
    main()
