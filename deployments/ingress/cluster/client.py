"""The ingress's calls to Control: the sync that runs once a second, and requests' own calls."""

import asyncio
import contextlib
import logging
import math
import time
import uuid
from collections.abc import Awaitable
from typing import Any, Protocol, TypeVar

from grpc import RpcError
from prometheus_client import Metric
from ray.exceptions import RayActorError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from deployments.config import AliasConfig
from deployments.contracts.actors import AdminCalls, ControlCalls
from deployments.contracts.audit import Attempt, Outcome
from deployments.contracts.batches import BatchCalls
from deployments.contracts.calls import Call, ask
from deployments.contracts.failures import CONTROL_STARTING, Failure, RequestError
from deployments.contracts.keys import KeyChanges, KeySet
from deployments.contracts.records import RecordCalls
from deployments.contracts.reports import (
    REPORT_INTERVAL_S,
    ClusterView,
    Demand,
    IngressReport,
    LedgerReport,
    ModelStatus,
)
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.metrics import IngressMetrics

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_SYNC_TIMEOUT_S = 3
# Syncs come this often while a request waits for a model to load, or while a model drains.
_FAST_SYNC_INTERVAL_S = 0.2
# Each unknown key asks for an early sync. This pause bounds what a flood of them costs Control.
_SHORTEST_SYNC_INTERVAL_S = 0.02
# A busy Control may miss a sync or two. Only after this many in a row does it count as gone.
_MISSED_SYNCS_UNTIL_GONE = 5
# A Control that restarts or hands over to the next is back within a few seconds.
_RESTART_WAIT_S = 20
_OUTCOME_UNKNOWN = Failure(
    503,
    "Control stopped answering. The request may still take effect, so check before repeating it.",
    "control_unavailable",
    retry_after_s=2,
)
_UNAVAILABLE = Failure(
    503, "Control is unavailable. Try again shortly.", "control_unavailable", retry_after_s=2
)


class ModelGates(Protocol):
    """What a sync needs of the models' gates (dispatch/gates.py)."""

    @property
    def anyone_waits(self) -> bool: ...

    def report(self) -> dict[str, Demand]: ...

    def adopt(self, statuses: dict[str, ModelStatus]) -> None: ...


class UsageCounts(Protocol):
    """What a sync needs of the usage ledger (access/ledger.py)."""

    def report(self) -> LedgerReport: ...

    def adopt(self, view: ClusterView) -> None: ...


class ControlClient:
    """A sync reports this ingress's usage and demand, and brings back the keys and model states.

    While Control is away, the ingress goes on serving with what it last heard.
    """

    def __init__(
        self,
        handle: DeploymentHandle[Any],
        gates: ModelGates,
        ledger: UsageCounts,
        metrics: IngressMetrics,
    ) -> None:
        self.id = uuid.uuid4().hex[:16]
        """The name of this ingress, for Control and the replicas."""
        self.keys: KeySet | None = None
        self.aliases: dict[str, AliasConfig] = {}
        self.reachable = False
        """Whether the latest sync brought back a view of the cluster."""
        self.has_jobs_to_adopt = False
        self.has_batches_to_adopt = False
        self._handle = handle
        self._gates = gates
        self._ledger = ledger
        self._metrics = metrics
        self._metrics_due_at = 0.0
        self._missed_syncs = 0
        self._answered_at = -math.inf
        self._sync_wanted = asyncio.Event()
        self._next_sync_done = asyncio.Event()

    async def run(self) -> None:
        """Syncs once a second, or sooner when something asks for it, until it is cancelled."""
        while True:
            # Whoever starts to wait during this sync must get the next one, which is newer.
            done = self._next_sync_done
            self._next_sync_done = asyncio.Event()
            self._sync_wanted.clear()
            await self.sync()
            done.set()
            await self._pause_between_syncs()

    def hurry(self) -> None:
        """Starts the next sync early, without waiting for it."""
        self._sync_wanted.set()

    async def wait_for_sync(self) -> None:
        """Waits until a sync that began after this call has succeeded or failed."""
        self.hurry()
        await self._next_sync_done.wait()

    async def refresh(self, with_metrics: bool = False) -> None:
        """Waits for a view that is newer than this call, unless Control is known to be away."""
        if with_metrics:
            self._metrics_due_at = 0
        self.hurry()
        if self.reachable:
            await self._next_sync_done.wait()

    async def administer(
        self,
        context: RequestContext,
        call: Call[AdminCalls, Awaitable[_Result]],
        changes: bool = True,
    ) -> _Result:
        """Runs an admin's operation within the request's deadline.

        It syncs first, so that the answer counts this ingress's latest usage. After a change it
        syncs again, so that the admin's next request to this ingress already sees the change.
        """
        async with context.within_deadline():
            await self.refresh()
            result = await self.ask_admin(call, context.attempt)
            if changes:
                await self.refresh()
            return result

    async def ask_admin(
        self, call: Call[AdminCalls, Awaitable[_Result]], attempt: Attempt | None = None
    ) -> _Result:
        result: _Result = await self._send(Call(ControlCalls.administer, call, attempt))
        return result

    async def audit(self, outcomes: list[Outcome]) -> None:
        await self._send(Call(ControlCalls.audit, outcomes))

    async def query_records(self, call: Call[RecordCalls, _Result]) -> _Result:
        await self._wait_out_restart()
        result: _Result = await self._send(Call(ControlCalls.query_records, call))
        return result

    async def query_batches(self, call: Call[BatchCalls, _Result]) -> _Result:
        await self._wait_out_restart()
        result: _Result = await self._send(Call(ControlCalls.query_batches, call))
        return result

    async def sync(self, stopping: bool = False) -> None:
        report = self._build_report(stopping)
        view = None
        try:
            async with asyncio.timeout(_SYNC_TIMEOUT_S):
                view = await ask(self._handle, Call(ControlCalls.sync, report))
            self._missed_syncs = 0
            self._answered_at = time.monotonic()
        except Exception as error:
            self._missed_syncs += 1
            if self.reachable:
                logger.warning(
                    "Control does not answer, so keys and models stay as they are: %r", error
                )
        self.reachable = view is not None
        if view:
            self._adopt_keys(view.keys)
            self.aliases = view.aliases
            self.has_jobs_to_adopt = view.has_jobs_to_adopt
            self.has_batches_to_adopt = view.has_batches_to_adopt
            self._ledger.adopt(view)
            self._gates.adopt(view.models)

    async def _wait_out_restart(self) -> None:
        """A client's request outlasts a restart of Control, but does not wait out a long outage."""
        while self._missed_syncs and time.monotonic() < self._answered_at + _RESTART_WAIT_S:
            await self.wait_for_sync()

    def _adopt_keys(self, update: KeySet | KeyChanges | None) -> None:
        if isinstance(update, KeySet):
            self.keys = update
        # The last sync of a stopping ingress may overlap another, which has moved the keys on.
        elif update and self.keys and update.since == self.keys.version:
            self.keys = update.apply_to(self.keys)

    async def _pause_between_syncs(self) -> None:
        await asyncio.sleep(_SHORTEST_SYNC_INTERVAL_S if self.reachable else _FAST_SYNC_INTERVAL_S)
        # After a missed sync, a whole interval more could make Control take this ingress for lost.
        is_urgent = self._gates.anyone_waits or self._missed_syncs == 1
        interval_s = _FAST_SYNC_INTERVAL_S if is_urgent else REPORT_INTERVAL_S
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(interval_s):
                await self._sync_wanted.wait()

    def _build_report(self, stopping: bool) -> IngressReport:
        return IngressReport(
            id=self.id,
            keys_version=self.keys.version if self.keys else None,
            demand=self._gates.report(),
            metrics=self._metrics_if_due(stopping),
            stopping=stopping,
            **self._ledger.report()._asdict(),
        )

    def _metrics_if_due(self, stopping: bool) -> list[Metric] | None:
        """Metrics are large, so they go along once a second however often the ingress syncs."""
        if not stopping and time.monotonic() < self._metrics_due_at:
            return None
        self._metrics_due_at = time.monotonic() + REPORT_INTERVAL_S
        return list(self._metrics.registry.collect())

    async def _send(self, call: Call[ControlCalls, Awaitable[Any]]) -> Any:
        give_up_at = time.monotonic() + _RESTART_WAIT_S
        result = await self._send_once(call)
        while result == CONTROL_STARTING and time.monotonic() < give_up_at:
            await self.wait_for_sync()
            if self.reachable:
                result = await self._send_once(call)
        if isinstance(result, Failure):
            raise RequestError(result)
        return result

    async def _send_once(self, call: Call[ControlCalls, Awaitable[Any]]) -> Any:
        """Waits as long as the call takes, which is minutes for a load, while Control is alive."""
        if self._missed_syncs:
            # Control gets one more chance. A call that was never sent has surely changed nothing.
            await self.wait_for_sync()
            if self._missed_syncs:
                raise RequestError(_UNAVAILABLE)
        response = call.send_to(self._handle)
        answer = asyncio.ensure_future(response)
        try:
            while not answer.done():
                await asyncio.wait([answer], timeout=_SYNC_TIMEOUT_S)
                if not answer.done() and self._missed_syncs >= _MISSED_SYNCS_UNTIL_GONE:
                    raise RequestError(_OUTCOME_UNKNOWN)
            return answer.result()
        except (RayActorError, RpcError, RayServeException):
            raise RequestError(_OUTCOME_UNKNOWN) from None
        finally:
            # Serve would hold the call for the next Control, after we had said that it failed.
            if not answer.done():
                response.cancel()
                answer.cancel()
                # Serve ends it with an error of its own, which asyncio would log if nobody took it.
                answer.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
