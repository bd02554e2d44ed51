"""The exact top n of a partitioned table.

A row's score within any part of the table is an upper bound. Each partition sends its *fringe*, its locally most
outlying rows. The best of those get exact scores, which give a cut. Together the fringes hold most neighbours of
the rows near that cut, so few other rows stay above it, and those get exact scores in turn.
"""

from typing import NamedTuple

import numpy as np
from dask.delayed import delayed

from farflung.arrays import Array
from farflung.checks import require_two_rows
from farflung.cluster import partitions
from farflung.cluster.partitions import Part, Rows
from farflung.cluster.table import SpreadTable, radii_within, weights_from
from farflung.methods.cut import Cut, cut_at, nth_largest
from farflung.methods.method import TopOutliers
from farflung.search import Weight

_FRINGE_ROWS = 8000
_CONTENDERS_A_ROUND = 20_000


class SpreadLeaders(NamedTuple):
    weight: Weight
    cut: Cut
    top: TopOutliers
    ranked: Rows  # from the most outlying row down to the threshold
    scores: Array
    known: Rows  # the fringes and a sample


def spread_leaders(table: SpreadTable, sampled: int = 0) -> SpreadLeaders:
    method, parts = table.method, len(table.parts)
    count = max(32, -(-max(_FRINGE_ROWS, 4 * (method.n_outliers or 0)) // parts))
    weight = method.weight(int(method.n_neighbors))
    surveys = table.run(
        *(delayed(partitions.fringe)(part, weight, count, -(-sampled // parts)) for part in table.parts)
    )
    sizes, rest_below, fringes, samples = zip(*surveys, strict=True)
    np.cumsum(sizes, out=table.starts[1:])
    require_two_rows(len(table))
    weight, n = method.weight(method.neighbors_for(len(table))), method.outliers_for(len(table))
    pairs = zip(fringes + samples, [*table.starts[:-1]] * 2, strict=True)
    known = Rows.union([Rows(rows.numbers + start, rows.cells) for rows, start in pairs])
    local, shared = Part(known.cells, table.metric, 1), table.shared_rows(known.cells)

    # The rows that the driver knows are settled first, best bound first, and then the partitions are asked for more.
    waiting = known.cells[local.index.first]
    bounds = local.weights(waiting, weight, 0)
    open_parts, threshold, batch = np.flatnonzero(np.array(rest_below) >= 0), 0.0, 2 * n + 64
    scores, counts, cells = np.empty(0), np.empty(0, np.int64), waiting[:0]
    owners, numbers = np.empty(0, np.int64), np.empty(0, np.int64)
    while len(waiting):
        best = np.argsort(-bounds)[:batch]
        queries = table.shared(waiting[best])
        found, copies = table.run(
            table.near(queries, radii_within(local, waiting[best], weight.k + 1), weight.k + 1),
            table.tasks(partitions.copies, queries, max(n, weight.k + 1)),
        )
        owners = np.concatenate([owners, *(some + len(scores) for _, some, _ in copies)])
        numbers = np.concatenate([numbers, *(some for _, _, some in copies)])
        scores = np.append(scores, weights_from(found, len(best), weight))
        counts, cells = np.append(counts, sum(some for some, _, _ in copies)), np.vstack([cells, waiting[best]])
        threshold, batch = nth_largest(scores, counts, n), max(4 * batch, _CONTENDERS_A_ROUND)
        bounds[best] = -1
        waiting, bounds = waiting[bounds >= threshold], bounds[bounds >= threshold]

        open_parts = open_parts[np.array(rest_below)[open_parts] >= threshold]
        if len(open_parts):
            most = max(_CONTENDERS_A_ROUND, 2 * n) // len(open_parts) + 1
            arguments = shared, table.shared(numbers), weight, threshold, most
            answers = table.run(*table.tasks(partitions.contenders, *arguments, only=open_parts))
            open_parts = open_parts[[more for _, more in answers]]
            waiting = np.unique(np.vstack([waiting, *(rows.cells for rows, _ in answers)]) + 0.0, axis=0)
            bounds = local.weights(waiting, weight, 0)

    order = np.lexsort((numbers, -scores[owners]))
    order = order[scores[owners[order]] >= threshold]
    tied = int(counts[scores >= threshold].sum()) - n
    top = TopOutliers(numbers[order[:n]], scores[owners[order[:n]]], threshold, tied)
    ranked = Rows(numbers[order], cells[owners[order]])
    return SpreadLeaders(weight, cut_at(scores, counts, n, len(table)), top, ranked, scores[owners[order]], known)
