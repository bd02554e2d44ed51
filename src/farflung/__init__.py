"""Find the rows of a table that lie far from the rest, exactly, and judge new rows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from farflung._util import forks as _forks  # noqa: F401  (it must see any fork from now on)
from farflung._util.errors import FarflungWarning, InputError, ModelFileError, TooLargeError

__all__ = [
    "COF",
    "DDPOS",
    "INFLO",
    "KNN",
    "LDOF",
    "LOF",
    "RDOS",
    "DBOutlier",
    "Detector",
    "Ensemble",
    "FarflungWarning",
    "InputError",
    "ModelFileError",
    "NeighborGraph",
    "SolvingSet",
    "TableEncoder",
    "TooLargeError",
    "TopOutliers",
    "detect",
    "evaluate",
    "fit",
    "load",
    "neighbors",
    "top_outliers",
]

# Names load on first use, so that the commands never import scikit-learn.
_HOMES = {
    "api.detector": ["Detector"],
    "api.encoder": ["TableEncoder"],
    "api.estimators": [
        "COF",
        "DDPOS",
        "INFLO",
        "KNN",
        "LDOF",
        "LOF",
        "RDOS",
        "DBOutlier",
        "Ensemble",
        "SolvingSet",
        "load",
    ],
    "api.graph": ["NeighborGraph", "neighbors"],
    "api.tables": ["detect", "evaluate", "fit"],
    "api.top": ["top_outliers"],
    "methods.base": ["TopOutliers"],
}

if TYPE_CHECKING:
    from farflung.api.detector import Detector
    from farflung.api.encoder import TableEncoder
    from farflung.api.estimators import COF, DDPOS, INFLO, KNN, LDOF, LOF, RDOS, DBOutlier, Ensemble, SolvingSet, load
    from farflung.api.graph import NeighborGraph, neighbors
    from farflung.api.tables import detect, evaluate, fit
    from farflung.api.top import top_outliers
    from farflung.methods.base import TopOutliers

    __version__: str
else:  # a type checker that saw this function would let any misspelled name pass

    def __getattr__(name: str) -> Any:
        if home := next((home for home, names in _HOMES.items() if name in names), None):
            value = getattr(import_module(f"farflung.{home}"), name)
        elif name == "__version__":
            value = import_module("importlib.metadata").version("farflung")
        else:
            raise AttributeError(f"module 'farflung' has no attribute {name!r}")
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return sorted(__all__)
