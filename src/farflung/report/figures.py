"""The parts of a plotly.js figure, as plain JSON."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from farflung._util.arrays import Array

Json = dict[str, Any]

ORDINARY, LISTED, OUTLIER = "#a9b8c8", "#55677a", "#c8402a"


def points(values: npt.ArrayLike, digits: int = 6) -> list[float | None]:
    """JSON has no NaN or infinity, and plotly skips a null."""
    return [
        float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in np.asarray(values, float).tolist()
    ]


def trace(x: npt.ArrayLike, y: npt.ArrayLike, **style: Any) -> Json:
    return {"x": points(x), "y": points(y), **style}


def axis(title: str, **style: Any) -> Json:
    look = {"gridcolor": "#edf0f3", "zeroline": False, "automargin": True}
    return {"title": {"text": title, "standoff": 6, "font": {"size": 11}}, **look, **style}


def figure(traces: list[Json], x: Json, y: Json, **layout: Any) -> Json:
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y, **layout}}


def listed_markers(x: Array, y: Array, standing_out: int, **style: Any) -> list[Json]:
    """A dot for each listed row, and a red one on top if it stands out. `meta` has the place of a trace's first row."""
    parts = (standing_out, len(x), LISTED, 6), (0, standing_out, OUTLIER, 9)
    style |= {"mode": "markers", "hoverinfo": "text"}
    return [
        trace(x[first:end], y[first:end], meta={"first": first}, marker={"color": color, "size": size}, **style)
        for first, end, color, size in parts
        if first < end
    ]
