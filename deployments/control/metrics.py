"""Adds up the metrics that every ingress and model replica sends to Control."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from prometheus_client import Metric

_GAUGE_LIFETIME_S = 5
_RETIRE_AFTER_S = 3600


class _Snapshot(NamedTuple):
    """One process's metrics, and when they arrived."""

    at: float
    metrics: list[Metric]


class _Series(NamedTuple):
    """Identifies the samples that are added together."""

    family: str
    name: str
    labels: tuple[tuple[str, str], ...]


class MetricTotals:
    """The cluster's metrics, as the sum of each process's latest.

    A process that is gone drops out of the gauges. It stays in the counters and histograms,
    because Prometheus expects those never to fall.
    """

    def __init__(self) -> None:
        self._latest: dict[str, _Snapshot] = {}
        # Processes that have long been silent are merged here, so that `_latest` stays small.
        self._retired: list[Metric] = []

    def record(
        self, process: str, metrics: list[Metric], now: float, stopping: bool = False
    ) -> None:
        """Replaces the process's earlier metrics. A stopping process's gauges end at once."""
        if stopping:
            metrics = _without_gauges(metrics)
        self._latest[process] = _Snapshot(now, metrics)
        self._retire_silent_processes(now)

    def resume(self, earlier: "MetricTotals", now: float) -> None:
        """Takes over the totals of an earlier Control.

        Each process counts as heard at `now`, since none could report while Control was away.
        """
        self._retired = earlier._retired
        for process, snapshot in earlier._latest.items():
            self._latest.setdefault(process, _Snapshot(now, _without_gauges(snapshot.metrics)))

    def collect(self, now: float) -> list[Metric]:
        """The totals, sorted by name."""
        metrics = list(self._retired)
        for snapshot in self._latest.values():
            if now - snapshot.at < _GAUGE_LIFETIME_S:
                metrics += snapshot.metrics
            else:
                metrics += _without_gauges(snapshot.metrics)
        return _add_up(metrics)

    def _retire_silent_processes(self, now: float) -> None:
        for process, snapshot in list(self._latest.items()):
            if now - snapshot.at > _RETIRE_AFTER_S:
                del self._latest[process]
                self._retired = _add_up(self._retired + _without_gauges(snapshot.metrics))


def _without_gauges(metrics: list[Metric]) -> list[Metric]:
    return [metric for metric in metrics if metric.type != "gauge"]


def _add_up(metrics: Iterable[Metric]) -> list[Metric]:
    """Merges the metrics that share a name, adding the samples that share their labels."""
    families: dict[str, Metric] = {}
    totals: dict[_Series, float] = defaultdict(int)
    for metric in metrics:
        if metric.name not in families:
            families[metric.name] = Metric(metric.name, metric.documentation, metric.type)
        for sample in metric.samples:
            # A "_created" sample is a timestamp, and a sum of timestamps means nothing.
            if not sample.name.endswith("_created"):
                series = _Series(metric.name, sample.name, tuple(sample.labels.items()))
                totals[series] += sample.value
    for series, total in totals.items():
        families[series.family].add_sample(series.name, dict(series.labels), total)
    return [families[name] for name in sorted(families)]
