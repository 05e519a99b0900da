"""What the ingress replicas last reported, added up for each other and for the models."""

from collections import defaultdict

from deployments.contracts.reports import Demand, IngressReport
from deployments.contracts.usage import RATE_WINDOW_S, KeyLoad

_LIFETIME_S = 5


class Ingresses:
    def __init__(self) -> None:
        self._reports: dict[str, tuple[float, IngressReport]] = {}

    def record(self, report: IngressReport, now: float) -> None:
        self._reports = {
            key: entry for key, entry in self._reports.items() if now - entry[0] < RATE_WINDOW_S
        }
        self._reports[report.id] = now, report

    def live(self, now: float) -> dict[str, IngressReport]:
        recent = (report for heard, report in self._reports.values() if now - heard < _LIFETIME_S)
        return {report.id: report for report in recent if not report.stopping}

    def lost(self, now: float) -> dict[str, float]:
        """For how long each has been silent."""
        return {
            key: now - heard
            for key, (heard, _) in self._reports.items()
            if now - heard >= _LIFETIME_S
        }

    def demand(self, model: str, now: float) -> list[Demand]:
        return [
            report.demand[model] for report in self.live(now).values() if model in report.demand
        ]

    def loads_beside(self, ingress: str, now: float) -> dict[str, KeyLoad]:
        """A lost ingress holds no slots, but the requests it admitted count until their minute is over."""
        live = self.live(now)
        total: dict[str, KeyLoad] = defaultdict(KeyLoad)
        for other, (_, report) in self._reports.items():
            for key_id, load in report.loads.items() if other != ingress else ():
                total[key_id] += load if other in live else KeyLoad(started=load.started)
        return dict(total)
