"""What the ingress replicas last reported, added up for each other and for the models."""

import time
from collections import defaultdict
from typing import NamedTuple

from deployments.contracts.reports import Demand, IngressReport
from deployments.contracts.usage import RATE_WINDOW_S, KeyLoad
from deployments.control.loops import wait_until

_LOST_AFTER_S = 5


class _Received(NamedTuple):
    """An ingress's report, and when it arrived."""

    at: float
    report: IngressReport


class Ingresses:
    """Holds each ingress's latest report. An ingress that stops reporting counts as lost."""

    def __init__(self) -> None:
        self._latest: dict[str, _Received] = {}

    def record(self, report: IngressReport, now: float) -> None:
        """Keeps the report, and forgets those that are too old to matter to a rate limit."""
        self._latest = {
            ingress: received
            for ingress, received in self._latest.items()
            if now - received.at < RATE_WINDOW_S
        }
        self._latest[report.id] = _Received(now, report)

    def live(self, now: float) -> dict[str, IngressReport]:
        """The reports of the ingresses that are neither lost nor stopping, by ingress id."""
        return {
            ingress: received.report
            for ingress, received in self._latest.items()
            if now - received.at < _LOST_AFTER_S and not received.report.stopping
        }

    def lost(self, now: float) -> dict[str, float]:
        """The seconds since each lost ingress last reported, by ingress id."""
        return {
            ingress: now - received.at
            for ingress, received in self._latest.items()
            if now - received.at >= _LOST_AFTER_S
        }

    def demand(self, model: str, now: float) -> list[Demand]:
        """Each live ingress's requests for the model."""
        reports = self.live(now).values()
        return [report.demand[model] for report in reports if model in report.demand]

    def awaited_adapters(self, now: float) -> set[str]:
        """The names of the adapters whose first load a request on any ingress is waiting for."""
        names: set[str] = set()
        for report in self.live(now).values():
            for demand in report.demand.values():
                names.update(demand.awaited_adapters)
        return names

    async def wait_until_all_synced(self) -> None:
        """Returns once every live ingress has been given a view that is newer than this call."""
        began = time.monotonic()
        await wait_until(
            lambda: all(self._latest[each].at > began for each in self.live(time.monotonic()))
        )

    def loads_beside(self, ingress: str, now: float) -> dict[str, KeyLoad]:
        """What each key is using on all ingresses but the given one, by key id."""
        live = self.live(now)
        totals: dict[str, KeyLoad] = defaultdict(KeyLoad)
        for other, received in self._latest.items():
            if other == ingress:
                continue
            for key_id, load in received.report.loads.items():
                if other in live:
                    totals[key_id] += load
                else:
                    # An ingress that is gone runs no requests, but those that it admitted count
                    # towards the rate limit until their minute is over.
                    totals[key_id] += load.without_running_requests()
        return dict(totals)
