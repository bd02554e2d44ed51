"""The values from which the page draws an odd cell, against its column or the column that it contradicts."""

import math

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung.encoding.columns import Category, Column, Date
from farflung.encoding.wholes import Vector, Whole
from farflung.model.reasons import Clause
from farflung.report.cells import as_read, columns_of, values_of
from farflung.report.figures import Json, points
from farflung.report.text import plot_text, prose
from farflung.report.view import View

_MOST_DOTS = 1000
_FEWEST_DOTS = 200
_MOST_VALUES = 150_000
_COMMON_LEVELS = 7


def _is_about_the_clock(clause: Clause, column: Column) -> bool:
    """A time of day is repaired by an hour, and a date by an instant."""
    if not (isinstance(column, Date) and column.clock):
        return False
    return "mostly at " in clause.expected if clause.repair is None else abs(clause.repair) < 48


def drawing_of(clause: Clause, columns: list[Column], places: dict[str, int]) -> Json:
    """The keys of a clause's axes among `odd_cell_axes`, and the value that was expected."""
    place = places[clause.column]
    axis = f"{place} clock" if _is_about_the_clock(clause, columns[place]) else str(place)
    against = str(places[clause.against]) if clause.against in places and clause.against != clause.column else None
    is_known = clause.repair is not None and math.isfinite(clause.repair)
    return {"axis": axis, "against": against, "expected": clause.repair if is_known else None}


def _levels(column: Category, listed: Array, texts: list[str], sample: Array, expected: set[int]) -> Json:
    """Only common levels, expected ones and the listed rows' own are named. The sample's others are -1."""
    known = len(column.levels)
    named = {*range(min(known, _COMMON_LEVELS)), *expected, *listed.astype(int).tolist()}
    labels = {place: column.levels[place] for place in named if place < known}
    unseen: dict[str, int] = {}
    for rank in np.flatnonzero(listed >= known):
        listed[rank] = unseen.setdefault(texts[rank], known + 2 + len(unseen))
    labels |= {place: text for text, place in unseen.items()}
    return {
        "kind": "level",
        "listed": points(listed, 15),
        "sample": points(np.where(np.isin(sample, list(labels)), sample, -1), 15),
        "labels": {place: plot_text(prose(str(text or "").strip() or "(blank)", 16)) for place, text in labels.items()},
        "common": min(known, _COMMON_LEVELS),
        "counts": {place: column.counts[place] if place < known else 0 for place in labels},
        "total": sum(column.counts),
    }


def odd_cell_axes(view: View, rows: list[Json]) -> Json:
    """For each axis that a reason of the `listing` names, the listed rows' values and a sample's."""
    clauses = [clause for row in rows for clause in row["why"]]
    keys = {clause[side] for clause in clauses for side in ("axis", "against")} - {None}
    sample = view.cells if view.sample_cells is None else view.sample_cells
    dots = min(max(_MOST_VALUES // max(len(keys), 1), _FEWEST_DOTS), _MOST_DOTS)
    sample = sample[evenly_spaced(len(sample), dots)] if len(sample) > dots else sample
    sampled = dict(zip(view.plan.names, view.plan.select(sample), strict=True))
    columns, axes = columns_of(view.plan, view.cells), {}
    for key in sorted(keys):
        place, _, clock = key.partition(" ")
        column, cells = columns[int(place)], view.cells.to_series(int(place))
        listed, others = values_of(column, cells), values_of(column, sampled[column.name])
        if isinstance(column, Category):
            expected = {int(c["expected"]) for c in clauses if c["axis"] == key and c["expected"] is not None}
            axis = _levels(column, listed, as_read(cells).to_list(), others, expected)
        else:
            if isinstance(column, Date) and clock:
                listed, others = column.hours(listed), column.hours(others)
            kind = clock or ("number" if isinstance(column, Whole) else column.kind)
            axis = {"kind": kind, "listed": points(listed, 12), "sample": points(others, 12)}
        measure = ", time of day" * bool(clock) + ", its length" * isinstance(column, Vector)
        axes[key] = axis | {"title": plot_text(prose(cells.name, 32)) + measure}
    return axes
