"""Each model's gate: whether a request may go to the model now, must wait, or is refused."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.contracts.adapters import Adapter
from deployments.contracts.failures import Failure, RequestError, overloaded
from deployments.contracts.reports import Demand, ModelStatus
from deployments.ingress.dispatch.replicas import Replicas
from deployments.ingress.http.errors import quote
from deployments.ingress.http.request_context import RequestContext
from deployments.shares import Shares

Handle = DeploymentHandle[Any]

_ROOM_POLL_S = 0.1


@dataclass(eq=False)
class Gate:
    """One model as this ingress sees it: its last known status, and the requests for it.

    Serve starts a replica for any call to a model that has none, even an unloaded or broken model,
    and lets the call wait for ever. So a request waits here instead, until the model serves.
    """

    name: str
    status: ModelStatus
    connect: Callable[[Handle], Replicas]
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
    _replicas: Replicas | None = None
    _connecting: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def refusal(self) -> Failure | None:
        """Why the model takes no requests, or None if it does."""
        if self.status.accepting:
            return None
        if self.status.state == "failed":
            return load_failed(self.name, self.status.error)
        return self._not_loaded

    async def enter(self, context: RequestContext) -> Replicas:
        """Takes a place in the model's queue, and waits until the model serves."""
        await self._take_place(context)
        if self.status.state != "serving":
            await self._wait_until_serving()
        self.used_since_report = True
        self.running.add(context)
        context.cleanup.callback(self.running.discard, context)
        return await self.replicas()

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

    async def replicas(self) -> Replicas:
        """Without `enter`, call them only while the model serves, or Serve starts a replica."""
        if self._replicas is None:
            async with self._connecting:
                if self._replicas is None:
                    handle = await asyncio.to_thread(
                        serve.get_deployment_handle, self.status.deployment, self.status.app
                    )
                    self._replicas = self.connect(handle)
                    self._replicas.follow(self.status)
        return self._replicas

    def adopt(self, status: ModelStatus) -> None:
        """Takes a new status from Control, and ends the requests that can no longer be served."""
        if status.state == "serving" and self.status.state != "serving":
            self.serving_since = time.monotonic()
        self.status = status
        if self._replicas:
            self._replicas.follow(status)
        self.changed.set()
        self.changed = asyncio.Event()
        if status.drain_expired or status.state == "unloaded":
            for context in self.running:
                context.abort(self._not_loaded)
        elif status.state == "failed" and self.refusal:
            for context in self.running:
                # A request with no usage yet is still waiting, for a replica that will
                # not come. One that has begun keeps waiting, as the load will be tried again.
                if context.usage is None:
                    context.abort(self.refusal)

    def close(self) -> None:
        """Ends the requests and the channels of a model that has been removed or replaced."""
        self.adopt(replace(self.status, state="unloaded"))
        if self._replicas:
            self._replicas.close()

    async def _take_place(self, context: RequestContext) -> None:
        tenant = context.caller.tenant
        while not self._queue_shares.has_room(tenant, self.status.capacity):
            # An item of a batched request waits for room, as the request was admitted whole.
            if not context.is_part:
                raise overloaded(
                    f"The model's queue is full ({self.status.capacity} requests). "
                    "Try again shortly."
                )
            await asyncio.sleep(_ROOM_POLL_S)
        context.cleanup.enter_context(self._queue_shares.place(tenant))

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

    def __init__(self, connect: Callable[[Handle], Replicas]) -> None:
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
            )
            gate.used_since_report = False
        return demand

    def adopt(self, statuses: dict[str, ModelStatus]) -> None:
        kept = {}
        for name, gate in self.by_name.items():
            # A model that was added again with other settings has another Serve application, so
            # it needs a new handle, and with that a new gate.
            if name in statuses and statuses[name].app == gate.status.app:
                gate.adopt(statuses[name])
                kept[name] = gate
            else:
                gate.close()
        self.by_name = {
            name: kept.get(name) or Gate(name, status, self._connect)
            for name, status in statuses.items()
        }


def not_found(name: str) -> RequestError:
    message = f"The model {quote(name)} does not exist. GET /v1/models lists those that do."
    return RequestError(Failure(404, message, "model_not_found", "model"))


def load_failed(name: str, cause: str | None) -> Failure:
    """The answer to a request for a model or an adapter that could not be loaded."""
    message = f"The model {quote(name)} could not be loaded: {cause}"
    return Failure(503, message, "model_load_failed", "model", retry_after_s=30)
