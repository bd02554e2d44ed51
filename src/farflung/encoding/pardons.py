"""Rows that someone has checked and accepted, and the rows like them, are placed among ordinary rows.

A row is *like* an accepted one if it has nearly the same value in each cell that made that one odd, and, if
none of those was odd enough alone, is near it in the others too. The odd cells get the coordinates
of an ordinary row nearby, so whatever else is odd about it stays odd.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from farflung._util.arrays import Array, ranges
from farflung._util.threads import in_chunks
from farflung.encoding.learned.layout import AXES
from farflung.encoding.learned.space import Space

ANY = 1e308  # as a bound
_BLANK = -0.99 * ANY
_SLACK = np.array([1.05, 1.2, 1.0])  # by axis: a relation's surprise varies a little with the rest of the row
_NEAR = 1.5  # spreads
_ROUNDING = 1e-6  # of a float32
_PAIRED_CELLS = 1 << 22
_FEW_CELLS = 1 << 12
_ROWS_A_CALL = 1 << 15
_NO_KEY = -1

_Whole = tuple[Array, slice, float]


def comparable(values: Array) -> Array:
    """With a blank as a value of its own."""
    return np.where(np.isnan(values), _BLANK, np.clip(values, 0.9 * -ANY, 0.9 * ANY))


def _filed(values: Array, key: int, lead: int) -> Array:
    """Complex numbers, since NumPy orders those by their real part and then by their imaginary part."""
    return (0 if key == _NO_KEY else values[:, key]) + 1j * values[:, lead]


@dataclass(eq=False)
class Pardons:
    """Each array has a row for each accepted row."""

    values: Array  # by feature
    lows: Array  # a like row's values lie between these; -ANY and ANY where a feature does not matter
    highs: Array
    is_odd: Array  # the cells that made it odd, or say what it was odd for
    leads: Array  # one of those
    points: Array  # in the learned space, and then those of vectors and places
    anchors: Array  # the coordinates of an ordinary row near it

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pardons) and all(
            map(np.array_equal, self.arrays().values(), other.arrays().values(), strict=True)
        )

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def fits(self, space: Space, width: int) -> bool:
        count, features = len(self.leads), len(space.layout.features)
        shapes = [(count, features)] * 4 + [(count,)] + [(count, width)] * 2
        return (
            [array.shape for array in self.arrays().values()] == shapes
            and all(array.dtype.kind in "bif" and np.isfinite(array).all() for array in self.arrays().values())
            and bool(np.isin(self.leads, np.arange(features)).all())
        )

    @cached_property
    def _by_lead(self) -> list[tuple[int, int, Array, Array, Array]]:
        """Accepted rows, filed under a leading feature and the most telling of those that a like row must equal.

        With each pair of features come its rows by rising low bound, those bounds, and the highest so far.
        """
        is_exact = self.lows == self.highs
        variety = [len(np.unique(lows[exact])) for lows, exact in zip(self.lows.T, is_exact.T, strict=True)]
        keys = np.where(is_exact.any(axis=1), (is_exact * variety).argmax(axis=1), _NO_KEY)
        found = []
        for lead, key in np.unique(np.column_stack([self.leads, keys]).astype(np.int64), axis=0).tolist():
            some = np.flatnonzero((self.leads == lead) & (keys == key))
            some = some[np.argsort(_filed(self.lows[some], key, lead), kind="stable")]
            reach = np.maximum.accumulate(_filed(self.highs[some], key, lead))
            found.append((lead, key, some, _filed(self.lows[some], key, lead), reach))
        return found

    def _alike(self, values: Array, row: Array, accepted: Array, lead: int, key: int) -> tuple[Array, Array]:
        """Of some pairs. Many are thinned out a feature at a time, which spares gathering whole rows."""
        for place in sorted(range(values.shape[1]), key=lambda place: place in (lead, key)):  # those mostly agree
            if len(row) * values.shape[1] < _FEW_CELLS:
                break
            own = values[:, place][row]
            is_like = (self.lows[:, place][accepted] <= own) & (own <= self.highs[:, place][accepted])
            if not is_like.all():
                row, accepted = row[is_like], accepted[is_like]
        else:
            return row, accepted
        is_match = ((self.lows[accepted] <= values[row]) & (values[row] <= self.highs[accepted])).all(axis=1)
        return row[is_match], accepted[is_match]

    def matches(self, values: Array) -> tuple[Array, Array]:
        """The rows that are like an accepted one, and which one: the one with the most equal cells."""
        values, pairs = comparable(values), [np.empty((3, 0), np.int64)]
        for lead, key, some, lows, reach in self._by_lead:
            own = _filed(values, key, lead)
            starts, stops = np.zeros(len(own), np.int64), lows.searchsorted(own, "right")
            is_reached = (stops > 0) & (reach[stops - 1] >= own)  # which spares most rows a second search
            starts[is_reached], stops[~is_reached] = reach.searchsorted(own[is_reached]), 0
            rows = np.flatnonzero(stops > starts)
            pieces = 1 + int((stops - starts)[rows].sum()) * values.shape[1] // _PAIRED_CELLS
            for piece in np.array_split(rows, pieces) if len(rows) else ():
                row, accepted = np.repeat(piece, (stops - starts)[piece]), some[ranges(starts[piece], stops[piece])]
                row, accepted = self._alike(values, row, accepted, lead, key)
                pairs.append(
                    _best([row, accepted, np.isclose(values[row], self.values[accepted], 1e-7, 0).sum(axis=1)])
                )
        rows, accepted, _ = _best(np.hstack(pairs))
        return rows, accepted

    def excused(self, values: Array) -> Array:
        """Which cells an accepted row answers for."""
        is_excused, (rows, accepted) = np.zeros(values.shape, bool), self.matches(values)
        is_excused[rows] = self.is_odd[accepted]
        return is_excused

    def move(self, space: Space, values: Array, points: Array, wholes: list[_Whole], threads: int) -> None:
        """`wholes` has, for each vector or place, the rows' coordinates, its axes and its usual gap."""

        def job(start: int, stop: int) -> None:
            own = [(coordinates[start:stop], axes, reach) for coordinates, axes, reach in wholes]
            with np.errstate(over="ignore"):  # each thread has its own setting
                self._move(space, values[start:stop], points[start:stop], own)

        in_chunks(job, len(values), threads, _ROWS_A_CALL)

    def _move(self, space: Space, values: Array, points: Array, wholes: list[_Whole]) -> None:
        rows, accepted = self.matches(values)
        if not len(rows):
            return
        own, theirs, anchors = points[rows], self.points[accepted, : space.width], self.anchors[accepted, : space.width]
        matters, same = self.is_odd[accepted].astype(bool), self.values[accepted]
        alike = space.points(np.where(matters, np.where(same == _BLANK, np.nan, same), values[rows]))
        plain, axes = slice(-len(AXES)), slice(-len(AXES), None)
        # Giving a row the accepted cells takes out their small differences, but may break a relation by itself.
        beyond = np.minimum(own[:, axes], alike[:, axes]) ** 2 - (_SLACK * theirs[:, axes]) ** 2
        # The other cells take the step only near the accepted row. Elsewhere it would lead off the table's shape.
        gaps = alike[:, plain] - theirs[:, plain]
        staying = np.minimum(np.sqrt((gaps**2).sum(axis=1, keepdims=True)) / _NEAR, 1)
        staying = staying * ~np.repeat(matters, space.layout.features["width"], axis=1)
        points[rows, plain] = (anchors[:, plain] + gaps) * (1 - staying) + alike[:, plain] * staying
        points[rows, axes] = anchors[:, axes] + np.sqrt(np.maximum(beyond, 0))
        # A vector or place goes along if it is as near to the accepted one as neighbours usually are.
        for coordinates, its_axes, reach in wholes:
            theirs = self.points[accepted, its_axes]
            gaps = coordinates[rows] - theirs
            is_near = np.linalg.norm(gaps, axis=1) <= reach + _ROUNDING * np.linalg.norm(theirs, axis=1)
            coordinates[rows[is_near]] = (self.anchors[accepted, its_axes] + gaps)[is_near]


def _best(pairs: Array | list[Array]) -> Array:
    """Of (row, accepted row, equal cells), one for each row."""
    pairs = np.asarray(pairs)
    pairs = pairs[:, np.lexsort((pairs[1], -pairs[2], pairs[0]))]
    return pairs[:, np.diff(pairs[0], prepend=-1) != 0]
