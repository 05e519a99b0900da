"""Each model's gate: whether a request may pass now, must wait, or is refused."""

import asyncio
import time
from dataclasses import dataclass, field, replace
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.contracts.failures import Failure, RequestError, overloaded
from deployments.contracts.reports import Demand, ModelStatus
from deployments.ingress.http.errors import quote
from deployments.ingress.http.request_context import RequestContext
from deployments.shares import Shares

Handle = DeploymentHandle[Any]
_ROOM_POLL_S = 0.1


@dataclass(eq=False)
class Gate:
    """Serve would scale a model up for any call and wait on it forever, so calls pass here first."""

    name: str
    status: ModelStatus
    created: int = field(default_factory=lambda: int(time.time()))
    serving_since: float = 0.0
    waiting: int = 0
    shares: Shares = field(default_factory=Shares)
    running: set[RequestContext] = field(default_factory=set)
    used: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    _handle: Handle | None = None

    @property
    def refusal(self) -> Failure | None:
        if self.status.accepting:
            return None
        if self.status.state == "failed":
            message = f"The model {quote(self.name)} could not be loaded: {self.status.error}"
            return Failure(503, message, "model_load_failed", "model", retry_after_s=30)
        return self._not_loaded

    async def enter(self, context: RequestContext) -> Handle:
        tenant = context.caller.tenant
        while not self.shares.has_room(tenant, self.status.capacity):
            if (
                not context.is_part
            ):  # whose request has been admitted, and must not lose the rest of its items
                raise overloaded(
                    f"The model's queue is full ({self.status.capacity} requests). Try again shortly."
                )
            await asyncio.sleep(_ROOM_POLL_S)
        context.cleanup.enter_context(self.shares.place(tenant))
        if self.status.state != "serving":
            await self._wait()
        self.used = True
        self.running.add(context)
        context.cleanup.callback(self.running.discard, context)
        return await self.handle()

    async def handle(self) -> Handle:
        """A call through it wakes the model, so only one that is serving may be called without `enter`."""
        if self._handle is None:
            self._handle = await asyncio.to_thread(
                serve.get_deployment_handle, self.status.deployment, self.status.app
            )
        return self._handle

    def adopt(self, status: ModelStatus) -> None:
        if status.state == "serving" != self.status.state:
            self.serving_since = time.monotonic()
        self.status = status
        self.changed.set()
        self.changed = asyncio.Event()
        if status.drain_expired or status.state == "unloaded":
            for context in self.running:
                context.abort(self._not_loaded)
        elif status.state == "failed" and self.refusal:
            for context in self.running:
                if (
                    context.usage is None
                ):  # still in Serve's queue, for a replica that will not come
                    context.abort(self.refusal)

    async def _wait(self) -> None:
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
        return Failure(
            503, f"The model {quote(self.name)} is not loaded.", "model_not_loaded", "model"
        )


class Gates:
    def __init__(self) -> None:
        self.by_name: dict[str, Gate] = {}

    @property
    def anyone_waits(self) -> bool:
        return any(
            gate.waiting or gate.status.state == "draining" for gate in self.by_name.values()
        )

    def report(self) -> dict[str, Demand]:
        demand = {}
        for name, gate in self.by_name.items():
            demand[name] = Demand(
                gate.waiting, len(gate.running), gate.used, gate.status.state == "serving"
            )
            gate.used = False
        return demand

    def adopt(self, statuses: dict[str, ModelStatus]) -> None:
        kept = {}
        for name, gate in self.by_name.items():
            if name in statuses and statuses[name].app == gate.status.app:
                gate.adopt(statuses[name])
                kept[name] = gate
            else:
                gate.adopt(replace(gate.status, state="unloaded"))
        self.by_name = {
            name: kept.get(name) or Gate(name, status) for name, status in statuses.items()
        }
