"""Values that others publish for the same methods: ELKI's tests, and Campos et al. (2016)."""

import csv

import numpy as np
from harness import print_header, print_row
from paper_ddpos import campos_files, read_arff
from sklearn.metrics import roc_auc_score

import farflung

ELKI_METHODS = {
    "knn kth": lambda k: farflung.KNN(k, aggregate="kth"),
    "knn sum": farflung.KNN,
    "knn sum count_self": lambda k: farflung.KNN(k, count_self=True),
    "lof": farflung.LOF,
    "cof": farflung.COF,
    "inflo": farflung.INFLO,
    "ldof": farflung.LDOF,
}
SCORE_TOLERANCE = 1e-6  # the shortest published score has six decimals
ELKI_AUC_TOLERANCE = 1e-4  # ELKI's own

# (data, k): the published ROC AUC of KNN weight
CAMPOS = {("Ionosphere", 4): 0.92698, ("Glass", 1): 0.88320, ("WPBC", 18): 0.53191, ("Parkinson", 8): 0.64399}
CAMPOS_TOLERANCE = 5e-6  # half of the last published digit


def elki_values(folder):
    for case in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        lines = (line.partition("#")[0].split() for line in (folder / case["file"]).read_text().splitlines())
        fields = np.array([line for line in lines if line])
        method, k = case["method"], int(case["n_neighbors"])
        scores = ELKI_METHODS[method](k).fit(fields[:, :-1].astype(float)).scores_
        if method == "cof":
            scores = scores * (k + 1) / k  # ELKI's convention
        where = "ELKI", case["file"].removesuffix(".ascii"), method, k
        yield *where, f"row {case['row']}", scores[int(case["row"]) - 1], float(case["score"]), SCORE_TOLERANCE
        if case["roc_auc"]:
            auc = roc_auc_score(fields[:, -1] == "Noise", scores)
            yield *where, "ROC AUC", auc, float(case["roc_auc"]), ELKI_AUC_TOLERANCE


def campos_values(data):
    files = campos_files(data)
    for (name, k), published in CAMPOS.items():
        rows, is_outlier = read_arff(files[name])
        auc = roc_auc_score(is_outlier, farflung.KNN(k).fit(rows).scores_)
        yield "Campos", name, "knn sum", k, "ROC AUC", auc, published, CAMPOS_TOLERANCE


def reference_values(data):
    """Print every value beside ours, and exit with an error if one does not reproduce."""
    agreed = []
    print_header("source", "data", "method", "k", "value", "ours", "published", "agrees")
    for *case, ours, published, tolerance in (*elki_values(data / "elki"), *campos_values(data)):
        agreed.append(abs(ours - published) <= tolerance)
        print_row(*case, f"{ours:.7f}", round(published, 7), "yes" if agreed[-1] else "**no**")
    if not all(agreed):
        raise SystemExit(f"{agreed.count(False)} of {len(agreed)} reference values do not reproduce")
