"""Outlier methods. They know nothing of which index ran, of files or of scikit-learn."""

from importlib import import_module

from farflung.checks import check_choice
from farflung.methods.method import Method

# The registry. A line here makes a method an estimator and a --method of every command.
_REGISTRY = (
    "knn.KNN",
    "solving.SolvingSet",
)

METHODS: dict[str, type[Method]] = {}
for _module, _name in (entry.split(".") for entry in _REGISTRY):
    _method = getattr(import_module(f"{__name__}.{_module}"), _name)
    METHODS[_method.name] = _method


def method_named(name: str) -> type[Method]:
    name = name.lower().replace("_", "-") if isinstance(name, str) else name
    check_choice("method", name, METHODS)
    return METHODS[name]
