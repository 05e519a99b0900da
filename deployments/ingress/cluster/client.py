"""The ingress's line to Control: one call that reports its state and brings back the cluster's."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import Awaitable
from typing import Any, TypeVar

from grpc import RpcError
from ray.exceptions import RayActorError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from deployments.contracts.actors import AdminCalls, ControlCalls
from deployments.contracts.calls import Call, ask
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import KeySet
from deployments.contracts.records import RecordCalls
from deployments.contracts.reports import REPORT_INTERVAL_S, ClusterView, IngressReport
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.dispatch.gates import Gates
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.metrics import IngressMetrics

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")
_TIMEOUT_S = 3
_WAITING_INTERVAL_S = 0.2
# Bounds what a flood of unknown keys can cost Control.
_SHORTEST_INTERVAL_S = 0.02
_UNAVAILABLE = Failure(
    503, "Control is unavailable. Try again shortly.", "control_unavailable", retry_after_s=2
)


class ControlClient:
    """While Control is away, the ingress goes on with what it last heard."""

    def __init__(
        self, handle: DeploymentHandle[Any], gates: Gates, ledger: Ledger, metrics: IngressMetrics
    ) -> None:
        self.keys: KeySet | None = None
        self.reachable = False
        self._handle = handle
        self._gates = gates
        self._ledger = ledger
        self._metrics = metrics
        self.id = uuid.uuid4().hex[:16]
        self._metrics_due = 0.0
        self._hurry = asyncio.Event()
        self._next_sync = asyncio.Event()

    async def run(self) -> None:
        while True:
            done, self._next_sync = self._next_sync, asyncio.Event()
            self._hurry.clear()
            await self.sync()
            done.set()
            await asyncio.sleep(_SHORTEST_INTERVAL_S if self.reachable else _WAITING_INTERVAL_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    _WAITING_INTERVAL_S if self._gates.anyone_waits else REPORT_INTERVAL_S
                ):
                    await self._hurry.wait()

    def hurry(self) -> None:
        self._hurry.set()

    async def refresh(self, with_metrics: bool = False) -> None:
        """Waits for a view that is newer than this call, unless Control is known to be away."""
        if with_metrics:
            self._metrics_due = 0
        self.hurry()
        if self.reachable:
            await self._next_sync.wait()

    async def ask_admin(self, call: Call[AdminCalls, Awaitable[_Result]]) -> _Result:
        result: _Result = await self._send(Call(ControlCalls.administer, call))
        return result

    async def query_records(self, call: Call[RecordCalls, _Result]) -> _Result:
        result: _Result = await self._send(Call(ControlCalls.query_records, call))
        return result

    async def _send(self, call: Call[ControlCalls, Awaitable[Any]]) -> Any:
        """An admin operation. It may take minutes, but fails as soon as Control is found to be away."""
        if not self.reachable:
            self.hurry()
            await self._next_sync.wait()
        response = call.send_to(self._handle)
        answer = asyncio.ensure_future(response)
        try:
            while not (await asyncio.wait([answer], timeout=_TIMEOUT_S))[0]:
                if not self.reachable:
                    raise RequestError(_UNAVAILABLE)
            result = answer.result()
        except (RayActorError, RpcError, RayServeException):
            raise RequestError(_UNAVAILABLE) from None
        finally:
            if (
                not answer.done()
            ):  # or Serve would deliver it to the next Control, after we said it failed
                response.cancel()
                answer.cancel()
        if isinstance(result, Failure):
            raise RequestError(result)
        return result

    async def administer(
        self,
        context: RequestContext,
        call: Call[AdminCalls, Awaitable[_Result]],
        changes: bool = True,
    ) -> _Result:
        """Syncs before and after, so that the answer includes this ingress and a change holds here at once."""
        async with context.within_deadline():
            await self.refresh()
            result = await self.ask_admin(call)
            if changes:
                await self.refresh()
            return result

    async def sync(self, stopping: bool = False) -> None:
        metrics = None
        if stopping or time.monotonic() >= self._metrics_due:
            metrics, self._metrics_due = (
                list(self._metrics.registry.collect()),
                time.monotonic() + REPORT_INTERVAL_S,
            )
        sequence, loads, usage = self._ledger.report()
        keys_version = self.keys.version if self.keys else None
        report = IngressReport(
            self.id, sequence, keys_version, self._gates.report(), loads, usage, metrics, stopping
        )
        view: ClusterView | None = None
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                view = await ask(self._handle, Call(ControlCalls.sync, report))
        except Exception as error:
            if self.reachable:
                logger.warning(
                    "Control does not answer, so keys and models stay as they are: %r", error
                )
        self.reachable = view is not None
        if view:
            self.keys = view.keys or self.keys
            self._ledger.adopt(view)
            self._gates.adopt(view.models)
