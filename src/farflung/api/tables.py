"""What the `detect`, `fit` and `evaluate` commands do, as functions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from farflung._util.errors import InputError
from farflung._util.files import PathLike, refuse_overwriting
from farflung._util.safe_text import without_password
from farflung.api.notebook import showing_report, with_progress
from farflung.api.sources import find_in, fit_on, is_path, opened
from farflung.encoding.choices import split_choices
from farflung.io.cells import DateOrder, DecimalMark, unique_names
from farflung.io.places import local_paths, title_of
from farflung.jobs.evaluate import DEFAULT_KS, DEFAULT_METHODS, Evaluation, evaluate_source
from farflung.jobs.prepare import chosen_method
lazy from farflung.api.detector import Detector
lazy from farflung.api.estimators import estimator_of  # scikit-learn is slow to import
lazy from farflung.report import write_evaluation, write_findings


def check_report(report: PathLike | None, *tables: Any) -> None:
    refuse_overwriting(
        [report], *(path for table in tables if report and is_path(table) for path in local_paths(table))
    )


def table_title(table: Any) -> str:
    return title_of(table) if is_path(table) else "a data frame"


def call_text(start: str, **arguments: Any) -> str:
    safe = {name: without_password(value) if type(value) is str else value for name, value in arguments.items()}
    if safe.get("accept") is not None and not is_path(safe["accept"]):
        safe["accept"] = ...
    given = (f", {name}={value!r}" for name, value in safe.items() if value is not None or name == "random_state")
    return f"farflung.{start}{''.join(given)})"


@with_progress
def detect(
    table: Any,
    n_outliers: int = 20,
    n_neighbors: int = 20,
    *,
    method: str = "knn",
    max_per: str | None = None,
    report: PathLike | None = None,
    cluster: str | None = None,
    query: str | None = None,
    sheet: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    dates: DateOrder | None = None,
    **options: Any,
) -> Any:
    """What `farflung detect` does, for a pandas or polars frame, an array, a path or a URL.

    Parameters
    ----------
    max_per : str, optional
        List only the highest row for each value of this column, or for each day of a date. The column `stands_for`
        then counts that value's other rows that score as high as the last listed row.
    report : path, optional
        An HTML file to write.
    cluster : str, optional
        "local", or the address of a Dask scheduler. The table must be a path.
    query : str, optional
        The SQL to run, if the table is an SQLite or DuckDB file or a database's URL. It can only read.
    sheet : str, optional
        The sheet of a workbook, the array of an .npz file, the file in a zip archive, or the table of a database.
    separator : str, optional
        The character between a file's cells, or "tab" or "space".
    header : bool, optional
        Whether a row of the file names the columns.
    encoding : str, optional
        Such as "utf-8" or "cp1252".
    decimal, dates, **options
        Those of `TableEncoder`, and of the method's estimator.

    Returns
    -------
    frame of n_outliers rows
        The columns rank, row (counted from 1), score and why, and then the table's own. A pandas frame gives a
        pandas frame that keeps its index, and anything else a polars frame.
    """
    reading = {"query": query, "sheet": sheet, "separator": separator, "header": header, "encoding": encoding}
    options |= {"decimal": decimal, "dates": dates}
    choices, settings = split_choices(options)
    detector = chosen_method(method, n_neighbors=n_neighbors, n_outliers=n_outliers, **settings)
    table = table.to_frame() if hasattr(table, "to_frame") and not hasattr(table, "columns") else table
    source, choices = opened(table, choices, **reading)
    check_report(report, table, choices.accept)
    findings = find_in(source, choices, detector, cluster, max_per)
    given = {"n_outliers": n_outliers, "n_neighbors": n_neighbors, "method": method, "cluster": cluster}
    about = table_title(table), call_text("detect(table", **given, max_per=max_per, **reading, **options)
    if report is not None:
        write_findings(findings, report, *about)
    if not hasattr(table, "iloc"):
        return showing_report(findings.table, findings, *about)
    result, own = table.iloc[findings.top.indices].copy(), findings.own_columns
    result.columns = [
        name if name not in own else new
        for name, new in zip(table.columns, unique_names(table.columns, own), strict=True)
    ]
    for place, name in enumerate(own):
        result.insert(place, name, findings.table[name].to_numpy())
    return showing_report(result, findings, *about)


@with_progress
def fit(
    table: Any,
    method: str = "knn",
    *,
    last: int | str | None = None,
    last_by: str | None = None,
    cluster: str | None = None,
    query: str | None = None,
    sheet: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    dates: DateOrder | None = None,
    **options: Any,
) -> Detector:
    """What `farflung fit` does, for a frame, an array or a path. The other parameters are those of `detect`.

    `last` fits on the newest rows alone: a number of them, or a time such as "30d". `last_by` names the column that
    dates the rows, if there are several.

    Returns the method's fitted estimator, which takes mixed tables and gives reasons in their own units. The plan's
    options are among its parameters, so a clone or a refit keeps them.
    """
    reading = {"query": query, "sheet": sheet, "separator": separator, "header": header, "encoding": encoding}
    options |= {"decimal": decimal, "dates": dates}
    choices, settings = split_choices(options)
    detector = chosen_method(method, **settings)
    model = fit_on(*opened(table, choices, **reading), detector, cluster, last, last_by)
    assert model.plan is not None
    return estimator_of(model, detector, replace(choices, scale=model.plan.choices().scale))


@with_progress
def evaluate(
    table: Any,
    label: Any,
    methods: str | Sequence[str] = tuple(DEFAULT_METHODS),
    n_neighbors: int | Sequence[int] = DEFAULT_KS,
    *,
    outlier_value: Any = None,
    report: PathLike | None = None,
    query: str | None = None,
    sheet: str | None = None,
    separator: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
    decimal: DecimalMark | None = None,
    dates: DateOrder | None = None,
    **options: Any,
) -> Evaluation:
    """What `farflung evaluate` does, for a frame, an array or a path.

    `label` is a column's name, or the labels themselves. `outlier_value` is the label (or a list of them) that
    means outlier, and by default the rarer of two. `report` is an HTML file to write, with the plots. The other
    parameters are those of `detect`.
    """
    reading = {"query": query, "sheet": sheet, "separator": separator, "header": header, "encoding": encoding}
    options |= {"decimal": decimal, "dates": dates}
    choices, settings = split_choices(options)
    source, choices = opened(table, choices, **reading)
    check_report(report, table, choices.accept)
    names, ks = np.atleast_1d(methods).tolist(), np.atleast_1d(n_neighbors).tolist()
    if not names or not ks:
        raise InputError("`methods` and `n_neighbors` each need at least one value")
    evaluation = evaluate_source(source, label, names, ks, outlier_value, choices, settings)
    if report is not None:
        made_by = call_text("evaluate(table, label", methods=names, n_neighbors=ks, **reading, **options)
        write_evaluation(evaluation, report, table_title(table), made_by)
    return evaluation
