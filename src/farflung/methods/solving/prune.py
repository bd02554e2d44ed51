"""Taking rows out of a robust set until none can go.

Checking each removal against every row would need every row's neighbours. Instead removals are checked against
*witnesses*: the set's own rows, a sample, and the rows that earlier removals left near or over the cut. The set is
then tried on all rows and mended, until a round changes nothing.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array, evenly_spaced, ranges
from farflung.methods.solving.grow import Growth, cover, marked
from farflung.methods.solving.subset import Subset
from farflung.search import KnnScore, Neighborhoods, group_by, inline, kernel
from farflung.search.tolerances import FLOAT64_ROUNDINGS

_WITNESSES_A_MEMBER = 8
_NEAR_THE_CUT = 0.95

# In each pass, the share of its room below the cut that one removal may cost a witness. Cheap removals come first.
_SHARES = np.array([0.25, 0.5, 1.0])


def make_minimal(subset: Subset, served: Array, growth: Growth) -> None:
    """Shrink a set that is robust for the rows at `served`, and keep it so."""
    served = served[~subset.is_exempt[served]]
    is_witness = np.zeros(len(subset.distinct), bool)
    is_witness[served[evenly_spaced(len(served), _WITNESSES_A_MEMBER * len(subset.members))]] = True
    unchecked = False
    while True:
        is_witness[subset.members] = ~subset.is_exempt[subset.members]
        removed, unsure = _prune(subset, np.flatnonzero(is_witness))
        unchecked |= removed
        if unsure:
            continue
        if not unchecked:
            return
        is_clear = is_witness | subset.whole.surely_below(subset.searcher, subset.knn, _NEAR_THE_CUT * subset.cut)
        others = served[~is_clear[served]]
        scores = subset.knn_scores(others, _NEAR_THE_CUT * subset.cut)
        close = np.flatnonzero(scores >= _NEAR_THE_CUT * subset.cut)
        close = close[np.argsort(-scores[close], kind="stable")[: _WITNESSES_A_MEMBER * len(subset.members)]]
        is_witness[others[close]] = True
        uncovered = others[scores >= subset.cut]
        if not len(uncovered):
            return
        cover(subset, marked(uncovered, len(is_witness)), growth, robust=True)
        unchecked = False


class _Watch(NamedTuple):
    """The witnesses' nearest members, with an edge for each copy, and the same edges grouped by copy."""

    offsets: Array
    copies: Array  # by edge: the copies are numbered member by member
    distances: Array
    starts: Array  # by copy, into the two below
    edges: Array
    witnesses: Array


def _prune(subset: Subset, witnesses: Array) -> tuple[bool, bool]:
    """Take out what the witnesses allow. Return whether any row went, and whether a witness ran out of neighbours."""
    searcher, whole, knn = subset.searcher, subset.whole, subset.knn
    if not len(witnesses):
        return False, False
    members = subset.members[searcher.distinct.first]
    known = knn.k + knn.k // 3 + 8
    lists = Neighborhoods.joined(
        searcher.nearest(whole.as_table(witnesses), known, ties=False, count_self=knn.count_self)
    )

    # A member's last copy goes first, so the one that a row leaves out as its own is the first.
    ends = searcher.distinct.counts.cumsum()
    repeats = np.minimum(lists.copies, known)
    copies = ranges(ends[lists.positions] - repeats, ends[lists.positions]).astype(np.uint32)
    offsets = np.append(0, repeats.cumsum())[lists.offsets]
    edges, starts = group_by(copies, int(ends[-1]), whole.threads)
    owners = np.repeat(np.arange(len(witnesses), dtype=np.uint32), np.diff(offsets))
    watch = _Watch(offsets, copies, np.repeat(lists.distances, repeats), starts, edges, owners[edges])

    # The thickest parts first: they cost their witnesses the least.
    order = np.argsort(searcher.knn_scores(searcher.all_positions(), knn), kind="stable")
    order = order[~subset.is_exempt[members[order]]]
    held = searcher.distinct.counts.copy()
    state = np.ones(ends[-1], bool), np.empty(len(witnesses)), np.empty(len(witnesses), np.int64)
    unsure = _remove(order, held, ends - held, subset.size - subset.fewest, watch, _SHARES, knn, subset.cut, *state)
    changed = held < searcher.distinct.counts
    if changed.any():
        subset.release(members[changed], held[changed])
    return bool(changed.any()), bool(changed.any() and unsure)


@inline
def _exact_score(watch: _Watch, witness: int, knn: KnnScore, is_held: Array, without: int) -> tuple[float, int]:
    """A witness's exact score without one of its edges, and the edge after its k-th."""
    score, before, edge = 0.0, 0.0, watch.offsets[witness]
    for _ in range(knn.k):
        while edge < watch.offsets[witness + 1] and (edge == without or not is_held[watch.copies[edge]]):
            edge += 1
        if edge == watch.offsets[witness + 1]:
            return np.inf, edge
        before, score = score, watch.distances[edge] + (0.0 if knn.kth else score)
        edge += 1
    return (before + score) / 2 if knn.median_of and knn.median_of % 2 == 0 else score / knn.divisor, edge


@kernel
def _remove(
    order: Array,
    held: Array,
    first_copy: Array,
    spare: int,
    watch: _Watch,
    shares: Array,
    knn: KnnScore,
    cut: float,
    is_held: Array,
    scores: Array,
    reserve: Array,
) -> bool:
    """`reserve` is each witness's edge that would step in if one of its k nearest went."""
    for witness in range(len(scores)):
        scores[witness], reserve[witness] = _exact_score(watch, witness, knn, is_held, -1)
    unsure = False
    for share in shares:
        for member in order:
            while held[member] and spare:
                copy, safe = first_copy[member] + held[member] - 1, True
                for slot in range(watch.starts[copy], watch.starts[copy + 1]):
                    witness, edge = watch.witnesses[slot], watch.edges[slot]
                    if edge >= reserve[witness]:
                        continue
                    if reserve[witness] == watch.offsets[witness + 1]:
                        unsure, safe = True, False
                        break
                    score = _score_without(watch, witness, edge, knn, is_held, scores, reserve)
                    if abs(score - cut) < FLOAT64_ROUNDINGS * cut:
                        score = _exact_score(watch, witness, knn, is_held, edge)[0]
                    if score >= cut - (1 - share) * (cut - scores[witness]):
                        safe = False
                        break
                if not safe:
                    break
                is_held[copy] = False
                held[member] -= 1
                spare -= 1
                for slot in range(watch.starts[copy], watch.starts[copy + 1]):
                    witness, edge = watch.witnesses[slot], watch.edges[slot]
                    if edge < reserve[witness]:
                        scores[witness] = _score_without(watch, witness, edge, knn, is_held, scores, reserve)
                        reserve[witness] += 1
                    while reserve[witness] < watch.offsets[witness + 1] and not is_held[watch.copies[reserve[witness]]]:
                        reserve[witness] += 1
    return unsure


@inline
def _score_without(
    watch: _Watch, witness: int, edge: int, knn: KnnScore, is_held: Array, scores: Array, reserve: Array
) -> float:
    if knn.median_of:
        return _exact_score(watch, witness, knn, is_held, edge)[0]
    stepping_in = watch.distances[reserve[witness]]
    return stepping_in if knn.kth else scores[witness] + (stepping_in - watch.distances[edge]) / knn.divisor
