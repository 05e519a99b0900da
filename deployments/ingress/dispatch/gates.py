"""Each model's gate: whether a request may go to the model now, must wait, or is refused."""

import asyncio
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from deployments.contracts.adapters import Adapter
from deployments.contracts.failures import Failure, RequestError, overloaded
from deployments.contracts.reports import Demand, ModelStatus
from deployments.contracts.requests import Tenant
from deployments.ingress.dispatch.replicas import Replicas
from deployments.ingress.dispatch.spare_places import SparePlaces
from deployments.ingress.dispatch.versions import Connect, Versions
from deployments.ingress.http.errors import quote
from deployments.ingress.http.request_context import RequestContext
from deployments.shares import Shares

_ROOM_POLL_S = 0.1


@dataclass(eq=False)
class Gate:
    """One model as this ingress sees it: its last known status, and the requests for it.

    Serve starts a replica for any call to a model that has none, even an unloaded or broken model,
    and lets the call wait for ever. So a request waits here instead, until the model serves.
    """

    name: str
    status: ModelStatus
    versions: Versions
    created: int = field(default_factory=lambda: int(time.time()))
    serving_since: float = 0.0
    waiting: int = 0
    """The requests that wait for the model to load. Reporting them is what wakes the model."""
    awaited_adapters: Counter[str] = field(default_factory=Counter)
    """The requests that wait for an adapter's first load, by the adapter's name."""
    running: set[RequestContext] = field(default_factory=set)
    used_since_report: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when a new status arrives, and then replaced by a fresh event."""
    _queue_shares: Shares = field(default_factory=Shares)

    def __post_init__(self) -> None:
        self._spare_places = SparePlaces(lambda: self.status.low_priority_capacity)

    @property
    def refusal(self) -> Failure | None:
        """Why the model takes no requests, or None if it does."""
        if self.status.accepting:
            return None
        if self.status.state == "failed":
            return load_failed(self.name, self.status.error)
        return self._not_loaded

    async def enter(self, context: RequestContext, places: ExitStack, may_wait: bool) -> Replicas:
        """Takes a place in the model's queue, waits until the model serves, and picks a version.

        Closing `places` gives the place back. With `may_wait`, a full queue is no refusal.
        """
        if context.is_low_priority:
            await self._spare_places.take(context.tenant, places)
        else:
            await self._wait_for_room(context.tenant, may_wait)
            places.enter_context(self._queue_shares.place(context.tenant))
        if self.status.state != "serving":
            await self._wait_until_serving()
        self.used_since_report = True
        version = self.versions.choose(context.is_low_priority)
        peers = version.low_priority if context.is_low_priority else version.live
        for running in (self.running, peers):
            running.add(context)
            places.callback(running.discard, context)
        return await version.replicas()

    async def pinned_adapter(self, name: str) -> Adapter:
        """Waits until one of the model's adapters has a version. Call it after `enter`."""
        while True:
            status = self.status.adapters.get(name)
            if status is None:
                raise not_found(name)
            if status.error:
                raise RequestError(load_failed(name, status.error))
            if status.adapter.version:
                return status.adapter
            self.awaited_adapters += Counter([name])
            try:
                await self.changed.wait()
            finally:
                self.awaited_adapters -= Counter([name])

    def adopt(self, status: ModelStatus) -> None:
        """Takes a new status from Control, and ends the requests that can no longer be served."""
        if status.state == "serving" and self.status.state != "serving":
            self.serving_since = time.monotonic()
        self.status = status
        self.versions.follow(status)
        self.changed.set()
        self.changed = asyncio.Event()
        if status.drain_expired or status.state == "unloaded":
            for context in self.running:
                context.abort(self._not_loaded)
        elif status.state == "draining":
            for context in self.running:
                if context.is_low_priority:  # An unload waits only for live requests.
                    context.abort(self._not_loaded)
        elif status.state == "failed" and self.refusal:
            for context in self.running:
                # A request with no usage yet is still waiting, for a replica that will
                # not come. One that has begun keeps waiting, as the load will be tried again.
                if context.usage is None:
                    context.abort(self.refusal)

    def close(self) -> None:
        """Ends the requests and the channels of a model that has been removed."""
        self.adopt(replace(self.status, state="unloaded", versions={}))

    async def _wait_for_room(self, tenant: Tenant, may_wait: bool) -> None:
        while not self._queue_shares.has_room(tenant, self.status.capacity):
            if not may_wait:
                raise overloaded(
                    f"The model's queue is full ({self.status.capacity} requests). "
                    "Try again shortly."
                )
            await asyncio.sleep(_ROOM_POLL_S)

    async def _wait_until_serving(self) -> None:
        self.waiting += 1
        try:
            while self.status.state != "serving":
                if self.refusal:
                    raise RequestError(self.refusal)
                await self.changed.wait()
        finally:
            self.waiting -= 1

    @property
    def _not_loaded(self) -> Failure:
        message = f"The model {quote(self.name)} is not loaded."
        return Failure(503, message, "model_not_loaded", "model")


class Gates:
    """The gates of all models, kept in step with Control by each sync."""

    def __init__(self, connect: Connect) -> None:
        self.by_name: dict[str, Gate] = {}
        self._connect = connect

    @property
    def anyone_waits(self) -> bool:
        """Whether a request waits for a model or an adapter to load, or an admin for a drain."""
        return any(
            gate.waiting or gate.awaited_adapters or gate.status.state == "draining"
            for gate in self.by_name.values()
        )

    def report(self) -> dict[str, Demand]:
        demand = {}
        for name, gate in self.by_name.items():
            demand[name] = Demand(
                waiting=gate.waiting,
                running=len(gate.running),
                used=gate.used_since_report,
                gate_open=gate.status.state == "serving",
                awaited_adapters=tuple(gate.awaited_adapters),
                versions=gate.versions.in_use,
                waiting_for_adapters=gate.awaited_adapters.total(),
            )
            gate.used_since_report = False
        return demand

    def adopt(self, statuses: dict[str, ModelStatus]) -> None:
        for name, gate in self.by_name.items():
            if name in statuses:
                gate.adopt(statuses[name])
            else:
                gate.close()
        self.by_name = {
            name: self.by_name.get(name) or Gate(name, status, Versions(status, self._connect))
            for name, status in statuses.items()
        }


def not_found(name: str) -> RequestError:
    message = f"The model {quote(name)} does not exist. GET /v1/models lists those that do."
    return RequestError(Failure(404, message, "model_not_found", "model"))


def load_failed(name: str, cause: str | None) -> Failure:
    """The answer to a request for a model or an adapter that could not be loaded."""
    message = f"The model {quote(name)} could not be loaded: {cause}"
    return Failure(503, message, "model_load_failed", "model", retry_after_s=30)
