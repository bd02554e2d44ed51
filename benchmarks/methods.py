"""Each neighbourhood method's time as a multiple of LOF's, and a sweep over k beside scikit-learn."""

import argparse
from pathlib import Path

from harness import best_time, print_header, print_machine, print_row, seconds, times

# isort: split
from cases import GENERATED, QUICK, Case
from sklearn.neighbors import KNeighborsTransformer, LocalOutlierFactor

import farflung
from farflung.model.warm_up import warm_up

OTHERS = ["DBOutlier", "INFLO", "LDOF", "COF", "RDOS", "DDPOS"]
KS = range(5, 101, 5)


def sweep(table, names):
    graph = farflung.neighbors(table, KS[-1])
    return [graph.scores(name, k) for k in KS for name in names]


def their_sweep(table):
    """One search, for the largest k, as in scikit-learn's guide to caching neighbours."""
    graph = KNeighborsTransformer(n_neighbors=KS[-1], mode="distance", n_jobs=-1).fit_transform(table)
    return [-LocalOutlierFactor(k, metric="precomputed").fit(graph).negative_outlier_factor_ for k in KS]


def against_lof(cases, folder):
    print_header("table", "LOF", *OTHERS)
    for case in cases:
        table, _ = case.load(folder)
        models = [getattr(farflung, name)(metric=case.metric) for name in ["LOF", *OTHERS]]
        lof, *others = (best_time(lambda: model.fit(table), 0.7)[0] for model in models)
        print_row(case.label(table), seconds(lof), *(times(taken / lof) for taken in others))


def sweeps(cases, folder):
    print_header("k = 5, 10, …, 100", "scikit-learn's LOF, on one graph", "our LOF", "all eight methods")
    for case in cases:
        table, _ = case.load(folder)
        theirs, _ = best_time(lambda: their_sweep(table))
        ours = (best_time(lambda: sweep(table, names))[0] for names in (["LOF"], ["KNN", "LOF", *OTHERS]))
        print_row(case.label(table), seconds(theirs), *(f"{seconds(t)}, {times(theirs / t)}" for t in ours))


PARTS = {
    "narrow": (against_lof, QUICK[:-1]),
    "wide": (against_lof, [QUICK[-1], Case("embeddings", 20_000, 384, metric="cosine")]),
    "sweep": (sweeps, [Case("shuttle"), Case("gaussian", 50_000, 2)]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of public tables; without it they are skipped")
    parser.add_argument("--only", choices=PARTS, default=PARTS, nargs="+")
    arguments = parser.parse_args()
    print_machine()
    warm_up()
    for part, cases in map(PARTS.get, arguments.only):
        part([case for case in cases if arguments.data or case.source in GENERATED], arguments.data)


if __name__ == "__main__":
    main()
