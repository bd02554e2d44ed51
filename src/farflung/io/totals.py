"""A last row of totals would be a table's greatest outlier. It is skipped only if it has the columns' sums."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import polars as pl

from farflung._util.arrays import Array
from farflung.io.batch import Batch, Note, Skips
from farflung.io.cells import tidy
from farflung.io.numbers import looks_like_value, plain_numbers, read_numbers

_LABEL = re.compile(r"\b(?:totals?|sum|summe|gesamt)\b")
_FEWEST_VALUES = 5  # 1, 2, 3 is no sum, unless something else says so
_MOST_LIVE_CELLS = 1 << 20  # a longer stream is a feed, and no spreadsheet


def _numbers(column: pl.Series) -> Array:
    """Each cell under each decimal mark, and 0 where it is no number."""
    if not (column.dtype.is_numeric() or column.dtype == pl.String):
        return np.zeros((2, len(column)))
    values = plain_numbers(column)
    if column.dtype == pl.String and np.count_nonzero(np.isnan(values)) > column.null_count():
        readings = read_numbers(column)
        return np.nan_to_num([readings.point, readings.comma], posinf=0, neginf=0)
    return np.nan_to_num([values, values], posinf=0, neginf=0)


def _rounding(cell: object, count: int) -> float:
    """How far a total as it is shown may be from the sum of `count` values as they are shown."""
    decimals = re.search(r"[.,](\d{1,2}|\d{4,})\D*$", cell) if isinstance(cell, str) else None
    return 10.0 ** -len(decimals[1]) * (0.5 + 0.6 * count**0.5) if decimals else 0.0


def _is_labelled(row: Iterable[object]) -> bool:
    return bool(_LABEL.search(tidy(" ".join(cell for cell in row if isinstance(cell, str)))))


@np.errstate(all="ignore")
def _is_total(last: pl.DataFrame, others: Callable[[], Iterable[pl.DataFrame]], some: pl.DataFrame) -> bool:
    """`others` reads all rows but the `last`, of which `some` are at hand."""
    row = last.row(0, named=True)
    is_labelled = _is_labelled(row.values())
    names = [name for name, cell in row.items() if cell is not None and looks_like_value(str(cell).strip("$€£ "))]
    totals = {name: total for name in names[:50] if (total := _numbers(last[name])[:, 0]).any()}
    sizes = {name: np.abs(_numbers(some[name].tail(200))).max(axis=1, initial=0) for name in totals}
    stands_out = sum((np.abs(total) > sizes[name]).any() for name, total in totals.items())
    if last.width < 2 or not totals or not (is_labelled or 2 * stands_out >= len(totals)):
        return False  # which spares most files a second reading

    sums, values = dict.fromkeys(totals, np.zeros(2)), {name: set[float]() for name in totals}
    count, gaps = 0, {name for name, cell in row.items() if cell is None}
    for cells in others():
        count, gaps = count + len(cells), {name for name in gaps if not cells[name].has_nulls()}
        for name in totals:
            numbers = _numbers(cells[name])
            sums[name] = sums[name] + numbers.sum(axis=1)
            if len(values[name]) < _FEWEST_VALUES:
                values[name].update(np.unique(numbers.sum(axis=0)[numbers.any(axis=0)]).tolist())
    matched = [
        name
        for name, total in totals.items()
        if ((total != 0) & (np.abs(sums[name] - total) <= _rounding(row[name], count) + 1e-9 * np.abs(total))).any()
    ]
    variety = max((len(values[name]) for name in matched), default=0)
    if is_labelled:  # its other columns may hold means or shares
        return count > 1 and variety > 0
    return len(matched) == len(totals) and variety >= (2 if gaps else _FEWEST_VALUES)


def without_total(batches: Iterable[Batch], again: Callable[[], Iterable[Batch]], word: str) -> Iterator[Batch]:
    """`again` reads the same batches, for the sums. `word` is what a line is called."""
    held: list[Batch] = []  # the last batch that has rows, and those after it
    before = None
    for batch in batches:
        if len(batch.cells):
            before = next((one.cells.tail(200) for one in held if len(one.cells)), None)
            yield from held
            held = []
        held.append(batch)
    last = held[0]
    if len(last.cells) and last.lines is not None:
        line, rest = int(last.lines[-1]), last.cells[:-1]

        def others() -> Iterator[pl.DataFrame]:
            for batch in [last] if before is None else again():
                yield batch.cells.filter(pl.Series(np.asarray(batch.lines) != line))

        if _is_total(last.cells[-1:], others, rest if before is None else pl.concat([before, rest])):
            held[0] = last._replace(cells=rest, lines=last.lines[:-1])
            held[-1] = held[-1]._replace(notes=[*held[-1].notes, *_notes(word, line)])
    yield from held


def _notes(word: str, line: int) -> list[Note]:
    (skips := Skips(word)).add("totals, since it has the sums of the rows above", line)
    return skips.notes()


def without_live_total(batches: Iterable[Batch]) -> Iterator[Batch]:
    """A row that has the sums, and a label or a gap, waits to see whether it is the last. No other row waits."""
    seen: list[pl.DataFrame] = []
    size, held, gaps = 0, None, set[str]()
    for batch in batches:
        cells, lines = batch.cells, batch.lines
        if held and (len(cells) or batch.bad_lines):
            yield held
            held = None
        size += cells.width * len(cells)
        if size > _MOST_LIVE_CELLS:
            seen = []
        elif len(cells) and lines is not None:
            row = cells.row(-1, named=True)
            new_gaps = {name for name, cell in row.items() if cell is None} - gaps
            gaps.update(column.name for column in cells if column.has_nulls())
            is_odd = _is_labelled(row.values()) or any(cells[name].null_count() == 1 for name in new_gaps)
            if is_odd and not any(bad.number > lines[-1] for bad in batch.bad_lines):
                rest = pl.concat([*seen, cells[:-1]])
                if _is_total(cells[-1:], partial(list, [rest]), rest):
                    held = Batch(cells[-1:], batch.traits, lines=lines[-1:])
                    batch = batch._replace(cells=cells[:-1], lines=lines[:-1])
            seen.append(cells)
            if len(seen) > 100:  # a frame costs far more than a row
                seen = [pl.concat(seen, rechunk=True)]
        yield batch
    if held and held.lines is not None:
        yield Batch(held.cells.clear(), held.traits, _notes("line", int(held.lines[0])), held.lines[:0])
