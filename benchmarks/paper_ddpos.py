"""The experiments of the ODA-DDPOS paper, run on our reconstruction of its method."""

import gzip

import numpy as np
from harness import print_header, print_row
from matplotlib.figure import Figure
from scipy.io import arff

import farflung

# label: the method and its options
METHODS = {
    "DDPOS": ("ddpos", {}),
    "DDPOS, all": ("ddpos", {"scope": "all"}),
    "RDOS": ("rdos", {}),
    "LOF": ("lof", {}),
    "INFLO": ("inflo", {}),
    "LDOF": ("ldof", {}),
    "KNN weight": ("knn", {}),
}
KS = (5, 10, 20, 30, 50, 75, 100)

# The paper's own numbers are not at hand. These are what the methods' definitions are expected to give.
REFERENCE_F1 = (0.446, 0.458, 0.395, 0.352, 0.343, 0.302, 0.454)
REFERENCE_KS = (5, 20, 50)
NOT_IN_REFERENCE = "KDDCup99"


def campos_files(data):
    files = {path.name.split("_")[0]: path for path in sorted((data / "campos").glob("*.arff*"))}
    if not files:
        raise FileNotFoundError(f"no ARFF files in {data / 'campos'}")
    return files


def read_arff(path):
    """The features, and which rows are outliers."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        records, header = arff.loadarff(file)
    rows = np.column_stack([records[name] for name in header.names() if name not in ("id", "outlier")])
    labels = records["outlier"]
    return rows, labels == 1 if labels.dtype.kind == "f" else np.char.strip(labels, b"'") == b"yes"


def f1_of_top(scores, is_outlier):
    """With n the true number of outliers, precision, recall and F1 are one number. Ties go in row order."""
    return is_outlier[np.argsort(-scores, kind="stable")[: is_outlier.sum()]].mean()


def toy_set(seed):
    """The paper gives the centres and the counts. The spread and the outliers' places are ours."""
    random = np.random.default_rng(seed)
    clusters = [random.normal(centre, 0.25, (48, 2)) for centre in ((0.5, 0.6), (3.0, 3.5))]
    return np.vstack([*clusters, [(0.4, 3.2), (1.7, 2.1), (3.2, 0.7), (4.4, 2.0)]]), np.arange(100) >= 96


def toy(draws=20):
    ks, scopes = (5, 10, 20), ("neighbors", "all")
    print_header("draws in which the 4 outliers rank first", *(f"k={k}" for k in ks))
    tables = [toy_set(seed) for seed in range(draws)]
    figure = Figure(figsize=(7, 3.2))
    for scope, panel in zip(scopes, figure.subplots(1, 2), strict=True):
        scores = {k: [farflung.DDPOS(k, scope=scope).fit(rows).scores_ for rows, _ in tables] for k in ks}
        rows, is_outlier = tables[0]
        wins = (sum(f1_of_top(draw, is_outlier) == 1 for draw in scores[k]) for k in ks)
        print_row(f'`scope="{scope}"`', *(f"{count} of {draws}" for count in wins))
        shown = scores[10][0]
        panel.scatter(*rows.T, s=4 + 150 * shown / shown.max(), c=np.where(is_outlier, "C3", "C0"), alpha=0.7)
        for rank, row in enumerate(np.argsort(-shown)[:4], 1):
            panel.annotate(str(rank), rows[row], xytext=(7, 5), textcoords="offset points")
        panel.margins(0.1)
        panel.set_title(f'scope="{scope}", k=10')
    return figure


def f1_curves(path):
    """F1 for each k and method."""
    rows, is_outlier = read_arff(path)
    graph = farflung.neighbors(rows, max(KS))
    return np.array(
        [[f1_of_top(graph.scores(name, k, **options), is_outlier) for name, options in METHODS.values()] for k in KS]
    )


def f1_against_k(data):
    curves, means = {}, {}
    print_header(f"mean F1 over k = {', '.join(map(str, REFERENCE_KS))}", *METHODS)
    for name, path in campos_files(data).items():
        curves[name] = f1_curves(path)
        means[name] = curves[name][np.isin(KS, REFERENCE_KS)].mean(axis=0)
        print_f1(name, means[name])
    print_f1(f"mean of all {len(means)}", np.mean(list(means.values()), axis=0))
    means.pop(NOT_IN_REFERENCE, None)
    print_f1(f"mean without {NOT_IN_REFERENCE}", np.mean(list(means.values()), axis=0))
    print_f1(f"reference, without {NOT_IN_REFERENCE}", REFERENCE_F1)

    curves[f"mean of all {len(curves)}"] = np.mean(list(curves.values()), axis=0)
    figure = Figure(figsize=(10, 8))
    for place, (name, curve) in enumerate(curves.items(), 1):
        panel = figure.add_subplot(len(curves) // 4 + 1, 4, place, title=name)
        lines = panel.plot(KS, curve)
    figure.legend(lines, METHODS, loc="lower right", bbox_to_anchor=(0.9, 0.08), ncols=2)
    figure.supxlabel("k")
    figure.supylabel("F1 of the top n")
    return figure


def print_f1(label, values):
    best = round(max(values), 3)
    print_row(label, *(f"**{value:.3f}**" if round(value, 3) == best else f"{value:.3f}" for value in values))
