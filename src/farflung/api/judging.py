"""What `farflung predict` does, for a fitted estimator."""

import functools
from typing import Any

import polars as pl
lazy import pandas as pd

from farflung._util.checks import noted
from farflung._util.errors import InputError
from farflung._util.files import PathLike
from farflung.api.sources import is_path, opened
from farflung.api.tables import call_text, check_report, table_title
from farflung.encoding.choices import Choices
from farflung.encoding.profile import Tally
from farflung.io.cells import Spelling, unique_names
from farflung.io.source import Source, joined
from farflung.jobs.listing import Layout, written_rows
from farflung.jobs.predict import Results, Totals, scored_batches
from farflung.jobs.review import Review
from farflung.model.drift import NO_PROFILE, Drift
from farflung.model.model import Model
lazy from farflung.report import write_scored

_DRIFT_TYPES = pl.String, pl.String, pl.Float64, pl.Float64, pl.String
_READING = "query", "sheet", "separator", "header", "encoding"


def _opened(model: Model, table: Any, options: dict[str, Any], with_cells: bool = True) -> tuple[Source, Spelling]:
    if unknown := options.keys() - {*_READING, "decimal", "dates"}:
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
    plan, reading = model.table_plan, {name: options.get(name) for name in _READING}
    choices = Choices(id=plan.id, decimal=options.get("decimal"), dates=options.get("dates"))
    if plan.id is None and hasattr(table, "iloc"):
        table = table.rename_axis(index=[None] * table.index.nlevels)
    if model.plan is None and model.columns is None and hasattr(table, "iloc"):
        table = table.to_numpy()  # as `predict` takes it: by place
    if is_path(table):
        reading["only_expected"] = not with_cells
    return opened(table, choices, plan, **reading)[0], choices.spelling


def judged(
    model: Model, table: Any, top: int | None, max_per: str | None, report: PathLike | None, options: dict[str, Any]
) -> Any:
    check_report(report, table)
    results, totals = Results(model, top=top, max_per=max_per, for_report=report is not None), Totals(model)
    review = Review(results)
    source, spelling = _opened(model, table, options)
    layout = Layout(model.table_plan, spelling)
    with noted() as notes:
        batches = scored_batches(source, results, spelling)
        written = list(written_rows(map(review.add, batches), results, totals))
        frame = joined([layout.table(some).table for some in written])
    if report is not None:
        made_by = call_text("Detector.judge(new", top=top, max_per=max_per, **options)
        write_scored(review, totals, notes, report, table_title(table), made_by)
    return _like_pandas(frame, table, layout, written[0].cells.columns) if hasattr(table, "iloc") else frame


def _like_pandas(frame: pl.DataFrame, table: Any, layout: Layout, read_as: list[str]) -> Any:
    """With the table's own index, cells and types. An identifier that is the index stays there alone."""
    rows = table.iloc[frame["row"].to_numpy() - 1]
    places = {name: place for place, name in enumerate(read_as[len(read_as) - table.shape[1] :])}
    fields = frame.columns[: frame.width - len(layout.sources)]
    kept = {name: places[source] for name, source in layout.sources.items() if source in places}
    result = rows.iloc[:, list(kept.values())].copy()
    renamed = unique_names(result.columns, fields)
    result.columns = [new if name in fields else name for name, new in zip(result.columns, renamed, strict=True)]
    for place, name in enumerate(fields):
        result.insert(place, name, frame[name].to_numpy())
    return result


def drift_of(model: Model, table: Any, options: dict[str, Any]) -> Any:
    if model.profile is None:
        raise InputError(NO_PROFILE)
    source, spelling = _opened(model, table, options, with_cells=False)
    plan = model.table_plan
    with noted():
        tallies = (model.tally(plan.read(cells, spelling, start)) for start, cells, _ in source.batches(plan.loose))
        tally = functools.reduce(Tally.merged, filter(None, tallies))
    frame = pl.DataFrame(model.drifts(tally), dict(zip(Drift._fields, _DRIFT_TYPES, strict=True)), orient="row")
    if not hasattr(table, "iloc"):
        return frame
    return pd.DataFrame({column.name: column.to_numpy() for column in frame})
