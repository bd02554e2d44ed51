"""A learned space at work."""

from dataclasses import dataclass

import numpy as np

from farflung._util.arrays import Array
from farflung._util.threads import in_chunks
from farflung.encoding.learned.kernel import Notes, place_rows, room_for_notes
from farflung.encoding.learned.layout import AXES, NONE, Layout

_CELLS_A_CALL = 1 << 13


@dataclass(eq=False)
class Space:
    layout: Layout

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and all(map(np.array_equal, self.layout, other.layout))

    @property
    def width(self) -> int:
        last = self.layout.features[-1]
        return int(last["axis"] + last["width"]) + len(AXES)

    def points(self, values: Array, threads: int = 1, notes: Notes | None = None) -> Array:
        """The coordinates of rows that are given as a value for each feature."""
        count, features = values.shape
        points = np.empty((count, self.width))

        def job(start: int, stop: int) -> None:
            room = room_for_notes(1, features)
            if notes is not None:
                room = Notes._make([*(part[start:stop] for part in notes[:-2]), room.inputs, room.leaves])
            place_rows(self.layout, values[start:stop], room, points[start:stop])

        in_chunks(job, count, threads, 1 + _CELLS_A_CALL // features)
        return points

    def inspect(self, values: Array, threads: int = 1) -> tuple[Notes, Array]:
        """What the checks find in each cell, and the coordinates."""
        notes = room_for_notes(*values.shape)
        return notes, self.points(values, threads, notes)

    def targets_of(self, place: int) -> tuple[Array, Array]:
        """The features that one helps to predict, by their formulas and by their forests."""
        layout = self.layout
        formula, forest = (
            np.flatnonzero(np.append((relations["inputs"] == place).any(axis=1), False)[layout.features[field]])
            for relations, field in ((layout.formulas, "formula"), (layout.forests, "forest"))
        )
        return formula, forest

    def inputs_of(self, place: int) -> tuple[list[int], list[int]]:
        """The features that predict one, by its formula and by its forest, the most telling first."""
        layout, feature = self.layout, self.layout.features[place]
        formula, forest = (
            [] if number == NONE else [source for source in relations[number]["inputs"].tolist() if source != NONE]
            for relations, number in ((layout.formulas, feature["formula"]), (layout.forests, feature["forest"]))
        )
        return formula, forest
