"""Reasons for rows that have too many columns to spell out: sparse ones, and rows of given distances."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from farflung._util.arrays import Array
from farflung._util.sparse import SparseRows
from farflung.encoding.plan import Plan
from farflung.io.cells import generated_name
from farflung.io.frames import as_frame
from farflung.model.reasons import Reason, explain


def explain_sparse(
    rows: SparseRows, table: SparseRows, peers: list[Array], names: Callable[[Array], list[str]] | None
) -> list[Reason]:
    """Each row is compared with its peers in the few columns that any of them uses."""
    reasons = []
    for number, some in enumerate(peers):
        row, others = rows[number : number + 1], table[some]
        used = np.union1d(np.append(row.columns, 0), others.columns)
        own, plan = row.dense(used), Plan.as_they_are(list(map(generated_name, used.tolist())))
        (reason,) = explain(plan, as_frame(own), own, others.dense(used), [np.arange(len(some))], names and _unnamed)
        reasons.append(replace(reason, nearest=names(some[: len(reason.nearest)])) if names else reason)
    return reasons


def _unnamed(places: Array) -> list[str]:
    return [""] * len(places)
