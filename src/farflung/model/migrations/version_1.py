"""From format version 1 to version 2."""

import sys
from typing import Any

import numpy as np

from farflung._util.arrays import Array
from farflung._util.errors import InputError
from farflung.methods import ensemble
from farflung.methods.base import Learned, Scorer
from farflung.search import FromTable, KnnScore, Searcher

ENSEMBLE = "ensemble-1"


def migrate(header: dict[str, Any], arrays: dict[str, Array]) -> None:
    if header["method"] == "ensemble":
        header["method"] = ENSEMBLE
    for column in header["plan"]["columns"] if header["plan"] else ():
        if column["kind"] == "number":  # it does not say, so thousands marks count as seen where they could have been
            column["has_thousands"] = abs(column["median"]) + 10 * column["spread"] >= 1000 or not column["compress"]


class Ensemble(ensemble.Ensemble):
    """Scores as version 1 did: with its own scaling, samples and way of joining the two scales.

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
        wide, sample = (
            self.searcher_of(points[learned.by_row[name].astype(bool)], searcher) for name in ("in_wide", "in_local")
        )
        local = ensemble.LocalScale(sample, min(10, len(sample.rows) // 2))
        share = max(round(learned.k * len(wide.rows) / 1024), min(learned.k, 5))
        knn = KnnScore(min(share, max(1, len(wide.rows) // 2)))
        floor = 0.01 * local.k * np.sort(wide.knn_scores(wide.all_positions(), knn)).mean() / knn.k + 1e-300

        def score(rows: Array, _: float) -> Array:
            points = self.rescaled(rows, learned.by_column)
            distances, (own, theirs) = wide.knn_scores(FromTable(points), knn), local.weights(points)
            with np.errstate(over="ignore"):
                excess = np.minimum(own / (theirs + floor), 1e30) / learned.facts["high_ratio"]
                lifted = np.where(excess < 1, excess**8, 1 + np.log(np.maximum(excess, 1)) / 4)
                return np.clip(distances / learned.facts["unit"], lifted, sys.float_info.max)

        return score
