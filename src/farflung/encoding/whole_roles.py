"""Recognising vectors and places, and the one factor that gives each its say beside other columns."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from farflung._util.arrays import Array, evenly_spaced, on_the_globe
from farflung.encoding.columns import Column, Number
from farflung.encoding.wholes import Place, Vector, Whole, as_lists, east_of, stacked
from farflung.io.cells import Spelling, words_of
from farflung.io.numbers import read_numbers

_FEWEST_WHOLE_NUMBERS = 8  # a shorter list of them is more likely one of codes
_LATITUDES, _LONGITUDES = {"lat", "latitude"}, {"lon", "lng", "long", "longitude"}
_SAMPLE, _NEIGHBORS = 1500, 10
_WIDEST_PLACE = 4.0  # or every remote town would outrank a wrong cell
_SAY = 3.0  # what an unusually wide gap adds to a squared distance, as a mildly odd cell does


def _fit(whole: Whole, points: Array, unusual: float, widest: float = np.inf) -> int:
    """Set the factor by how the gaps between neighbours vary, and return the row that lies the thickest.

    In many dimensions all gaps are nearly alike, so their size would say little of what is odd.
    Nine points in ten stay within `widest` of the middle.
    """
    centred = points.astype(np.float64) - np.median(points, axis=0)
    lengths = (centred**2).sum(axis=1)
    squares = np.maximum(lengths + lengths[:, None] - 2 * centred @ centred.T, 0)
    nearest = min(_NEIGHBORS, len(points) - 1)
    gaps = np.sqrt(np.partition(squares, nearest, axis=1)[:, : nearest + 1]).sum(axis=1) / max(nearest, 1)
    usual, wide = np.quantile(gaps, [0.5, unusual])
    excess = max(
        wide**2 - usual**2, 0.01 * usual**2, 1e-6 * lengths.mean(), _SAY * np.quantile(lengths, 0.9) / widest**2
    )
    whole.factor = float(f"{np.sqrt(_SAY / excess):.6g}") if excess else 1.0
    whole.usual_gap = float(f"{wide * whole.factor:.6g}")
    return int(gaps.argmin())


def unscaled(whole: Whole) -> None:
    whole.factor, whole.usual_gap = 1.0, whole.usual_gap / whole.factor


def as_vector(cells: pl.Series) -> Vector | None:
    """If nearly all cells are lists of equally many numbers."""
    if not (cells.str.starts_with("[").any() if cells.dtype == pl.String else isinstance(cells.dtype, pl.List)):
        return None
    lists = as_lists(cells[evenly_spaced(len(cells), _SAMPLE)]).drop_nulls()
    size, count = max(Counter(lists.list.len().to_list()).items(), key=lambda item: item[1], default=(0, 0))
    if size < 2 or count < 0.9 * len(lists):
        return None
    points = stacked(lists.filter(lists.list.len() == size), size)
    points = points[(np.abs(points) <= 1e30).all(axis=1)]
    if not len(points) or (size < _FEWEST_WHOLE_NUMBERS and cells.dtype == pl.String and not (points % 1).any()):
        return None
    vector = Vector(cells.name, "vector", size, points.dtype == np.float32, cells.has_nulls())
    vector.stand_in = points[_fit(vector, points, 0.95)].tolist()
    return vector


def _without(name: str, kind: set[str]) -> tuple[str, ...] | None:
    """The rest of a name that has one of some words."""
    words = words_of(name)
    return tuple(word for word in words if word not in kind) if kind & set(words) else None


def _west_of(longitudes: Array) -> tuple[float, bool]:
    """Where to cut the circle: where the table does, unless it is narrower another way. And whether that is at -180."""
    is_signed = bool(np.count_nonzero(longitudes < 0) >= np.count_nonzero(longitudes > 180))
    middle = np.degrees(np.angle(np.exp(1j * np.radians(longitudes)).mean()))
    cuts = -180.0 * is_signed, float(round(middle) - 180)
    return min(cuts, key=lambda cut: round(float(east_of(cut, longitudes).std()), 6)), is_signed


def as_places(columns: list[Column], sample: pl.DataFrame, spelling: Spelling, as_angles: bool) -> list[Place]:
    """The pairs of numbers that are named as a latitude and a longitude, and nearly all lie on the globe."""
    numbers = [column for column in columns if isinstance(column, Number)]
    longitudes, places = {_without(column.name, _LONGITUDES): column for column in numbers}, []
    for north in numbers:
        rest = _without(north.name, _LATITUDES)
        if rest is None or (east := longitudes.pop(rest, None)) is None:
            continue
        place = replace(Place(**vars(north)), role="place", partner=east.name, is_latitude=True, as_angles=as_angles)
        values = [column.read(sample[column.name], spelling).values for column in (north, east)]
        is_blank = np.isnan(values).any(axis=0)
        place.in_radians = as_angles and not ([np.pi / 2, 2 * np.pi] < np.abs(values).T).any()
        angles, is_real = place.angles(values)
        if is_real.sum() <= 0.9 * np.count_nonzero(~is_blank):
            continue
        angles = angles[is_real][evenly_spaced(int(is_real.sum()), _SAMPLE)]
        place.stand_in = angles[_fit(place, on_the_globe(angles), 0.99, _WIDEST_PLACE)].tolist()
        west, is_signed = _west_of(values[1][is_real])
        places += [
            place,
            replace(
                Place(**vars(east)),
                role="place",
                partner=north.name,
                as_angles=as_angles,
                west=west,
                is_signed=is_signed,
            ),
        ]
    return places


def numbered_run(sample: pl.DataFrame) -> list[str]:
    """The columns of an array: numbers whose names differ only in a count, if they are most of the table."""
    stems = {name: match[1] for name in sample.columns if (match := re.fullmatch(r"(.*?)\d+", name))}
    stem, count = max(Counter(stems.values()).items(), key=lambda item: item[1], default=("", 0))
    run = [name for name in stems if stems[name] == stem]
    if count <= max(1, sample.width / 2) or any(sample[name].dtype.is_nested() for name in run):
        return []
    return run if all(read_numbers(sample[name].head(100)).is_stray.mean() < 0.1 for name in run) else []
