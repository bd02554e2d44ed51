"""In a learned space, what was expected of a row's odd cells, in words and in the table's own units."""

import functools
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.encoding.columns import Category, Date, level_of, show_level, show_time
from farflung.encoding.learned.blame import Culprit
from farflung.encoding.learned.groups import members_of
from farflung.encoding.learned.kernel import CAP
from farflung.encoding.learned.layout import (
    CLOCK,
    FOREST,
    FORMULA,
    INSTANT,
    LEVEL,
    LOGARITHMIC,
    NONE,
    NUMBER,
    RARITY,
    Layout,
)
from farflung.encoding.plan import Plan
from farflung.io.cells import shorten

_NAMED_INPUTS, _NAMED_LEVELS = 2, 3


def _as_dict(records: Array, place: int) -> dict[str, Any]:
    return {name: records[place][name].tolist() for name in records.dtype.names or ()}


def _ranges(layout: Layout, feature: int) -> list[tuple[float, float]]:
    """Where nearly all of a feature's values lie, and then ever fewer."""
    record = layout.features[feature]
    marks = layout.marks[record["start"] :][: record["size"]]
    nearest = np.abs(marks["rank"][:, None] - [0.1, 0.9, 0.25, 0.75, 0.5, 0.5]).argmin(axis=0)
    return [
        (low, high) for low, high in [record["usual"][::2].tolist(), *marks["value"][nearest].reshape(3, 2).tolist()]
    ]


class Peers(NamedTuple):
    table: Array
    rows: Array  # in that table
    middle: Array  # of their coordinates


class Wording:
    """For some rows, given as cells and as values."""

    def __init__(self, plan: Plan, cells: list[pl.Series], values: Array) -> None:
        assert plan.space is not None
        self.plan, self.layout, self.cells, self.values = plan, plan.space.layout, cells, values
        self.kinds = self.layout.features["kind"].tolist()
        # Many rows are told the same things, and a field of a NumPy record is slow to read.
        self._record = functools.cache(partial(_as_dict, self.layout.features))
        self._ranges = functools.cache(partial(_ranges, self.layout))
        self._said: dict[tuple[object, ...], str] = {}

    def name(self, feature: int) -> str:
        return self.plan.names[self.plan.owners[feature]]

    def own(self, row: int, feature: int) -> str:
        """A cell as its owner would say it."""
        owner, value = self.plan.owners[feature], self.values.item(row, feature)
        if self.kinds[feature] == NUMBER and abs(value) < 1e15:
            return self.plan.compared[owner].show(value)
        cell = self.cells[owner][row]
        if self.kinds[feature] == LEVEL:
            return show_level(cell)
        if not level_of(cell):
            return "missing"
        return f"missing ({shorten(cell)!r})" if math.isnan(value) else shorten(cell)

    def roughly(self, feature: int, value: float) -> str:
        """With no more digits than tell the column's values apart."""
        if (key := (feature, value)) not in self._said:
            self._said[key] = self._roughly(feature, value)
        return self._said[key]

    def _roughly(self, feature: int, value: float) -> str:
        column, record = self.plan.compared[self.plan.owners[feature]], self._record(feature)
        if self.kinds[feature] == CLOCK:
            return show_time(value)
        if self.kinds[feature] == NUMBER and value and record["usual"][2] > record["usual"][0]:
            size = min(abs(value), 4 * (record["usual"][2] - record["usual"][0]))
            marks = self.layout.marks["value"][record["start"] :][: min(record["size"], 50)]
            digits = 2 - math.floor(math.log10(size))
            value = round(value, digits if (marks % 1).any() else min(digits, 0)) + 0.0
        return column.show(value)

    def _range_without(self, feature: int, own: float) -> tuple[float, float]:
        """Where nearly all values lie, or most, if the row's own is among the former."""
        ranges = self._ranges(feature)
        return next((ends for ends in ranges if not ends[0] <= own <= ends[1]), ranges[-1])

    def _usually(self, feature: int, own: float) -> str:
        column, record = self.plan.compared[self.plan.owners[feature]], self._record(feature)
        if isinstance(column, Date) and self.kinds[feature] == INSTANT:
            return " to ".join(column.usual)
        if isinstance(column, Category):
            others = [level for level in range(min(max(record["common"], 1), _NAMED_LEVELS + 1)) if level != own]
            shown, count = list(map(column.show, others[:_NAMED_LEVELS])), len(others)
        elif record["other_rarity"]:
            marks = self.layout.marks[record["start"] :][: record["size"]]
            marks = marks[marks["rarity"] < max(4, marks["rarity"].min() + 1)]
            common = marks["value"][np.argsort(marks["rarity"], kind="stable")]
            shown, count = list(map(column.show, np.sort(common[: 2 * _NAMED_LEVELS]))), len(common)
        else:
            return " to ".join(dict.fromkeys(self.roughly(feature, end) for end in self._range_without(feature, own)))
        return ", ".join(shown) + " or others" * (count > len(shown))

    def _in_group(self, row: int, feature: int) -> str:
        """The usual values of the other rows in a row's group, if a number is judged there and it has any."""
        if self._record(feature)["spans"] == NONE:
            return ""
        members, own = members_of(self.layout, feature, self.values[row]), self.values[row, feature]
        others = np.delete(members, np.flatnonzero(np.isclose(np.abs(members), abs(own), rtol=1e-5, atol=0))[:1])
        if not len(others):
            return ""
        ends = others[[len(others) // 20, -1 - len(others) // 20]]
        ends = ends if not ends[0] <= own <= ends[1] else others[[len(others) // 4, -1 - len(others) // 4]]
        column = self.plan.compared[self.plan.owners[feature]]
        keys = (self.cells[self.plan.owners[key]][row] for key in np.flatnonzero(self.layout.features["is_key"]))
        whom = ", ".join(shorten(str(cell).strip()) if level_of(cell) else "a blank" for cell in keys)
        return " to ".join(dict.fromkeys(column.show(float(f"{end:.4g}")) for end in ends)) + f" for {whom}"

    def against(self, culprit: Culprit) -> str | None:
        """The column that a cell contradicts: its relation's first, or its group's."""
        is_grouped = self._record(culprit.feature)["spans"] != NONE
        keys = np.flatnonzero(self.layout.features["is_key"]).tolist() if is_grouped else []
        return next(map(self.name, [*culprit.inputs, *keys]), None)

    def fault(self, row: int, culprit: Culprit) -> tuple[str, str]:
        """A cell, and what was expected."""
        feature, own = culprit.feature, self.own(row, culprit.feature)
        column, value = self.plan.compared[self.plan.owners[feature]], self.values.item(row, feature)
        if culprit.check in (FORMULA, FOREST):
            given = [source for source in culprit.inputs if not math.isnan(self.values[row, source])]
            context = {self.name(source): self.own(row, source) for source in given[:_NAMED_INPUTS]}
            whom = " and ".join(f"{name} {cell}" for name, cell in context.items()) or "rows like it"
            word = "usually" if isinstance(column, Category) else "about"
            return own, f"{word} {self.roughly(feature, culprit.expected)} for {whom}"
        if math.isnan(value):
            return own, f"it is {'rarely' if self._record(feature)['has_blanks'] else 'never'} blank"
        if isinstance(column, Category) and culprit.check == RARITY and own != "missing":
            own += " (rare)" if value < len(column.levels) else f" ({column.unseen})"
        return own, f"usually {self._in_group(row, feature) or self._usually(feature, value)}"

    def gap(self, feature: int, point: Array, peers: Peers) -> float:
        """How far a row's plain coordinates for a feature lie from the middle of some others'."""
        record = self._record(feature)
        axes = slice(record["axis"], record["axis"] + record["width"])
        return math.dist(point[axes].tolist(), peers.middle[axes].tolist()) / record["weight"]

    def among(self, feature: int, peers: Peers, row: int) -> float:
        """The middle value of some rows, read back from their coordinates. NaN if the cap hides it."""
        record = self._record(feature)
        if record["spans"] != NONE:  # they are in their own groups' units, so the row's group stands in for them
            members = members_of(self.layout, feature, self.values[row])
            return float(members[len(members) // 2] if len(members) else record["usual"][1])
        if self.kinds[feature] in (LEVEL, CLOCK):
            own = peers.table[peers.rows, record["axis"] : record["axis"] + record["width"]] / record["weight"]
        if self.kinds[feature] == LEVEL:
            codes = self.layout.codes[record["codes"] :][: record["common"] * record["width"]]
            distinct, counts = np.unique(own, axis=0, return_counts=True)
            gaps = np.abs(codes.reshape(-1, record["width"]) - distinct[counts.argmax()]).max(axis=1)
            return float(gaps.argmin()) if gaps.min() < 1e-6 else math.nan
        if self.kinds[feature] == CLOCK:
            return math.atan2(*own.mean(axis=0)) * 12 / math.pi
        middle, measure = peers.middle.item(record["axis"]) / record["weight"], record["measure"]
        if abs(middle) >= CAP * (1 - 1e-9):
            return math.nan
        value = record["centre"][measure] + middle * record["unit"][measure]
        return float(np.sinh(value) * record["knee"] if measure == LOGARITHMIC else value)
