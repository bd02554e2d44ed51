"""Where the cut falls among the scores."""

from collections.abc import Callable

import numpy as np

from farflung._util.arrays import Array
from farflung.report.figures import ORDINARY, OUTLIER, Json, axis, figure, outlier_markers, points, trace
from farflung.report.text import score_text

_BINS = 70
_MOST_TICKS = 7
_WIDE = 20  # times the median: beyond it, a linear axis leaves the ordinary rows only a few bins


def _scale(sample: Array, highest: float) -> tuple[Callable[[Array], Array], Json]:
    """Where scores go, and the axis. A wide range gets one that is logarithmic but for a linear stretch near 0."""
    positive = sample[sample > 0]
    if not len(positive) or highest / _WIDE <= np.median(positive):
        return np.asarray, axis("score")
    lowest = np.floor(np.log10(max(np.quantile(positive, 0.05), highest * 1e-300, 1e-300)))
    powers = np.arange(lowest, np.floor(np.log10(highest)) + 1)
    ticks = np.append(0, 10 ** powers[:: -(-len(powers) // _MOST_TICKS)][len(powers) > _MOST_TICKS :])

    def place(scores: Array) -> Array:
        return np.arcsinh(scores / 10**lowest)

    return place, axis("score (log scale)", tickvals=points(place(ticks)), ticktext=list(map(score_text, ticks)))


def score_figure(sample: Array, listed: Array, cut: float, labels: list[str]) -> Json:
    """A histogram of the sample, under a strip of the listed rows."""
    known = np.concatenate([sample, listed, [cut]])
    highest = known[np.isfinite(known)].max(initial=0)
    sample, listed, cuts = (np.nan_to_num(some, posinf=highest, neginf=0) for some in (sample, listed, np.array([cut])))
    place, x = _scale(sample, highest)
    start = place(np.minimum(sample.min(), cuts))[0]
    step = max(place(highest) - start, abs(start) * 1e-3) / _BINS or 1 / _BINS
    at = points(place(cuts))[0]
    # The cut is an edge, so that no bar holds rows from both sides of it.
    bins, counts = np.unique(np.floor((place(sample) - place(cuts)) / step), return_counts=True)
    bars = trace(
        place(cuts) + (bins + 0.5) * step,
        counts / len(sample),
        type="bar",
        width=points([step * 0.9])[0],
        marker={"color": [OUTLIER if side >= 0 else ORDINARY for side in bins]},
        hovertemplate="%{y:.2%} of rows<extra></extra>",
    )
    strip = outlier_markers(place(listed), np.arange(len(listed)) * 0.618 % 1, labels, yaxis="y2")
    line = {"color": OUTLIER, "width": 1.5, "dash": "dot"}
    return figure(
        [bars, strip],
        x | {"range": points([start - 3 * step, start + (_BINS + 3) * step])},
        axis("share of rows", domain=[0, 0.76], tickformat="~%"),
        yaxis2={"domain": [0.79, 1], "range": [-0.4, 1.4], "visible": False, "fixedrange": True},
        shapes=[{"type": "line", "x0": at, "x1": at, "yref": "paper", "y0": 0, "y1": 1, "line": line}],
        annotations=[
            {
                "x": at,
                "yref": "paper",
                "y": 1,
                "yanchor": "bottom",
                "text": f"cut {score_text(cut)}",
                "showarrow": False,
            }
        ],
    )
