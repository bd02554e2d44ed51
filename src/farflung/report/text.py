"""Cells, names and numbers as short text that a page can show."""

import html

from farflung._util.safe_text import harmless
from farflung.io.cells import shorten


def shown(cell: object, most: int = 60) -> str:
    """Control characters are spelled out, since some would reorder the text around them."""
    return "" if cell is None else harmless(shorten(cell, most))


def plot_text(text: str) -> str:
    """Plotly reads tags and entities in every label."""
    return html.escape(text, quote=False)


def score_text(score: float) -> str:
    return f"{score:,.0f}" if 1e3 <= abs(score) < 1e9 else f"{score:.4g}"
