"""The estimators' parameters. They are checked in `fit`, by the method and the plan.

They stand apart from the estimators because scikit-learn has no type hints, and mypy lets a dataclass with an
untyped base take any keyword.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from farflung.encoding.choices import PlanParameters
from farflung.search import MetricLike

Seed = int | np.random.RandomState | np.random.Generator | None


@dataclass(eq=False, repr=False)
class Parameters(PlanParameters):
    n_neighbors: int = 20
    _: KW_ONLY
    contamination: float | Literal["auto"] = 0.01
    n_outliers: int | None = None
    metric: MetricLike = "euclidean"
    metric_params: dict[str, Any] | None = None
    p: float | None = None
    novelty: bool = False
    n_jobs: int | None = None
    device: str | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class WindowParameters(Parameters):
    window: int | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class ScoreParameters(Parameters):
    aggregate: Literal["sum", "mean", "median", "kth"] = "sum"
    count_self: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class KNNParameters(ScoreParameters, WindowParameters):
    pass


@dataclass(kw_only=True, eq=False, repr=False)
class SolvingSetParameters(ScoreParameters):
    kind: Literal["robust", "plain", "minimal"] = "robust"
    batch_size: int | None = None
    greediness: float = 0.5
    max_extra_alarms: float | Literal["auto", "none"] | None = "auto"
    random_state: Seed = 0


@dataclass(kw_only=True, eq=False, repr=False)
class DBOutlierParameters(WindowParameters):
    radius: float | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class DensityParameters(WindowParameters):
    bandwidth: float | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class DDPOSParameters(DensityParameters):
    scope: Literal["neighbors", "all"] = "neighbors"


@dataclass(kw_only=True, eq=False, repr=False)
class EnsembleParameters(Parameters):
    metric: MetricLike = "manhattan"
    rescale: bool = True
    random_state: Seed = 0
