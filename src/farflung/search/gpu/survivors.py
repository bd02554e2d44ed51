"""The host's share: measuring the rows that the device proposes, with the same `distance` as every other search."""

import math
from typing import NamedTuple

from farflung._util.arrays import Array
from farflung._util.jit import inline, kernel
from farflung.search.gpu.bound import Bound, highest_distance, lowest_product
from farflung.search.kernels.rows import KernelRows, are_copies, distance
from farflung.search.neighborhoods import Neighborhoods, add_nearest
from farflung.search.queries import SearchSpec
from farflung.search.tolerances import TIE

SURE = -1.0


class Candidates(NamedTuple):
    """The rows that a filter holds, by its columns."""

    rows: KernelRows
    numbers: Array  # in the table
    positions: Array
    first: Array  # by position, as the next two are
    counts: Array
    radii: Array  # within which a row must have the query; or empty


class Proposals(NamedTuple):
    """Each query's highest products, highest first. Minus infinity stands for no row."""

    rows: KernelRows
    numbers: Array  # of the queries, in their table
    lengths: Array
    products: Array
    columns: Array

    def only(self, some: slice) -> Proposals:
        return Proposals(self.rows, *(values[some] for values in self[1:]))


@inline
def _checked_distance(bound: Bound, among: Candidates, proposals: Proposals, query: int, slot: int) -> float:
    """The distance to a proposed row, or NaN if its product has broken the bound."""
    row, length = among.numbers[proposals.columns[query, slot]], proposals.lengths[query]
    found = distance(bound.metric, proposals.rows, proposals.numbers[query], among.rows, row)
    product = proposals.products[query, slot]
    holds = product >= lowest_product(bound, length, found) and found <= highest_distance(bound, length, product)
    return found if holds else math.nan


@inline
def _sort(lists: Neighborhoods, first: Array, start: int, stop: int) -> None:
    """By distance and then row. Shell's method is as quick as insertion on a few edges, and copes with many."""
    distances, positions, copies = lists.distances, lists.positions, lists.copies
    step = 1
    while 27 * step < stop - start:
        step = 3 * step + 1
    while step:
        for edge in range(start + step, stop):
            found, position, count, slot = distances[edge], positions[edge], copies[edge], edge
            while slot - step >= start and distances[slot - step] >= found:
                before = slot - step
                if distances[before] == found and first[positions[before]] < first[position]:
                    break
                distances[slot], positions[slot], copies[slot] = distances[before], positions[before], copies[before]
                slot = before
            distances[slot], positions[slot], copies[slot] = found, position, count
        step //= 3


@kernel
def measure_survivors(
    bound: Bound, among: Candidates, proposals: Proposals, spec: SearchSpec, lists: Neighborhoods, doubts: Array
) -> bool:
    """Write each query's list, or leave it empty and put in `doubts` the distance within which it must look again.

    Return whether the bound held.
    """
    room, stretch = proposals.products.shape[1], 1 + TIE if spec.ties else 1.0
    for query in range(len(doubts)):
        start = stop = lists.offsets[query]
        length, held, farthest, limit, floor = proposals.lengths[query], 0, 0.0, math.inf, -math.inf
        unseen = -math.inf if room >= len(among.numbers) else proposals.products[query, room - 1]
        for slot in range(room):
            product = proposals.products[query, slot]
            if product == -math.inf or product < floor:
                unseen = product
                break
            found = _checked_distance(bound, among, proposals, query, slot)
            if math.isnan(found):
                return False
            column = proposals.columns[query, slot]
            position = among.positions[column]
            copies = among.counts[position]
            if spec.skip_copy and found == 0:
                copies -= are_copies(proposals.rows, proposals.numbers[query], among.rows, among.numbers[column])
            if copies == 0 or found > limit or (len(among.radii) and found > among.radii[position]):
                continue
            lists.distances[stop], lists.positions[stop], lists.copies[stop] = found, position, copies
            stop, held, farthest = stop + 1, held + copies, max(farthest, found)
            if held >= spec.k and limit == math.inf:
                limit = farthest * stretch
                floor = lowest_product(bound, length, limit)
        _sort(lists, among.first, start, stop)
        kth, stop = add_nearest(lists.distances, lists.copies, start, stop, spec.k, True, spec.ties)
        limit = kth * stretch if held >= spec.k else math.inf
        is_sure = unseen == -math.inf or unseen < lowest_product(bound, length, limit)
        is_sure |= limit == 0 and not (spec.ties or spec.by_row)
        doubts[query], lists.offsets[query + 1] = (SURE, stop) if is_sure else (limit, start)
    return True


@kernel
def bound_scores(bound: Bound, among: Candidates, proposals: Proposals, spec: SearchSpec, scores: Array) -> bool:
    """Upper bounds on the scores, from the products alone. Return whether the bound held for each last row used."""
    for query in range(len(scores)):
        scores[query], added, missing = math.inf, 0.0, spec.k
        for slot in range(proposals.products.shape[1]):
            product = proposals.products[query, slot]
            if product == -math.inf:
                break
            # Whichever row is the query's own, leaving out the nearest can only raise the score.
            copies = among.counts[among.positions[proposals.columns[query, slot]]] - (spec.skip_copy and slot == 0)
            highest = highest_distance(bound, proposals.lengths[query], product)
            added += highest * min(copies, missing) if copies else 0.0
            missing -= copies
            if missing <= 0:
                if math.isnan(_checked_distance(bound, among, proposals, query, slot)):
                    return False
                scores[query] = highest if spec.kth else added
                break
    return True
