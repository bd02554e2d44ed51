"""From the surveys of a table's columns, once their roles are known, to the columns of its plan."""

from collections import Counter
from dataclasses import replace

import numpy as np

from farflung._util.arrays import Array
from farflung._util.side_by_side import side_by_side
from farflung.encoding.choices import Choices
from farflung.encoding.columns import Column
from farflung.encoding.roles import Survey

_FEWEST_SHARING_A_CODE = 3  # columns


def surveyed_columns(
    surveys: dict[str, Survey], roles: dict[str, str], choices: Choices, comma_separated: bool, threads: int
) -> dict[str, Column]:
    """Those that hold numbers, categories or dates."""
    numeric = sorted(name for name in surveys if roles[name] == "number")
    others = [name for name in surveys if roles[name] in ("category", "group", "date")]
    marks = {mark for name in numeric for mark in surveys[name].decimal_marks()}
    far_below = side_by_side(Survey.far_below, [surveys[name] for name in numeric], threads)
    codes = Counter(code for some in far_below for code in some)
    shared = {code for code, count in codes.items() if count >= _FEWEST_SHARING_A_CODE}
    has_levels, signatures = any(roles[name] != "date" for name in others), np.zeros(1)

    def as_number(name: str) -> tuple[Column, Array | float]:
        """The column, and its part in each row's signature."""
        cells = surveys[name].cells
        column = surveys[name].as_number(choices.scale_to_use, choices.spelling, marks, comma_separated, shared)
        if not has_levels:
            return column, 0.0
        with np.errstate(over="ignore"):
            return column, column.coordinates(column.read(cells, choices.spelling).values, cells).sum(axis=1).round(6)

    def as_other(name: str) -> Column:
        if roles[name] == "date":
            return surveys[name].as_date(choices.spelling)
        column = surveys[name].as_category(np.broadcast_to(signatures, len(surveys[name].cells)))
        return replace(column, role="group") if roles[name] == "group" else column

    columns = {}
    for name, (column, part) in zip(numeric, side_by_side(as_number, numeric, threads), strict=True):
        with np.errstate(over="ignore"):
            columns[name], signatures = column, signatures + part
    return columns | dict(zip(others, side_by_side(as_other, others, threads), strict=True))
