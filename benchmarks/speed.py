"""Each job's speed as a multiple of the fastest exact peer's, from array in to result out."""

import argparse
import warnings
from pathlib import Path
from statistics import geometric_mean

import harness
import numpy as np
from cases import COPY_RIDDEN, SUITES
from harness import best_time, print_header, print_row, seconds, times
from peers import fastest_peers
from scipy.spatial.distance import cdist

import farflung
from farflung.model.warm_up import warm_up

SCIPY_NAMES = {"manhattan": "cityblock"}
INEXACT = []
JOBS = ["top 100", "set, n=100", "set, 1%", "KNN.fit", "LOF.fit", "set.predict", "KNN.predict"]


def measure(case, table, new):
    options = {"n_neighbors": case.k, "metric": case.metric}
    top_time, top = best_time(lambda: farflung.top_outliers(table, 100, **options))
    small_time, small = best_time(lambda: farflung.SolvingSet(n_outliers=100, **options).fit(table))
    large_time, _ = best_time(lambda: farflung.SolvingSet(contamination=0.01, **options).fit(table))
    knn_time, knn = best_time(lambda: farflung.KNN(**options).fit(table))
    assert np.array_equal(top.scores, np.sort(knn.scores_)[::-1][:100]) and small.threshold_ == top.threshold

    sampled = np.sort(cdist(table[:20], table, SCIPY_NAMES.get(case.metric, case.metric)))[:, 1 : case.k + 1]
    assert np.allclose(sampled.sum(axis=1), knn.scores_[:20], rtol=1e-9, atol=1e-13)

    def agrees(peer, distances):
        # The float32 peers lose small distances to cancellation.
        slack = 1e-5 if case.metric == "cosine" else 2e-3 * np.linalg.norm(table[:20], axis=1, keepdims=True)
        if not (same := np.allclose(distances[:, 1:], sampled, rtol=1e-4, atol=slack)):
            INEXACT.append(f"{peer} on {case.label(table)}")
        return same

    lof_time, _ = best_time(lambda: farflung.LOF(**options).fit(table))
    fits = [top_time, small_time, large_time, knn_time, lof_time]
    predictions = [best_time(lambda: model.predict(new))[0] for model in (small, knn)]
    all_rows, batch = fastest_peers(table, new, case.k, case.metric, agrees)
    return all_rows, [all_rows.seconds / taken for taken in fits] + [batch.seconds / taken for taken in predictions]


def plot(results):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4))
    axes, ratios = figure.subplots(), np.array(results)
    for place, column in enumerate(ratios.T):
        mean = np.exp(np.log(column).mean())
        axes.scatter(column, place + np.linspace(-0.15, 0.15, len(column)), s=14, color="tab:blue", alpha=0.6)
        axes.plot([mean, mean], [place - 0.35, place + 0.35], color="black")
    axes.axvline(1, color="tab:red", linewidth=1)
    axes.set(xscale="log", yticks=range(len(JOBS)), yticklabels=JOBS, ylim=(len(JOBS) - 0.5, -0.5))
    axes.set_xlabel("speed as a multiple of the fastest exact peer's (a dot a table, a bar at the geometric mean)")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.grid(axis="x", alpha=0.3)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        help="the folder of public tables; without it they are skipped, as are embeddings that it lacks",
    )
    parser.add_argument("--suite", choices=SUITES, default=["quick"], nargs="+")
    parser.add_argument("--plot", type=Path, help="a PNG file to write")
    arguments = parser.parse_args()
    harness.print_machine()
    warnings.simplefilter("ignore", farflung.FarflungWarning)
    warm_up()
    farflung.KNN()  # imports scikit-learn
    results, widths = {}, {}
    print_header("table", "fastest peer", "its time", *JOBS)
    for case in (case for suite in arguments.suite for case in SUITES[suite]):
        if case.is_at_hand(arguments.data):
            table, new = case.load(arguments.data)
            (peer, results[case]), widths[case] = measure(case, table, new), table.shape[1]
            taken = seconds(peer.seconds) + "*" * peer.sampled
            print_row(case.label(table), peer.name, taken, *map(times, results[case]))
    groups = {
        "all tables": results,
        "without the two copy-ridden": [case for case in results if case not in COPY_RIDDEN],
        "set aside": [case for case in results if case in SUITES["aside"]],
        "64 columns or more": [case for case in results if widths[case] >= 64],
        "real embeddings": [case for case in results if case.is_embedding],
    }
    print_header("geometric mean (worst)", "tables", *JOBS)
    for name, cases in groups.items():
        if columns := list(zip(*map(results.get, cases), strict=True)):
            print_row(name, len(cases), *(f"{times(geometric_mean(job))} ({times(min(job))})" for job in columns))
    print("\n\\* timed on a sample of the queries")
    if INEXACT:
        print(f"\nLeft out for disagreeing with a brute force: {'; '.join(INEXACT)}")
    if arguments.plot:
        harness.save_plot(plot(list(results.values())), arguments.plot)


if __name__ == "__main__":
    main()
