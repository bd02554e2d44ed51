"""The parts of a plotly.js figure, as plain JSON."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

Json = dict[str, Any]

ORDINARY, OUTLIER = "#8fa3b8", "#c8402a"


def points(values: npt.ArrayLike) -> list[float | None]:
    """Six digits each. JSON has no NaN or infinity, and plotly skips a null."""
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in np.asarray(values, float).tolist()]


def trace(x: npt.ArrayLike, y: npt.ArrayLike, **style: Any) -> Json:
    return {"x": points(x), "y": points(y), **style}


def axis(title: str, **style: Any) -> Json:
    look = {"gridcolor": "#edf0f3", "zeroline": False, "automargin": True}
    return {"title": {"text": title, "standoff": 8}, **look, **style}


def figure(traces: list[Json], x: Json, y: Json, **layout: Any) -> Json:
    return {"data": traces, "layout": {"xaxis": x, "yaxis": y, **layout}}


def outlier_markers(x: npt.ArrayLike, y: npt.ArrayLike, labels: list[str], **style: Any) -> Json:
    """A marker for each row on the page, in rank order. The page's script finds the trace by its `meta`."""
    marker = {"color": OUTLIER, "size": 9, "line": {"color": "white", "width": 1}}
    return trace(x, y, mode="markers", meta="outliers", marker=marker, text=labels, hoverinfo="text", **style)
