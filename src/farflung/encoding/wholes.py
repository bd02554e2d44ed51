"""Columns that are compared whole, and never axis by axis: a vector, and the two halves of a place.

Their coordinates come after all others, each whole under one factor.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from farflung._util.arrays import Array, on_the_globe
from farflung._util.errors import RowError
from farflung.encoding.columns import Column, Number, Read
from farflung.io.cells import Spelling, shorten, tidy_text
from farflung.io.numbers import show_number

_LARGEST = 1e30


def _numbers_in(text: str | None) -> list[float] | None:
    try:
        return None if text is None else list(map(float, text[1:-1].split(","))) if text[0] + text[-1] == "[]" else []
    except ValueError:
        return []


def as_lists(cells: pl.Series) -> pl.Series:
    """Lists of floats, from those or from their JSON. A cell that holds anything else gives an empty one."""
    if isinstance(cells.dtype, pl.List):
        return cells
    return pl.Series(cells.name, list(map(_numbers_in, tidy_text(cells).to_list())), pl.List(pl.Float64))


def stacked(lists: pl.Series, size: int) -> Array:
    """Lists of one size, none of them null, as the rows of an array."""
    return lists.list.to_array(size).to_numpy().reshape(-1, size) if len(lists) else np.empty((0, size))


@dataclass
class Vector(Column):
    size: int = 0
    is_single: bool = False  # float32
    has_blanks: bool = False
    factor: float = 1.0
    usual_gap: float = 0.0  # between a row and its neighbours, after the factor
    stand_in: list[float] = field(default_factory=list)  # for a missing one

    kind = "vector"

    @property
    def width(self) -> int:
        return self.size

    def read(self, cells: pl.Series, spelling: Spelling) -> Read:
        lists = as_lists(cells)
        if (is_wrong := (lists.list.len() != self.size).fill_null(False)).any():
            row = int(is_wrong.to_numpy().argmax())
            found = f"{len(lists[row]):,} numbers" if len(lists[row]) else shorten(repr(cells[[row]].to_list()[0]))
            raise RowError(row, f"has {found} in column {self.name!r}, where a vector of {self.size:,} is needed")
        values = stacked(lists.drop_nulls(), self.size)
        if lists.has_nulls():
            given, values = values, np.tile(np.array(self.stand_in, values.dtype), (len(lists), 1))
            values[lists.is_not_null().to_numpy()] = given
        if not (values.min(initial=0) >= -_LARGEST and values.max(initial=0) <= _LARGEST):
            row, place = np.argwhere(~(np.abs(values) <= _LARGEST))[0]
            raise RowError(int(row), f"has {values[row, place]} in the vector in column {self.name!r}")
        return Read(values)

    def points(self, values: list[Array]) -> Array:
        """Before the factor."""
        return values[0]

    def gap_in_words(self, gap: float) -> tuple[str, str]:
        found, usual = (show_number(float(f"{value / self.factor:.3g}")) for value in (gap, self.usual_gap))
        return f"is {found} from its neighbours'", f"usually up to {usual}"


@dataclass
class Place(Number):
    """A latitude or a longitude. Each is also a number of the learned space, which catches its slips and relations.

    The latitude has the three axes of their point on the globe.
    """

    partner: str = ""
    is_latitude: bool = False
    in_radians: bool = False
    west: float = -180.0  # a longitude is read as lying up to 360 east of this, where the table has few rows
    is_signed: bool = True  # and shown from -180 on, and not from 0
    as_angles: bool = False  # for the haversine metric, which takes the two as they are
    factor: float = 1.0
    usual_gap: float = 0.0
    stand_in: list[float] = field(default_factory=list)

    kind = "place"

    @property
    def size(self) -> int:
        return 2 if self.as_angles else 3

    def read(self, cells: pl.Series, spelling: Spelling) -> Read:
        values, unreadable = super().read(cells, spelling)
        return Read(values if self.is_latitude or self.as_angles else east_of(self.west, values), unreadable)

    def show(self, value: float) -> str:
        is_turned = not self.is_latitude and self.west <= value <= self.west + 360
        return super().show(round(value - 360 * ((value + 180 * self.is_signed) // 360), 9) if is_turned else value)

    def angles(self, values: list[Array]) -> tuple[Array, Array]:
        """In radians, and which rows have a place that can be."""
        angles = np.column_stack(values) if self.in_radians else np.radians(np.column_stack(values))
        return angles, (np.abs(angles) <= [np.pi / 2, 2 * np.pi]).all(axis=1)

    def points(self, values: list[Array]) -> Array:
        angles, is_real = self.angles(values)
        if self.as_angles and (is_wrong := ~is_real & ~np.isnan(angles).any(axis=1)).any():
            raise RowError(int(is_wrong.argmax()), f"has no place on the globe in {self.name!r} and {self.partner!r}")
        angles[~is_real] = self.stand_in
        return angles if self.as_angles else on_the_globe(angles)

    def gap_in_words(self, gap: float) -> tuple[str, str]:
        lengths = np.array([gap, self.usual_gap]) / self.factor
        kilometres = 6371 * (lengths if self.as_angles else 2 * np.arcsin(np.minimum(lengths / 2, 1)))
        found, usual = (show_number(float(f"{value:.2g}")) for value in kilometres)
        return f"and {self.partner} are {found} km from its neighbours'", f"usually up to {usual} km"


Whole = Vector | Place


def east_of(west: float, longitudes: Array) -> Array:
    """A number that is no longitude stays as it is."""
    return longitudes + 360 * np.where(np.abs(longitudes - 90) <= 270, np.ceil((west - longitudes) / 360), 0)
