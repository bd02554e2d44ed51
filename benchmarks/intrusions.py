"""The share of NSL-KDD's test attacks that a model of normal connections catches, at low rates of false alarms."""

import argparse
import warnings
from functools import partial
from pathlib import Path

from harness import print_header, print_row

# isort: split
import numpy as np
import pandas as pd
from outliertree import OutlierTree
from sklearn.ensemble import IsolationForest

import farflung

RATES = (0.0025, 0.005, 0.01, 0.015, 0.02)


def ours(training, test, seed, **options):
    return farflung.fit(training, **options).outlier_score(test)


def isolation_forest(training, test, seed):
    training = pd.get_dummies(training)
    test = pd.get_dummies(test).reindex(columns=training.columns, fill_value=False)
    return -IsolationForest(random_state=seed).fit(training).score_samples(test)


def outlier_tree(training, test, seed):
    training, test = (
        table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), object)) for table in (training, test)
    )
    chances = OutlierTree().fit(training, outliers_print=0).predict(test)["outlier_score"]
    return -chances.astype(float).fillna(np.inf).clip(upper=2).to_numpy()


TOOLS = {
    "farflung": ours,
    'farflung, `method="ensemble"`': partial(ours, method="ensemble"),
    'farflung, `scale="robust"`': partial(ours, scale="robust"),
    "outliertree": outlier_tree,
    "Isolation Forest, one-hot": isolation_forest,
}


def main(folder, seeds):
    training, test = (pd.read_csv(folder / "nsl-kdd" / f"{name}.csv.gz") for name in ("train", "test"))
    normal, is_attack = training[training.pop("class") == "normal"], (test.pop("class") != "normal").to_numpy()
    print_header("attacks caught", "mean", "lowest to highest seed", *(f"at {100 * rate:g}%" for rate in RATES))
    for name, tool in TOOLS.items():
        caught = []
        for seed, size in enumerate(np.linspace(8000, 10_000, seeds, dtype=int)):
            scores = tool(normal.sample(size, random_state=seed), test, seed)
            cuts = np.quantile(scores[~is_attack], 1 - np.array(RATES))
            caught.append((scores[is_attack, None] > cuts).mean(axis=0))
        by_seed, by_rate = np.mean(caught, axis=1), np.mean(caught, axis=0)
        print_row(
            name,
            f"{by_seed.mean():.3f}",
            f"{by_seed.min():.2f} to {by_seed.max():.2f}",
            *(f"{share:.2f}" for share in by_rate),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public tables")
    parser.add_argument("--seeds", type=int, default=8, help="how many samples of the normal rows are fitted on")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    main(arguments.data, arguments.seeds)
