"""Why a row stands out, in the table's own units. The neighbours' values are read back from their coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.encoding.plan import Plan
from farflung.io.cells import shorten

_MOST_COLUMNS = 3
_NAMED_NEIGHBORS = 3
_LEAST_SHARE = 0.25  # of the leading column's part in the distance


class Clause(NamedTuple):
    column: str
    text: str  # the row's value, and its neighbours'
    share: float  # of the squared distance


@dataclass(frozen=True)
class Reason:
    clauses: list[Clause]  # the largest share first
    nearest: list[str]  # the names of the nearest rows, unless they are private

    def lines(self) -> list[str]:
        lines = [f"{clause.column} {clause.text}" for clause in self.clauses]
        lines = lines or ["no column sets it apart from its neighbours"]
        return [*lines, f"nearest: {', '.join(self.nearest)}"] if self.nearest else lines

    def __str__(self) -> str:
        return " | ".join(self.lines())


class Explained(NamedTuple):
    """Rows of output, and the reasons that their `why` column spells out."""

    table: pl.DataFrame
    reasons: dict[int, Reason]  # by place in the table


def row_names(numbers: Array, ids: pl.Series | None, word: str = "row") -> list[str]:
    given = [None] * len(numbers) if ids is None else ids.to_list()
    return [f"{word} {number}" if id is None else shorten(id) for number, id in zip(numbers, given, strict=True)]


def _leading_columns(plan: Plan, row: Array, peers: Array) -> dict[int, float]:
    """The few compared columns with the largest shares of a row's squared distance to the middle of its peers."""
    ordered = np.sort(peers, axis=0)
    gaps = np.abs(ordered[len(peers) // 2] / 2 + ordered[(len(peers) - 1) // 2] / 2 - row)
    squares = (gaps / (gaps.max() or 1)) ** 2
    shares = (np.add.reduceat(squares, plan.starts) / (squares.sum() or 1)).tolist()
    places = sorted(range(len(shares)), key=shares.__getitem__, reverse=True)[:_MOST_COLUMNS]
    return {place: shares[place] for place in places if shares[place] > _LEAST_SHARE * shares[places[0]]}


def explain(
    plan: Plan,
    cells: pl.DataFrame,
    rows: Array,
    table: Array,
    peers: list[Array],
    names: Callable[[Array], list[str]] | None,
) -> list[Reason]:
    """A reason for each row, given as cells and as numbers, against its `peers` among the rows of `table`.

    Without `names` for the peers, nothing about them is told.
    """
    compared = plan.select(cells)
    named = iter(names(np.concatenate([some[:_NAMED_NEIGHBORS] for some in peers])) if names else [])
    reasons = []
    for number, (row, some) in enumerate(zip(rows, peers, strict=True)):
        others = table[some].astype(np.float64)
        clauses = []
        for place, share in _leading_columns(plan, row, others).items():
            column, axes = plan.used[place]
            weight = plan.weights.get(column.name, 1)
            mine, theirs = column.contrast(compared[place][number], row[axes] / weight, others[:, axes] / weight)
            clauses.append(Clause(column.name, f"{mine}; its neighbours {theirs}" if names else mine, share))
        reasons.append(Reason(clauses, [next(named) for _ in some[:_NAMED_NEIGHBORS]] if names else []))
    return reasons
