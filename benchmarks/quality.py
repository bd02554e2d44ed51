"""How well each method ranks labelled outliers, with one setting for all tables and no use of the labels."""

import argparse
import warnings
from pathlib import Path

from harness import print_header, print_row

# isort: split
import numpy as np
from pyod.models.ecod import ECOD
from pyod.models.knn import KNN as PyodKNN
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

import farflung

ROWS = 10_000
OURS = ["KNN", "DBOutlier", "LOF", "INFLO", "LDOF", "COF", "RDOS", "DDPOS"]


def shuffled(path):
    table = np.load(path)
    order = np.random.default_rng(0).permutation(len(table["y"]))
    return table["X"][order].astype(float), table["y"][order]


def scaled(X, scale="robust"):
    return farflung.TableEncoder(scale=scale).fit_transform(X)


def rankings(folder):
    contenders = {
        "Ensemble": lambda X: farflung.Ensemble().fit(X).scores_,
        "Isolation Forest": lambda X: -IsolationForest(random_state=0).fit(X).score_samples(X),
        "ECOD": lambda X: ECOD().fit(X).decision_scores_,
        "PyOD's KNN, standardised": lambda X: PyodKNN().fit(StandardScaler().fit_transform(X)).decision_scores_,
        **{name: lambda X, name=name: getattr(farflung, name)().fit(scaled(X)).scores_ for name in OURS},
        "SolvingSet": lambda X: farflung.SolvingSet().fit(scaled(X)).outlier_score(scaled(X)),
        **{
            f'KNN, scale="{scale}"': lambda X, scale=scale: farflung.KNN().fit(scaled(X, scale)).scores_
            for scale in ("standard", "minmax", "none")
        },
    }
    tables = [(X[:ROWS], y[:ROWS]) for X, y in map(shuffled, sorted(folder.glob("adbench/*.npz")))]
    print_header(f"mean over {len(tables)} tables", "ROC AUC", "average precision")
    for name, score in contenders.items():
        scored = [(y, score(X)) for X, y in tables]
        print_row(
            name,
            *(
                f"{np.mean([measure(*pair) for pair in scored]):.3f}"
                for measure in (roc_auc_score, average_precision_score)
            ),
        )


def calibration(folder):
    print_header(
        "fresh normal rows",
        "KNN: p ≤ 0.01",
        "set: p ≤ 0.01",
        "rows kept",
        "extra alarms",
        "÷ budget",
        "the paper's set",
    )
    for name in ("http", "annthyroid", "shuttle", "cover", "pendigits", "ALOI", "celeba", "campaign", "mnist"):
        X, y = shuffled(next(folder.glob(f"adbench/*_{name}.npz")))
        training, fresh = np.array_split(X[y == 0][:100_000], 2)
        encoder = farflung.TableEncoder().fit(training)
        training, fresh = encoder.transform(training), encoder.transform(fresh)
        models = farflung.KNN(), farflung.SolvingSet(), farflung.SolvingSet(max_extra_alarms=None)
        exact, ours, papers = (model.fit(training).predict(fresh) == -1 for model in models)
        extra = np.mean(ours & ~exact)
        small_p = (f"{np.mean(model.p_value(fresh) <= 0.01):.2%}" for model in models[:2])
        kept = f"{len(models[1].support_) / len(training):.0%}"
        label = f"{name} {len(training):,} × {X.shape[1]}"
        print_row(label, *small_p, kept, f"{extra:.2%}", f"{extra / 0.0025:.1f}", f"{np.mean(papers & ~exact):.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public tables")
    warnings.simplefilter("ignore")
    for part in (rankings, calibration):
        part(parser.parse_args().data)
