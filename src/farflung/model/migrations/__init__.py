"""All that it takes to open a file of an earlier format version, with a module for each version."""

from typing import Any

from farflung._util.arrays import Array
from farflung.methods import method_named
from farflung.methods.base import Method
from farflung.model.migrations import version_1

# Each step turns a header and its arrays, in place, into those of the next version.
_STEPS = {1: version_1.migrate}

# Methods that have been replaced, and still score for their saved models, by their name in a file.
_REPLACED: dict[str, type[Method]] = {version_1.ENSEMBLE: version_1.Ensemble}


def migrate(header: dict[str, Any], arrays: dict[str, Array], version: int) -> None:
    """Bring what was read from a file up to `version`, in place."""
    while header["format_version"] < version:
        _STEPS[header["format_version"]](header, arrays)
        header["format_version"] += 1


def saved_name(method: Method) -> str:
    return next((name for name, kind in _REPLACED.items() if type(method) is kind), method.name)


def saved_method(name: str) -> type[Method]:
    return _REPLACED.get(name) or method_named(name)
