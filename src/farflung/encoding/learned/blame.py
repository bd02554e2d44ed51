"""Which cells make a row odd, and what was expected in their place.

A broken relation accuses all of its columns. So each suspect is put right in turn, and the one whose repair leaves
the most ordinary row takes the blame. That is repeated while anything is left to repair.
"""

from typing import NamedTuple

import numpy as np

from farflung._util.arrays import Array
from farflung.encoding.learned.kernel import CAP, Notes
from farflung.encoding.learned.layout import EDGE, FOREST, FORMULA, HIGH, LEVEL, LOW, NUMBER, RARITY
from farflung.encoding.learned.space import Space

MOST_CULPRITS = 4
_MOST_SUSPECTS = 6
_CELLS_AT_ONCE = 1 << 19

_QUIET, _NOTABLE, _LOUD = 1.5, 3.0, 6.0  # surprises
_PLAIN_WEIGHT = 0.3
_LEAST_SHARE = 0.25  # of the first repair's relief, for a mild cell to be named too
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
    oddness: Array  # by row


def _state(space: Space, notes: Notes) -> _State:
    features = space.layout.features
    surprises = np.fmax(notes.surprises, 0)
    plain = np.where(features["measure"], notes.measured[:, :, 1], notes.measured[:, :, 0])
    plain = np.fmin(np.fmax(np.abs(plain), 0), CAP) * (features["kind"] == NUMBER)
    plain[(surprises[:, :, HIGH] < _QUIET) & (surprises[:, :, LOW] < _QUIET) & (features["future"][:, 1] != 0)] = 0
    sizes = np.maximum(surprises - _QUIET, 0)
    sizes = np.minimum(sizes, _LOUD) + np.log(np.maximum(sizes / _LOUD, 1))
    oddness = ((sizes**2).sum(axis=2) + _PLAIN_WEIGHT * plain**2) * features["weight"] ** 2
    return _State(surprises, plain, oddness.sum(axis=1))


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
    usual = np.broadcast_to(features["usual"][:, 1], notes.expected.shape[:2])  # level 0 is the commonest
    repairs = np.dstack([notes.expected, usual])
    repairs[:, :, 1][(features["kind"] == LEVEL) & (repairs[:, :, 1] >= features["common"])] = np.nan
    return repairs


def _cited(space: Space, feature: int, surprises: list[float], plain: float, source: int) -> int:
    """The cell's own fault if it has one, and otherwise the relation that its repair came from."""
    own = max((HIGH, LOW, RARITY), key=surprises.__getitem__)
    if source == 0 and own != RARITY and space.layout.features[feature]["tails"][FORMULA, 1] > _TIGHT_FORMULA:
        return FORMULA if surprises[FORMULA] >= _NOTABLE else own
    if source == 2 or max(surprises[own], plain) >= min(EDGE, max(surprises[FORMULA], surprises[FOREST], _NOTABLE)):
        return own
    return FOREST if source else FORMULA


def _blame_some(space: Space, values: Array) -> list[list[Culprit]]:
    culprits: list[list[Culprit]] = [[] for _ in values]
    rows, is_named = np.arange(len(values)), np.zeros(values.shape, bool)
    for _ in range(MOST_CULPRITS):
        notes = space.inspect(values[rows])[0]
        state = _state(space, notes)
        suspicion = np.where(is_named[rows], 0, _suspicion(space, state))
        suspects = np.argsort(-suspicion, axis=1, kind="stable")[:, :_MOST_SUSPECTS]
        owners = np.arange(len(rows))[:, None]
        repairs = _repairs(space, notes)[owners, suspects]
        is_tried = (suspicion[owners, suspects] >= _NOTABLE)[:, :, None] & np.isfinite(repairs)
        owner, suspect, source = np.nonzero(is_tried)
        if not len(owner):
            break
        trials = values[rows[owner]]
        trials[np.arange(len(owner)), suspects[owner, suspect]] = repairs[is_tried]
        left = np.full(repairs.shape, np.inf)
        left[is_tried] = _state(space, space.inspect(trials)[0]).oddness
        # Of repairs that do as well, the cell that is odd itself wins, and a prediction wins over the usual value.
        own = np.minimum(np.maximum(state.surprises.max(axis=2), state.plain), 2 * _LOUD)[owners, suspects]
        choices = (left - own[:, :, None] + [0, 0.5, 1]).reshape(len(rows), -1).argmin(axis=1)

        going_on = []
        for place, (row, choice) in enumerate(zip(rows.tolist(), choices.tolist(), strict=True)):
            turn, source = divmod(choice, 3)
            feature, relief = int(suspects[place, turn]), float(state.oddness[place] - left[place, turn, source])
            is_mild = bool(culprits[row]) and suspicion[place, feature] < EDGE
            if relief <= (_LEAST_SHARE * culprits[row][0].relief if is_mild else 1.0):
                continue
            check = _cited(
                space, feature, state.surprises[place, feature].tolist(), state.plain[place, feature], source
            )
            inputs = space.inputs_of(feature)[source] if check in (FORMULA, FOREST) else []
            values[row, feature], is_named[row, feature] = repairs[place, turn, source], True
            culprits[row].append(Culprit(feature, check, float(values[row, feature]), inputs, relief))
            going_on.append(row)
        if not len(rows := np.array(going_on, np.int64)):
            break
    return culprits


def blame(space: Space, values: Array) -> list[list[Culprit]]:
    """For each row, the cells to put right, the worst first. There are none where no cell is odd by itself."""
    step = 1 + _CELLS_AT_ONCE // (_MOST_SUSPECTS * values.shape[1])
    return [
        some
        for start in range(0, len(values), step)
        for some in _blame_some(space, values[start : start + step].copy())
    ]
