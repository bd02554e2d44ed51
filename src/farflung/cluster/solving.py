"""A solving set of a partitioned table.

The driver builds the set as one machine does, on the rows that it has been sent. The partitions then send rows
that the set does not cover, and the set grows for those. Once they could send them all, every row is covered.
"""

import numpy as np

from farflung._util.checks import warn
from farflung._util.errors import InputError
from farflung.cluster import partitions
from farflung.cluster.partitions import Part, Rows
from farflung.cluster.table import SpreadTable, radii_within
from farflung.cluster.top import spread_leaders
from farflung.methods.base import Learned
from farflung.methods.solving import SolvingSet
from farflung.methods.solving.solve import solve
from farflung.methods.top import Leaders
from farflung.model.model import Model
from farflung.search import build_index, thread_count

_SAMPLE_ROWS = 30_000
_ROWS_A_ROUND = 60_000


def fit_spread(table: SpreadTable) -> Model:
    method = table.method
    if not isinstance(method, SolvingSet):
        raise InputError(f"{method.name} keeps every row, so it cannot fit on a cluster; fit a solving set")
    leaders = spread_leaders(table, _SAMPLE_ROWS)
    weight, cut, growth = leaders.weight, leaders.cut, method.growth(leaders.weight.k)
    outliers = leaders.ranked.only(leaders.scores >= cut.lowest_flagged)
    budget = method.alarm_budget(len(outliers.numbers) / len(table))
    known, members = Rows.union([leaders.known, outliers]), outliers

    def grown(kind: str, budget: float = np.inf) -> tuple[Rows, float]:
        index = build_index(known.cells, table.metric, thread_count(method.n_jobs))
        flagged = np.unique(index.position[np.isin(known.numbers, outliers.numbers)])
        start = index.position[np.isin(known.numbers, members.numbers)]
        stands_for = len(known.numbers) / len(table)
        solution = solve(
            index,
            weight,
            Leaders(flagged, np.full(len(flagged), np.inf), cut),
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
        arguments = table.shared_rows(members.cells), table.shared(members.numbers), weight, cut.lowest_flagged, most
        answers = table.run(*table.tasks(partitions.uncovered, *arguments))
        known = Rows.union([known, *(rows for rows, _ in answers)])
        is_complete, missed = all(count <= most for _, count in answers), sum(count for _, count in answers)
    members, rate = grown(method.kind, budget)
    if len(members.numbers) == len(known.numbers):  # it kept all that it was sent, so none was left to try it on
        rate = missed / len(table)
        if rate > budget:
            warn(f"this table hardly compresses: the set's extra alarms, up to {rate:.2%}, may pass the budget")

    if method.kind == "robust":
        scores = Part(members.cells, table.metric, 1).weights(members.cells, weight, cut.lowest_flagged)
        weak = members.cells[(scores >= cut.lowest_flagged) & ~np.isin(members.numbers, outliers.numbers)]
        if len(weak):  # their true neighbours are still in the partitions
            radii = radii_within(Part(known.cells, table.metric, 1), weak, weight.k + 1)
            (found,) = table.run(table.near(table.shared(weak), radii, weight.k + 1, with_cells=True))
            known = Rows.union([members, Rows(found.numbers, found.cells)])
            members, _ = grown("robust")
    learned = Learned(weight.k, cut, outliers.numbers, support=members.numbers, facts={"extra_alarm_rate": rate})
    return Model(method, table.metric, members.cells, learned, len(table), table.columns)
