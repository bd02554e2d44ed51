"""Small jobs, larger tables and awkward ones."""

import argparse
import warnings
from functools import partial

from harness import best_time, print_header, print_machine, print_row, seconds, times

# isort: split
import numpy as np
from pyod.models.knn import KNN as PyodKNN
from sklearn.neighbors import LocalOutlierFactor

import farflung
from farflung.model.warm_up import warm_up

JOBS = {
    "top 100": lambda X, **options: farflung.top_outliers(X, 100, **options),
    "set, n=100": lambda X, **options: farflung.SolvingSet(n_outliers=100, **options).fit(X),
    "set, 1%": lambda X, **options: farflung.SolvingSet(**options).fit(X),
    "KNN.fit": lambda X, **options: farflung.KNN(**options).fit(X),
    "LOF.fit": lambda X, **options: farflung.LOF(**options).fit(X),
}


def gaussian(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def timed(X, **options):
    return np.array([best_time(lambda: job(X, **options), 0.7)[0] for job in JOBS.values()])


def todays_tools(shapes):
    print_header("as a multiple of", "table", "its time", *JOBS)
    for shape in shapes:
        X = gaussian(*shape)
        ours = timed(X)
        for name, tool in (("scikit-learn's LOF", LocalOutlierFactor), ("PyOD's KNN", PyodKNN)):
            theirs = min(best_time(lambda: tool(n_neighbors=20, n_jobs=jobs).fit(X), 0.3)[0] for jobs in (1, -1))
            print_row(name, "{:,} × {}".format(*shape), seconds(theirs), *map(times, theirs / ours))


def one_row():
    models = farflung.SolvingSet, farflung.KNN, farflung.LOF
    print_header("predict, one row", "scikit-learn's LOF", *(model.__name__ for model in models))
    for shape in ((50_000, 2), (50_000, 8), (20_000, 64)):
        X, rows = gaussian(*shape), gaussian(300, shape[1], seed=1)[:, None]
        fitted = [LocalOutlierFactor(novelty=True).fit(X), *(model().fit(X) for model in models)]
        theirs, *ours = (best_time(lambda: list(map(model.predict, rows)), 0.4)[0] / len(rows) for model in fitted)
        print_row("{:,} × {}".format(*shape), seconds(theirs), *(f"{seconds(t)}, {times(theirs / t)}" for t in ours))


def harder_tables():
    print_header("time, as a multiple of a smaller or plainer table's", *JOBS)
    for columns, small in ((2, 300_000), (8, 30_000)):
        label = f"{10 * small:,} × {columns} against {small:,}"
        print_row(label, *map(times, timed(gaussian(10 * small, columns)) / timed(gaussian(small, columns))))
    X = gaussian(300_000, 4)
    plain, copies, wild = timed(X), np.vstack([X, np.tile(X[0], (1_000_000, 1))]), X.copy()
    wild[7, 1] = 1e30
    print_row("with a million copies of one row", *map(times, timed(copies) / plain))
    print_row("with one value of 1e30", *map(times, timed(wild) / plain))


def minimal_sets():
    print_header("table", "robust set", "minimal set", "time ratio")
    for shape in ((1_000_000, 2), (100_000, 8), (20_000, 64)):
        X = gaussian(*shape)
        fits = [best_time(lambda: JOBS["set, n=100"](X, kind=kind)) for kind in ("robust", "minimal")]
        cells = (f"{len(model.support_):,} rows in {seconds(taken)}" for taken, model in fits)
        print_row("{:,} × {}".format(*shape), *cells, times(fits[1][0] / fits[0][0]))


PARTS = {
    "small": partial(todays_tools, [(1000, 2), (1000, 16), (1000, 64)]),
    "medium": partial(todays_tools, [(100_000, 4), (20_000, 64)]),
    "one-row": one_row,
    "harder": harder_tables,
    "minimal": minimal_sets,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, default=PARTS, nargs="+")
    parts = parser.parse_args().only
    warnings.simplefilter("ignore", farflung.FarflungWarning)
    print_machine()
    warm_up()
    for name in parts:
        PARTS[name]()
