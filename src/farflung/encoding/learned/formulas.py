"""Relations that are formulas: a sum of a few other numbers, or a product, which is a sum of logarithms."""

import numpy as np

from farflung._util.arrays import Array
from farflung.encoding.learned.layout import FORMULA_INPUTS, FORMULA_TERMS, LINEAR, LOGARITHMIC, NONE

_FEWEST_ROWS = 30
_LEAST_GAIN = 0.1  # of the variance that is left, for one more term
_WIDEST_ERROR = 0.8  # spreads, in nine rows of ten
_EXACT = 1e-3
_FAR = 4.0
_FARTHEST = 1e4


def _covariance(columns: Array, weights: Array) -> tuple[Array, Array]:
    means = weights @ columns / weights.sum()
    gaps = columns - means
    return means, (gaps.T * weights) @ gaps / weights.sum()


def _chosen(columns: Array, weights: Array) -> list[int]:
    """The columns that predict the last one, each the best addition to those before it."""
    left = _covariance(columns, weights)[1]
    whole, chosen = left.diagonal().copy(), list[int]()
    least = max(_LEAST_GAIN, 12 / weights.sum())  # a small table has chance correlations
    while len(chosen) < FORMULA_INPUTS and left[-1, -1] > _EXACT**2 * whole[-1]:
        variances = left.diagonal()[:-1]
        gains = left[-1, :-1] ** 2 / np.where(variances > _EXACT**2 * whole[:-1] + 1e-12, variances, np.inf)
        if gains[best := int(gains.argmax())] < least * left[-1, -1]:
            break
        chosen.append(best)
        left = left - np.outer(left[best], left[best]) / left[best, best]
    return chosen


def _solved(columns: Array, weights: Array) -> tuple[Array, Array]:
    """The factors and the constant that predict the last column, and each row's error."""
    means, covariance = _covariance(columns, weights)
    factors = np.linalg.lstsq(covariance[:-1, :-1], covariance[:-1, -1], rcond=1e-12)[0]
    constant = means[-1] - means[:-1] @ factors
    return np.append(factors, constant), columns[:, -1] - columns[:, :-1] @ factors - constant


def _usual_size(errors: Array) -> float:
    place = len(errors) * 9 // 10
    return max(float(np.partition(np.abs(errors), place)[place]), _EXACT)


def _fitted(measured: Array, measure: int, sources: Array) -> tuple[Array, Array] | None:
    """The formula for the last of some columns, and each row's error. Odd rows are weighted down."""
    is_known = ~np.isnan(measured)
    columns = np.where(is_known, measured, 0).clip(-_FARTHEST, _FARTHEST)
    tame = is_known[:, -1] / np.maximum(1, np.abs(columns).max(axis=1) / _FAR) ** 4
    weights = tame
    for _ in range(2):  # the second choice is made without the rows that contradict the first
        chosen = _chosen(columns, weights) if weights.sum() >= _FEWEST_ROWS else []
        is_whole = is_known[:, [*chosen, -1]].all(axis=1)
        if not chosen or weights[is_whole].sum() < _FEWEST_ROWS:
            return None
        used, weights = columns[is_whole][:, [*chosen, -1]], weights * is_whole
        for _ in range(3):
            terms, errors = _solved(used, weights[is_whole])
            weights[is_whole] = tame[is_whole] / np.maximum(1, np.abs(errors) / (2 * _usual_size(errors))) ** 2
    if _usual_size(errors) > _WIDEST_ERROR:
        return None

    formula = np.zeros(1, FORMULA_TERMS)[0]
    formula["measure"], formula["inputs"] = measure, NONE
    formula["inputs"][: len(chosen)] = sources[chosen]
    formula["terms"][-1, [*range(len(chosen)), -1]], formula["trust"][-1] = terms, 1
    for blank in range(len(chosen) if len(chosen) > 1 else 0):
        rest = [*range(blank), *range(blank + 1, len(chosen)), -1]
        formula["terms"][blank, rest], wider = _solved(used[:, rest], weights[is_whole])
        formula["trust"][blank] = min(1, _usual_size(errors) / _usual_size(wider))
    all_errors = np.full(len(columns), np.nan)
    all_errors[is_whole] = errors
    return formula, all_errors


def learn_formula(features: Array, measured: Array, target: int, sources: Array) -> Array | None:
    """The better of a sum and a product of `sources`, if either predicts the target well."""
    own, best, least = measured[:, target], None, np.inf
    for measure in (LINEAR, LOGARITHMIC):
        if fitted := _fitted(measured[:, [*sources, target], measure], measure, sources):
            formula, errors = fitted
            # Both are judged by their errors in the target's own unit, where the values lie.
            sizes = np.abs(errors) * features[target]["unit"][measure]
            if measure == LOGARITHMIC:
                values = features[target]["centre"][LINEAR] + own[:, LINEAR] * features[target]["unit"][LINEAR]
                sizes *= np.hypot(values, features[target]["knee"])
            sizes = sizes[~np.isnan(sizes)] / features[target]["unit"][LINEAR]
            if (size := np.log(sizes + _EXACT).mean()) < least - 0.01:
                best, least = formula, size
    return best
