"""Adding rows to a subset until it is a solving set, and then a robust one.

Each round pools a sample of the rows that are not covered yet. Some of them join, which serves in few columns. Where
that helps little, as at the edge of the table and in many columns, the highest get their true neighbours instead.
"""

from typing import NamedTuple

import numpy as np

from farflung._util import progress
from farflung._util.arrays import Array
from farflung.methods.solving.pool import LARGEST_GROUP, SMALLEST_GROUP, Pool
from farflung.methods.solving.subset import Subset
from farflung.search import AtPositions

_MOST_DISTANCES = 1 << 24  # in a pool
_FEWEST_SCREENED = 2000
_BRISK_GROWTH = 0.1  # in a round, as a share of the set
_MENDING_GROWTH = 0.7
_MENDED_AT_ONCE = 64  # so few rows are not worth another round
_CONTENDERS_FOR_EACH_PICK = 4
_NO_POSITIONS = np.empty(0, np.int64)


class Growth(NamedTuple):
    batch_size: int
    greediness: float
    random: np.random.Generator
    aim: float = 1.0  # rows join until their neighbours score below this share of the cut


def spread_over(total: int, count: float, random: np.random.Generator) -> Array:
    """About `count` rising numbers below `total`, at even steps from a random start."""
    if count >= total:
        return np.arange(total)
    step = total / max(count, 1)
    return np.minimum(np.arange(random.random() * step, total, step).astype(np.int64), total - 1)


def marked(positions: Array, total: int) -> Array:
    is_marked = np.zeros(total, bool)
    is_marked[positions] = True
    return is_marked


class _Stream:
    """Deals out the rows that have to be covered, in even samples. Those that the set is known to cover drop out."""

    def __init__(self, subset: Subset, is_served: Array, random: np.random.Generator) -> None:
        self.subset, self.is_waiting, self.random = subset, is_served & ~subset.is_exempt, random
        self.left = self.total = int(np.count_nonzero(self.is_waiting))
        self.uncovered = float(self.left)  # a guess at how many of those left are
        self.worth_screening = max(_FEWEST_SCREENED, len(is_served) // 16)
        self.share = 0.0  # that was last dealt, of the rows left

    def take(self, wanted: float) -> Array:
        """Rows among which about `wanted` are uncovered."""
        self.share = wanted / self.uncovered if wanted < 0.7 * self.uncovered else 1
        if self.share * self.left > self.worth_screening:
            self._screen()
        if self.share == 1:
            taken = np.flatnonzero(self.is_waiting)
        else:
            taken = spread_over(len(self.is_waiting), self.share * len(self.is_waiting), self.random)
            taken = taken[self.is_waiting[taken]]
        self.is_waiting[taken] = False
        self.left -= len(taken)
        # A search for a score stops early for a covered row, but a pool would have to repeat it for the others.
        return self.subset.flagged(taken) if self.share * self.uncovered < len(taken) / 2 else taken

    def learn(self, uncovered: int) -> None:
        """So many of the rows last dealt were uncovered. What joins for them covers about half of the others."""
        self.uncovered = (uncovered + 1) * (1 / self.share - 1) / 2

    def _screen(self) -> None:
        self.subset.screen()
        self.is_waiting &= ~self.subset.is_clear
        before, self.left = self.left, int(np.count_nonzero(self.is_waiting))
        if self.left > 0.8 * before:
            self.worth_screening = self.total


def cover(subset: Subset, is_served: Array, growth: Growth, robust: bool) -> Array:
    """Add rows until each served row scores below the cut against the set, or, unless robust, is in it.

    Return the members that may still score higher.
    """
    stream, k = _Stream(subset, is_served, growth.random), subset.knn.k
    fewest_pooled = SMALLEST_GROUP if subset.whole.kernel_rows is None else LARGEST_GROUP
    left, postponed, rows_a_mend = _NO_POSITIONS, [_NO_POSITIONS], k / 2
    with progress.step("Choosing rows") as report:
        while stream.left or len(left):
            room = min(max(fewest_pooled, len(subset.members)), _MOST_DISTANCES / k)
            is_dealing = stream.left and len(left) < room * 3 / 4
            fresh = stream.take(room - len(left)) if is_dealing else _NO_POSITIONS
            if is_dealing and not stream.left:
                left, postponed = np.concatenate([left, *postponed]), [_NO_POSITIONS]
            pool = Pool(subset, np.concatenate([fresh, left]))
            if is_dealing:
                stream.learn(pool.uncovered_among_first(len(fresh)))
            before = len(subset.members)
            pool.join(growth.aim, growth.greediness, growth.random)
            size = len(subset.members)
            # While the set grows briskly, rows to come do better for its weak rows than a clump of their neighbours.
            is_brisk = stream.left and size - before > _BRISK_GROWTH * max(before, len(pool))
            if is_brisk or not (robust or stream.left):
                pool.mend(int(_BRISK_GROWTH * size / k))
                postponed.append(pool.without_members())
            if not is_brisk and len(pool):
                size = len(subset.members)
                count = max(growth.batch_size, int(_MENDING_GROWTH * size / rows_a_mend))
                count = min(len(pool), count if stream.left or len(pool) > count + _MENDED_AT_ONCE else len(pool))
                pool.mend(count)
                rows_a_mend = max(1, (len(subset.members) - size) / count)
            left = pool.uncovered
            report(stream.total - stream.left, stream.total + 1)
    return np.concatenate(postponed)


def _highest(scores: Array, count: int) -> Array:
    """The places of up to `count` high scores, spread over the tree and not in a clump."""
    each = min(_CONTENDERS_FOR_EACH_PICK, len(scores) // count)
    if each < 2:
        return np.argsort(-scores, kind="stable")[:count]
    contenders = np.sort(np.argpartition(scores, -each * count)[-each * count :]).reshape(count, each)
    return contenders[np.arange(count), scores[contenders].argmax(axis=1)]


def widen(subset: Subset, is_served: Array, factor: float, attempt: int, growth: Growth) -> bool:
    """Grow the set by about a factor where it leaves rows closest to the cut. False if it has nearly all rows already.

    Such rows join themselves, which helps in few columns. Some also bring their true neighbours, which in many
    columns are neighbours to a great many rows. They are sought in a sample, and among the rows covered last.
    A row that is not served may join, but brings no others, so it can still stand for a new row.
    """
    counts, knn, held = subset.distinct.counts, subset.knn, subset.held
    step = max(growth.batch_size, int(len(subset.members) * (factor - 1) / 2.5))
    latest = np.concatenate([_NO_POSITIONS, *subset.pooled])
    is_member = held[latest] > 0
    outside = latest[~is_member][-2 * step :]
    # Alarms that outlast the first attempts hang on a few rows at the edge, which only a larger sample finds.
    wanted = min(len(counts) // 16, 16 * step) * 4 ** max(0, attempt - 2)
    share = max(3 * step - len(outside), wanted) / max(1, len(counts) - len(subset.members))
    sample = spread_over(len(counts), share * len(counts), growth.random)
    sample = sample[held[sample] < counts[sample]]
    seen = np.flatnonzero(marked(np.concatenate([outside, sample, latest[is_member][-step // 2 :]]), len(counts)))
    is_outside = held[seen] < np.minimum(counts[seen], subset.fewest)
    if np.count_nonzero(is_outside) < step:
        return False
    scores = subset.knn_scores(seen, 0)
    asking = np.sort(seen[_highest(scores * is_served[seen], 1 + 3 * step // subset.fewest)])
    joining = seen[is_outside][_highest(scores[is_outside], step)]
    asking = asking[is_served[asking]]
    subset.pooled = [latest[~marked(np.append(asking, joining), len(counts))[latest]]]
    subset.hold(joining, held[joining] + 1)
    parts = subset.whole.nearest(AtPositions(asking), knn.k, ties=False, count_self=knn.count_self)
    neighbors = np.concatenate([_NO_POSITIONS, *(part.positions for part in parts)])
    subset.hold(np.flatnonzero(marked(neighbors, len(counts))), subset.fewest)
    return True
