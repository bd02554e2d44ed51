"""One search, in rounds. The first has a little more room than k, and settles nearly every query of usual data.

A query that is left in doubt knows a distance within which its neighbours lie, so a survey counts the rows that may.
Queries that share many such rows, as near-copies do, are a *crowd*. It gets a search of those rows alone, in float64
and around its own centre. Any other query gets as much room as it needs, which at worst is room for every row.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from farflung._util import progress
from farflung._util.arrays import Array, evenly_spaced
from farflung._util.errors import InputError
from farflung._util.threads import in_chunks
from farflung.search.distinct import DistinctRows
from farflung.search.gpu.bound import DOUBLE
from farflung.search.gpu.device import download
from farflung.search.gpu.points import Frame, Points
from farflung.search.gpu.scan import Asking, Scan
from farflung.search.gpu.survivors import SURE, Candidates, Proposals, bound_scores, measure_survivors
from farflung.search.neighborhoods import Neighborhoods, require_room_for_edges
from farflung.search.queries import EVERY_ROW, WITHIN_RADIUS, Constraint, SearchSpec

# For fewer pairs or queries, measuring is quicker than making new points.
_CROWD_PAIRS, _CROWD_QUERIES = 1 << 17, 8
_DEEPEST = 3
_PROBES = 16
_CELLS_A_CALL = 1 << 23  # to measure, in one thread


@dataclass
class Rounds:
    distinct: DistinctRows
    spec: SearchSpec
    constraint: Constraint | None = None

    def settle(self, scan: Scan, asking: Asking, deliver: Callable[[Neighborhoods], None], depth: int = 0) -> None:
        """Call `deliver`, from any thread, with parts that hold every query's list once."""
        room, asked = 2 * (32 if self.spec.k == EVERY_ROW else self.spec.k) + 8, len(asking)
        doubts = self._attempt(scan, asking, room, deliver)[0]
        asking, doubts = asking.only(doubts != SURE), doubts[doubts != SURE]
        if not len(asking):
            return
        needs, firsts = scan.survey(asking, doubts)
        is_left = np.ones(len(asking), bool)
        for members, columns in _crowds(scan, asking, doubts, needs * (needs > 2 * room), firsts, depth):
            if depth == 0 or len(columns) < len(scan.points) / 2 or len(members) < asked / 2:
                crowd = replace(asking.only(members), columns=None)
                self.settle(self._closer(scan, crowd, columns), crowd, deliver, depth + 1)
                is_left[members] = False
        while is_left.any():
            room *= 4
            ready = np.flatnonzero(is_left & (needs < room))
            probes = evenly_spaced(len(ready), _PROBES if self.spec.ties or self.spec.k == EVERY_ROW else 0)
            for some in filter(len, (ready[probes], np.delete(ready, probes))):
                doubts, edges = self._attempt(scan, asking.only(some), room, deliver)
                is_left[some] = doubts != SURE
                if len(some) == len(probes):  # learn how large the ties are before storing them all
                    require_room_for_edges(len(ready) - len(some), edges / len(some), tied=True)

    def _closer(self, scan: Scan, crowd: Asking, columns: Array) -> Scan:
        points, free = scan.points, scan.free // 2
        rows, old = points.rows.only(columns), points.frame
        frame = Frame(old.device, DOUBLE, old.bound.metric, old.threads, crowd.rows.sample(), rows.sample())
        return Scan(Points(frame, rows, points.positions[columns], free), free, self.constraint)

    def _candidates(self, points: Points) -> Candidates:
        by_radius = self.constraint is not None and self.constraint.kind == WITHIN_RADIUS
        radii = self.constraint.keys if self.constraint is not None and by_radius else np.empty(0)
        rows, distinct = points.rows, self.distinct
        return Candidates(rows.for_kernels, rows.numbers, points.positions, distinct.first, distinct.counts, radii)

    def _attempt(
        self, scan: Scan, asking: Asking, room: int, deliver: Callable[[Neighborhoods], None]
    ) -> tuple[Array, int]:
        """Deliver the lists that `room` settles. Return the doubts, and how many edges those lists had."""
        points, among, doubts, edges = scan.points, self._candidates(scan.points), np.empty(len(asking)), []

        def measure(some: slice, proposals: Proposals) -> None:
            offsets, size = np.zeros(len(proposals.numbers) + 1, np.int64), proposals.products.size
            lists = Neighborhoods(asking.numbers[some], offsets, *(np.empty(size, kind) for kind in "idi"))
            _require(measure_survivors(points.bound, among, proposals, self.spec, lists, doubts[some]), points)
            if (is_sure := doubts[some] == SURE).any():
                filled = (values[: offsets[-1]].copy() for values in lists[2:])
                deliver(Neighborhoods(lists.queries[is_sure], np.append(0, offsets[1:][is_sure]), *filled))
                edges.append(int(offsets[-1]))

        batches = scan.batches(len(asking), min(room, len(points)))
        _propose(scan, asking, room, [(some, range(len(points))) for some in batches], measure)
        return doubts, sum(edges)

    def glance(self, scan: Scan, asking: Asking, columns_for: Callable[[Asking], range], most: int) -> Array:
        """Upper bounds on the scores, from a look at some columns for each batch of at most `most` queries."""
        points, among, room = scan.points, self._candidates(scan.points), self.spec.k + 1
        scores = np.empty(len(asking))

        def bound(some: slice, proposals: Proposals) -> None:
            _require(bound_scores(points.bound, among, proposals, self.spec, scores[some]), points)

        batches = scan.batches(len(asking), min(room, len(points)), most)
        _propose(scan, asking, room, [(some, columns_for(asking.only(some))) for some in batches], bound)
        return scores


def _propose(
    scan: Scan, asking: Asking, room: int, batches: list[tuple[slice, range]], use: Callable[[slice, Proposals], None]
) -> None:
    """The host uses each batch's proposals, on all threads, while the device works on the next batch."""
    frame, report = scan.points.frame, progress.listener.get() if len(batches) > 1 else None
    queued = (scan.nearest(asking.only(some), room, columns) for some, columns in batches)
    pending, grain = next(queued, ()), 1 + _CELLS_A_CALL // (room * (frame.width + 64))
    for some, _ in batches:
        proposals = Proposals(asking.rows.for_kernels, asking.rows.numbers[some], *map(download, pending))
        pending = next(queued, ())

        def job(start: int, stop: int, first: int = some.start, proposals: Proposals = proposals) -> None:
            use(slice(first + start, first + stop), proposals.only(slice(start, stop)))

        in_chunks(job, len(proposals.numbers), frame.threads, grain)
        if report:
            report("Searching", min(some.stop, len(asking)), len(asking))


def _crowds(
    scan: Scan, asking: Asking, doubts: Array, needs: Array, firsts: Array, depth: int
) -> Iterator[tuple[Array, Array]]:
    """Each crowd's queries and columns. Queries that share their first column tend to share most others."""
    labels = np.unique(firsts, return_inverse=True)[1]
    is_crowd = (np.bincount(labels, needs) >= _CROWD_PAIRS) & (np.bincount(labels, needs > 0) >= _CROWD_QUERIES)
    members = np.flatnonzero(is_crowd[labels] & (needs > 0))
    if len(members) and depth < _DEEPEST:
        members = members[np.argsort(labels[members], kind="stable")]
        _, starts, crowds = np.unique(labels[members], return_index=True, return_inverse=True)
        columns = scan.around(asking.only(members), doubts[members], crowds)
        yield from zip(np.split(members, starts[1:]), columns, strict=True)


def _require(bound_held: bool, points: Points) -> None:
    if not bound_held:
        raise InputError(
            f"a matrix product on {points.frame.device.place} was further off than rounding allows, so neighbours "
            "could be missed. Either the table changed during the search, or the device does not add in float32. "
            "Leave out `device`."
        )
