"""How well each method finds the labelled outliers, over many k, from one search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
lazy from sklearn.metrics import auc, average_precision_score, roc_curve

from farflung._util import progress
from farflung._util.arrays import Array, evenly_spaced
from farflung._util.checks import check_count, noted, warn
from farflung._util.errors import InputError, RowError
from farflung.encoding.choices import Choices
from farflung.encoding.columns import level_of
from farflung.encoding.plan import as_names, require_column
from farflung.io.cells import shorten
from farflung.io.source import Source
from farflung.jobs.prepare import prepare
from farflung.methods import METHODS, method_named
from farflung.methods.base import Method
from farflung.methods.graph import Graph
from farflung.methods.knn import KNN
from farflung.methods.solving import SolvingSet
from farflung.model.model import Model
from farflung.search import Searcher

DEFAULT_METHODS = [name for name in METHODS if name not in (SolvingSet.name, "db-outlier")]
DEFAULT_KS = (5, 10, 20, 50)

_CURVE_POINTS = 200
_SWEPT_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass
class Evaluation:
    """`table` has a row for each method and k: method, k, f1, roc_auc and average_precision.

    `solving_sets`, if that method was asked for, has a row for each k and n: the set is fitted on four fifths of the
    normal rows, and tried on the other rows. `curves` has each method and k's false and true positive rates.
    """

    table: pl.DataFrame
    solving_sets: pl.DataFrame | None
    curves: dict[tuple[str, int], tuple[Array, Array]]
    n_rows: int
    n_outliers: int
    plan_lines: list[str]
    notes: list[str]  # on how the table was read

    def __repr__(self) -> str:
        with pl.Config(tbl_rows=-1):
            return "\n".join(str(part) for part in (self.table, self.solving_sets) if part is not None)


def f1_of_top(scores: Array, truth: Array) -> float:
    """With n the true number of outliers. Rows tied at the cut share the places left, so their order is moot."""
    n = np.count_nonzero(truth)
    cut = np.partition(scores, -n)[-n]
    above = scores > cut
    return float((truth[above].sum() + truth[scores == cut].mean() * (n - above.sum())) / n)


def _labels(source: Source, label: Any) -> pl.Series:
    """From a column's name, or from the labels themselves."""
    if np.isscalar(label):
        return source.take(np.arange(len(source)), [require_column(label, source.names)]).to_series()
    labels = pl.Series("label", np.asarray(label).ravel().tolist())
    if len(labels) != len(source):
        raise InputError(f"there are {len(labels):,} labels for {len(source):,} rows")
    return labels


def outlier_labels(labels: pl.Series, outlier_value: Any) -> Array:
    text = labels.cast(pl.String).fill_null("")
    levels = text.replace_strict({cell: level_of(cell) for cell in text.unique()})
    if (levels == "").any():
        raise RowError((levels == "").arg_true()[0], f"has no label in column {labels.name!r}")
    counts = dict(levels.value_counts(sort=True, name="_count").iter_rows())
    listed = shorten(", ".join(map(repr, counts)), 200)
    if outlier_value is None:
        if len(counts) != 2 or len(set(counts.values())) == 1:
            raise InputError(f"the labels are {listed}; say which means outlier with `outlier_value`")
        outlier_value = list(counts)[-1]
    wanted = [level_of(value) for value in (outlier_value if isinstance(outlier_value, list) else [outlier_value])]
    if set(wanted) - counts.keys() or not counts.keys() - set(wanted):
        raise InputError(f"the labels are {listed}, so {outlier_value!r} does not split the rows in two")
    return levels.is_in(wanted).to_numpy()


def _scores(index: Searcher, methods: list[Method], ks: list[int], n: int) -> Iterator[tuple[str, int, Array]]:
    graph = Graph.of(index, ks[-1])
    for k in reversed(ks):
        graph = graph.narrowed(k)
        for method in (replace(method, n_neighbors=k, n_outliers=n) for method in methods):
            if isinstance(method, SolvingSet):
                yield method.name, k, Model.fit(method, index.rows).scores(index.rows)
            elif k > 1 or method.name != "ldof" or len(ks) * len(methods) == 1:  # alone, it says why it cannot
                yield method.name, k, index.distinct.by_row(method.score_graph(graph))


def _sweep(method: SolvingSet, rows: Array, truth: Array, ks: list[int]) -> Iterator[dict[str, Any]]:
    normal = np.random.default_rng(0).permutation(np.flatnonzero(~truth))
    held_out, training = (rows[some] for some in np.split(normal, [max(1, len(normal) // 5)]))
    for k in (k for k in ks if k < len(training)):
        whole = KNN(**{name: getattr(method, name) for name in KNN.options()})
        exact = Model.fit(replace(whole, n_neighbors=k), training).scores(held_out)
        for n in sorted({max(1, round(share * len(training))) for share in _SWEPT_SHARES}):
            model = Model.fit(replace(method, n_neighbors=k, n_outliers=n), training)
            alarms = model.flags(model.scores(held_out, exact=False))
            yield {
                "method": method.name,
                "k": k,
                "n": n,
                "set_size": len(model.rows),
                "extra_alarms": np.mean(alarms & ~model.flags(exact)),
                "detection_rate": model.flags(model.scores(rows[truth], exact=False)).mean(),
                "false_positive_rate": alarms.mean(),
            }


def evaluate_source(
    source: Source,
    label: Any,
    names: Sequence[str],
    ks: Sequence[int],
    outlier_value: Any,
    choices: Choices,
    options: dict[str, Any],
) -> Evaluation:
    kinds = list(dict.fromkeys(map(method_named, names)))
    if foreign := options.keys() - {option for kind in kinds for option in kind.options()}:
        raise InputError(f"`{min(foreign)}` is not an option of {', '.join(kind.name for kind in kinds)}")
    methods = [kind(**{name: options[name] for name in options.keys() & kind.options()}) for kind in kinds]
    for k in ks:
        check_count("n_neighbors", k)
    if np.isscalar(label):
        choices = replace(choices, ignore=[*as_names(choices.ignore), str(label)])
    with noted() as notes:
        plan, rows, methods = prepare(source, choices, *methods)
    truth = outlier_labels(_labels(source, label), outlier_value)
    if max(ks) >= len(rows):
        warn(f"k is lowered to {len(rows) - 1} where it is too large for {len(rows)} rows")
    ks = sorted({min(int(k), len(rows) - 1) for k in ks})

    shared = {"metric", "metric_params", "p", "n_jobs", "device"}
    search = KNN(**{name: options[name] for name in options.keys() & shared})
    results, curves = [], {}
    with progress.step("Evaluating") as report:
        for name, k, scores in _scores(search.index(rows), methods, ks, int(truth.sum())):
            false_rate, true_rate, _ = roc_curve(truth, scores)
            results.append(
                (name, k, f1_of_top(scores, truth), auc(false_rate, true_rate), average_precision_score(truth, scores))
            )
            shown = np.unique([0, *evenly_spaced(len(false_rate), _CURVE_POINTS), len(false_rate) - 1])
            curves[name, k] = false_rate[shown], true_rate[shown]
            report(len(results), len(ks) * len(methods))
        swept = [row for method in methods if isinstance(method, SolvingSet) for row in _sweep(method, rows, truth, ks)]
    results.sort(key=lambda result: (kinds.index(METHODS[result[0]]), result[1]))
    table = pl.DataFrame(results, ["method", "k", "f1", "roc_auc", "average_precision"], orient="row")
    sets = pl.DataFrame(swept) if swept else None
    return Evaluation(table, sets, curves, len(rows), int(truth.sum()), plan.lines(), notes)
