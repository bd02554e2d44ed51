"""Which settings of an evaluation did best, with all that tie."""

from typing import NamedTuple

import polars as pl

MEASURES = {"roc_auc": "ROC AUC", "average_precision": "average precision", "f1": "F1"}
_NAMED_KS = 6


class Best(NamedTuple):
    measure: str
    value: str  # settings tie if they agree in these digits
    ties: int
    settings: str


def best_of(table: pl.DataFrame, column: str) -> Best:
    value = f"{max(table[column]):.3f}"
    tied = table.filter(pl.Series([f"{each:.3f}" == value for each in table[column]]))
    methods: dict[str, list[str]] = {}  # by their values of k
    for method, ks in tied.group_by("method", maintain_order=True).agg("k").iter_rows():
        more = f" and {len(ks) - _NAMED_KS} more" * (len(ks) > _NAMED_KS)
        is_all = 1 < len(ks) == len(table.filter(method=method))
        at = "every k" if is_all else f"k = {', '.join(map(str, ks[:_NAMED_KS]))}{more}"
        methods.setdefault(at, []).append(method)
    settings = [f"{', '.join(names)} at {at}" for at, names in methods.items()]
    return Best(MEASURES[column], value, len(tied), "; ".join(settings))
