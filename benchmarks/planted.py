"""How many of the rows with a spoiled cell each tool lists among its first 20, and our false alarms."""

import argparse
import warnings
from collections import defaultdict
from functools import partial

from harness import print_header, print_row

# isort: split
import numpy as np
import pandas as pd
from outliertree import OutlierTree
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from spoiled_tables import FAULTS, real_tables, spoiled

import farflung

LISTED = 20


def comparable(table):
    """Numbers, and the words that repeat."""
    numbers = table.select_dtypes(["number", "bool"]).astype(float).replace([np.inf, -np.inf], np.nan)
    words = [name for name, cells in table.items() if cells.dtype.kind == "O" and cells.nunique() <= 60]
    return numbers.dropna(axis=1, how="all"), table[words].astype(object).fillna("").astype(str)


def one_hot(table):
    numbers, words = comparable(table)
    return pd.get_dummies(numbers.fillna(numbers.median()).join(words)).to_numpy(float)


def isolation_forest(table):
    X = one_hot(table)
    return dict.fromkeys(np.argsort(IsolationForest(random_state=0).fit(X).score_samples(X))[:LISTED].tolist())


def standardised_knn(table):
    distances = NearestNeighbors(n_neighbors=20).fit(StandardScaler().fit_transform(one_hot(table))).kneighbors()[0]
    return dict.fromkeys(np.argsort(-distances.sum(axis=1))[:LISTED].tolist())


def outlier_tree(table):
    numbers, words = comparable(table)
    table = numbers.join(words.astype(object))
    found = OutlierTree().fit(table, outliers_print=0, return_outliers=True)
    return dict.fromkeys(found["outlier_score"].dropna().astype(float).nsmallest(LISTED).index.tolist())


def ours(table, **options):
    return farflung.detect(table, LISTED, **options)["why"].to_dict()


# Each gives its listed rows, with their reasons if they can be checked.
TOOLS = {
    "farflung": ours,
    'farflung, `scale="robust"`': partial(ours, scale="robust"),
    "KNN, standardised one-hot": standardised_knn,
    "outliertree": outlier_tree,
    "Isolation Forest, one-hot": isolation_forest,
}


def main(part, seeds):
    tables = list(real_tables(part))
    cases = [spoiled(name, table, seed) for name, table in tables for seed in range(seeds)]
    print_header(f"{len(tables)} tables, {part}", "mean", *FAULTS, "the reason leads with the column")
    for name, tool in TOOLS.items():
        hits, named = defaultdict(list), []
        for table, faults in cases:
            listed = tool(table)
            for row, fault in faults.items():
                hits[fault.kind].append(row in listed)
                named += [listed[row].startswith(f"{fault.column} ")] if listed.get(row) else []
        shares = [np.mean(hits[kind]) for kind in FAULTS]
        print_row(
            name, *(f"{share:.2f}" for share in (np.mean(shares), *shares)), f"{np.mean(named):.2f}" if named else ""
        )

    halves = [table.sample(min(len(table), 4000), random_state=0) for _, table in tables]
    alarms = [np.mean(farflung.fit(table[::2]).predict(table[1::2]) == -1) for table in halves]
    print(f"\nFitted at 1% on half of a table, it flags {np.mean(alarms):.2%} of the other half.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["open", "aside"], default="open", help="design with the open tables alone")
    parser.add_argument("--seeds", type=int, default=2, help="how many times each table is spoiled")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    main(arguments.part, arguments.seeds)
