"""Cells, names and numbers as short text that a page can show."""

import html
import re

from farflung._util.safe_text import harmless
from farflung.io.cells import shorten

_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]+"
_PHRASE = re.compile(f"{_RIGHT_TO_LEFT}(?:[ _\u200c\u200d-]{_RIGHT_TO_LEFT})*")
_LONGEST_ID = 40


def shown(cell: object, most: int = 60) -> str:
    """Control characters are spelled out, since some would reorder the text around them."""
    return "" if cell is None else harmless(shorten(cell, most))


def prose(text: object, most: int = 500) -> str:
    """For a sentence of ours. Hebrew or Arabic in it is isolated, or it would turn a "-400" after it into "400-"."""
    return _PHRASE.sub("\u2068\\g<0>\u2069", shown(text, most))


def short_ids(ids: list[str]) -> list[str]:
    """Long ones lose the start that they share, and then their middle."""
    long = {id for id in ids if len(id) > _LONGEST_ID}
    first, last = (min(long), max(long)) if len(long) > 1 else ("", "")  # what these two share, all do
    shared = first[: next((at for at, letter in enumerate(first) if letter != last[at]), len(first))]
    start = len(re.sub(r"[^\W_]{1,12}\Z", "", shared[-13:])) + len(shared[:-13])  # keep a word whole

    def short(id: str) -> str:
        id = "…" + id[start:] if start > 1 else id
        return id if len(id) <= _LONGEST_ID else f"{id[: _LONGEST_ID // 2]}…{id[1 - _LONGEST_ID // 2 :]}"

    return [harmless(short(id) if id in long else id) for id in ids]


def plot_text(text: str) -> str:
    """Plotly reads tags and entities in every label."""
    return html.escape(text, quote=False)


def score_text(score: float) -> str:
    return f"{score:,.0f}" if 1e3 <= abs(score) < 1e9 else f"{score:.4g}"


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"
