"""Why a row stands out, in the table's own units."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.encoding.features import feature_values
from farflung.encoding.learned.blame import MOST_CULPRITS, Culprit, blame
from farflung.encoding.learned.layout import LEVEL
from farflung.encoding.plan import Plan
from farflung.io.cells import Spelling, shorten
from farflung.model.expectations import Peers, Wording
from farflung.model.whole_reasons import far_wholes

SHOWN_TEXT = 60  # characters
_MOST_COLUMNS = 3
NAMED_NEIGHBORS = 3
_CELLS_AT_ONCE = 1 << 20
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


def row_names(numbers: Array, ids: pl.Series | None, word: str = "row", texts: pl.Series | None = None) -> list[str]:
    given = [None] * len(numbers) if ids is None else ids.to_list()
    names = [f"{word} {number}" if id is None else shorten(id) for number, id in zip(numbers, given, strict=True)]
    if texts is None:
        return names
    return [f"{name} {shorten(text, SHOWN_TEXT)!r}" if text else name for name, text in zip(names, texts, strict=True)]


def _middles(table: Array, peers: list[Array]) -> tuple[Array, Array]:
    """The two middle values of each row's peers, by coordinate. Rows with equally many are sorted together."""
    low, high = np.empty((2, len(peers), table.shape[1]))
    counts = np.array(list(map(len, peers)))
    for count in set(counts.tolist()):
        alike, step = np.flatnonzero(counts == count), 1 + _CELLS_AT_ONCE // (count * table.shape[1])
        for some in (alike[start : start + step] for start in range(0, len(alike), step)):
            ordered = np.sort(table[np.array([peers[row] for row in some.tolist()])], axis=1)
            low[some], high[some] = ordered[:, (count - 1) // 2], ordered[:, count // 2]
    return low, high


def _shares(edges: Array, gaps: Array) -> list[list[float]]:
    """The parts that the coordinates between some edges have in each row's squared distance from its peers."""
    largest = np.abs(gaps).max(axis=1, keepdims=True)
    sums = np.column_stack([np.zeros(len(gaps)), ((gaps / np.where(largest, largest, 1)) ** 2).cumsum(axis=1)])
    return (np.diff(sums[:, edges]) / np.where(sums[:, -1:], sums[:, -1:], 1)).tolist()


def _leading(shares: list[float]) -> list[int]:
    places = sorted(range(len(shares)), key=shares.__getitem__, reverse=True)[:_MOST_COLUMNS]
    return [place for place in places if shares[place] > _LEAST_SHARE * shares[places[0]]]


def _contrasts(
    plan: Plan, cells: list[pl.Series], number: int, shares: list[float], row: Array, peers: Array
) -> list[Clause]:
    """Under a fixed scale, the neighbours' values are read back from their coordinates."""
    clauses = []
    for place in _leading(shares):
        column, axes = plan.compared[place], slice(*plan.edges[place : place + 2])
        weight = plan.weights.get(column.name, 1)
        mine, theirs = column.contrast(cells[place][number], row[axes] / weight, peers[:, axes] / weight)
        clauses.append(Clause(column.name, mine, f"its neighbours {theirs}", shares[place]))
    return clauses


def _faults(
    wording: Wording, culprits: list[Culprit], number: int, shares: list[float], row: Array, peers: Peers
) -> list[Clause]:
    """The cells that are odd by themselves. Where those are mild, also the cells unlike its neighbours'."""
    for culprit in culprits:
        shares[culprit.feature] = 0
    explained, relief = 1 - sum(shares), sum(culprit.relief for culprit in culprits)
    clauses = [
        Clause(
            wording.name(culprit.feature),
            *wording.fault(number, culprit),
            share=float(explained * culprit.relief / relief),
            repair=culprit.expected,
            against=wording.against(culprit),
        )
        for culprit in culprits
    ]
    if not any(culprit.is_decisive for culprit in culprits):
        values = wording.values[number].tolist()
        shares = [0.0 if math.isnan(value) else share for share, value in zip(shares, values, strict=True)]
        for feature in _leading(shares)[: MOST_CULPRITS - len(clauses)]:
            if clauses and wording.gap(feature, row, peers) < _LEAST_GAP:
                continue
            own, usual = wording.own(number, feature), wording.among(feature, peers, number)
            if not math.isnan(usual) and (theirs := wording.roughly(feature, usual)) != own:
                expected = f"{'mostly' if wording.kinds[feature] == LEVEL else 'about'} {theirs} in rows like it"
                clauses.append(Clause(wording.name(feature), own, expected, shares[feature], usual))
    return clauses


def _with_wholes(clauses: list[Clause], wholes: list[Clause], is_private: bool) -> list[Clause]:
    left = max(1 - sum(whole.share for whole in wholes), 0)
    if is_private:  # a gap would tell where the training rows are
        wholes = [whole._replace(found="is unusual") for whole in wholes]
    clauses = [*wholes, *(clause._replace(share=clause.share * left) for clause in clauses)]
    return [clauses[place] for place in _leading([clause.share for clause in clauses])] if wholes else clauses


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
    named = iter(names(np.concatenate([some[:NAMED_NEIGHBORS] for some in peers])) if names else [])
    edges = plan.edges if plan.space is None else np.append(plan.space.layout.features["axis"], plan.edges[-1])
    plain_rows, plain_table = rows[:, : plan.plain_width].astype(np.float64), table[:, : plan.plain_width]
    if plan.plain_width:
        low, high = _middles(plain_table, peers)
        shares = _shares(edges, high / 2 + low / 2 - plain_rows)
    reasons, has_wholes = [], bool(plan.wholes)
    for number, (row, some) in enumerate(zip(plain_rows, peers, strict=True)):
        if not len(row):
            clauses = []
        elif plan.space is None:
            clauses = _contrasts(plan, compared, number, shares[number], row, plain_table[some].astype(np.float64))
        else:
            clauses = _faults(
                wording, culprits[number], number, shares[number], row, Peers(plain_table, some, high[number])
            )
        if has_wholes:
            wholes = starmap(Clause, far_wholes(plan, rows[number], table[some].astype(np.float64)))
            clauses = _with_wholes(clauses, list(wholes), is_private=not names)
        if names:
            reasons.append(Reason(clauses, [next(named) for _ in some[:NAMED_NEIGHBORS]]))
        else:
            reasons.append(Reason([clause._replace(expected="", repair=None) for clause in clauses], []))
    return reasons
