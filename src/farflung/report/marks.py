"""What the page needs to keep marks, and to write them as a CSV."""

import hashlib
import json

import polars as pl

from farflung.io.cells import unique_names
from farflung.io.write import FORMULA, HARMLESS, defused
from farflung.report.cells import as_read
from farflung.report.figures import Json
from farflung.report.view import View

_OWN_COLUMNS = ["review", "review_remark", "row"]


def _for_javascript(pattern: str) -> str:
    """There, the two classes hold other characters than in polars."""
    return pattern.replace(r"\s", r"\p{White_Space}").replace(r"\d", r"\p{Nd}")


def marking(view: View, title: str) -> Json:
    names, texts = view.cells.columns, list(map(as_read, view.cells))
    # A mark belongs to a row's content, so it outlives a new report of the same table, and never lands on another row.
    table = hashlib.blake2b(json.dumps([title, names]).encode(), digest_size=10)
    keys = []
    for row in zip(view.rows.tolist(), *texts, strict=True):
        digest = table.copy()
        digest.update(json.dumps(row).encode())
        keys.append(digest.hexdigest())
    return {
        "keys": keys,
        "header": defused(pl.Series([*unique_names(_OWN_COLUMNS, names), *names])).to_list(),
        "guarded": [(defused(text) != text).arg_true().to_list() for text in texts],  # by column
        "formula": _for_javascript(FORMULA),
        "harmless": _for_javascript(HARMLESS),
    }
