"""The plan: each column's role, and how a table becomes the numbers that distances are taken between."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, get_args, get_origin

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung._util.checks import warn
from farflung._util.errors import InputError, RowError, rows_from
from farflung._util.forks import require_threads
from farflung._util.side_by_side import side_by_side
from farflung.encoding.choices import Choices
from farflung.encoding.columns import Category, Column, Date, Number, first_bad_cell
from farflung.encoding.features import feature_values, kinds_of
from farflung.encoding.learned.layout import AXES, Layout, is_sound
from farflung.encoding.learned.space import Space
from farflung.encoding.pardons import Pardons
from farflung.encoding.profile import Profile
from farflung.encoding.reading import read_columns, threads_for
from farflung.encoding.roles import Survey, unreadable_note
from farflung.encoding.summary import summary
from farflung.encoding.surveyed import surveyed_columns
from farflung.encoding.whole_roles import as_places, as_vector, unscaled
from farflung.encoding.wholes import Place, Vector, Whole
from farflung.io.cells import Names, Spelling, find_name, generated_name, shorten
from farflung.io.frames import as_text, without_lists
from farflung.io.numbers import show_number

_KINDS = {kind.kind: kind for kind in (Column, Number, Category, Date, Vector, Place)}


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
    pardons: Pardons | None = None
    accepted: dict[str, list[str]] = field(default_factory=dict)  # the pardoned rows' cells, for fitting again
    profile: Profile | None = field(default=None, compare=False)  # on its way to a model, which saves it
    text: str | None = None  # the column that says in words what a vector says in numbers
    by_direction: bool = False  # its one vector is all that is compared, by cosine

    @staticmethod
    def as_they_are(names: list[str]) -> Plan:
        """The plan of a model that was fitted on plain numbers."""
        return Plan([Number(name, "number", median=math.nan) for name in names])

    @staticmethod
    def make(
        sample: pl.DataFrame,
        choices: Choices,
        rows: int | None = None,
        comma_separated: bool = False,
        metric: str = "",
        threads: int = 1,
    ) -> Plan:
        """The roles and scales for a table of `rows` rows, from some of them. A learned space is added afterwards.

        The `metric` cosine is for its vectors alone, and haversine for its place.
        """
        names = sample.columns

        def named(given: Any) -> list[str]:
            return [require_column(name, names) for name in as_names(given)]

        wanted, ignored, id, categories = map(named, (choices.columns, choices.ignore, choices.id, choices.categories))
        weights = dict(zip(named(choices.weights), map(float, (choices.weights or {}).values()), strict=True))
        ignored += [name for name, weight in weights.items() if weight == 0]
        by = named(choices.by)
        ignored, id = ([name for name in some if name not in by] for some in (ignored, id))
        numbers, has_header = named(choices.numbers), names[1:2] not in ([], [generated_name(1)])
        surveyed = [name for name in names if name not in ignored + id]
        sought = [name for name in surveyed if name not in categories + numbers + by and (not wanted or name in wanted)]
        vectors = {name: vector for name in sought if (vector := as_vector(sample[name]))}
        sample, surveyed = without_lists(sample.drop(vectors)), [name for name in surveyed if name not in vectors]
        surveys = {name: Survey(sample[name], rows or len(sample), name in numbers) for name in surveyed}
        roles = dict.fromkeys(names, "ignored") | dict.fromkeys(id, "identifier")
        threads = threads_for(len(sample), threads)

        def role_of(name: str) -> str:
            survey = surveys[name]
            if name in numbers and survey.readings is None:
                raise InputError(f"column {name!r} does not hold numbers")
            role = "number" if name in numbers else "category" if name in categories else survey.role(has_header)
            if name in wanted + list(weights) and role in ("identifier", "free text"):
                role = "category" if survey.readings is None else "number"
            return role if not wanted or name in wanted or role == "identifier" else "ignored"

        roles |= zip(surveyed, side_by_side(role_of, surveyed, threads), strict=True)
        roles |= dict.fromkeys(by, "group")

        columns = {name: Column(name, role) for name, role in roles.items()}
        columns |= surveyed_columns(surveys, roles, choices, comma_separated, threads)
        _note_missing_codes([column for column in columns.values() if isinstance(column, Number)])
        columns |= vectors
        if choices.scale_to_use == "learned" or metric == "haversine":
            free = [column for name, column in columns.items() if name not in numbers]
            columns |= {one.name: one for one in as_places(free, sample, choices.spelling, metric == "haversine")}
        alone = {"cosine": Vector, "haversine": Place}.get(metric)
        if alone and not (wanted or by) and any(isinstance(column, alone) for column in columns.values()):
            others = [name for name, column in columns.items() if column.width and not isinstance(column, alone)]
            columns |= {name: Column(name, "ignored") for name in others}

        identifiers = id + [name for name in names if roles[name] == "identifier"]
        by_uniqueness = sorted(identifiers, key=lambda name: (name not in id, -sample[name].n_unique()))
        kept = [c for i, c in enumerate(columns.values()) if c.role != "empty" or c.name != generated_name(i)]
        plan = Plan(kept, weights, next(iter(by_uniqueness), None), choices.scale_to_use)
        if all(column.role == "group" for column in plan.compared):
            raise InputError(f"no column can be compared ({'; '.join(plan.lines())}). Name some with `columns`")
        if metric == "haversine" and any(isinstance(one, Place) for one in kept) and len(plan.compared) > 2:
            raise InputError("the metric haversine compares one place alone; name its two columns with `columns`")
        if vectors:
            texts = (name for name in surveyed if name not in plan.names and sample[name].dtype == pl.String)
            plan.text = next((name for name in texts if surveys[name].role(has_header) == "free text"), None)
        plan.by_direction = metric == "cosine" and plan.names == list(vectors)[:1]
        for whole in plan._wholes:
            if plan.scale == "none" or (len(plan._wholes) == 1 and not plan.owners):
                unscaled(whole)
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
        """Where each compared column's coordinates start, and where the last one's end. `wholes` come later."""
        if self.space is None:
            return np.cumsum([0, *(column.width if kinds_of(column) else 0 for column in self.compared)])
        widths = np.bincount(self.owners, self.space.layout.features["width"], len(self.compared))
        return np.append(0, widths.cumsum()).astype(np.int64)

    @property
    def plain_width(self) -> int:
        """The number of coordinates before those of vectors and places."""
        return int(self.edges[-1]) if self.space is None else self.space.width

    @property
    def wholes(self) -> list[tuple[Whole, slice]]:
        """Each vector, and each place's latitude, with its coordinates."""
        found, start = [], self.plain_width
        for column in self._wholes:
            found.append((column, slice(start, start := start + column.size)))
        return found

    @cached_property
    def _wholes(self) -> list[Whole]:
        return [one for one in self.compared if isinstance(one, Vector) or (isinstance(one, Place) and one.is_latitude)]

    def weight_of(self, whole: Whole) -> float:
        return self.weights.get(whole.name, self.weights.get(whole.partner, 1.0) if isinstance(whole, Place) else 1.0)

    @cached_property
    def axis_names(self) -> list[str]:
        """For each coordinate, the column that it comes from, or what it measures."""
        names = [name for name, width in zip(self.names, np.diff(self.edges), strict=True) for _ in range(width)]
        names += [] if self.space is None else AXES
        return names + [whole.name for whole in self._wholes for _ in range(whole.size)]

    @property
    def width(self) -> int:
        return len(self.axis_names)

    def needs(self) -> dict[str, Any]:
        """What a `Reading` should know of a table that is read for this plan."""
        carried = [column.name for column in self.columns if not column.width]
        return {"expected": self.names, "loose": self.loose, "carried": carried}

    def select(self, frame: pl.DataFrame) -> list[pl.Series]:
        """A table's cells for each column that counts, by name, or by place if the table has no names."""
        pairs = zip(self.compared, self._selected(frame), strict=True)
        return [cells if isinstance(column, Vector) else as_text(cells) for column, cells in pairs]

    def _selected(self, frame: pl.DataFrame) -> list[pl.Series]:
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
        self,
        frame: pl.DataFrame,
        spelling: Spelling | None = None,
        first_row: int = 0,
        strict: bool = False,
        threads: int = 1,
    ) -> Iterator[tuple[Array, pl.Series]]:
        """Each compared column's values and cells. A cell that makes no sense is missing, or an error if `strict`."""
        pairs = list(zip(self.compared, self.select(frame), strict=True))
        if all(isinstance(column, Number) and cells.dtype.is_numeric() for column, cells in pairs):
            threads = 1  # there is nothing to parse
        else:
            require_threads()
        read = read_columns(pairs, spelling or Spelling(), threads_for(len(frame), threads))
        for column, cells in pairs:
            if strict and isinstance(column, Vector) and cells.has_nulls() and not column.has_blanks:
                raise RowError(int(cells.is_null().to_numpy().argmax()), f"has no vector in column {column.name!r}")
            values, unreadable = next(read)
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
        on_read: Callable[[list[tuple[Array, pl.Series]]], object] | None = None,
        short: bool = False,
    ) -> Array:
        """A table's rows as numbers. `on_read` is shown what `read` gives, so nothing is read twice.

        If `short`, unscaled numbers come as float32 where that loses nothing.
        """
        with np.errstate(over="ignore"), rows_from(first_row):
            read = self.read(frame, spelling, first_row, strict, threads)
            if on_read is not None:
                on_read(kept := list(read))
                read = iter(kept)
            if not self._wholes:
                return self._plain(read, len(frame), threads, [], short and self.scale == "none")
            whole_read = list(read)
            rows = np.empty((len(frame), self.width), np.float32 if self._is_single else np.float64)
            self.place_wholes([values for values, _ in whole_read], rows)
            wholes = [(rows[:, axes], axes, self.weight_of(whole) * whole.usual_gap) for whole, axes in self.wholes]
            rows[:, : self.plain_width] = self._plain(whole_read, len(frame), threads, wholes)
        return rows

    def place_wholes(self, values: list[Array], rows: Array) -> None:
        """Fill in the coordinates of vectors and places, from each compared column's values."""
        by_name = dict(zip(self.names, values, strict=True))
        for whole, axes in self.wholes:
            names = [whole.name, whole.partner] if isinstance(whole, Place) else [whole.name]
            rows[:, axes] = whole.points([by_name[name] for name in names])
            rows[:, axes] *= self.weight_of(whole) * whole.factor

    @cached_property
    def _is_single(self) -> bool:
        """Under a fixed scale, reasons read other columns' values back from their coordinates, and need every digit."""
        is_free = self.space is not None or not self.owners
        return is_free and any(isinstance(whole, Vector) and whole.is_single for whole in self._wholes)

    def _plain(
        self,
        read: Iterable[tuple[Array, pl.Series]],
        count: int,
        threads: int,
        wholes: list[tuple[Array, slice, float]],
        short: bool = False,
    ) -> Array:
        """The other columns' coordinates. Accepted rows also move the `wholes`, in place."""
        if self.space is not None:
            features = feature_values(self.compared, [values for values, _ in read], threads)
            points = self.space.points(features, threads)
            if self.pardons is not None:
                self.pardons.move(self.space, features, points, wholes, threads)
            return points
        rows, edges = np.empty((count, self.plain_width), np.float32 if short else np.float64), self.edges.tolist()
        for column, (values, cells), start, stop in zip(self.compared, read, edges, edges[1:], strict=False):
            if stop > start:
                coordinates, weight = column.coordinates(values, cells), self.weights.get(column.name)
                coordinates = coordinates if weight is None else coordinates * weight
                if short and (coordinates.astype(np.float32) != coordinates).any():
                    done, rows, short = rows[:, :start], np.empty(rows.shape), False
                    rows[:, :start] = done
                rows[:, start:stop] = coordinates
        return rows

    def lines(self) -> list[str]:
        """A line for each role, and for what was learned."""
        lines = summary(self.columns, self.weights, self.space, [self.names[owner] for owner in self.owners])
        return lines if self.pardons is None else [*lines, f"accepted rows: {len(self.pardons.leads):,}"]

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
            "categories": [column.name for column in self.columns if column.role == "category"],
            "by": [column.name for column in self.columns if column.role == "group"],
            "numbers": [column.name for column in numbers if not isinstance(column, Place)],
            "accept": {name: [cell or None for cell in cells] for name, cells in self.accepted.items()},
            "scale": self.scale,
            "weights": dict(self.weights),
            # A column has the point also where nothing spoke for it, so that is no sign of the user's word.
            "decimal": "comma" if {column.decimal for column in numbers} == {"comma"} else None,
            "dates": orders.pop() if len(orders) == 1 else None,
        }
        return Choices(**{name: value for name, value in options.items() if value})

    def to_json(self) -> dict[str, Any]:
        columns = [{"kind": c.kind} | {part.name: getattr(c, part.name) for part in fields(c)} for c in self.columns]
        plain = asdict(replace(self, columns=[], space=None, pardons=None, profile=None))
        left = {name: value for name, value in plain.items() if name not in ("space", "pardons", "profile")}
        return left | {"columns": columns}

    def arrays(self) -> dict[str, Array]:
        """The rest of the plan, which is too large for JSON."""
        pardons = {} if self.pardons is None else self.pardons.arrays()
        return ({} if self.space is None else self.space.layout._asdict()) | pardons

    @staticmethod
    def from_json(saved: dict[str, Any], arrays: dict[str, Array]) -> Plan:
        plan = Plan([_KINDS[column.pop("kind")](**column) for column in saved.pop("columns")], **saved)
        parts: list[Any] = [plan, *plan.columns]
        for part in parts:
            if not all(_is_a(getattr(part, field.name), field.type) for field in fields(part)):
                raise ValueError("a value in its plan is of the wrong kind")
        if plan.scale == "learned" and plan.owners:
            plan.space = Space(layout := Layout(**{name: arrays[name] for name in Layout._fields}))
            kinds = [kind for column in plan.compared for kind in kinds_of(column)]
            if not is_sound(layout) or layout.features["kind"].tolist() != kinds:
                raise ValueError("its learned space does not hold together")
            if plan.accepted:
                plan.pardons = Pardons(**{part.name: arrays[part.name] for part in fields(Pardons)})
                if not plan.pardons.fits(plan.space, plan.width):
                    raise ValueError("its accepted rows do not fit its learned space")
        return plan


def _is_a(value: Any, kind: Any) -> bool:
    """Whether a value from JSON fits a field's annotation."""
    if get_origin(kind) in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, get_origin(kind)) and all(_is_a(item, get_args(kind)[-1]) for item in items)
    return isinstance(value, int | float) and math.isfinite(value) if kind is float else isinstance(value, kind)
