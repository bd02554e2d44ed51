"""The plan: which columns count, and how each is scaled."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from farflung.arrays import Array
from farflung.errors import InputError, RowError


def _numbers(frame: pl.DataFrame, name: str) -> Array:
    if name not in frame.columns:
        raise InputError(f"there is no column {name!r}")
    values = frame[name].cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
    if not (finite := np.isfinite(values)).all():
        row = int(finite.argmin())
        raise RowError(row, f"has {frame[name][row]!r} in column {name!r}, which is not a finite number")
    return values


def _centre_and_spread(values: Array, scale: str) -> tuple[float, float]:
    if scale == "none" or not len(values):
        return 0.0, 1.0
    if scale == "standard":
        return float(values.mean()), float(values.std()) or 1.0
    if scale == "minmax":
        return float(values.min()), float(np.ptp(values)) or 1.0
    low, middle, high = np.percentile(values, [25, 50, 75])
    return float(middle), float(high - low) or float(np.abs(values - middle).mean()) or 1.0


@dataclass
class Plan:
    names: list[str]
    centres: list[float]
    spreads: list[float]

    @staticmethod
    def make(frame: pl.DataFrame, names: list[str], scale: str) -> "Plan":
        scaling = [_centre_and_spread(_numbers(frame, name), scale) for name in names]
        return Plan(names, [centre for centre, _ in scaling], [spread for _, spread in scaling])

    @property
    def width(self) -> int:
        return len(self.names)

    def encode(self, frame: pl.DataFrame) -> Array:
        return (np.column_stack([_numbers(frame, name) for name in self.names]) - self.centres) / self.spreads

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Plan":
        return Plan(**saved)
