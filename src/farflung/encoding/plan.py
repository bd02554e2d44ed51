"""The plan: each column's role, and how a table becomes the numbers that distances are taken between."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, get_args, get_origin

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import warn
from farflung._util.errors import InputError, rows_from
from farflung._util.forks import require_threads
from farflung.encoding.choices import Choices
from farflung.encoding.columns import KINDS, Category, Column, Date, Number, first_bad_cell
from farflung.encoding.features import feature_values, kinds_of, space_for
from farflung.encoding.learned.layout import AXES, Layout, is_sound
from farflung.encoding.learned.space import Space
from farflung.encoding.roles import Survey, unreadable_note
from farflung.encoding.summary import summary
from farflung.io.cells import Names, Spelling, find_name, generated_name, shorten
from farflung.io.numbers import show_number

_FEWEST_SHARING_A_CODE = 3  # columns


def as_names(given: Any) -> list[str]:
    return [] if given is None else [given] if isinstance(given, str) else list(given)


def require_column(name: object, names: list[str]) -> str:
    if (found := find_name(str(name), names)) is None:
        raise InputError(f"there is no column {name!r}; the columns are {shorten(', '.join(names), 300)}")
    return found


def _note_missing_codes(columns: list[Number]) -> None:
    for code in sorted({code for column in columns for code in column.missing}):
        names = ", ".join(repr(column.name) for column in columns if code in column.missing)
        warn(f"{show_number(code)} is taken to mean missing in {shorten(names, 300)}")


@dataclass
class Plan:
    columns: list[Column]
    weights: dict[str, float] = field(default_factory=dict)
    id: str | None = None  # the column that names the rows
    scale: str = "none"
    loose: list[str] = field(default_factory=list)  # columns that the training JSON left out at times, or had lists in
    space: Space | None = None  # under the learned scale

    @staticmethod
    def as_they_are(names: list[str]) -> "Plan":
        """The plan of a model that was fitted on plain numbers."""
        return Plan([Number(name, "number", median=math.nan) for name in names])

    @staticmethod
    def make(
        sample: pl.DataFrame, choices: Choices, rows: int | None = None, comma_separated: bool = False, threads: int = 1
    ) -> "Plan":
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
        codes = Counter(code for name in numeric for code in surveys[name].far_below())
        shared = {code for code, count in codes.items() if count >= _FEWEST_SHARING_A_CODE}
        signatures = np.zeros(len(sample))
        for name in numeric:
            column = surveys[name].as_number(choices.scale_to_use, choices.spelling, marks, comma_separated, shared)
            columns[name] = column
            if "category" in roles.values():
                values = column.read(sample[name], choices.spelling).values
                with np.errstate(over="ignore"):
                    signatures += column.coordinates(values, sample[name]).sum(axis=1).round(6)
        for name, survey in surveys.items():
            if roles[name] == "category":
                columns[name] = survey.as_category(signatures)
            elif roles[name] == "date":
                columns[name] = survey.as_date(choices.spelling)

        _note_missing_codes([column for column in columns.values() if isinstance(column, Number)])
        identifiers = id + [name for name in names if roles[name] == "identifier"]
        by_uniqueness = sorted(identifiers, key=lambda name: (name not in id, -sample[name].n_unique()))
        kept = [c for i, c in enumerate(columns.values()) if c.role != "empty" or c.name != generated_name(i)]
        plan = Plan(kept, weights, next(iter(by_uniqueness), None), choices.scale_to_use)
        if not plan.compared:
            raise InputError(f"no column can be compared ({'; '.join(plan.lines())}). Name some with `columns`")
        if plan.scale == "learned":
            del surveys
            read = [column.read(sample[column.name], choices.spelling).values for column in plan.compared]
            plan.space = space_for(plan.compared, read, weights, threads)
        return plan

    @cached_property
    def compared(self) -> list[Column]:
        return [column for column in self.columns if column.width]

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.compared]

    @cached_property
    def owners(self) -> list[int]:
        """For each feature of the learned space, its column's place among the compared ones."""
        return [place for place, column in enumerate(self.compared) for _ in kinds_of(column)]

    @cached_property
    def edges(self) -> Array:
        """Where each compared column's coordinates start, and where the last one's end."""
        if self.space is None:
            return np.cumsum([0, *(column.width for column in self.compared)])
        return np.append(0, np.bincount(self.owners, self.space.layout.features["width"]).cumsum()).astype(np.int64)

    @cached_property
    def axis_names(self) -> list[str]:
        """For each coordinate, the column that it comes from, or what it measures."""
        names = [name for name, width in zip(self.names, np.diff(self.edges), strict=True) for _ in range(width)]
        return names if self.space is None else [*names, *AXES]

    @property
    def width(self) -> int:
        return len(self.axis_names)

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
        present |= {ours: present[theirs] for theirs, ours in Names(self.names).matches(names).items()}
        return [present[name if name in present else require_column(name, names)] for name in self.names]

    def read(
        self, frame: pl.DataFrame, spelling: Spelling | None = None, first_row: int = 0, strict: bool = False
    ) -> Iterator[tuple[Array, pl.Series]]:
        """Each compared column's values and cells. A cell that makes no sense is missing, or an error if `strict`."""
        spelling = spelling or Spelling()
        for column, cells in zip(self.compared, self.select(frame), strict=True):
            if not (isinstance(column, Number) and cells.dtype.is_numeric()):
                require_threads()
            values, unreadable = column.read(cells, spelling)
            if unreadable is not None and unreadable.any():
                if strict:
                    raise first_bad_cell(cells, unreadable, f"is not a {column.kind}")
                warn(unreadable_note(cells, unreadable, column.kind, first_row))
            yield values, cells

    def encode(
        self,
        frame: pl.DataFrame,
        spelling: Spelling | None = None,
        first_row: int = 0,
        strict: bool = False,
        threads: int = 1,
    ) -> Array:
        """A table's rows as numbers."""
        with np.errstate(over="ignore"), rows_from(first_row):
            read = self.read(frame, spelling, first_row, strict)
            if self.space is not None:
                return self.space.points(feature_values(self.compared, [values for values, _ in read]), threads)
            rows, edges = np.empty((len(frame), self.width)), self.edges.tolist()
            for column, (values, cells), start, stop in zip(self.compared, read, edges, edges[1:], strict=False):
                coordinates, weight = column.coordinates(values, cells), self.weights.get(column.name)
                rows[:, start:stop] = coordinates if weight is None else coordinates * weight
        return rows

    def lines(self) -> list[str]:
        """A line for each role, and for what was learned."""
        return summary(self.columns, self.weights, self.space, [self.names[owner] for owner in self.owners])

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
        plain = asdict(replace(self, columns=[], space=None))
        return {name: value for name, value in plain.items() if name != "space"} | {"columns": columns}

    def arrays(self) -> dict[str, Array]:
        """The rest of the plan, which is too large for JSON."""
        return {} if self.space is None else self.space.layout._asdict()

    @staticmethod
    def from_json(saved: dict[str, Any], arrays: dict[str, Array]) -> "Plan":
        plan = Plan([KINDS[column.pop("kind")](**column) for column in saved.pop("columns")], **saved)
        parts: list[Any] = [plan, *plan.columns]
        for part in parts:
            if not all(_is_a(getattr(part, field.name), field.type) for field in fields(part)):
                raise ValueError("a value in its plan is of the wrong kind")
        if plan.scale == "learned":
            plan.space = Space(layout := Layout(**{name: arrays[name] for name in Layout._fields}))
            kinds = [kind for column in plan.compared for kind in kinds_of(column)]
            if not is_sound(layout) or layout.features["kind"].tolist() != kinds:
                raise ValueError("its learned space does not hold together")
        return plan


def _is_a(value: Any, kind: Any) -> bool:
    """Whether a value from JSON fits a field's annotation."""
    if get_origin(kind) in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, get_origin(kind)) and all(_is_a(item, get_args(kind)[-1]) for item in items)
    return isinstance(value, int | float) and math.isfinite(value) if kind is float else isinstance(value, kind)
