"""How well each method ranks labelled outliers, with one setting for all tables and no use of the labels."""

import argparse
import warnings
from functools import partial
from pathlib import Path

from harness import print_header, print_row

# isort: split
import numpy as np
from labelled_tables import labelled_tables
from pyod.models.ecod import ECOD
from pyod.models.knn import KNN as PyodKNN
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import farflung

OTHERS = ["DBOutlier", "LOF", "INFLO", "LDOF", "COF", "RDOS", "DDPOS", "SolvingSet"]
MEASURES = [f"{fit}: {name}" for fit in ("contaminated", "clean fit") for name in ("ROC AUC", "average precision")]


def scikit(model, training, fresh):
    return -model.fit(training).score_samples(training if fresh is None else fresh)


def encoded(method, training, fresh, **options):
    return scikit(make_pipeline(farflung.TableEncoder(**options), getattr(farflung, method)()), training, fresh)


def pyod(method, training, fresh):
    scaler = StandardScaler().fit(training)
    model = method().fit(scaler.transform(training))
    return model.decision_scores_ if fresh is None else model.decision_function(scaler.transform(fresh))


# Each scores the fresh rows, or with None the training rows.
CONTENDERS = {
    "Isolation Forest": partial(scikit, IsolationForest(random_state=0)),
    "Ensemble": partial(scikit, farflung.Ensemble()),
    "Ensemble, as for a table": partial(scikit, farflung.Ensemble(scale="learned")),
    "KNN, the default for a table": partial(encoded, "KNN"),
    "ECOD": partial(pyod, ECOD),
    "PyOD's KNN, standardised": partial(pyod, PyodKNN),
    **{name: partial(encoded, name) for name in OTHERS},
    **{
        f'KNN, scale="{scale}"': partial(encoded, "KNN", scale=scale)
        for scale in ("robust", "standard", "minmax", "none")
    },
}


def measured(score, table):
    """ROC AUC and average precision: fitted on the whole table, and fitted on half of its normal rows."""
    normal = np.flatnonzero(~table.y)
    is_fresh = ~np.isin(np.arange(len(table.y)), normal[: len(normal) // 2])
    runs = (table.y, score(table.X, None)), (table.y[is_fresh], score(table.X[~is_fresh], table.X[is_fresh]))
    return [measure(*run) for run in runs for measure in (roc_auc_score, average_precision_score)]


def rankings(folder, contenders, parts):
    tables = labelled_tables(folder)
    for part in parts:
        chosen = [table for table in tables if table.is_open == (part == "open")]
        print_header(f"mean over {len(chosen)} tables, {part}", *MEASURES)
        for name in contenders:
            means = np.mean([measured(CONTENDERS[name], table) for table in chosen], axis=0)
            print_row(name, *(f"{mean:.3f}" for mean in means))


def shuffled(path):
    table = np.load(path)
    order = np.random.default_rng(0).permutation(len(table["y"]))
    return table["X"][order].astype(float), table["y"][order]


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
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, metavar="NAME", help="rank with these, and stop")
    parser.add_argument("--open", action="store_true", help="leave out the tables set aside, as a design should")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rankings(arguments.data, arguments.only or CONTENDERS, ["open"] if arguments.open else ["open", "aside"])
    if not arguments.only:
        calibration(arguments.data)
