"""What the ingress replicas last reported, added up for each other and for the models."""

import time
from typing import NamedTuple

from deployments.contracts.changes import Changes, Cursor
from deployments.contracts.reports import Demand, IngressReport
from deployments.contracts.usage import RATE_WINDOW_S, KeyLoad
from deployments.control.change_log import ChangeLog
from deployments.control.loops import wait_until

_LOST_AFTER_S = 5


class _Received(NamedTuple):
    """An ingress's report, and when it arrived."""

    at: float
    report: IngressReport
    loads: dict[str, KeyLoad]
    """All of the ingress's loads, of which a report holds only the changes."""


class Ingresses:
    """Holds each ingress's latest report. An ingress that stops reporting counts as lost."""

    def __init__(self) -> None:
        self._latest: dict[str, _Received] = {}
        self._load_changes = ChangeLog()
        self._members: tuple[set[str], set[str]] = (set(), set())
        """The known and the live ingresses, for as long as `_load_changes` has been kept."""

    def record(self, report: IngressReport, now: float) -> None:
        """Keeps the report, and forgets those that are too old to matter to a rate limit."""
        self._latest = {
            ingress: received
            for ingress, received in self._latest.items()
            if now - received.at < RATE_WINDOW_S
        }
        earlier = self._latest.get(report.id)
        if earlier and report.sequence < earlier.report.sequence:
            return  # The ingress gave up on this report, and has sent a later one.
        if earlier is None:
            self._load_changes = ChangeLog()
        loads = earlier.loads if earlier else {}
        changed = report.loads
        if report.has_all_loads:
            changed = {account: KeyLoad() for account in loads.keys() - changed.keys()} | changed
        for account, load in changed.items():
            self._load_changes.note(account)
            if load.is_empty:
                loads.pop(account, None)
            else:
                loads[account] = load
        self._latest[report.id] = _Received(now, report, loads)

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

    def loads_beside(self, ingress: str, now: float, cursor: Cursor) -> Changes[KeyLoad]:
        """What each key and team is using on all ingresses but the given one."""
        live = set(self.live(now))
        members = (set(self._latest), live)
        if members != self._members:
            # Any total may be another now, so every ingress gets them all again.
            self._members = members
            self._load_changes = ChangeLog()
        others = {other: each.loads for other, each in self._latest.items() if other != ingress}
        if not others:
            return Changes(self._load_changes.cursor, not self._load_changes.has(cursor), {})
        changed = self._load_changes.since(cursor)
        accounts = set().union(*others.values()) if changed is None else changed
        totals = {account: _total_load(account, others, live) for account in accounts}
        return Changes(self._load_changes.cursor, changed is None, totals)


def _total_load(account: str, by_ingress: dict[str, dict[str, KeyLoad]], live: set[str]) -> KeyLoad:
    total = KeyLoad()
    for ingress, loads in by_ingress.items():
        if load := loads.get(account):
            # An ingress that is gone runs no requests, but those that it admitted count towards
            # the rate limits until their minute is over.
            total += load if ingress in live else load.without_running_requests()
    return total
