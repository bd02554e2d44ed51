"""Outlier methods. They know nothing of which index ran, of files or of scikit-learn."""

from importlib import import_module
from typing import Any

from farflung.checks import check_choice
from farflung.errors import InputError
from farflung.methods.method import Method

# The registry. A line here makes a method an estimator and a --method of every command.
_REGISTRY = (
    "knn.KNN",
    "solving.SolvingSet",
    "db_outlier.DBOutlier",
    "lof.LOF",
    "inflo.INFLO",
    "ldof.LDOF",
    "cof.COF",
    "rdos.RDOS",
    "ddpos.DDPOS",
    "ensemble.Ensemble",
)

METHODS: dict[str, type[Method]] = {}
for _module, _name in (entry.split(".") for entry in _REGISTRY):
    _method = getattr(import_module(f"{__name__}.{_module}"), _name)
    METHODS[_method.name] = _method


def make_method(name: str, **settings: Any) -> Method:
    method = method_named(name)
    if foreign := settings.keys() - method.option_docs().keys():
        raise InputError(
            f"{min(foreign)} is not an option of {method.name}, which has {', '.join(method.option_docs())}"
        )
    return method(**settings)


def method_named(name: str) -> type[Method]:
    spellings = {known.replace("-", ""): known for known in METHODS}
    name = spellings.get(str(name).lower().replace("-", "").replace("_", ""), name)
    check_choice("method", name, METHODS)
    return METHODS[name]
