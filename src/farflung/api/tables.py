"""What the `detect`, `fit` and `evaluate` commands do, as functions."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from farflung._util.checks import is_on_dask
from farflung._util.errors import InputError
from farflung._util.files import PathLike, refuse_overwriting
from farflung.encoding.plan import Choices, split_choices
from farflung.io.cells import unique_names
from farflung.io.source import Source
from farflung.jobs.detect import OWN_COLUMNS, find
from farflung.jobs.evaluate import DEFAULT_KS, DEFAULT_METHODS, Evaluation, evaluate_source
from farflung.methods import make_method
from farflung.model.model import Model

if TYPE_CHECKING:
    from farflung.api.estimators import Detector


def _source(table: Any, report: PathLike | None) -> tuple[Source, str]:
    """The table, and what a report calls it."""
    source = Source.of(table)
    refuse_overwriting([report], *(file.content for file in source.files if isinstance(file.content, Path)))
    return source, Path(table).name if isinstance(table, str | os.PathLike) else "a data frame"


def _named_by_index(table: Any, choices: Choices) -> tuple[Any, Choices]:
    """A pandas frame whose index has a name, with that as its identifier column."""
    name = table.index.name if hasattr(table, "iloc") and not is_on_dask(table) else None
    if not isinstance(name, str) or name in table.columns or choices.id is not None:
        return table, choices
    return table.reset_index(), replace(choices, id=name)


def _call(start: str, **arguments: Any) -> str:
    return f"farflung.{start}" + "".join(f", {name}={value!r}" for name, value in arguments.items()) + ")"


def detect(
    table: Any,
    n_outliers: int = 20,
    n_neighbors: int = 20,
    *,
    method: str = "knn",
    report: PathLike | None = None,
    **options: Any,
) -> Any:
    """What `farflung detect` does, for a pandas or polars frame, an array or a path.

    Returns the columns rank, row (counted from 1), score and why, and then the table's own. A pandas frame gives a
    pandas frame that keeps its index, and anything else a polars frame. `report` is an HTML file to write. The
    options are those of `TableEncoder` and of the method's estimator.
    """
    choices, settings = split_choices(options)
    detector = make_method(method, n_neighbors=n_neighbors, n_outliers=n_outliers, **settings)
    table = table.to_frame() if hasattr(table, "to_frame") and not hasattr(table, "columns") else table
    named, choices = _named_by_index(table, choices)
    source, title = _source(named, report)
    findings = find(source, choices, detector)
    if report is not None:
        from farflung.report import write_findings

        made_by = _call("detect(table", n_outliers=n_outliers, n_neighbors=n_neighbors, method=method, **options)
        write_findings(findings, report, title, made_by)
    if not hasattr(table, "iloc"):
        return findings.table
    result = table.iloc[findings.top.indices].copy()
    result.columns = [
        name if name not in OWN_COLUMNS else new
        for name, new in zip(table.columns, unique_names(table.columns, OWN_COLUMNS), strict=True)
    ]
    for place, name in enumerate(OWN_COLUMNS):
        result.insert(place, name, findings.table[name].to_numpy())
    return result


def fit(table: Any, method: str = "knn", **options: Any) -> "Detector":
    """What `farflung fit` does, for a frame, an array or a path.

    Returns the method's fitted estimator, which takes mixed tables and gives reasons in their own units. The
    options are those of `TableEncoder` and of that estimator.
    """
    from farflung.api.estimators import estimator_of  # scikit-learn is slow to import

    choices, settings = split_choices(options)
    table, choices = _named_by_index(table, choices)
    return estimator_of(Model.fit_table(make_method(method, **settings), Source.of(table), choices))


def evaluate(
    table: Any,
    label: Any,
    methods: str | Sequence[str] = tuple(DEFAULT_METHODS),
    n_neighbors: int | Sequence[int] = DEFAULT_KS,
    *,
    outlier_value: Any = None,
    report: PathLike | None = None,
    **options: Any,
) -> Evaluation:
    """What `farflung evaluate` does, for a frame, an array or a path.

    `label` is a column's name, or the labels themselves. `outlier_value` is the label (or a list of them) that
    means outlier, and by default the rarer of two. `report` is an HTML file to write, with the plots. The options
    are those of `TableEncoder` and of the methods' estimators.
    """
    source, title = _source(table, report)
    names, ks = np.atleast_1d(methods).tolist(), np.atleast_1d(n_neighbors).tolist()
    if not names or not ks:
        raise InputError("at least one method and one n_neighbors are needed")
    evaluation = evaluate_source(source, label, names, ks, outlier_value, *split_choices(options))
    if report is not None:
        from farflung.report import write_evaluation

        write_evaluation(
            evaluation, report, title, _call("evaluate(table, label", methods=names, n_neighbors=ks, **options)
        )
    return evaluation
