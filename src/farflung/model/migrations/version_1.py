"""From format version 1 to version 2."""

import sys
from typing import Any

import numpy as np

from farflung._util.arrays import Array
from farflung._util.errors import InputError
from farflung.methods import ensemble
from farflung.methods.base import Learned, Scorer
from farflung.search import KnnScore, Searcher

ENSEMBLE = "ensemble-1"


def migrate(header: dict[str, Any], arrays: dict[str, Array]) -> None:
    if header["method"] == "ensemble":
        header["method"] = ENSEMBLE
        arrays["by_row/ordinary"] = arrays.pop("by_row/in_wide")
    for column in header["plan"]["columns"] if header["plan"] else ():
        if column["kind"] == "number":  # it does not say, so thousands marks count as seen where they could have been
            column["has_thousands"] = abs(column["median"]) + 10 * column["spread"] >= 1000 or not column["compress"]


class Ensemble(ensemble.Ensemble):
    """Scores as version 1 did: with two samples, and with its own scaling and way of joining the two scales.

    It shares the current class's name, so a loaded model is a `farflung.Ensemble`, which fits anew as that does.
    """

    def learn(self, searcher: Searcher) -> Learned:
        raise InputError("an Ensemble from a file of format version 1 can only score; fit a new one")

    @staticmethod
    def rescaled(rows: Array, by_column: dict[str, Array]) -> Array:
        """Logarithmic in a column's tail, and linear again beyond its fence."""
        if not by_column:
            return rows
        with np.errstate(over="ignore"):
            gaps, fence = rows - by_column["centre"], by_column["fence"]
            beyond = np.clip((gaps - np.clip(gaps, -fence, fence)) / fence, -1e100, 1e100)
            squashed = np.arcsinh(np.clip(gaps / (3 * by_column["spread"]), -1e300, 1e300)) + beyond
        return squashed / by_column["unit"]

    def scorer(self, searcher: Searcher, learned: Learned) -> Scorer:
        points = self.rescaled(searcher.rows, learned.by_column)
        wide, local = (
            self.searcher_of(points[learned.by_row[name].astype(bool)], searcher) for name in ("ordinary", "in_local")
        )
        local_knn = KnnScore(min(10, len(local.rows) // 2))
        scales = ensemble.Scales(wide, ensemble.share_of(learned.k, wide), local, local_knn)

        def score(rows: Array, _: float) -> Array:
            distances, ratios = scales.measure(self.rescaled(rows, learned.by_column))
            excess = ratios / learned.facts["high_ratio"]
            lifted = np.where(excess < 1, excess**8, 1 + np.log(np.maximum(excess, 1)) / 4)
            with np.errstate(over="ignore"):
                return np.clip(distances / learned.facts["unit"], lifted, sys.float_info.max)

        return score
