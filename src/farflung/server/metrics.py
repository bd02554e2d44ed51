"""Prometheus metrics."""

import functools
import math
import weakref
from collections import deque
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from farflung.encoding.profile import Tally
from farflung.model.model import Model, Verdicts
from farflung.server.live_model import LiveModel

_RECENT_ROWS = 10_000
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_BLOCKS, _BLOCK_ROWS = 10, 100


class RecentDrift(Collector):
    """Over about the last thousand rows that the current model has scored. It tells no value of any row."""

    def __init__(self, live: LiveModel) -> None:
        self._live, self._model = live, weakref.ref(live.model)
        self._blocks: deque[Tally] = deque()

    def _current(self) -> Model:
        if (model := self._live.model) is not self._model():
            self._model, self._blocks = weakref.ref(model), deque()
        return model

    def add(self, model: Model, tally: Tally | None) -> None:
        if tally is None or model is not self._current():
            return
        blocks = self._blocks
        blocks.append(blocks.pop().merged(tally) if blocks and blocks[-1].rows < _BLOCK_ROWS else tally)
        while sum(block.rows for block in blocks) - blocks[0].rows >= _BLOCKS * _BLOCK_ROWS:
            blocks.popleft()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        model = self._current()
        tally = functools.reduce(Tally.merged, self._blocks) if self._blocks else None
        drifts = model.drifts(tally)
        each = GaugeMetricFamily(
            "farflung_drift", "1 for each way in which a column has moved.", labels=["column", "kind"]
        )
        for drift in drifts:
            each.add_metric([drift.column, drift.kind], 1)
        yield each
        moved = len({drift.column for drift in drifts})
        yield GaugeMetricFamily("farflung_drifted_columns", "Columns that have moved in recent rows.", moved)
        yield GaugeMetricFamily("farflung_drift_rows", "Recent rows that were checked.", tally.rows if tally else 0)


class ModelChanges(Collector):
    def __init__(self, live: LiveModel) -> None:
        self._live = live

    def collect(self) -> Iterator[CounterMetricFamily]:
        yield CounterMetricFamily("farflung_model_switches", "New model files taken up.", self._live.switches)
        yield CounterMetricFamily("farflung_model_failures", "New model files refused.", self._live.failures)


class Metrics:
    def __init__(self, live: LiveModel) -> None:
        self.registry = registry = CollectorRegistry()
        self._rows = Counter("farflung_rows", "Rows scored.", registry=registry)
        self._outliers = Counter("farflung_outliers", "Rows flagged.", registry=registry)
        self.refused = Counter("farflung_refused_requests", "Requests refused.", ["status"], registry=registry)
        self._latency = Histogram(
            "farflung_latency_seconds", "Time to answer /predict.", buckets=_SECONDS, registry=registry
        )
        self._recent_rows = self._recent_outliers = 0.0
        self._drift = RecentDrift(live)
        registry.register(self._drift)
        registry.register(ModelChanges(live))
        for name, text, value in (
            ("alarm_rate", f"The share flagged of about the last {_RECENT_ROWS:,} rows.", self._alarm_rate),
            ("expected_alarm_rate", "The share that the model should flag.", lambda: live.model.expected_alarm_rate),
        ):
            Gauge(f"farflung_{name}", text, registry=registry).set_function(value)

    def _alarm_rate(self) -> float:
        return self._recent_outliers / (self._recent_rows or 1)

    def record(self, model: Model, verdicts: Verdicts, seconds: float) -> None:
        self._drift.add(model, verdicts.tally)
        flags = verdicts.flags
        outliers, fading = int(flags.sum()), math.exp(-len(flags) / _RECENT_ROWS)
        self._rows.inc(len(flags))
        self._outliers.inc(outliers)
        self._latency.observe(seconds)
        self._recent_rows = self._recent_rows * fading + len(flags)
        self._recent_outliers = self._recent_outliers * fading + outliers
