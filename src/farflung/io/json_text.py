"""JSON Lines, and JSON documents that hold a table."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from farflung._util.errors import InputError
from farflung.io.batch import MOST_COLUMNS, Batch, Note, Reading, Traits, require_width
from farflung.io.cells import Names, chosen_sheet, generated_name, unique_names
from farflung.io.frames import flattened, frame_of, series_of
from farflung.io.json_blocks import uniform_records
from farflung.io.layout import names_columns
from farflung.io.line_format import Following, LineFormat, More, NoRow
from farflung.io.records import Needed
from farflung.io.text import is_spoilt

_REMARKS = ("%", "#", "//", "```")
_FIRST_LINES, _FIRST_CHARACTERS = 100, 1 << 17  # of a block, which tell its columns' types
_decode = json.JSONDecoder().raw_decode


def is_json(line: str) -> bool:
    """`[s],[kg]` and `[1] "a"` are not."""
    return bool(re.match(r"\s*(\{|\[\s*($|[{\[]|\]\s*$))", line))


def is_document(line: str, is_alone: bool, expected: Sequence[str], live: bool) -> bool:
    """Whether JSON that starts with this line is one table, and not a record on each line."""
    if line.lstrip().startswith("["):
        return True
    try:
        value = json.loads(line)
        if not is_alone or names_columns([k for k, v in flattened(value).items() if type(v) is not list], expected):
            return False
    except json.JSONDecodeError as error:  # a stream's first line may just be a bad one
        return line.rstrip().endswith(("{", "[")) if live else error.pos >= len(line.rstrip())
    except ValueError, RecursionError:
        return False
    return bool(_tables(value))


class JsonLines(LineFormat):
    """In a live stream a record must have the model's columns, and keys that the first record lacks are not kept."""

    def __init__(self, reading: Reading, live: bool) -> None:
        super().__init__()
        self.traits = Traits(may_lack_columns=True)
        self._needed = Needed(reading.expected, reading.loose, reading.carried) if live else None
        self._known = Names([*reading.expected, *reading.carried])
        self._is_first = True
        self._seen: dict[str, None] = {}
        self._respelt: set[str] = set()

    def record(self, line: str, more: More) -> dict[str, Any] | None:
        line = line.strip()
        try:
            value, end = _decode(line)
        except (ValueError, RecursionError) as error:
            if line.startswith(_REMARKS):
                raise NoRow("a comment") from None
            if not line:
                return None
            raise InputError(f"is not valid JSON ({getattr(error, 'msg', 'too long or too deep')})") from None
        if end < len(line):
            raise InputError("is not valid JSON (more follows its value)")
        return self.checked(value)

    def quickly(self, block: str) -> pl.DataFrame | None:
        if self._needed or is_spoilt(block):
            return None
        lines = block[:_FIRST_CHARACTERS].split("\n", _FIRST_LINES)[:-1]
        try:
            records = [self.record(line, Following()) or {} for line in lines]
        except InputError, NoRow:
            return None
        cells = uniform_records(block, records) if records else None
        # The first records stand for all in settling the columns' names.
        return cells if cells is not None and self.frame(records).columns == cells.columns else None

    def checked(self, value: Any) -> dict[str, Any]:
        if type(value) is not dict:
            raise InputError('is not an object such as {"column": 1}')
        if self._needed is None:
            return flattened(value)
        record = self._needed.of(value)
        if self._is_first:
            self._is_first = False
            self._needed.keep(
                key for key in list(record)[:MOST_COLUMNS] if unique_names([key]) == [key] and key.isprintable()
            )
        return record

    def frame(self, records: list[dict[str, Any]]) -> pl.DataFrame:
        if self._needed:
            return self._needed.frame(records)
        if not set().union(*records) <= self._seen.keys():
            records = list(map(self._as_known, records))
        if len(self._seen) * len(records) > 100 * sum(map(len, records)) + 10**6:
            raise InputError(f"its records have {len(self._seen):,} different keys, too many to be a table")
        return frame_of(records, self._seen)

    def _as_known(self, record: dict[str, Any]) -> dict[str, Any]:
        if record.keys() <= self._seen.keys():
            return record
        if renames := self._known.adopt(record):
            record = {renames.get(key, key): value for key, value in record.items()}
            for key in sorted(renames.keys() - self._respelt)[: 3 - len(self._respelt)]:
                self._respelt.add(key)
                self.notes.append(Note(f"the key {key!r} is taken as the column {renames[key]!r}"))
        self._seen.update(dict.fromkeys(record))
        if len(self._seen) > MOST_COLUMNS:
            raise InputError(f"its records have over {MOST_COLUMNS:,} different keys, too many to be a table")
        return record


def _all(kind: type, values: Any) -> bool:
    return bool(values) and all(type(value) is kind for value in values)


def _tables(value: Any, path: str = "") -> dict[str, Any]:
    """The parts of a document that have the shape of a table, by their keys."""
    if type(value) is list:
        return {path: value} if _all(dict, value) or _all(list, value) or not (value or path) else {}
    if type(value) is not dict or path.count(".") > 3:
        return {}
    if _all(list, [value.get("columns"), value.get("data")]) and all(type(row) is list for row in value["data"]):
        return {path: value}
    if "schema" in value and type(value.get("data")) is list:
        return {path: value["data"]}
    members = list(value.values())
    if _all(list, members) and len(set(map(len, members))) == 1 and not any(_all(dict, some) for some in members):
        return {path: value} if len(members) > 1 or not _all(list, members[0]) else {path: members[0]}
    if _all(dict, members) and members[0] and all(member.keys() == members[0].keys() for member in members):
        if len(members) > 1 or all(map(_is_number, members[0])):
            return {path: value}
    inner = (_tables(member, f"{path}.{key}".removeprefix(".")) for key, member in value.items())
    return {key: table for tables in inner for key, table in tables.items()}


def _is_number(key: str) -> bool:
    return bool(re.match(r"-?\d", key))


def _mixed(lines: list[list[Any]]) -> int:
    """How many of some rows or columns have both text and numbers."""
    return sum(len({type(cell) is str for cell in line if cell is not None}) > 1 for line in lines)


def _by_column(table: dict[str, dict[str, Any]], expected: Sequence[str], notes: list[Note]) -> bool:
    """Whether the outer keys of an object of objects name the columns, as in pandas' `columns`, or the rows."""
    outer, inner = list(table), list(next(iter(table.values())))
    cells = [[member[key] for key in inner] for member in table.values()]
    across = list(map(list, zip(*cells, strict=True)))
    for for_outer, for_inner in (
        (names_columns(outer, expected), names_columns(inner, expected)),
        (all(map(_is_number, inner)), all(map(_is_number, outer))),
        (not _mixed(cells), not _mixed(across)),
    ):
        if for_outer != for_inner:
            return for_outer
    is_outer = len(outer) <= len(inner)
    notes.append(Note(f"the {'outer' if is_outer else 'inner'} keys are taken as the columns, since they are fewer"))
    return is_outer


def _frame(names: list[Any], rows: list[list[Any]], index: Any = None) -> pl.DataFrame:
    require_width(len(names))
    for number, row in enumerate(rows, 1):
        if len(row) != len(names):
            raise InputError(f"record {number} has {len(row)} cells where {len(names)} are expected")
    columns = list(zip(*rows, strict=True)) if rows else [()] * len(names)
    if type(index) is list and len(index) == len(rows) and list(map(str, index)) != list(map(str, range(len(rows)))):
        names, columns = [*names, "index"], [*columns, tuple(index)]
    names = [str(name).encode(errors="replace").decode() for name in names]
    return pl.DataFrame([series_of(name, column) for name, column in zip(unique_names(names), columns, strict=True)])


def read_document(text: str, reading: Reading) -> Iterator[Batch]:
    if is_spoilt(text):
        raise InputError("it does not decode, or has a line that is too long; name its encoding with `encoding`")
    try:
        tables = _tables(document := json.loads(re.sub(r"(?m)^(?://|#|%|```).*", "", text)))
    except (ValueError, RecursionError) as error:
        where = f"line {error.lineno}" if isinstance(error, json.JSONDecodeError) else "it"
        raise InputError(f"{where} is not valid JSON ({getattr(error, 'msg', 'too long or too deep')})") from None
    tables = tables or {"": document if type(document) is list else [document]}
    key = chosen_sheet("table", list(tables), reading.sheet) if len(tables) > 1 else next(iter(tables))
    table, notes = tables[key], [Note(f"reading the records under {key!r}")] if key else []

    if type(table) is list and not _all(list, table):
        form, records = JsonLines(reading, live=False), []
        for number, value in enumerate(table, 1):
            try:
                records.append(form.checked(value))
            except InputError as error:
                raise InputError(f"record {number} {error}") from None
        yield Batch(form.frame(records), form.traits, notes + form.notes)
    elif type(table) is list:
        is_headed = _all(str, table[0]) and not _all(str, table[-1]) if reading.header is None else reading.header
        names = table[0] if is_headed else list(map(generated_name, range(len(table[0]))))
        yield Batch(_frame(names, table[is_headed:]), notes=notes)
    elif _all(dict, table.values()):
        outer, inner = list(table), list(next(iter(table.values())))
        if _by_column(table, reading.expected, notes):
            yield Batch(_frame(outer, [[table[name][row] for name in outer] for row in inner], inner), notes=notes)
        else:
            yield Batch(_frame(inner, [[table[row][name] for name in inner] for row in outer], outer), notes=notes)
    elif _all(list, [table.get("columns"), table.get("data")]) and all(type(row) is list for row in table["data"]):
        yield Batch(_frame(table["columns"], table["data"], table.get("index")), notes=notes)
    else:
        yield Batch(_frame(list(table), list(map(list, zip(*table.values(), strict=True)))), notes=notes)
