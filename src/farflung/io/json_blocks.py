"""JSON Lines as programs write them, with the same keys and types in each line, read on all cores.

A pattern admits only what polars reads just as Python's `json` does. Any other block is read line by line.
"""

import json
from typing import Any

import polars as pl

_MOST_KEYS = 200  # the pattern grows with them
_WHOLE = r"0|-?[1-9][0-9]{0,%d}"
_FRACTIONAL = r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,24}(?:[eE][+-]?[0-9]{1,2})?|[eE][+-]?[0-9]{1,2})"
_TEXT = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-cefA-CEF][0-9a-fA-F]{3})*"'  # with no surrogates
_FLOATS = pl.Float64, f"{_FRACTIONAL}|{_WHOLE % 14}"

# By the types of a key's first values: its column's type, and what all of its values must look like.
_KINDS: dict[frozenset[type], tuple[type[pl.DataType], str]] = {
    frozenset(): (pl.Float64, "null"),
    frozenset([int]): (pl.Int64, _WHOLE % 17),
    frozenset([float]): _FLOATS,
    frozenset([int, float]): _FLOATS,
    frozenset([str]): (pl.String, _TEXT),
    frozenset([bool]): (pl.Boolean, "true|false"),
}


def uniform_records(block: str, first: list[dict[str, Any]]) -> pl.DataFrame | None:
    """A block's cells, or None unless every line is like its `first` records."""
    if not 0 < len(first[0]) <= _MOST_KEYS:
        return None
    schema, members = {}, []
    for key in first[0]:
        kind = _KINDS.get(frozenset(type(record.get(key)) for record in first) - {type(None)})
        if kind is None or not key.isprintable():
            return None
        spellings = {pl.escape_regex(json.dumps(key, ensure_ascii=is_escaped)) for is_escaped in (False, True)}
        schema[key] = kind[0]
        members.append(f"(?:{'|'.join(sorted(spellings))}): ?(?:null|{kind[1]})")
    try:
        if not pl.Series([block]).str.contains(rf"\A(?:\{{{', ?'.join(members)}\}}\n)*\z")[0]:
            return None
        cells = pl.read_ndjson(block.encode(), schema=schema)
    except pl.exceptions.PolarsError:
        return None
    return pl.DataFrame([column.cast(pl.String) if column.dtype == pl.Boolean else column for column in cells])
