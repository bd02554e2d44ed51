"""The report of `farflung evaluate`."""

from itertools import cycle

import numpy as np
import polars as pl

from farflung._util.files import PathLike
from farflung.jobs.evaluate import Evaluation
from farflung.report.figures import ORDINARY, Json, axis, figure, trace
from farflung.report.page import write_page

_COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a51a3", "#333333", "#8c6d31"]
_SHAPES = ["circle", "square", "diamond", "triangle-up", "triangle-down", "x-thin", "cross-thin", "star", "hexagon"]
_MOST_ROC_KS = 40
_MOST_SWEPT_KS = 6
_SWEPT = {"set_size": "rows in the set", "extra_alarms": "extra alarms", "detection_rate": "detection rate"}


def _some_ks(table: pl.DataFrame, most: int) -> list[int]:
    ks = table["k"].unique().sort()
    return ks.gather(np.linspace(0, len(ks) - 1, min(len(ks), most)).round().astype(int)).to_list()


def _line(part: pl.DataFrame, x: str, y: str, name: str, color: str) -> Json:
    mode = "lines+markers" if len(part) <= 30 else "lines"
    # Lines often coincide, and open shapes show through one another.
    marker = {"symbol": f"{_SHAPES[_COLORS.index(color)]}-open", "size": 10, "line": {"width": 1.5}}
    style = {"name": name, "mode": mode, "line": {"color": color}, "marker": marker, "cliponaxis": False}
    return trace(part[x].to_numpy(), part[y].to_numpy(), **style)


def _roc_figure(evaluation: Evaluation, k: int, colors: dict[str, str]) -> Json:
    chance = trace([0, 1], [0, 1], mode="lines", line={"color": ORDINARY, "dash": "dot", "width": 1})
    curves = [
        trace(*evaluation.curves[method, k], name=method, mode="lines", line={"color": color})
        for method, color in colors.items()
        if (method, k) in evaluation.curves
    ]
    return figure(
        [chance | {"showlegend": False, "hoverinfo": "skip"}, *curves],
        axis("false positive rate", range=[-0.01, 1.01], hoverformat=".3f"),
        axis("true positive rate", range=[-0.02, 1.02], hoverformat=".3f"),
        showlegend=True,
    )


def _sweep_figure(sets: pl.DataFrame, column: str) -> Json:
    ks = _some_ks(sets, _MOST_SWEPT_KS)
    lines = [_line(sets.filter(k=k), "n", column, f"k = {k}", color) for k, color in zip(ks, _COLORS, strict=False)]
    ticks = {} if column == "set_size" else {"tickformat": ".1~%"}
    y = axis(_SWEPT[column], rangemode="tozero", **ticks)
    return figure(lines, axis("n"), y, showlegend=True)


def write_evaluation(evaluation: Evaluation, path: PathLike, title: str, made_by: str) -> None:
    table, sets = evaluation.table, evaluation.solving_sets
    colors = dict(zip(table["method"].unique(maintain_order=True), cycle(_COLORS)))
    best = next(table.sort("f1", "roc_auc", descending=True).iter_rows(named=True), None)
    ks = sorted({*_some_ks(table, _MOST_ROC_KS), best["k"]}) if best else []
    f1 = [_line(table.filter(method=method), "k", "f1", method, color) for method, color in colors.items()]
    k_axis = axis("k", tickvals=ks) if len(ks) <= 10 else axis("k")
    figures = {"f1": figure(f1, k_axis, axis("F1", rangemode="tozero", hoverformat=".3f"), showlegend=True)}
    if sets is not None:
        figures |= {column: _sweep_figure(sets, column) for column in _SWEPT}
    write_page(
        "evaluation",
        path,
        title=title,
        made_by=made_by,
        plan_lines=evaluation.plan_lines,
        notes=evaluation.notes,
        evaluation=evaluation,
        best=best,
        ks=ks,
        most_swept=_MOST_SWEPT_KS,
        data={"figures": figures, "roc": {k: _roc_figure(evaluation, k, colors) for k in ks}},
    )
