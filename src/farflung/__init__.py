"""Find the rows of a table that lie far from the rest, exactly, and judge new rows."""

from typing import TYPE_CHECKING
lazy from importlib.metadata import version

from farflung._util import forks as _forks  # noqa: F401  (it must see any fork from now on)
from farflung._util.errors import FarflungWarning, InputError, ModelFileError, TooLargeError

# Lazily, so that the commands never import scikit-learn.
lazy from farflung.api.detector import Detector
lazy from farflung.api.encoder import TableEncoder
lazy from farflung.api.estimators import COF, DDPOS, INFLO, KNN, LDOF, LOF, RDOS, DBOutlier, Ensemble, SolvingSet, load
lazy from farflung.api.graph import NeighborGraph, neighbors
lazy from farflung.api.tables import detect, evaluate, fit
lazy from farflung.api.top import top_outliers
lazy from farflung.methods.base import TopOutliers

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

__version__: str

if not TYPE_CHECKING:  # a type checker that saw this function would let any misspelled name pass

    def __getattr__(name: str) -> str:
        if name != "__version__":
            raise AttributeError(f"module 'farflung' has no attribute {name!r}")
        return version("farflung")


def __dir__() -> list[str]:
    return sorted(__all__)
