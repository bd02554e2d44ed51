"""Find the rows of a table that lie far from the rest, exactly, and judge new rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from farflung._util.errors import FarflungWarning, InputError, ModelFileError, TooLargeError

if TYPE_CHECKING:
    from farflung.api.encoder import TableEncoder
    from farflung.api.estimators import Detector, load
    from farflung.api.graph import NeighborGraph, neighbors
    from farflung.api.tables import detect, evaluate, fit
    from farflung.api.top import top_outliers
    from farflung.methods.base import TopOutliers

# Names load on first use, so that the commands never import scikit-learn.
_HOMES = {
    "Detector": "api.estimators",
    "NeighborGraph": "api.graph",
    "neighbors": "api.graph",
    "TableEncoder": "api.encoder",
    "detect": "api.tables",
    "evaluate": "api.tables",
    "fit": "api.tables",
    "TopOutliers": "methods.base",
    "load": "api.estimators",
    "top_outliers": "api.top",
}


def _detectors() -> list[str]:
    return [method.__name__ for method in import_module("farflung.methods").METHODS.values()]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        value = getattr(import_module(f"farflung.{_HOMES[name]}"), name)
    elif name == "__version__":
        value = import_module("importlib.metadata").version("farflung")
    elif name == "__all__":
        value = [*_HOMES, *_detectors(), "FarflungWarning", "InputError", "ModelFileError", "TooLargeError"]
    elif name[0].isupper() and name in _detectors():
        value = import_module("farflung.api.estimators").ESTIMATORS[name]
    else:
        raise AttributeError(f"module 'farflung' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
