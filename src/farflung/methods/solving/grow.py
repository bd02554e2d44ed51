"""Adding rows to a subset until it is a solving set, and then a robust one."""

from typing import NamedTuple

import numpy as np

from farflung._util import progress
from farflung._util.arrays import Array
from farflung.methods.solving.subset import LARGE_SET, Subset

_CONTENDERS_FOR_EACH_PICK = 4
_MOST_LAYERS = 1 << 14
_FEWEST_SCREENED = 1000
_LEAST_UNCOVERED_SHARE = 1e-6  # the next draw is divided by it


class Growth(NamedTuple):
    batch_size: int
    greediness: float
    random: np.random.Generator


class _Stream:
    """Deals out positions in layers, each an even sample of them all."""

    def __init__(self, positions: Array, random: np.random.Generator) -> None:
        self.positions, self.dealt = positions, 0
        self.layers = random.permutation(min(_MOST_LAYERS, -(-len(positions) // 16)))

    @property
    def is_empty(self) -> bool:
        return self.dealt >= len(self.layers)

    def take(self, count: float) -> Array:
        if self.is_empty or count <= 0:
            return self.positions[:0]
        wanted = max(int(count * len(self.layers) / len(self.positions)) + 1, self.dealt // 4)
        layers = np.sort(self.layers[self.dealt : self.dealt + wanted])
        self.dealt += len(layers)
        slots = (np.arange(0, len(self.positions), len(self.layers))[:, None] + layers).ravel()
        return self.positions[slots[: np.searchsorted(slots, len(self.positions))]]


class _Screen:
    """Spares most rows of a narrow table their search, for as long as the set only grows."""

    def __init__(self, subset: Subset) -> None:
        self.subset, self.is_covered = subset, np.zeros(len(subset.distinct), bool)
        self.worthwhile = max(_FEWEST_SCREENED, len(subset.distinct) // 32)

    def doubtful(self, positions: Array) -> Array:
        subset, is_member = self.subset, self.subset.held[positions] > 0
        if (count := np.count_nonzero(~self.is_covered[positions])) > self.worthwhile:
            self.is_covered |= subset.whole.surely_below(subset.searcher, subset.knn, subset.cut)
            self.worthwhile = 2 * int(count)
        return positions[is_member | ~self.is_covered[positions]]


def _batch(scores: Array, size: int, growth: Growth) -> Array:
    """Which uncovered rows join: high-scoring ones and random ones, both spread over the tree and not in a clump."""
    greedy = round(growth.greediness * size)
    chosen = np.zeros(len(scores), bool)
    if greedy:
        place = max(0, len(scores) - _CONTENDERS_FOR_EACH_PICK * greedy)
        highest = np.flatnonzero(scores >= np.partition(scores, place)[place])
        stretch = np.arange(len(highest)) * greedy // len(highest)
        chosen[highest[np.lexsort((-scores[highest], stretch))[np.searchsorted(stretch, np.arange(greedy))]]] = True
    if random := size - greedy:
        others = np.flatnonzero(~chosen)
        chosen[others[(np.arange(random) * len(others) + growth.random.integers(len(others))) // random]] = True
    return chosen


def cover(subset: Subset, positions: Array, growth: Growth, robust: bool) -> None:
    """Add rows until each of `positions` scores below the cut against the set, or, unless robust, is in it.

    A picked row joins the set. If it is already in, its nearest true neighbours that are not join instead.
    """
    counts, stream, screen = subset.distinct.counts, _Stream(positions, growth.random), _Screen(subset)
    uncovered, uncovered_share = positions[:0], 1.0
    with progress.step("Choosing rows") as report:
        while True:
            # Larger batches make a larger set.
            parts = 8 if len(subset.members) < LARGE_SET else 4
            least = max(growth.batch_size, len(subset.members) // 256)
            most = max(least, len(subset.members) // parts)
            fresh = stream.take((2 * parts * most - len(uncovered)) / uncovered_share)
            in_view = np.append(uncovered, screen.doubtful(fresh))
            scores = subset.knn_scores(in_view, subset.cut)
            above = (scores >= subset.cut) & ~subset.is_exempt[in_view]
            if len(fresh):
                newly = np.count_nonzero(above[len(uncovered) :])
                uncovered_share = max(newly / len(fresh), uncovered_share / 4, _LEAST_UNCOVERED_SHARE)
            order = np.argsort(in_view[above], kind="stable")
            uncovered, scores = in_view[above][order], scores[above][order]
            is_outside = subset.held[uncovered] < counts[uncovered]
            if stream.is_empty and not (len(uncovered) if robust else is_outside.any()):
                return
            if len(uncovered):
                size = min(most, max(least, len(uncovered) // parts), len(uncovered))
                picked = _batch(scores, size, growth)
                joining = uncovered[picked & is_outside]
                subset.hold(joining, np.clip(2 * subset.held[joining], 1, subset.fewest))
                subset.add_neighbors(uncovered[picked & ~is_outside])
            report(stream.dealt, len(stream.layers) + 1)


def widen(subset: Subset, served: Array, growth: Growth) -> bool:
    """Grow the set by about a half where it leaves rows closest to the cut. False if it has nearly all rows already.

    Such rows join themselves, which helps in few columns. Some also bring their true neighbours, which in many
    columns are neighbours to a great many rows.
    """
    step = max(growth.batch_size, len(subset.members) // 4)
    outside = served[subset.held[served] < np.minimum(subset.distinct.counts[served], subset.fewest)]
    if len(outside) < 2 * step:
        return False
    seen = _Stream(outside, growth.random).take(8 * step)
    seen = np.append(seen, _Stream(subset.members[~subset.is_exempt[subset.members]], growth.random).take(step))
    seen = np.unique(seen)
    scores = subset.knn_scores(seen, 0)
    is_outside = subset.held[seen] < subset.distinct.counts[seen]
    asking = seen[_batch(scores, min(len(seen), 1 + 3 * step // subset.fewest), growth._replace(greediness=1))]
    joining = seen[is_outside][_batch(scores[is_outside], min(step, is_outside.sum()), growth._replace(greediness=1))]
    subset.hold(joining, subset.held[joining] + 1)
    subset.add_neighbors(asking, subset.fewest)
    return True
