"""Between a plan's columns and its learned space: which features the columns give, and their values."""

import numpy as np

from farflung._util.arrays import Array
from farflung._util.threads import in_chunks
from farflung.encoding.columns import Category, Column, Date, level_of
from farflung.encoding.learned.layout import CLOCK, INSTANT, LEVEL, NUMBER
from farflung.encoding.learned.learn import learn_space
from farflung.encoding.learned.shapes import Feature
from farflung.encoding.learned.space import Space
from farflung.encoding.moving import horizon_of, latest_level, open_cycle, turnover_of
from farflung.encoding.wholes import Place, Vector

_ROWS_A_CALL = 1 << 13


def kinds_of(column: Column) -> list[int]:
    if isinstance(column, Vector) or (isinstance(column, Place) and column.as_angles):
        return []
    if isinstance(column, Date):
        return [INSTANT, CLOCK] if column.clock else [INSTANT]
    return [LEVEL if isinstance(column, Category) else NUMBER]


def feature_values(columns: list[Column], values: list[Array], threads: int = 1) -> Array:
    """From each column's values to a table with a column for each feature."""
    if (count := len(values[0])) > _ROWS_A_CALL:
        table = np.empty((count, sum(len(kinds_of(column)) for column in columns)))

        def fill(start: int, stop: int) -> None:
            table[start:stop] = feature_values(columns, [own[start:stop] for own in values])

        in_chunks(fill, count, threads, _ROWS_A_CALL, _ROWS_A_CALL)
        return table
    parts = []
    for column, own in zip(columns, values, strict=True):
        if not kinds_of(column):
            continue
        parts += [own, column.hours(own)] if isinstance(column, Date) and column.clock else [own]
    return np.array(parts, np.float64).T.copy()


def space_for(
    columns: list[Column], values: list[Array], weights: dict[str, float], threads: int, census: Array | None = None
) -> Space:
    """It also tells each category whether it moves on with time."""
    dates = [own for column, own in zip(columns, values, strict=True) if isinstance(column, Date)][:2]
    features = []
    for column, own in zip(columns, values, strict=True):
        weight = weights.get(column.name, 1.0)
        if isinstance(column, Category) and column.role == "group":
            features.append(Feature(LEVEL, counts=np.array(column.counts), is_key=True))
        elif isinstance(column, Category):
            latest = latest_level(column.name, list(map(level_of, column.levels[:20])), own, dates)
            column.moves_on = latest is not None
            turnover = 0.0 if column.moves_on else turnover_of(column.levels, own, dates)
            features.append(Feature(LEVEL, weight, counts=np.array(column.counts), latest=latest, turnover=turnover))
        elif isinstance(column, Date):
            features.append(Feature(INSTANT, weight, window=(column.earliest, column.latest, column.spread)))
            features += [Feature(CLOCK, weight)] * bool(column.clock)
        elif kinds_of(column):
            cycle = open_cycle(column.name, own)
            horizon = cycle or horizon_of(column.name, own, dates)
            features.append(Feature(NUMBER, weight, horizon=horizon, wraps=cycle is not None))
    return learn_space(features, feature_values(columns, values, threads), threads, census)
