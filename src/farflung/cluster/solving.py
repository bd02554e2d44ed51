"""A solving set of a partitioned table.

The driver builds the set as one machine does, on the rows that it has been sent. The partitions then send rows
that the set does not cover, and the set grows for those. Once they could send them all, every row is covered.
"""

import numpy as np

from farflung._util.checks import warn
from farflung._util.errors import InputError
from farflung.cluster import partitions
from farflung.cluster.partitions import NumberedRows, Part
from farflung.cluster.table import PartitionedTable, radii_within
from farflung.cluster.top import partitioned_top
from farflung.encoding.profile import Profile
from farflung.methods.solving import SolvingSet, learned_set
from farflung.methods.solving.solve import solve
from farflung.methods.top import TopPositions
from farflung.model.model import Model
from farflung.search import build_index, thread_count

_SAMPLE_ROWS = 30_000
_ROWS_A_ROUND = 60_000


def fit_partitioned(table: PartitionedTable) -> Model:
    method = table.method
    if not isinstance(method, SolvingSet):
        raise InputError(f"{method.name} keeps every row, so it cannot fit on a cluster; fit a solving set")
    top = partitioned_top(table, _SAMPLE_ROWS)
    knn, cut, growth = top.knn, top.cut, method.growth(top.knn.k)
    outliers = top.ranked.only(top.scores >= cut.lowest_flagged)
    budget = method.alarm_budget(len(outliers.numbers) / len(table))
    known, members = NumberedRows.union([top.known, outliers]), outliers

    def grown(kind: str, budget: float = np.inf) -> tuple[NumberedRows, float]:
        searcher = build_index(known.points, table.metric, thread_count(method.n_jobs)).in_fixed_order()
        flagged = np.unique(searcher.distinct.position[np.isin(known.numbers, outliers.numbers)])
        start = searcher.distinct.position[np.isin(known.numbers, members.numbers)]
        stands_for = len(known.numbers) / len(table)
        solution = solve(
            searcher,
            knn,
            TopPositions(flagged, np.full(len(flagged), np.inf), cut),
            kind,
            growth,
            budget / stands_for,
            start,
        )
        return known.only(solution.support), solution.extra_alarm_rate * stands_for

    is_complete, missed = len(known.numbers) == len(table), 0
    while not is_complete:
        members, _ = grown(method.kind)
        most = max(_ROWS_A_ROUND, 4 * len(members.numbers)) // len(table.parts) + 1
        arguments = table.shared_rows(members.points), table.shared(members.numbers), knn, cut.lowest_flagged, most
        answers = table.run(*table.tasks(partitions.uncovered, *arguments))
        known = NumberedRows.union([known, *(rows for rows, _ in answers)])
        is_complete, missed = all(count <= most for _, count in answers), sum(count for _, count in answers)
    members, rate = grown(method.kind, budget)
    if len(members.numbers) == len(known.numbers):  # it kept all that it was sent, so none was left to try it on
        rate = missed / len(table)
        if rate > budget:
            warn(f"this table hardly compresses: the set's extra alarms, up to {rate:.2%}, may pass the budget")

    if method.kind == "robust":
        scores = Part(members.points, table.metric, threads=1).knn_scores(members.points, knn, cut.lowest_flagged)
        weak = members.points[(scores >= cut.lowest_flagged) & ~np.isin(members.numbers, outliers.numbers)]
        if len(weak):  # their true neighbours are still in the partitions
            radii = radii_within(Part(known.points, table.metric, threads=1), weak, knn.k + 1)
            (found,) = table.run(table.near(table.shared(weak), radii, knn.k + 1, with_points=True))
            known = NumberedRows.union([members, NumberedRows(found.numbers, found.points)])
            members, _ = grown("robust")
    learned = learned_set(knn, cut, outliers.numbers, top.scores[: len(outliers.numbers)], members.numbers, rate)
    profile = Profile.of_numbers(top.even)
    return Model(method, table.metric, members.points, learned, len(table), table.columns, fitted_profile=profile)
