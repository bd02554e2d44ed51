"""Where the listed rows lie among the scores."""

from collections.abc import Callable

import numpy as np

from farflung._util.arrays import Array
from farflung.report.figures import ORDINARY, OUTLIER, Json, axis, figure, listed_markers, points, trace
from farflung.report.text import score_text

_BINS = 50
_MOST_TICKS = 5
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


def score_figure(sample: Array, listed: Array, standing_out: int) -> Json:
    """A histogram of the sample, under a strip of the listed rows."""
    known = np.concatenate([sample, listed])
    highest = known[np.isfinite(known)].max(initial=0)
    sample, listed = (np.nan_to_num(some, posinf=highest, neginf=0) for some in (sample, listed))
    place, x = _scale(sample, highest)
    start = place(np.append(sample, listed)).min()
    step = max(place(highest) - start, abs(start) * 1e-3) / _BINS or 1 / _BINS
    # No bar holds both rows that stand out and rows that do not.
    edge = place(listed)[standing_out - 1] if standing_out else start
    bins, counts = np.unique(np.floor((place(sample) - edge) / step), return_counts=True)
    bars = trace(
        edge + (bins + 0.5) * step,
        counts / len(sample),
        type="bar",
        width=points([step * 0.9])[0],
        marker={"color": [OUTLIER if standing_out and side >= 0 else ORDINARY for side in bins]},
        hovertemplate="%{y:.2%} of rows<extra></extra>",
    )
    strip = listed_markers(place(listed), np.arange(len(listed)) * 0.618 % 1, standing_out, yaxis="y2")
    return figure(
        [bars, *strip],
        x | {"range": points([start - 3 * step, start + (_BINS + 3) * step])},
        axis("share of rows", domain=[0, 0.66], tickformat="~%", fixedrange=True),
        yaxis2={"domain": [0.68, 1], "range": [-0.4, 1.4], "visible": False, "fixedrange": True},
    )
