"""Why a row stands out, in the table's own units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.encoding.features import feature_values
from farflung.encoding.learned.blame import MOST_CULPRITS, Culprit, blame
from farflung.encoding.learned.layout import LEVEL
from farflung.encoding.plan import Plan
from farflung.io.cells import Spelling, shorten
from farflung.model.expectations import Wording

_MOST_COLUMNS = 3
_NAMED_NEIGHBORS = 3
_LEAST_GAP = 0.9  # in spreads, for a second column to be worth naming
_LEAST_SHARE = 0.25  # of the leading column's part in the distance


class Clause(NamedTuple):
    column: str
    found: str  # the row's cell
    expected: str  # in words; empty if that is private
    share: float  # of the blame
    repair: float | None = None  # in a learned space, the expected number, level's place or time
    against: str | None = None  # the column that it contradicts

    def __str__(self) -> str:
        return f"{self.column} {self.found}" + (f"; {self.expected}" if self.expected else "")


@dataclass(frozen=True)
class Reason:
    clauses: list[Clause]  # the largest share first
    nearest: list[str]  # the names of the nearest rows, unless they are private

    def lines(self) -> list[str]:
        lines = list(map(str, self.clauses))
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


def _shares(edges: Array, row: Array, peers: Array) -> Array:
    """The parts that the coordinates between some edges have in a row's squared distance to the middle of its peers."""
    ordered = np.sort(peers, axis=0)
    gaps = np.abs(ordered[len(peers) // 2] / 2 + ordered[(len(peers) - 1) // 2] / 2 - row)
    sums = np.append(0, ((gaps / (gaps.max() or 1)) ** 2).cumsum())
    return np.diff(sums[edges]) / (sums[-1] or 1)


def _leading(shares: Array) -> list[int]:
    places = np.argsort(-shares, kind="stable")[:_MOST_COLUMNS].tolist()
    return [place for place in places if shares[place] > _LEAST_SHARE * shares[places[0]]]


def _contrasts(plan: Plan, cells: list[pl.Series], number: int, row: Array, peers: Array) -> list[Clause]:
    """Under a fixed scale, the neighbours' values are read back from their coordinates."""
    clauses, shares = [], _shares(plan.edges, row, peers)
    for place in _leading(shares):
        column, axes = plan.compared[place], slice(*plan.edges[place : place + 2])
        weight = plan.weights.get(column.name, 1)
        mine, theirs = column.contrast(cells[place][number], row[axes] / weight, peers[:, axes] / weight)
        clauses.append(Clause(column.name, mine, f"its neighbours {theirs}", float(shares[place])))
    return clauses


def _faults(wording: Wording, culprits: list[Culprit], number: int, row: Array, peers: Array) -> list[Clause]:
    """The cells that are odd by themselves. Where those are mild, also the cells unlike its neighbours'."""
    features = wording.layout.features
    shares = _shares(np.append(features["axis"], wording.plan.edges[-1]), row, peers)
    blamed = [culprit.feature for culprit in culprits]
    shares[blamed] = 0
    explained, relief = 1 - shares.sum(), sum(culprit.relief for culprit in culprits)
    clauses = [
        Clause(
            wording.name(culprit.feature),
            *wording.fault(number, culprit),
            share=float(explained * culprit.relief / relief),
            repair=culprit.expected,
            against=wording.name(culprit.inputs[0]) if culprit.inputs else None,
        )
        for culprit in culprits
    ]
    if not any(culprit.is_decisive for culprit in culprits):
        shares[np.isnan(wording.values[number])] = 0
        for feature in _leading(shares)[: MOST_CULPRITS - len(clauses)]:
            own, usual = wording.own(number, feature), wording.among(feature, peers, number)
            is_slight = bool(clauses) and wording.gap(feature, row, peers) < _LEAST_GAP
            if not is_slight and not math.isnan(usual) and (theirs := wording.roughly(feature, usual)) != own:
                expected = f"{'mostly' if wording.kinds[feature] == LEVEL else 'about'} {theirs} in rows like it"
                clauses.append(Clause(wording.name(feature), own, expected, float(shares[feature]), usual))
    return clauses


def explain(
    plan: Plan,
    cells: pl.DataFrame,
    rows: Array,
    table: Array,
    peers: list[Array],
    names: Callable[[Array], list[str]] | None,
    spelling: Spelling | None = None,
) -> list[Reason]:
    """A reason for each row, given as cells and as numbers. Its `peers` are among the rows of `table`.

    Without `names` for the peers, nothing of the training table is told.
    """
    compared = plan.select(cells)
    if plan.space is not None:
        read = [
            column.read(own, spelling or Spelling()).values for column, own in zip(plan.compared, compared, strict=True)
        ]
        values = feature_values(plan.compared, read)
        is_excused = None if plan.pardons is None else plan.pardons.excused(values)
        wording, culprits = Wording(plan, compared, values), blame(plan.space, values, is_excused)
    named = iter(names(np.concatenate([some[:_NAMED_NEIGHBORS] for some in peers])) if names else [])
    reasons = []
    for number, (row, some) in enumerate(zip(rows, peers, strict=True)):
        others = table[some].astype(np.float64)
        if plan.space is None:
            clauses = _contrasts(plan, compared, number, row, others)
        else:
            clauses = _faults(wording, culprits[number], number, row, others)
        if names:
            reasons.append(Reason(clauses, [next(named) for _ in some[:_NAMED_NEIGHBORS]]))
        else:
            reasons.append(Reason([clause._replace(expected="", repair=None) for clause in clauses], []))
    return reasons
