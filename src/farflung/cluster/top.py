"""The exact top n of a partitioned table.

A row's score within any part of the table is an upper bound. Each partition sends its *fringe*, its locally most
outlying rows. The best of those get exact scores, which give a cut. Together the fringes hold most neighbours of
the rows near that cut, so few other rows stay above it, and those get exact scores in turn.
"""

from typing import Any, NamedTuple

import numpy as np

from farflung._util.arrays import Array, evenly_spaced
from farflung._util.checks import require_two_rows
from farflung.cluster import partitions
from farflung.cluster.partitions import Copies, NumberedRows, Part
from farflung.cluster.table import PartitionedTable, merged, radii_within, scores_from
from farflung.methods.base import TopOutliers
from farflung.methods.cut import Cut, cut_at, nth_largest
from farflung.search import KnnScore

_FRINGE_ROWS = 8000
_CONTENDERS_A_ROUND = 20_000


class PartitionedTop(NamedTuple):
    knn: KnnScore
    cut: Cut
    top: TopOutliers
    ranked: NumberedRows  # from the most outlying row down to the threshold
    scores: Array
    known: NumberedRows  # the fringes and a sample
    even: Array  # rows of that sample, from each partition in proportion to its size


def partitioned_top(table: PartitionedTable, sampled: int = 0) -> PartitionedTop:
    method, parts = table.method, len(table.parts)
    count = max(32, -(-max(_FRINGE_ROWS, 4 * (method.n_outliers or 0)) // parts))
    knn = method.knn_score(int(method.n_neighbors))
    surveys = table.run(*(apply(partitions.fringe, knn, count, -(-sampled // parts)) for apply in table.parts))
    sizes, rest_below, fringes, samples = zip(*surveys, strict=True)
    np.cumsum(sizes, out=table.starts[1:])
    require_two_rows(len(table))
    knn, n = method.knn_score(method.neighbors_for(len(table))), method.outliers_for(len(table))
    sent = zip(fringes + samples, [*table.starts[:-1]] * 2, strict=True)
    known = NumberedRows.union([NumberedRows(rows.numbers + start, rows.points) for rows, start in sent])
    local, shared = Part(known.points, table.metric, threads=1), table.shared_rows(known.points)

    # The rows that the driver knows are settled first, best bound first, and then the partitions are asked for more.
    waiting = known.points[local.searcher.distinct.first]
    bounds = local.knn_scores(waiting, knn, 0)
    open_parts, threshold, batch = np.flatnonzero(np.array(rest_below) >= 0), 0.0, 2 * n + 64
    scores, counts, points = np.empty(0), np.empty(0, np.int64), waiting[:0]
    owners, numbers = np.empty(0, np.int64), np.empty(0, np.int64)
    while len(waiting):
        best = np.argsort(-bounds)[:batch]
        queries, radii = table.shared(waiting[best]), table.shared(radii_within(local, waiting[best], knn.k + 1))
        pairs: list[Any] = table.tasks(partitions.near_and_copies, queries, radii, knn.k + 1, max(n, knn.k + 1))
        found, some_copies = table.run(merged([pair[0] for pair in pairs], knn.k + 1), [pair[1] for pair in pairs])
        copies = Copies(*map(np.concatenate, zip(*some_copies, strict=True)))
        owners, numbers = np.append(owners, copies.queries + len(scores)), np.append(numbers, copies.numbers)
        scores, points = np.append(scores, scores_from(found, len(best), knn)), np.vstack([points, waiting[best]])
        counts = np.append(counts, np.bincount(copies.counted, copies.counts, len(best)).astype(np.int64))
        threshold, batch = nth_largest(scores, counts, n), max(4 * batch, _CONTENDERS_A_ROUND)
        bounds[best] = -1
        waiting, bounds = waiting[bounds >= threshold], bounds[bounds >= threshold]

        open_parts = open_parts[np.array(rest_below)[open_parts] >= threshold]
        if len(open_parts):
            most = max(_CONTENDERS_A_ROUND, 2 * n) // len(open_parts) + 1
            arguments = shared, table.shared(numbers), knn, threshold, most
            answers = table.run(*table.tasks(partitions.contenders, *arguments, only=open_parts))
            open_parts = open_parts[[more for _, more in answers]]
            waiting = np.unique(np.vstack([waiting, *(rows.points for rows, _ in answers)]) + 0.0, axis=0)
            bounds = local.knn_scores(waiting, knn, 0)

    order = np.lexsort((numbers, -scores[owners]))
    order = order[scores[owners[order]] >= threshold]
    tied = int(counts[scores >= threshold].sum()) - n
    top = TopOutliers(numbers[order[:n]], scores[owners[order[:n]]], threshold, tied)
    ranked = NumberedRows(numbers[order], points[owners[order]])
    even = [
        some.points[evenly_spaced(len(some.points), -(-len(some.points) * size // max(*sizes, 1)))]
        for some, size in zip(samples, sizes, strict=True)
        if len(some.points)
    ]
    cut = cut_at(scores, counts, n, len(table))
    return PartitionedTop(knn, cut, top, ranked, scores[owners[order]], known, np.vstack([points[:0], *even]))
