"""Each neighbourhood method's time as a multiple of LOF's, and a sweep over k beside scikit-learn."""

import argparse
from pathlib import Path

from harness import best_time, print_header, print_machine, print_row, seconds, times

# isort: split
from cases import QUICK, Case
from sklearn.neighbors import LocalOutlierFactor

import farflung
from farflung.model.warm_up import warm_up

OTHERS = ["DBOutlier", "INFLO", "LDOF", "COF", "RDOS", "DDPOS"]
KS = range(5, 101, 5)


def sweep(table):
    graph = farflung.neighbors(table, KS[-1])
    return [graph.scores(name, k) for k in KS for name in ["KNN", "LOF", *OTHERS]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public tables")
    folder = parser.parse_args().data
    print_machine()
    warm_up()
    print_header("table", "LOF", *OTHERS)
    for case in QUICK:
        table, _ = case.load(folder)
        lof, *others = (best_time(lambda: getattr(farflung, name)().fit(table), 0.7)[0] for name in ["LOF", *OTHERS])
        print_row(case.label(table), seconds(lof), *(times(taken / lof) for taken in others))

    print_header("k = 5, 10, …, 100", "all eight methods", "scikit-learn's LOF alone", "ratio")
    for case in (Case("shuttle"), Case("gaussian", 50_000, 2)):
        table, _ = case.load(folder)
        ours, _ = best_time(lambda: sweep(table))
        theirs, _ = best_time(lambda: [LocalOutlierFactor(k, n_jobs=-1).fit(table) for k in KS])
        print_row(case.label(table), seconds(ours), seconds(theirs), times(theirs / ours))


if __name__ == "__main__":
    main()
