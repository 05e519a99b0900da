"""Adds up the metrics that every process pushes."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from prometheus_client import Metric

_GAUGE_LIFETIME_S = 5
_RETIRE_AFTER_S = 3600


@dataclass
class MetricTotals:
    """A process that is gone drops out of gauges, but stays in counters and histograms so that they never fall."""

    _sources: dict[str, tuple[float, list[Metric]]] = field(default_factory=dict)
    _retired: list[Metric] = field(default_factory=list)

    def record(
        self, source: str, metrics: list[Metric], now: float, stopping: bool = False
    ) -> None:
        self._sources[source] = now, _cumulative(metrics) if stopping else metrics
        for silent in [
            name for name, (heard, _) in self._sources.items() if now - heard > _RETIRE_AFTER_S
        ]:
            self._retired = _added([*self._retired, *_cumulative(self._sources.pop(silent)[1])])

    def resume(self, earlier: "MetricTotals", now: float) -> None:
        """Takes over from an earlier Control. Silence during its absence does not count towards retiring."""
        self._retired = earlier._retired
        for source, (_, metrics) in earlier._sources.items():
            self._sources.setdefault(source, (now, _cumulative(metrics)))

    def collect(self, now: float) -> list[Metric]:
        metrics = list(self._retired)
        for heard, reported in self._sources.values():
            metrics += reported if now - heard < _GAUGE_LIFETIME_S else _cumulative(reported)
        return _added(metrics)


def _cumulative(metrics: list[Metric]) -> list[Metric]:
    return [metric for metric in metrics if metric.type != "gauge"]


def _added(metrics: Iterable[Metric]) -> list[Metric]:
    families: dict[str, Metric] = {}
    totals: dict[tuple[str, str, tuple[tuple[str, str], ...]], float] = {}
    for metric in metrics:
        families.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
        for sample in metric.samples:
            if not sample.name.endswith("_created"):  # a timestamp, which cannot be added
                series = metric.name, sample.name, tuple(sample.labels.items())
                totals[series] = totals.get(series, 0) + sample.value
    for (family, name, labels), value in totals.items():
        families[family].add_sample(name, dict(labels), value)
    return [families[name] for name in sorted(families)]
