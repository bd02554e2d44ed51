"""Users' text, made safe to show."""

import re

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """Text in which nothing can command a terminal or reorder what follows it."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def without_password(place: str) -> str:
    """A URL with *** for its password. A path or any other text stays as it is."""
    place = re.sub(r"(?s)([a-zA-Z][\w+]+:/{1,2}[^:/]*:).*@", r"\1***@", place) if "@" in place else place
    return re.sub(r"(?i)([?&; ]\w*(?:password|passwd|pwd|secret|token)\w*=)[^&]*", r"\1***", place)
