"""From a table of reviewed rows to a plan's pardons."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.checks import noted
from farflung._util.errors import InputError, TooLargeError, within
from farflung.encoding.features import feature_values
from farflung.encoding.learned.blame import blame
from farflung.encoding.learned.layout import CLOCK, EDGE, HIGH, INSTANT, LEVEL, LINEAR, LOGARITHMIC, LOW, RARITY, SMALL
from farflung.encoding.learned.space import Space
from farflung.encoding.pardons import ANY, Pardons, comparable
from farflung.encoding.plan import Plan
from farflung.io.batch import Reading
from farflung.io.cells import find_name, shorten, tidy_text
from farflung.io.places import parts_at
from farflung.io.source import Source, joined
from farflung.io.write import rearmed
from farflung.methods.base import Method, nearest_rows
from farflung.methods.knn import KNN

MOST_ROWS = 100_000

_SAMPLE_ROWS = 4000
_ORDINARY = 1 / 3  # the share of the sample that anchors are drawn from
_LIKE = 0.25  # how far a like number may lie: of its size, and of its distance from the middle
_BROAD = 0.02  # of the sample
_BESIDE = 0.5  # spreads, in the other cells of a mildly odd row
_HOURS = 1.0
_LEAST_GAP = 0.9  # in spreads, from the anchor, for a mildly odd cell to matter


def _without_our_fields(cells: pl.DataFrame, compared: list[str], own: list[str]) -> pl.DataFrame:
    """Where a table's column is named like one of ours, such as `score`, one got a number, and ours stands first."""
    for name in compared:
        if name != "review" and name in cells and (twin := f"{name}_2") in cells and twin not in own:
            ours, theirs = sorted((name, twin), key=cells.columns.index)
            cells = cells.drop(ours).rename({theirs: name})
    return cells


def reviewed_rows(table: Any, plan: Plan) -> pl.DataFrame:
    """The cells that a plan compares. Where a `review` column holds verdicts, only of the rows marked fine."""
    is_file = isinstance(table, str | os.PathLike)
    with within(os.fspath(table) if is_file else "`accept`"):
        source = Source(parts_at(table, Reading(expected=plan.names))) if is_file else Source.in_memory(table)
        cells = joined([batch.cells for batch in source.batches(plan.loose)])
        cells = rearmed(cells) if is_file else cells
        own = [column.name for column in plan.columns]
        cells = _without_our_fields(cells, plan.names, own)
        names = (find_name(name, cells.columns) for name in ("review_2", "review"))
        if (name := next((name for name in names if name and not find_name(name, own)), None)) is not None:
            verdicts = tidy_text(cells[name])
            if len(odd := verdicts.filter(~verdicts.is_in(["fine", "problem"]))):
                raise InputError(f"column {name!r} has {shorten(odd[0])!r}, where 'fine' or 'problem' is expected")
            cells = cells.filter((verdicts == "fine").fill_null(False))
        if len(cells) > MOST_ROWS:
            raise TooLargeError(f"it has {len(cells):,} rows, and the limit is {MOST_ROWS:,}")
        return pl.DataFrame([own.alias(name) for name, own in zip(plan.names, plan.select(cells), strict=True)])


def _by_oddness(sample: Array, method: Method) -> Array:
    """The sample's rows, from those that both their distances and the method find the most ordinary."""
    knn, ranks = KNN(min(20, len(sample) - 1), n_jobs=method.n_jobs), np.zeros(len(sample))
    with noted(quietly=True):  # the real fit will make the same remarks
        for judge in [knn] if isinstance(method, KNN) else [knn, method]:
            scores = judge.learn(judge.index(sample)).scores
            assert scores is not None
            ranks = np.maximum(ranks, np.sort(scores).searchsorted(scores))
    return np.argsort(ranks, kind="stable")


def _anchors(ordered: Array, points: Array) -> Array:
    """For each point, the nearest of the most ordinary rows."""
    ordinary = ordered[: max(2, int(_ORDINARY * len(ordered)))]
    return ordinary[[rows[0] for rows in nearest_rows(KNN().index(ordinary), 1, points)]]


def _odd_features(space: Space, values: Array, gaps: Array) -> tuple[Array, Array, Array]:
    """Which cells make each row odd or say what it is odd for, the first of them, and which rows are mildly odd."""
    features = space.layout.features
    sums = np.column_stack([np.zeros(len(gaps)), (gaps**2).cumsum(axis=1)])
    gaps = np.sqrt(np.maximum(sums[:, features["axis"] + features["width"]] - sums[:, features["axis"]], 0))
    matters: Any = (space.inspect(values)[0].surprises[:, :, [HIGH, LOW, SMALL, RARITY]] > EDGE).any(axis=2)
    matters[:, features["is_key"] != 0] = True
    leads, is_mild = gaps.argmax(axis=1), np.zeros(len(values), bool)
    for row, culprits in enumerate(blame(space, values)):
        for culprit in culprits:
            matters[row, [culprit.feature, *(i for i in culprit.inputs[:2] if not features["tells_time"][i])]] = True
        if not any(culprit.is_decisive for culprit in culprits):
            is_mild[row] = True
            matters[row] |= gaps[row] >= min(_LEAST_GAP, gaps[row].max())
        leads[row] = culprits[0].feature if culprits else leads[row]
    return matters, leads, is_mild


def _placed(plan: Plan, space: Space, columns: list[Array]) -> tuple[Array, Array]:
    values = feature_values(plan.compared, columns)
    points = np.empty((len(values), plan.width))
    points[:, : space.width] = space.points(values)
    plan.place_wholes(columns, points)
    return values, points


def pardons_for(plan: Plan, space: Space, accepted: list[Array], table: list[Array], method: Method) -> Pardons:
    """From the accepted rows and a sample of the table, each as the values of the compared columns."""
    features, (values, points) = space.layout.features, _placed(plan, space, accepted)
    sample, sampled = _placed(plan, space, [own[evenly_spaced(len(own), _SAMPLE_ROWS)] for own in table])
    most = max(20, _BROAD * len(sample))
    order = _by_oddness(sampled, method)
    anchors = _anchors(sampled[order], points)
    is_odd, leads, is_mild = _odd_features(space, values, points - anchors)
    known = comparable(values)
    with np.errstate(over="ignore"):
        from_middle = np.maximum(np.abs(known - features["usual"][:, 1]), features["unit"][:, LINEAR])
    kinds = features["kind"]
    room = np.select(
        [np.isnan(values) | (kinds == LEVEL) | (features["other_rarity"] != 0), kinds == CLOCK, kinds == INSTANT],
        [0, _HOURS, features["unit"][:, LINEAR]],
        _LIKE * np.minimum(np.abs(known), np.minimum(from_middle, 0.1 * ANY)),
    )

    by_factors = np.hypot(known / 2, features["knee"] / 2) * np.minimum(features["unit"][:, LOGARITHMIC], 1)
    spreads = np.minimum(
        np.where(features["measure"] == LOGARITHMIC, 2 * by_factors, features["unit"][:, LINEAR]), 0.1 * ANY
    )

    def pardons_with(is_mild: Array) -> Pardons:
        is_beside = is_mild[:, None] & ~is_odd & (features["width"] > 0) & (features["tells_time"] == 0)
        reach = np.where(is_beside & (room > 0) & (kinds != CLOCK), _BESIDE * spreads, room)
        lows, highs = (np.where(is_odd | is_beside, known + side * reach, side * ANY) for side in (-1, 1))
        return Pardons(known, lows, highs, is_odd, leads, points, anchors)

    # Cells that many rows share were not what made a row odd.
    pardons = pardons_with(is_mild)
    while (is_broad := ~is_mild & (np.bincount(pardons.matches(sample)[1], minlength=len(values)) > most)).any():
        pardons = pardons_with(is_mild := is_mild | is_broad)
    staying = order[~np.isin(order, pardons.matches(sample)[0])]  # an anchor must not be moved itself
    return replace(pardons, anchors=_anchors(sampled[staying], points)) if len(staying) > 1 else pardons
