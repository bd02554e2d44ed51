"""What a report of `predict` needs, gathered as the batches go by: the highest rows, and a sample of all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.io.frames import without_lists
from farflung.io.source import compact, in_sample, joined
from farflung.jobs.detect import SAMPLE_ROWS
from farflung.jobs.listing import Leaderboard
from farflung.jobs.predict import Results, Scored

_MOST_FLAGGED = 500


class Sampled(NamedTuple):
    numbers: Array
    scores: Array
    points: Array
    cells: pl.DataFrame

    def thinned(self, share: float) -> Sampled:
        kept = np.flatnonzero(in_sample(self.numbers, share))
        return Sampled(self.numbers[kept], self.scores[kept], self.points[kept], compact(self.cells[kept]))


class Review:
    """It lists the `top` rows if those were asked for, and otherwise the highest of the flagged ones."""

    def __init__(self, results: Results) -> None:
        own = replace(results, for_report=False)
        self._results = own if own.top else replace(own, top=_MOST_FLAGGED, only_outliers=True)
        self.board = Leaderboard(self._results)
        self._sampled, self._share = list[Sampled](), 1.0

    def add(self, scored: Scored) -> Scored:
        """It passes the batch on, and has looked into it only if the results are `for_report`."""
        if scored.batch is None:
            return scored
        cells, verdicts, numbers = scored.batch
        self.board.add(self._results.of(cells, verdicts, numbers))
        more = Sampled(numbers, verdicts.scores, verdicts.rows, cells).thinned(self._share)
        if len(more.numbers) or not self._sampled:
            self._sampled.append(more)
        while sum(len(some.numbers) for some in self._sampled) > SAMPLE_ROWS:
            self._share /= 2
            self._sampled = [self.sample().thinned(self._share)]
        return scored

    def sample(self) -> Sampled:
        numbers, scores, points, cells = zip(*self._sampled, strict=True)
        as_text = without_lists(joined(list(cells)))
        return Sampled(np.concatenate(numbers), np.concatenate(scores), np.concatenate(points), as_text)
