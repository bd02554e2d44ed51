"""Every row's neighbours in a table whose boxes prune little, looking at each pair of rows once.

1. A sample gives each row a radius that most likely holds its k nearest.
2. With the rows in order of falling radius, each meets those after it. A pair beyond the first row's radius is beyond
   the second's too, so one test serves both.
3. Each row gathers its pairs and measures the nearest. It is finished if its k-th distance is within its radius.

The sample only steers: a row whose radius was too short, or held too many rows, is left to the walk.
"""

import math
import threading
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, aligned, evenly_spaced, require_memory
from farflung._util.errors import TooLargeError
from farflung._util.threads import for_each_thread, in_chunks
from farflung.search.queries import SearchSpec
from farflung.search.tolerances import TRUSTED
from farflung.search.tree.answers import Answers, Bulk, IndexedTable
from farflung.search.tree.build import LEAF
from farflung.search.tree.candidates import candidate_space
from farflung.search.tree.join_kernels import Pairs, answer_panels, least_in_lanes, meet_later_rows, rows_in_reach
from farflung.search.tree.rounding import ERROR, Quantizer
from farflung.search.tree.tiles import TILE, Tiles, pack_tiles, probe_space

_FEWEST_COLUMNS = 12
_LEAST_SHARE_IN_REACH = 0.35  # below it, the walk's pruning is worth more
_MOST_SHARE_CROWDED = 0.3
_SHORT_RADII = 0.03  # the share of them that is planned for
_MOST_PANELS = 4096
_TWINS = 1 / 16  # of a radius; rows with k near-duplicates, which a sample misses, are quicker in the walk
_TIED = 1.001  # widens a radius, so that a row whose k-th distance ties with it is finished


class _Sampling(NamedTuple):
    stride: int
    rank: int  # the radius is the distance to the sample's nearest row of this rank

    @staticmethod
    def for_table(count: int, words: int, needed: int) -> _Sampling:
        """A thinner sample costs less to meet, but its radii vary more and so must hold more rows."""
        stride = max(min(round(math.sqrt(count * (words + 12)) / 70), 32), 8, needed // 6)
        share = 1 / stride
        chances = accumulate(math.comb(needed, j) * share**j * (1 - share) ** (needed - j) for j in range(needed + 1))
        return _Sampling(stride, max(2, next(j + 1 for j, chance in enumerate(chances) if chance > 1 - _SHORT_RADII)))

    @property
    def rows_within(self) -> int:
        return self.stride * self.rank


class _Join:
    def __init__(self, quantizer: Quantizer, table: IndexedTable, sampling: _Sampling, threads: int) -> None:
        self.quantizer, self.table, self.sampling, self.threads = quantizer, table, sampling, threads
        count, leaves = len(table.first), table.nodes[table.nodes["column"] == LEAF]
        filled = np.flatnonzero(leaves["stop"] > leaves["start"])
        centres = table.tiles.frames.centres[filled[evenly_spaced(len(filled), 31)], : table.rows.width]
        self.centre = np.sort(centres, axis=0)[len(centres) // 2]
        self.sample = self._packed(table.first[evenly_spaced(count, count // sampling.stride // TILE * TILE)], TILE)
        self.panel = TILE * max(min(count // (16 * TILE * threads), 8), 2, -(-count // (TILE * _MOST_PANELS)))
        self.edges = np.append(np.arange(0, count, self.panel), count)
        self.room = 10 * sampling.rows_within
        self.probe = for_each_thread(partial(probe_space, self.panel, table.rows.width))

    def _packed(self, first: Array, piece: int) -> Tiles:
        edges = np.append(np.arange(0, len(first), piece), len(first))
        return pack_tiles(self.quantizer, self.table.rows, first, edges, self.threads, self.centre)

    def radii(self, first: Array) -> Array:
        """In the filter's units, and below 0 for a row whose radius would hold too many."""
        least, probe, rank = aligned((len(first), TILE), np.float32), self.probe(), self.sampling.rank
        least_in_lanes(self.quantizer, self.table.rows, first, self.sample, probe, least)
        least.sort(axis=1)
        radii, errors = np.maximum(least[:, rank - 1], 0) * _TIED, 2 * probe.rounded[: len(first), ERROR]
        with np.errstate(over="ignore"):
            blurred = (np.sqrt(radii) + errors) ** 2 if self.quantizer.multiplied else radii + errors
        return np.where((blurred < least[:, min(8 * rank, TILE - 4)]) & (blurred < TRUSTED), radii, -1)

    def pays(self, kth: Callable[[Array], Array]) -> bool:
        """`kth` gives the k-th distances of some positions, in the filter's units."""
        positions = evenly_spaced(len(self.table.first), TILE)
        first = self.table.first[positions]
        radii, columns = self.radii(first), aligned((self.table.rows.width, TILE), np.float64)
        if np.mean(radii < 0) > _MOST_SHARE_CROWDED:
            return False
        if np.mean(kth(positions[::8]) < _TWINS * radii[::8]) > 1 - _MOST_SHARE_CROWDED:
            return False
        reached = rows_in_reach(self.quantizer, self.table, first, radii.astype(np.float64), columns)
        return reached > _LEAST_SHARE_IN_REACH * TILE * len(self.table.first)

    def _each_panel(self, job: Callable[[int], None], step: str) -> None:
        in_chunks(lambda panel, _: job(panel), len(self.edges) - 1, self.threads, 1, 1, step)

    def find_pairs(self) -> tuple[Array, Pairs]:
        """The positions in order of falling radius, and the pairs within it."""
        table, edges, panels = self.table, self.edges, len(self.edges) - 1
        radii = np.empty(len(table.first), np.float32)

        def estimate(panel: int) -> None:
            some = slice(edges[panel], edges[panel + 1])
            radii[some] = self.radii(table.first[some])

        self._each_panel(estimate, "Sampling")
        order = np.argsort(-radii).astype(np.int32)
        radii, first, capacity = radii[order], table.first[order], self.panel * self.room // 2
        tiles = self._packed(first, self.panel)
        # Only the part of this that is written to takes memory.
        pairs = Pairs.space(self.panel, radii, radii < 0, np.zeros((panels, panels + 1), np.int64), panels * capacity)
        own_pairs = for_each_thread(lambda: Pairs.space(*pairs[:4], capacity))
        lock, used = threading.Lock(), 0

        def meet(panel: int) -> None:
            nonlocal used
            own, left = own_pairs(), np.full(self.panel, self.room)
            count = meet_later_rows(self.quantizer, table.rows, first, tiles, panel, self.probe(), left, own)
            with lock:
                start, used = used, used + count
            pairs.offsets[panel] += start
            for everyones, found in zip(pairs[4:], own[4:], strict=True):
                everyones[start : start + count] = found[:count]

        self._each_panel(meet, "Comparing")
        return order, pairs


def join(
    quantizer: Quantizer, table: IndexedTable, spec: SearchSpec, threads: int, kth: Callable[[Array], Array]
) -> Bulk | None:
    """None where the walk will do better."""
    count, needed = len(table.first), spec.k + spec.skip_copy
    if table.rows.width < _FEWEST_COLUMNS or count < max(2048, 48 * needed):
        return None
    sampling = _Sampling.for_table(count, quantizer.words, needed)
    try:
        require_memory(count * (48 * sampling.rows_within + 4 * quantizer.words), "The pairs", "")
    except TooLargeError:
        return None
    if not (plan := _Join(quantizer, table, sampling, threads)).pays(kth):
        return None
    order, pairs = plan.find_pairs()
    found = for_each_thread(lambda: candidate_space(plan.panel, plan.room))

    def answer(start: int, stop: int, answers: Answers) -> Array:
        answer_panels(quantizer, table, spec, order, pairs, start, stop, found(), answers)
        return order[plan.edges[start] : plan.edges[stop]]

    return Bulk(plan.edges, 1, answer)
