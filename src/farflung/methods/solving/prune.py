"""Taking rows out of a robust set until none can go.

Checking each removal against every row would need every row's neighbours. Instead removals are checked against
*witnesses*: the set's own rows, a sample, and the rows that earlier removals left near or over the cut. The set is
then tried on all rows and mended, until a round changes nothing.
"""

import numpy as np

from farflung.arrays import Array, evenly_spaced
from farflung.methods.solving.grow import Growth, cover
from farflung.methods.solving.subset import Subset
from farflung.search import Neighborhoods, group_by, kernel

_WITNESSES_A_MEMBER = 8
_NEAR_THE_CUT = 0.95


def make_minimal(subset: Subset, served: Array, growth: Growth) -> None:
    """Shrink a set that is robust for the rows at `served`, and keep it so."""
    served = served[~subset.is_exempt[served]]
    is_witness = np.zeros(len(subset.table), bool)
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
        others = served[~is_witness[served]]
        weights = subset.weights(others, _NEAR_THE_CUT * subset.cut)
        close = np.flatnonzero(weights >= _NEAR_THE_CUT * subset.cut)
        close = close[np.argsort(-weights[close], kind="stable")[: _WITNESSES_A_MEMBER * len(subset.members)]]
        is_witness[others[close]] = True
        uncovered = others[weights >= subset.cut]
        if not len(uncovered):
            return
        cover(subset, uncovered, growth, robust=True)
        unchecked = False


def _prune(subset: Subset, witnesses: Array) -> tuple[bool, bool]:
    """Try each member once. Return whether any went, and whether a witness ran out of known neighbours."""
    index, table, weight = subset.index, subset.table, subset.weight
    if not len(witnesses):
        return False, False
    members = subset.members[index.first]
    known = subset.fewest + weight.k // 2 + 8
    parts = index.nearest(table.rows, known, ties=False, count_self=True, chosen=table.first[witnesses])
    lists = Neighborhoods.joined(parts)
    own = np.full(len(table), -1, np.int32)
    if not weight.count_self:
        own[members] = np.arange(len(members))
    edges, starts = group_by(lists.positions.view(np.uint32), len(members), table.threads)

    # Rows in the set's thinnest parts go first: what they cover, more central rows often cover as well.
    thinness = index.weights(np.arange(len(index)), weight)
    order = np.argsort(-thinness, kind="stable")
    held = index.counts.copy()
    unsure = _remove(
        order[~subset.is_exempt[members[order]]],
        held,
        subset.size - subset.fewest,
        lists,
        own[witnesses[lists.queries]],
        lists.spread(np.arange(len(witnesses), dtype=np.int32))[edges],
        edges,
        starts,
        (weight.k, weight.kth, subset.cut),
        np.empty(len(witnesses), np.int64),
    )
    changed = held < index.counts
    if changed.any():
        subset.hold(members[changed], held[changed])
    return bool(changed.any()), bool(changed.any() and unsure)


@kernel
def _remove(
    order: Array,
    held: Array,
    spare: int,
    lists: Neighborhoods,
    own: Array,
    watchers: Array,
    edges: Array,
    starts: Array,
    rule: tuple[int, bool, float],
    reach: Array,
) -> bool:
    """`watchers` and `edges`, from `starts[member]` on, give the witnesses that list a member, and where."""
    k, kth, cut = rule
    unsure = False
    for witness in range(len(reach)):
        reach[witness] = -1  # the end of its k nearest, once known
    for member in order:
        safe = True
        while safe and held[member] and spare:
            held[member] -= 1
            for slot in range(starts[member], starts[member + 1]):
                witness = watchers[slot]
                if 0 <= reach[witness] <= edges[slot]:
                    continue
                missing, added, last, edge = k, 0.0, 0.0, lists.offsets[witness]
                while missing > 0 and edge < lists.offsets[witness + 1]:
                    neighbor, last = lists.positions[edge], lists.distances[edge]
                    for _ in range(min(held[neighbor] - (neighbor == own[witness]), missing)):
                        added += last
                        missing -= 1
                    edge += 1
                reach[witness] = edge
                if missing > 0 or (last if kth else added) >= cut:
                    unsure |= missing > 0
                    safe = False
                    break
            held[member] += not safe
            spare -= safe
    return unsure
