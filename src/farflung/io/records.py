"""JSON records for a model, from a request or a live stream. Each is taken or refused on its own."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from farflung._util.errors import InputError, RowError
from farflung.io.cells import Names
from farflung.io.frames import flattened, frame_of, series_of

_NESTED = frozenset([list, dict])


class Needed:
    """Each of `names` must be in a record, though it may be null, unless it is `loose`. `optional` need not be."""

    def __init__(self, names: Sequence[str], loose: Sequence[str], optional: Sequence[str] = ()) -> None:
        self._all: list[str] = []
        self.keep([*names, *optional])
        self._required = dict.fromkeys(names)
        for name in loose:
            self._required.pop(name, None)

    def keep(self, names: Iterable[str]) -> None:
        """Add some optional columns."""
        self._all = list(dict.fromkeys([*self._all, *names]))
        self._kept, self._known = frozenset(self._all), Names(self._all)

    def of(self, record: dict[str, Any]) -> dict[str, Any]:
        """A record with the model's spelling of its keys. The error's text follows the words "line N" or "row N"."""
        is_flat = _NESTED.isdisjoint(map(type, record.values()))
        if is_flat and record.keys() >= self._kept:
            return record
        flat = flattened(record)
        if renames := self._known.matches(flat):
            flat = {renames.get(key, key): value for key, value in flat.items()}
        for name in self._required:
            if type(flat.get(name, record.get(name))) in _NESTED:
                raise InputError(f"has a list or an object in column {name!r}, where one value is needed")
            if name not in flat:
                raise InputError(f"has no column {name!r}")
        return flat

    def frame(self, records: list[dict[str, Any]]) -> pl.DataFrame:
        """Of records that have been through `of`."""
        self._known.forget()
        return frame_of(records, self._all)

    def cells(self, records: list[dict[str, Any]]) -> pl.DataFrame:
        """Of records as they came."""
        try:
            columns = [[record[name] for record in records] for name in self._all]
            if all(_NESTED.isdisjoint(map(type, column)) for column in columns):
                return pl.DataFrame(list(map(series_of, self._all, columns, strict=True)))
        except KeyError:
            pass
        checked: list[dict[str, Any]] = []
        try:
            for record in records:
                checked.append(self.of(record))
        except InputError as error:
            raise RowError(len(checked), str(error)) from None
        return self.frame(checked)
