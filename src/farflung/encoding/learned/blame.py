"""Which cells make a row odd, and what was expected in their place.

A broken relation accuses all of its columns. So each suspect is put right in turn, and the one whose repair leaves
the most ordinary row takes the blame. That is repeated while anything is left to repair.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.encoding.learned.kernel import CAP
from farflung.encoding.learned.layout import EDGE, FOREST, FORMULA, HIGH, LEVEL, LOW, NUMBER, RARITY, SMALL
from farflung.encoding.learned.notes import Notes
from farflung.encoding.learned.space import Space

MOST_CULPRITS = 4
_MOST_SUSPECTS = 6
_CELLS_AT_ONCE = 1 << 19

_QUIET, _NOTABLE, _WILD, _LOUD = 1.5, 3.0, 4.5, 6.0  # surprises
_PLAIN_WEIGHT = 0.3
_LEAST_RELIEF = 2.0
_LEAST_SHARE = 0.25  # of the first repair's relief, for a mild cell to be named too
_OWN_CHECKS = [HIGH, LOW, SMALL, RARITY]
_BY_FORMULA, _BY_FOREST, _AS_USUAL, _EXCUSED = range(4)
_TIGHT_FORMULA = 10.0  # surprise for each spread of error


class Culprit(NamedTuple):
    feature: int
    check: int  # the one to cite
    expected: float  # a value, or a level's place
    inputs: list[int]  # what that was predicted from, if the check is a relation
    relief: float  # how much its repair lowers the row's oddness

    @property
    def is_decisive(self) -> bool:
        """Whether it alone would set the row well apart."""
        return self.relief > (EDGE + 1.5 - _QUIET) ** 2


class _State(NamedTuple):
    surprises: Array  # 0 where a check has nothing to say
    plain: Array  # the size of each number's plain coordinate
    own: Array  # each cell's part in the oddness, by the checks on it alone
    oddness: Array  # by row


def _state(space: Space, notes: Notes, is_named: Array) -> _State:
    features = space.layout.features
    surprises = np.fmax(notes.surprises, 0) * ~is_named[:, :, None]
    plain = np.fmin(np.fmax(np.abs(notes.measured[:, :, 2]), 0), CAP) * (features["kind"] == NUMBER) * ~is_named
    for place in np.flatnonzero(is_named.any(axis=0)).tolist():  # what follows from a named cell is no fault of its own
        for check, targets in zip((FORMULA, FOREST), space.targets_of(place), strict=True):
            surprises[np.flatnonzero(is_named[:, place])[:, None], targets, check] = 0
    sizes = np.maximum(surprises - _QUIET, 0)
    sizes = np.minimum(sizes, _LOUD) + np.log(np.maximum(sizes / _LOUD, 1))
    squares, weights = sizes**2, features["weight"] ** 2
    own = (squares[:, :, _OWN_CHECKS].sum(axis=2) + _PLAIN_WEIGHT * plain**2) * weights
    return _State(surprises, plain, own, (own + (squares[:, :, FORMULA] + squares[:, :, FOREST]) * weights).sum(axis=1))


def _suspicion(space: Space, state: _State) -> Array:
    """For each cell, its own worst surprise, or nearly that of a relation which it takes part in."""
    suspicion = np.maximum(state.surprises.max(axis=2), state.plain)
    for target in np.flatnonzero((state.surprises[:, :, FORMULA : FOREST + 1] >= _NOTABLE).any(axis=(0, 2))).tolist():
        for check, inputs in zip((FORMULA, FOREST), space.inputs_of(target), strict=True):
            shared = state.surprises[:, target, check, None] * 0.95 ** np.arange(1, len(inputs) + 1)
            shared[shared < _NOTABLE] = 0
            suspicion[:, inputs] = np.maximum(suspicion[:, inputs], shared)
    return suspicion


def _repairs(space: Space, notes: Notes) -> Array:
    """Three values to try in each cell: the formula's, the forest's, and the usual one."""
    features = space.layout.features
    repairs = notes.expected.copy()
    repairs[:, :, 1][(features["kind"] == LEVEL) & (repairs[:, :, 1] >= features["common"])] = np.nan
    return repairs


def _cited(space: Space, feature: int, surprises: list[float], plain: float, source: int) -> int:
    """The cell's own fault if it has one, and otherwise the relation that its repair came from."""
    own = max(_OWN_CHECKS, key=surprises.__getitem__)
    if source == _BY_FORMULA and own != RARITY and space.layout.features[feature]["tails"][FORMULA, 1] > _TIGHT_FORMULA:
        return FORMULA if surprises[FORMULA] >= min(_NOTABLE, surprises[own]) or plain < 1 else own
    if source >= _AS_USUAL or max(surprises[own], plain) >= min(
        EDGE, max(surprises[FORMULA], surprises[FOREST], _NOTABLE)
    ):
        return own
    return FOREST if source == _BY_FOREST else FORMULA


def _oddness_left(space: Space, values: Array, is_named: Array, suspects: Array, repairs: Array) -> Array:
    """Each row's oddness after each repair of each suspect, or infinity where the repair is NaN."""
    is_tried, left = np.isfinite(repairs), np.full(repairs.shape, np.inf)
    row, turn, _ = np.nonzero(is_tried)
    trials = values[row]
    trials[np.arange(len(row)), suspects[row, turn]] = repairs[is_tried]
    left[is_tried] = _state(space, space.inspect(trials)[0], is_named[row]).oddness
    return left


def _next_culprits(space: Space, values: Array, is_named: Array) -> Iterator[tuple[int, Culprit, bool]]:
    """For the rows that have one: the row, the cell, and whether it is only mildly odd. The cell is put right."""
    notes = space.inspect(values)[0]
    state = _state(space, notes, is_named)
    suspicion = np.where(is_named | (space.layout.features["is_key"] != 0), 0, _suspicion(space, state))
    suspects = np.argsort(-suspicion, axis=1, kind="stable")[:, :_MOST_SUSPECTS]
    at = np.arange(len(values))[:, None], suspects
    alone = np.maximum(state.surprises[:, :, _OWN_CHECKS].max(axis=2), state.plain)[at]
    is_odd_alone, is_wild = alone >= _NOTABLE, alone >= _WILD
    repairs = _repairs(space, notes)[at]
    is_innocent = (suspicion[at] < _NOTABLE) | (np.isnan(values[at]) & ~is_odd_alone)  # a blank contradicts nothing
    repairs[is_innocent] = repairs[~is_odd_alone, _AS_USUAL] = np.nan
    # Where every repair breaks a relation, as for a new customer, the cell is named and stays as it is.
    excused = np.where(is_odd_alone, state.oddness[:, None] - state.own[at], np.inf)
    left = np.dstack([_oddness_left(space, values, is_named, suspects, repairs), excused])

    left[is_wild.any(axis=1, keepdims=True) & ~is_wild] = np.inf  # the main thing comes first

    # Of repairs that do as well, the cell that is odd itself wins, and a prediction wins over the usual value.
    worst = np.minimum(np.maximum(state.surprises.max(axis=2), state.plain), 2 * _LOUD)[at]
    choices = (left - worst[:, :, None] + [0, 0.5, 1, 4]).reshape(len(values), -1).argmin(axis=1)
    for row, choice in enumerate(choices.tolist()):
        turn, source = divmod(choice, left.shape[2])
        feature, relief = int(suspects[row, turn]), float(state.oddness[row] - left[row, turn, source])
        if relief > _LEAST_RELIEF:
            check = _cited(space, feature, state.surprises[row, feature].tolist(), state.plain[row, feature], source)
            inputs = space.inputs_of(feature)[source] if check in (FORMULA, FOREST) else []
            expected = float(repairs[row, turn, min(source, _AS_USUAL)])
            values[row, feature] = values[row, feature] if source == _EXCUSED else expected
            yield row, Culprit(feature, check, expected, inputs, relief), suspicion[row, feature] < EDGE


def _blame_some(space: Space, values: Array, is_named: Array) -> list[list[Culprit]]:
    culprits: list[list[Culprit]] = [[] for _ in values]
    rows = np.arange(len(values))
    for _ in range(MOST_CULPRITS):
        going_on = []
        for place, culprit, is_mild in _next_culprits(space, values, is_named):
            named = culprits[rows[place]]
            if not (named and is_mild and culprit.relief < _LEAST_SHARE * named[0].relief):
                named.append(culprit)
                is_named[place, culprit.feature] = True
                going_on.append(place)
        if not going_on:
            break
        rows, values, is_named = rows[going_on], values[going_on], is_named[going_on]
    return culprits


def blame(space: Space, values: Array, is_excused: Array | None = None) -> list[list[Culprit]]:
    """For each row, the cells to put right, the worst first. There are none where no cell is odd by itself."""
    is_excused = np.zeros(values.shape, bool) if is_excused is None else is_excused
    step = 1 + _CELLS_AT_ONCE // (_MOST_SUSPECTS * values.shape[1])
    parts = (slice(start, start + step) for start in range(0, len(values), step))
    return [some for part in parts for some in _blame_some(space, values[part].copy(), is_excused[part].copy())]
