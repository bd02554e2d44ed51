"""Users' text, made safe to show."""

import re

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """Text in which nothing can command a terminal or reorder what follows it."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
