"""The plan: each column's role, and how a table becomes the numbers that distances are taken between."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, get_args, get_origin

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import warn
from farflung._util.errors import InputError, rows_from
from farflung.encoding.choices import Choices
from farflung.encoding.columns import KINDS, Category, Column, Date, Number, first_bad_cell
from farflung.encoding.roles import Survey, unreadable_note
from farflung.io.cells import Spelling, find_name, generated_name, shorten

_ROLES = ("number", "category", "date", "constant", "identifier", "free text", "empty", "ignored")


def as_names(given: Any) -> list[str]:
    return [] if given is None else [given] if isinstance(given, str) else list(given)


def require_column(name: object, names: list[str]) -> str:
    if (found := find_name(str(name), names)) is None:
        raise InputError(f"there is no column {name!r}; the columns are {shorten(', '.join(names), 300)}")
    return found


@dataclass
class Plan:
    columns: list[Column]
    weights: dict[str, float] = field(default_factory=dict)
    id: str | None = None  # the column that names the rows
    scale: str = "none"
    loose: list[str] = field(default_factory=list)  # columns that the training JSON left out at times, or had lists in

    @staticmethod
    def as_they_are(names: list[str]) -> "Plan":
        """The plan of a model that was fitted on plain numbers."""
        return Plan([Number(name, "number", median=math.nan) for name in names])

    @staticmethod
    def make(sample: pl.DataFrame, choices: Choices, rows: int | None = None, comma_separated: bool = False) -> "Plan":
        """Plan for a table of `rows` rows from some of them."""
        names = sample.columns

        def named(given: Any) -> list[str]:
            return [require_column(name, names) for name in as_names(given)]

        wanted, ignored, id, categories = map(named, (choices.columns, choices.ignore, choices.id, choices.categories))
        weights = dict(zip(named(choices.weights), map(float, (choices.weights or {}).values()), strict=True))
        ignored += [name for name, weight in weights.items() if weight == 0]
        numbers, has_header = named(choices.numbers), names[1:2] not in ([], [generated_name(1)])
        surveyed = [name for name in names if name not in ignored + id]
        surveys = {name: Survey(sample[name], rows or len(sample), name in numbers) for name in surveyed}
        roles = dict.fromkeys(names, "ignored") | dict.fromkeys(id, "identifier")
        for name, survey in surveys.items():
            if name in numbers and survey.readings is None:
                raise InputError(f"column {name!r} does not hold numbers")
            role = "number" if name in numbers else "category" if name in categories else survey.role(has_header)
            if name in wanted + list(weights) and role in ("identifier", "free text"):
                role = "category" if survey.readings is None else "number"
            roles[name] = role if not wanted or name in wanted or role == "identifier" else "ignored"

        columns = {name: Column(name, role) for name, role in roles.items()}
        numeric = sorted(name for name in surveys if roles[name] == "number")
        marks = {mark for name in numeric for mark in surveys[name].decimal_marks()}
        signatures = np.zeros(len(sample))
        for name in numeric:
            columns[name] = surveys[name].as_number(choices.scale_to_use, choices.spelling, marks, comma_separated)
            if "category" in roles.values():
                signatures += columns[name].encode(sample[name], choices.spelling).coordinates.sum(axis=1).round(6)
        for name, survey in surveys.items():
            if roles[name] == "category":
                columns[name] = survey.as_category(signatures)
            elif roles[name] == "date":
                columns[name] = survey.as_date(choices.spelling)

        identifiers = id + [name for name in names if roles[name] == "identifier"]
        by_uniqueness = sorted(identifiers, key=lambda name: (name not in id, -sample[name].n_unique()))
        kept = [c for i, c in enumerate(columns.values()) if c.role != "empty" or c.name != generated_name(i)]
        plan = Plan(kept, weights, next(iter(by_uniqueness), None), choices.scale_to_use)
        if not plan.used:
            raise InputError(f"no column can be compared ({'; '.join(plan.lines())}). Name some with `columns`")
        return plan

    @cached_property
    def used(self) -> list[tuple[Column, slice]]:
        """The columns that count, and where their coordinates are."""
        counted = [column for column in self.columns if column.width]
        ends = np.cumsum([column.width for column in counted]).tolist()
        return [(column, slice(end - column.width, end)) for column, end in zip(counted, ends, strict=True)]

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column, _ in self.used]

    @cached_property
    def starts(self) -> Array:
        return np.array([axes.start for _, axes in self.used])

    @property
    def width(self) -> int:
        return self.used[-1][1].stop

    def select(self, frame: pl.DataFrame) -> list[pl.Series]:
        """A table's cells for each column that counts, by name, or by place if the table has no names."""
        names = frame.columns
        present = dict(zip(names, frame.get_columns(), strict=True))
        if all(name in present for name in self.names):
            return [present[name] for name in self.names]
        if names == [generated_name(place) for place in range(len(names))]:
            for ours in (self.names, [column.name for column in self.columns]):
                if len(ours) == len(names):
                    return [frame.to_series(ours.index(name)).alias(name) for name in self.names]
        return [present[require_column(name, names)] for name in self.names]

    def encode(
        self, frame: pl.DataFrame, spelling: Spelling | None = None, first_row: int = 0, strict: bool = False
    ) -> Array:
        """A table's rows as numbers. A cell that makes no sense counts as missing, or is an error if `strict`."""
        spelling, rows = spelling or Spelling(), np.empty((len(frame), self.width))
        with np.errstate(over="ignore"), rows_from(first_row):
            for (column, axes), cells in zip(self.used, self.select(frame), strict=True):
                coordinates, unreadable = column.encode(cells, spelling)
                if unreadable is not None and unreadable.any():
                    if strict:
                        raise first_bad_cell(cells, unreadable, f"is not a {column.kind}")
                    warn(unreadable_note(cells, unreadable, column.kind, first_row))
                rows[:, axes] = coordinates * self.weights[column.name] if column.name in self.weights else coordinates
        return rows

    def lines(self) -> list[str]:
        """A line for each role."""
        lines = []
        for role in _ROLES:
            names = [
                shorten(column.name) + (f" (×{self.weights[column.name]:g})" if self.weights.get(column.name) else "")
                for column in self.columns
                if column.role == role
            ]
            if names:
                more = f" and {len(names) - 12:,} more" if len(names) > 14 else ""
                used = "" if role in _ROLES[:4] else " (not compared)"
                lines.append(f"{role}{used}: {', '.join(names[:12] if more else names)}{more}")
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def __repr__(self) -> str:
        return f"<Plan with {self.scale} scale; {'; '.join(self.lines())}>"

    def choices(self) -> Choices:
        """Options under which the training table gives this plan again. A model file has only the plan."""
        numbers = [column for column in self.columns if isinstance(column, Number)]
        orders = {column.order for column in self.columns if isinstance(column, Date)} - {None}
        options: dict[str, Any] = {
            "ignore": [column.name for column in self.columns if column.role == "ignored"],
            "id": self.id,
            "categories": [column.name for column in self.columns if isinstance(column, Category)],
            "numbers": [column.name for column in numbers],
            "scale": self.scale,
            "weights": dict(self.weights),
            # A column has the point also where nothing spoke for it, so that is no sign of the user's word.
            "decimal": "comma" if {column.decimal for column in numbers} == {"comma"} else None,
            "dates": orders.pop() if len(orders) == 1 else None,
        }
        return Choices(**{name: value for name, value in options.items() if value})

    def to_json(self) -> dict[str, Any]:
        columns = [{"kind": column.kind, **asdict(column)} for column in self.columns]
        return asdict(replace(self, columns=[])) | {"columns": columns}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Plan":
        plan = Plan([KINDS[column.pop("kind")](**column) for column in saved.pop("columns")], **saved)
        parts: list[Any] = [plan, *plan.columns]
        for part in parts:
            if not all(_is_a(getattr(part, field.name), field.type) for field in fields(part)):
                raise ValueError("a value in its plan is of the wrong kind")
        return plan


def _is_a(value: Any, kind: Any) -> bool:
    """Whether a value from JSON fits a field's annotation."""
    if get_origin(kind) in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, get_origin(kind)) and all(_is_a(item, get_args(kind)[-1]) for item in items)
    return isinstance(value, int | float) and math.isfinite(value) if kind is float else isinstance(value, kind)
