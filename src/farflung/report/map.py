"""A flat map of the table, with the listed rows marked."""

import numpy as np

from farflung._util.arrays import Array
from farflung.encoding.plan import Plan
from farflung.report.figures import ORDINARY, Json, axis, figure, listed_markers, points, trace
from farflung.report.text import plot_text, prose

_MOST_AXES = 300


def _pulled_in(rows: Array, n_sampled: int) -> Array:
    """Far rows move towards the middle, in the same order, so that one wild value cannot flatten the rest."""
    gaps = rows / 2 - np.median(rows[:n_sampled] / 2, axis=0)  # halves cannot overflow
    sizes = np.abs(gaps).max(axis=1, keepdims=True)
    if not sizes.any():
        return gaps
    ordinary = sizes[:n_sampled][sizes[:n_sampled] > 0]
    unit = max(np.median(ordinary) if len(ordinary) else sizes.max(), sizes.max() * 1e-300)
    radii = np.log1p(np.log1p(sizes / unit / 4))
    return (gaps / np.where(sizes > 0, sizes, 1) * radii).round(12)  # plotly cannot scale an axis of 1e-310


def _directions(rows: Array, n_sampled: int, standing_out: int) -> Array:
    """Two principal axes, for which the sample, the rows that stand out and the other listed rows weigh alike."""
    if rows.shape[1] <= 2:
        return np.eye(rows.shape[1], 2)
    parts = np.split(rows, [n_sampled, n_sampled + standing_out])
    weighted = np.vstack([part / np.sqrt(len(part)) for part in parts if len(part)])
    widest = np.argsort(-(weighted**2).sum(axis=0))[:_MOST_AXES]
    directions = np.zeros((rows.shape[1], 2))
    directions[widest] = np.linalg.eigh(weighted[:, widest].T @ weighted[:, widest])[1][:, [-1, -2]]
    return directions * np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])


def _title(plan: Plan, direction: Array) -> str:
    axes, owners = np.unique(plan.axis_names, return_inverse=True)
    shares = np.bincount(owners, direction**2)
    leading = [place for place in np.argsort(-shares)[:2] if shares[place] > shares.max() / 4]
    names = "<br>and ".join(plot_text(prose(axes[place], 16)) for place in leading)
    share = shares[leading].sum()
    return names if share > 0.999 else f"mostly {names}" if share > 0.5 else f"partly {names}"


def _around(values: Array) -> list[float | None]:
    """With room for the ring around the chosen row."""
    margin = np.ptp(values) * 0.09 or 1
    return points([values.min() - margin, values.max() + margin])


def map_figure(plan: Plan, sample: Array, outliers: Array, standing_out: int) -> Json:
    n_sampled = len(sample)
    rows = _pulled_in(np.vstack([sample, outliers]).astype(np.float64), n_sampled)
    directions = _directions(rows, n_sampled, standing_out)
    x, y = (rows @ directions).T
    titles = [_title(plan, direction) for direction in directions.T]
    if np.ptp(y) <= 1e-9 * np.ptp(x):
        # Equal rows get the same height, so that an outlier hides its own twin in the sample.
        y = np.unique(x, return_inverse=True)[1] * 0.618034 % 1
        titles[1] = "spread out, to tell rows apart"
    dots = {"color": ORDINARY, "size": 3 if n_sampled > 500 else 4, "opacity": 0.55}
    markers = listed_markers(x[n_sampled:], y[n_sampled:], standing_out)
    return figure(
        [trace(x[:n_sampled], y[:n_sampled], mode="markers", marker=dots, hoverinfo="skip"), *markers],
        axis(titles[0], showticklabels=False, range=_around(x)),
        axis(titles[1], showticklabels=False, range=_around(y)),
    )
