"""Zeek's logs, whose header is in lines that start with `#`."""

import itertools
import re
from collections.abc import Iterable

import polars as pl

from farflung._util.errors import InputError
from farflung.io.batch import Batch, require_width
from farflung.io.cells import unique_names
from farflung.io.line_format import LineFormat, More, regular_cells
from farflung.io.text import is_spoilt


def _unescaped(text: str) -> str:
    """Zeek writes a byte as \\xNN where it would not print, or would be taken for a separator."""
    raw = re.sub(rb"\\x([0-9a-fA-F]{2})", lambda match: bytes([int(match[1], 16)]), text.encode(errors="replace"))
    return raw.decode(errors="backslashreplace")


class Zeek(LineFormat):
    def __init__(self, lines: Iterable[str]) -> None:
        super().__init__()
        first, *header = (line.rstrip(" ") for line in itertools.takewhile(lambda line: line.startswith("#"), lines))
        if is_spoilt("".join(header)):
            raise InputError("its header does not decode; name the text's encoding with `encoding`")
        self._separator = _unescaped(first.removeprefix("#separator "))
        if len(self._separator.encode()) != 1 or self._separator in "\r\n":
            raise InputError("line 1 does not give a separator of one character")
        said = {key: values for key, *values in (line.split(self._separator) for line in reversed(header))}
        if not said.get("#fields"):
            raise InputError("it has no #fields line, so it is not a Zeek log")
        self._fields, self.names = said["#fields"], unique_names(said["#fields"])
        require_width(len(self.names))
        self._blanks = [*said.get("#unset_field", ["-"]), *said.get("#empty_field", ["(empty)"])]
        self.first_line = 1 + next(place for place, line in enumerate(header, 1) if line.startswith("#fields"))
        self.first_line += "".join(header[self.first_line - 1 : self.first_line]).startswith("#types")
        self._is_ours = True  # logs that were joined may be of different kinds

    def record(self, line: str, more: More) -> list[str] | None:
        cells = line.split(self._separator)
        if cells[0] == "#fields":
            self._is_ours = line.rstrip(" ").split(self._separator)[1:] == self._fields
        if not line.strip(" ") or line.startswith("#"):
            return None
        if not self._is_ours:
            raise InputError("is in a log that has other fields than the first")
        if len(cells) != len(self.names):
            raise InputError(self.wrong_count(cells))
        return cells

    def quickly(self, block: str) -> pl.DataFrame | None:
        is_odd = block.startswith(("#", "\n")) or "\n#" in block or "\n\n" in block or not self._is_ours
        return None if is_odd else regular_cells(block, self.names, self._separator, None)

    def tidied(self, batch: Batch) -> Batch:
        cells = batch.cells.with_columns(pl.last().str.strip_chars_end(" "))
        cells = cells.select(pl.all().replace([*self._blanks, ""], None))
        escaped = [column for column in cells if column.str.contains("\\x", literal=True).any()]
        plain = (column.map_elements(_unescaped, pl.String) for column in escaped)
        return batch._replace(cells=cells.with_columns(*plain))
