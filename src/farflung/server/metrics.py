"""Prometheus metrics."""

import math

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from farflung._util.arrays import Array
from farflung.server.live_model import LiveModel

_RECENT_ROWS = 10_000
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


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
        for name, text, value in (
            ("alarm_rate", f"The share flagged of about the last {_RECENT_ROWS:,} rows.", self._alarm_rate),
            ("expected_alarm_rate", "The share that the model should flag.", lambda: live.model.expected_alarm_rate),
            ("model_switches", "New model files taken up.", lambda: live.switches),
            ("model_failures", "New model files refused.", lambda: live.failures),
        ):
            Gauge(f"farflung_{name}", text, registry=registry).set_function(value)

    def _alarm_rate(self) -> float:
        return self._recent_outliers / (self._recent_rows or 1)

    def record(self, flags: Array, seconds: float) -> None:
        outliers, fading = int(flags.sum()), math.exp(-len(flags) / _RECENT_ROWS)
        self._rows.inc(len(flags))
        self._outliers.inc(outliers)
        self._latency.observe(seconds)
        self._recent_rows = self._recent_rows * fading + len(flags)
        self._recent_outliers = self._recent_outliers * fading + outliers
