"""The experiments of Angiulli, Basta and Pizzuti (2006), with the paper's conventions."""

import numpy as np
import pandas as pd
from harness import print_header, print_row
from matplotlib.figure import Figure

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

# (data, k): the published areas of all rows and of the robust set
TABLE_6 = {
    ("Breast cancer", 5): (0.987, 0.976),
    ("Breast cancer", 10): (0.986, 0.975),
    ("Shuttle, High", 25): (0.974, 0.990),
    ("Shuttle, High", 100): (0.959, 0.964),
    ("Shuttle, other classes", 25): (0.996, 0.994),
    ("Shuttle, other classes", 100): (0.996, 0.995),
    ("KDD Cup 99", 10): (0.939, 0.941),
    ("KDD Cup 99", 25): (0.954, 0.956),
}
OUTLIER_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)
MOST_SHORTFALL = 0.015

SIZE_WITHOUT_GREED = 2.6  # published: the size at r = 0 over the smallest

# Each gives the unit of every column, from the training rows alone.
SCALINGS = {
    "standard": lambda rows: rows.std(axis=0),
    "range": lambda rows: np.ptp(rows, axis=0),
    "none": lambda rows: np.ones(rows.shape[1]),
}


def papers_set(k, n, **options):
    return farflung.SolvingSet(k, n_outliers=n, count_self=True, max_extra_alarms=None, **options)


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


def labelled_tables(folder):
    """By name: the normal rows, the abnormal rows, and the counts of training rows, normal and abnormal queries."""
    cancer = pd.read_csv(folder / "breast-cancer-wisconsin.data", header=None, na_values="?").dropna().to_numpy(float)
    cells, is_benign = cancer[:, 1:-1], cancer[:, -1] == 2
    shuttle = pd.read_csv(folder / "shuttle_statlog_full.csv")
    state, sensors = shuttle.pop("Class"), shuttle.to_numpy(float)
    flow = sensors[state == "Rad.Flow"]
    kdd = pd.read_csv(folder / "kddcup.data_10_percent.gz", header=None)
    is_normal, traffic = kdd.iloc[:, -1] == "normal.", kdd.select_dtypes("number").to_numpy(float)
    return {
        "Breast cancer": (cells[is_benign], cells[~is_benign], (400, 44, 239)),
        "Shuttle, High": (flow, sensors[state == "High"], (40_000, 500, 1244)),
        "Shuttle, other classes": (flow, sensors[~state.isin(["Rad.Flow", "High"])], (40_000, 500, 1244)),
        # The paper trains on as many normal rows as the file has, so our queries must come out of them.
        "KDD Cup 99": (traffic[is_normal], traffic[~is_normal], (is_normal.sum() - 3029, 3029, 3235)),
    }


def split(normal, abnormal, counts, scaling, seed):
    """Scaled training rows, normal queries and abnormal queries."""
    random = np.random.default_rng(seed)
    training, queries, _ = np.split(random.permutation(normal), np.cumsum(counts[:2]))
    unit = SCALINGS[scaling](training)
    unit[unit == 0] = 1
    return [rows / unit for rows in (training, queries, random.choice(abnormal, counts[2], replace=False))]


def roc_curves(training, normal, abnormal, k, seed):
    """For all rows and for the robust set: the false-positive and detection rates as n grows."""
    table = farflung.KNN(k, count_self=True).fit(training)
    weights = [table.outlier_score(queries) for queries in (normal, abnormal)]
    by_table, by_set = [], []
    for share in OUTLIER_SHARES:
        model = papers_set(k, round(share * len(training)), greediness=0.75, random_state=seed).fit(training)
        by_table.append([np.mean(weight >= model.threshold_) for weight in weights])
        by_set.append([np.mean(model.predict(queries) == -1) for queries in (normal, abnormal)])
    return [np.array([(0, 0), *sorted(points), (1, 1)]).T for points in (by_table, by_set)]


def table_6(data, scaling):
    tables = labelled_tables(data / "solving-set-paper")
    figure = Figure(figsize=(10, 2.9))
    panels = dict(zip(tables, figure.subplots(1, len(tables)), strict=True))
    print_header("data", "k", "all rows: ours, paper", "robust set: ours, paper", f"at most {MOST_SHORTFALL} below")
    for (name, k), published in TABLE_6.items():
        runs = np.array([roc_curves(*split(*tables[name], scaling, seed), k, seed) for seed in SEEDS])
        curves, areas = runs.mean(axis=0), np.trapezoid(runs[:, :, 1], runs[:, :, 0]).mean(axis=0)
        cells = (f"{ours:.3f}, {theirs:.3f}" for ours, theirs in zip(areas, published, strict=True))
        print_row(name, k, *cells, "yes" if areas[1] >= published[1] - MOST_SHORTFALL else "**no**")
        panel = panels[name]
        (line,) = panel.plot(*curves[0], "--", label=f"all rows, k={k}")
        panel.plot(*curves[1], ".-", color=line.get_color(), label=f"robust set, k={k}")
        panel.set(title=name, xlabel="false-positive rate", xlim=(-0.01, 0.3), ylim=(0.5, 1.01))
        panel.legend(fontsize="small", loc="lower right")
    figure.axes[0].set_ylabel("detection rate")
    return figure


def size_against_rows(n=100, k=50):
    counts, sizes = (1000, 10_000, 100_000, 1_000_000), []
    print_header("N", "plain", "robust", "robust, share of N")
    for count in counts:
        tables = [np.random.default_rng(seed).normal(size=(count, 2)) for seed in SEEDS]
        sizes.append([mean_size(tables, k, n, kind=kind) for kind in KINDS[:2]])
        print_row(f"{count:,}", *(f"{size:,.0f}" for size in sizes[-1]), f"{sizes[-1][1] / count:.2%}")
    figure = Figure(figsize=(5, 3))
    panel = figure.subplots()
    panel.loglog(counts, 100 * np.array(sizes) / np.c_[list(counts)], ".-", label=KINDS[:2])
    panel.set(title=f"n={n}, k={k}", xlabel="N", ylabel="size of the set, % of N")
    panel.legend()
    return figure


def mean_size(tables, k, n, **options):
    models = (papers_set(k, n, random_state=seed, **options).fit(rows) for seed, rows in enumerate(tables))
    return np.mean([len(model.support_) for model in models])


def size_against_greediness(n=100, k=50):
    tables, shares = [data_set_g(seed)[0] for seed in SEEDS], (0, 0.25, 0.5, 0.75, 1)
    sizes = np.array([mean_size(tables, k, n, kind="plain", greediness=r) for r in shares])
    print_header("r", "plain set", "over the smallest", "paper")
    published = {0: f"about {SIZE_WITHOUT_GREED}", 0.5: "smallest", 0.75: "smallest"}
    for r, size in zip(shares, sizes, strict=True):
        print_row(r, f"{size:,.0f}", f"{size / sizes.min():.2f}", published.get(r, ""))
    figure = Figure(figsize=(5, 3))
    panel = figure.subplots()
    panel.plot(shares, sizes / sizes.min(), ".-", label="ours")
    panel.plot((0, 0.5, 0.75), (SIZE_WITHOUT_GREED, 1, 1), "x", label="paper")
    panel.set(title=f"n={n}, k={k}", xlabel="r", ylabel="size over the smallest")
    panel.legend()
    return figure


def against_a_sample():
    """A sample is sparser than the table, so it is tried both with the table's threshold and with its own."""
    print_header("n", "k", "rows", "robust set", "sample, table's threshold", "sample, own threshold")
    for n, k in ((10, 10), (100, 10), (100, 50), (100, 100)):
        sizes, errors = [], []
        for seed in SEEDS:
            training, queries = data_set_g(seed)
            model = papers_set(k, n, random_state=seed).fit(training)
            sample = np.random.default_rng(seed).choice(training, len(model.support_), replace=False)
            rival = farflung.KNN(k, contamination=n / len(training), count_self=True).fit(sample)
            weights = rival.outlier_score(queries)
            exact = flagged_by_table(training, queries, k, model.threshold_)
            flags = model.predict(queries) == -1, weights >= model.threshold_, weights >= rival.threshold_
            sizes.append(len(sample))
            errors.append([(np.mean(flagged & ~exact), np.sum(exact & ~flagged)) for flagged in flags])
        alarms, missed = np.transpose(errors)
        pairs = zip(alarms.mean(axis=1), missed.sum(axis=1), strict=True)
        print_row(n, k, f"{np.mean(sizes):,.0f}", *(f"{extra:.3%} extra, {lost:.0f} missed" for extra, lost in pairs))
