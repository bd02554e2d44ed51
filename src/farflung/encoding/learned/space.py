"""A learned space at work."""

from dataclasses import dataclass

import numpy as np

from farflung._util.arrays import Array
from farflung._util.threads import in_chunks
from farflung.encoding.learned.kernel import place_rows
from farflung.encoding.learned.layout import AXES, NONE, Layout
from farflung.encoding.learned.notes import CELL, Notes, scratch_for

_CELLS_A_CALL = 1 << 13


@dataclass(eq=False)
class Space:
    layout: Layout

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and all(map(np.array_equal, self.layout, other.layout, strict=True))

    @property
    def width(self) -> int:
        last = self.layout.features[-1]
        return int(last["axis"] + last["width"]) + len(AXES)

    def points(self, values: Array, threads: int = 1, notes: tuple[Array, Array] | None = None) -> Array:
        """The coordinates of rows that are given as a value for each feature. `notes` takes the cells and hashes."""
        count, features = values.shape
        points, grouped = np.empty((count, self.width)), self.layout if len(self.layout.spans) else None

        def job(start: int, stop: int) -> None:
            scratch = scratch_for(stop - start, features)
            if notes is not None:
                scratch = scratch._replace(cells=notes[0][start:stop], hashes=notes[1][start:stop])
            place_rows(self.layout, grouped, values[start:stop], scratch, points[start:stop])

        in_chunks(job, count, threads, 1 + _CELLS_A_CALL // features)
        return points

    def inspect(self, values: Array, threads: int = 1) -> tuple[Notes, Array]:
        """What the checks find in each cell, and the coordinates."""
        cells, hashes = np.empty(values.shape, CELL), np.empty(len(values), np.uint64)
        points = self.points(values, threads, (cells, hashes))
        return Notes._make([*(cells[name] for name in CELL.names or ()), hashes]), points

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
