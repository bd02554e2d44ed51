"""The experiments of Angiulli, Basta and Pizzuti (2006), with the paper's conventions."""

import numpy as np
from harness import print_header, print_row

import farflung

KINDS = ("plain", "robust", "minimal")
SEEDS = range(3)

# (n, k): the published sizes of the three kinds
TABLE_3 = {
    (10, 10): (510, 521, 412),
    (10, 50): (963, 977, 710),
    (10, 100): (1525, 1550, 1172),
    (50, 10): (1160, 1177, 995),
    (50, 50): (1572, 1609, 1321),
    (50, 100): (2208, 2267, 1851),
    (100, 10): (1970, 1992, 1692),
    (100, 50): (2159, 2232, 1911),
    (100, 100): (2852, 2951, 2519),
}


def papers_set(k, n, **options):
    return farflung.SolvingSet(k, n_outliers=n, count_self=True, **options)


def data_set_g(seed, rows=1_000_000):
    """Standard normal points in the plane: 90% to train on, and the queries."""
    return np.split(np.random.default_rng(seed).normal(size=(rows, 2)), [rows * 9 // 10])


def flagged_by_table(training, queries, k, threshold):
    return farflung.KNN(k, count_self=True).fit(training).outlier_score(queries) >= threshold


def table_3():
    print_header("n", "k", *(f"{kind}: ours, paper" for kind in KINDS), "most extra alarms")
    for (n, k), published in TABLE_3.items():
        sizes, alarms = np.empty((2, len(SEEDS), len(KINDS)))
        for seed in SEEDS:
            training, queries = data_set_g(seed)
            models = [papers_set(k, n, kind=kind, random_state=seed).fit(training) for kind in KINDS]
            exact = flagged_by_table(training, queries, k, models[0].threshold_)
            sizes[seed] = [len(model.support_) for model in models]
            alarms[seed] = [np.mean((model.predict(queries) == -1) & ~exact) for model in models]
        pairs = zip(sizes.mean(axis=0), published, strict=True)
        cells = (f"{ours:,.0f}, {theirs:,} ({ours / theirs - 1:+.0%})" for ours, theirs in pairs)
        print_row(n, k, *cells, f"{alarms.mean(axis=0).max():.3%}")


if __name__ == "__main__":
    table_3()
