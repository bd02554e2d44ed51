"""`farflung detect` on a mixed CSV file, beside the script that people write today. Whole processes are timed."""

import sys
import tempfile
from pathlib import Path

from harness import print_header, print_machine, print_row, run_process, seconds, times

# isort: split
import numpy as np
import polars as pl

# With a limit, it searches for only that many rows in the whole table.
SCRIPT = """
import sys
import pandas as pd
from pyod.models.knn import KNN
from sklearn.compose import make_column_transformer
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import OneHotEncoder, RobustScaler
table, limit = pd.read_csv(sys.argv[1]), int(sys.argv[2])
one_hot = OneHotEncoder(max_categories=8, sparse_output=False)
scaled = (RobustScaler(), table.select_dtypes("number").columns)
X = make_column_transformer(scaled, (one_hot, ["channel", "country", "merchant"])).fit_transform(table)
if limit:
    NearestNeighbors(n_neighbors=21, n_jobs=-1).fit(X).kneighbors(X[:limit])
else:
    table.assign(score=KNN(n_neighbors=20, n_jobs=-1).fit(X).decision_scores_).nlargest(20, "score").to_csv(sys.stdout)
"""
SAMPLED = 5000


def write_mixed(path, rows):
    random = np.random.default_rng(0)
    moments = np.datetime64("2024-01-01", "ms") + np.sort(random.integers(365 * 86_400, size=rows)) * 1000
    pl.DataFrame(
        {
            "id": "T" + pl.Series(np.arange(rows)).cast(pl.String).str.zfill(9),
            "time": pl.Series(moments).dt.strftime("%Y-%m-%d %H:%M:%S"),
            "amount": random.lognormal(4, 1, rows).round(2),
            "balance": random.normal(5000, 1500, rows).round(2),
            "items": random.poisson(3, rows),
            "age": random.integers(18, 90, rows),
            "km": random.gamma(2, 5, rows).round(1),
            "refund": (random.exponential(30, rows) * (random.random(rows) < 0.03)).round(2),
            "risk": random.beta(2, 8, rows).round(3),
            "channel": random.choice(["web", "shop", "phone", "app"], rows),
            "country": "C" + pl.Series(random.zipf(1.6, rows) % 40).cast(pl.String),
            "merchant": "M" + pl.Series(random.zipf(1.2, rows) % 3000).cast(pl.String),
        }
    ).write_csv(path)


def main():
    print_machine()
    print_header("rows", "file", "farflung", "pandas, scikit-learn, PyOD", "ratio", "farflung's peak", "peak ÷ file")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for rows in (1000, 2_000_000):
            write_mixed(path, rows)
            taken, peak = min(run_process(sys.executable, "-m", "farflung", "detect", path) for _ in range(2))
            if sampled := rows > SAMPLED:
                few, many = (run_process(sys.executable, "-c", SCRIPT, path, limit)[0] for limit in (1, SAMPLED))
                theirs = few + (many - few) * rows / SAMPLED
            else:
                theirs = min(run_process(sys.executable, "-c", SCRIPT, path, 0)[0] for _ in range(2))
            size = path.stat().st_size
            speed = seconds(taken), seconds(theirs) + "*" * sampled, times(theirs / taken)
            print_row(f"{rows:,}", f"{size / 1e6:.3g} MB", *speed, f"{peak / 1e6:,.0f} MB", times(peak / size))
    print("\n\\* its search was timed on a sample of the queries")


if __name__ == "__main__":
    main()
