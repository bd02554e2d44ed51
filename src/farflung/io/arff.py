"""Weka's ARFF, which declares each column's type."""

import re
from collections.abc import Iterable

import polars as pl

from farflung._util.errors import InputError
from farflung.io.batch import Batch, Note, Traits, require_width
from farflung.io.cells import unique_names
from farflung.io.line_format import LineFormat, More, regular_cells
from farflung.io.numbers import looks_like_value
from farflung.io.text import check_line

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[{{}},]|[^\s,{{}}%]+")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_SPECIAL = re.compile(r"""["{%\\\s]""")
_QUOTED_WORDS = re.compile(r"(?:[^']*+(?<![^,])'[^',]*+'(?![^,]))*+[^']*+")
# The parts of Java's date patterns that polars has too.
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"}
_DATE_PARTS |= {"HH": "%H", "H": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "SSS": "%3f", "a": "%p", "'T'": "T"}


def _tokens(text: str) -> list[str]:
    tokens = _TOKEN.findall(text)
    if tokens and tokens[-1].startswith("%"):
        tokens.pop()
    if any(token[0] in "'\"" and not re.fullmatch(_QUOTED, token) for token in tokens):
        raise InputError("opens a quote that is never closed")
    return tokens


def _value(token: str) -> str:
    if token[:1] not in ("'", '"'):
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _values(tokens: list[str], width: int | None = None) -> list[str]:
    """Commas or blanks separate values. Where commas alone give the right count, blanks are part of the values."""
    values = [_value(token) for token in tokens if token != ","]
    if "," not in tokens or len(values) == width != tokens.count(",") + 1:
        return values
    groups: list[list[str]] = [[]]
    for token in tokens:
        groups.append([]) if token == "," else groups[-1].append(_value(token))
    return [" ".join(group) for group in groups]


def _date_format(pattern: str) -> str | None:
    """None if it has a part, such as a time zone, that is left to the plan."""
    parts = re.findall(r"'T'|y+|M+|d+|H+|h+|m+|s+|S+|.", pattern)
    if "d" not in pattern or any(part not in _DATE_PARTS and part not in " -/.:,_" for part in parts):
        return None
    return "".join(_DATE_PARTS.get(part, part) for part in parts)


class Arff(LineFormat):
    def __init__(self, lines: Iterable[str]) -> None:
        super().__init__()
        self._zeros: list[str] = []  # what a sparse row means by leaving a column out
        self._dates: dict[int, str] = {}
        self._nominals: list[int] = []
        self._has_weights = False
        tokens: list[str] = []
        for self.first_line, line in enumerate(lines, 1):
            try:
                if line.lstrip().startswith("@") and tokens:
                    self._declare(tokens)
                    tokens = []
                if tokens or line.lstrip().lower().startswith("@attribute"):  # a list of levels may run on
                    tokens += _tokens(check_line(line))
            except InputError as error:
                raise InputError(f"line {self.first_line} {error}") from None
            if line.lstrip().lower().startswith("@data") and self.names:
                break
        else:
            raise InputError("it has no @attribute and @data lines, so it is not an ARFF file")
        require_width(len(self.names))
        self.names = unique_names(self.names)
        self.traits = Traits(comma_separated=True, categories=tuple(self.names[place] for place in self._nominals))

    def _declare(self, tokens: list[str]) -> None:
        if len(tokens) < 3:
            raise InputError("follows an attribute that lacks a name or a type")
        name, kind, rest, place = _value(tokens[1]), tokens[2].lower(), tokens[3:], len(self.names)
        if kind == "relational":
            raise InputError(f"is inside the relational attribute {name!r}, and a table has one value a cell")
        levels = _values([token for token in rest if token != "}"]) if kind == "{" else []
        if any(map(looks_like_value, levels)):  # the plan needs no telling about words
            self._nominals.append(place)
        if kind == "date" and rest and (form := _date_format(" ".join(map(_value, rest)))):
            self._dates[place] = form
        self.names.append(name)
        self._zeros.append(levels[0] if levels else "" if kind in ("string", "date") else "0")

    def record(self, line: str, more: More) -> list[str] | None:
        if line and not _SPECIAL.search(line) and ("'" not in line or _QUOTED_WORDS.fullmatch(line)):
            cells = line.replace("'", "").split(",")
        elif not (tokens := _tokens(line)):
            return None
        else:
            if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
                tokens = tokens[: -4 if tokens[-4] == "," else -3]
                self.notes += [Note("the rows' weights are not used")] * (not self._has_weights)
                self._has_weights = True
            cells = self._sparse(tokens) if tokens[:1] == ["{"] else _values(tokens, len(self.names))
        if len(cells) < len(self.names) or any(cells[len(self.names) :]):
            raise InputError(self.wrong_count(cells))
        return ["" if cell == "?" else cell for cell in cells] if "?" in line else cells

    def _sparse(self, tokens: list[str]) -> list[str]:
        cells, pairs = self._zeros.copy(), [token for token in tokens[1:-1] if token != ","]
        if tokens[-1] != "}" or len(pairs) % 2:
            raise InputError("is not a sparse row such as {0 1.5, 3 yes}")
        for place, token in zip(pairs[::2], pairs[1::2], strict=True):
            if not re.fullmatch("[0-9]{1,9}", place) or int(place) >= len(cells):
                raise InputError(f"has a value for attribute {place}, and they are numbered 0 to {len(cells) - 1}")
            cells[int(place)] = _value(token)
        return cells

    def quickly(self, block: str) -> pl.DataFrame | None:
        is_odd = any(sign in block for sign in ('"', "\\", "{", "}", "%", "\t", "''", "\n\n")) or block.startswith("\n")
        cells = None if is_odd or len(self.names) == 1 else regular_cells(block, self.names, ",", "'")
        if cells is None or not (" " in block or "?" in block):
            return cells
        return cells.select(pl.all().str.strip_chars(" ").replace(["?", ""], None))

    def tidied(self, batch: Batch) -> Batch:
        cells = batch.cells
        for place, form in self._dates.items():
            text = cells.to_series(place)
            try:
                moments = text.str.to_datetime(form, strict=False).dt.to_string("%Y-%m-%d %H:%M:%S%.f")
            except pl.exceptions.PolarsError:  # such as an hour with no minute
                continue
            cells = cells.with_columns(moments.fill_null(text))
        return batch._replace(cells=cells)
