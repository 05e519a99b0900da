"""The Control deployment: the calls that other actors make to it, its start-up and its loops.

A request does not usually wait for Control, so Control may restart at any time.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, final

from prometheus_client import Metric
from ray import serve

from deployments.config import AppConfig, ModelConfig
from deployments.contracts.actors import AdminCalls, ControlCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.records import RecordCalls
from deployments.contracts.reports import (
    REPORT_INTERVAL_S,
    ClusterView,
    Commits,
    IngressReport,
    PinKey,
    ReplicaReport,
    ReportAnswer,
)
from deployments.control.admin_service import AdminService
from deployments.control.loops import repeat, retry_until_done
from deployments.control.state import ControlState
from deployments.logs import configure_logging

logger = logging.getLogger(__name__)

BindAddedModel = Callable[[ModelConfig, AppConfig, Any], serve.Application]
"""Builds a model's Serve application from its entry, the whole config and a handle to Control."""

# A restarted Control waits this long for reports, so that it does not take a running replica
# for a missing one.
_FIRST_REPORTS_WAIT_S = 2.5 * REPORT_INTERVAL_S
_STARTING = Failure(503, "Control is starting.", "control_unavailable", retry_after_s=2)


@final
class Control(ControlCalls):
    """The actor itself. `ControlCalls` describes each of its public methods."""

    async def __init__(self, config: AppConfig, bind_added: BindAddedModel) -> None:  # type: ignore[misc]
        configure_logging(config.log_level)
        context = serve.get_replica_context()

        def bind_model(model: ModelConfig) -> serve.Application:
            own_handle = serve.get_deployment_handle(context.deployment, context.app_name)
            return bind_added(model, config, own_handle)

        self._state = ControlState(config, context.app_name, bind_model)
        self._admin = AdminService(self._state, config)
        self._restored = asyncio.Event()
        self._ready = asyncio.Event()
        self._background = asyncio.create_task(self._run())

    async def __del__(self) -> None:
        self._background.cancel()
        with contextlib.suppress(RequestError):
            await self._state.usage.flush()

    async def report(self, report: ReplicaReport, metrics: list[Metric]) -> ReportAnswer:
        now = time.monotonic()
        pinned = self._state.models.record(report)
        # Until Control is ready, it may not know the adapters' pins or the other replicas.
        checks = self._state.adapters.record(report) if self._ready.is_set() else {}
        self._state.metrics.record(report.id, metrics, now, stopping=report.state == "stopped")
        return ReportAnswer(self._state.ingresses.lost(now), pinned, checks)

    async def pin_commits(self, key: PinKey, proposal: Commits) -> Commits:
        # An earlier Control may have pinned the model.
        await self._restored.wait()
        return self._state.models.pins.propose(key, proposal)

    async def sync(self, report: IngressReport) -> ClusterView | None:
        state = self._state
        now = time.monotonic()
        state.ingresses.record(report, now)
        state.usage.record(report)
        if report.metrics is not None:
            state.metrics.record(report.id, report.metrics, now, stopping=report.stopping)
        if not self._ready.is_set():
            return None
        state.advance()
        keys = state.keys.current
        return ClusterView(
            keys=None if keys.version == report.keys_version else keys,
            models=state.model_statuses(),
            ingresses=len(state.ingresses.live(now)),
            loads_elsewhere=state.ingresses.loads_beside(report.id, now),
            day=state.usage.day,
            tokens_elsewhere=state.usage.tokens_beside(report.id),
            stored_sequence=state.usage.stored_sequences.get(report.id, 0),
        )

    async def administer(self, call: Call[AdminCalls, Awaitable[Any]]) -> Any:
        return await self._answer(lambda: call.run_on(self._admin))

    async def query_records(self, call: Call[RecordCalls, Any]) -> Any:
        return await self._answer(lambda: self._state.records.run(call))

    async def _answer(self, work: Callable[[], Awaitable[Any]]) -> Any:
        """Returns the result of `work`, or a `Failure`. Refuses all work until Control is ready."""
        try:
            if not self._ready.is_set():
                # If the database is what delays the start, this raises an error that says so.
                await self._state.reread_store()
                return _STARTING
            # The shield lets the work finish if the caller hangs up, so that an operation such as
            # removing a model is never left half done.
            return await asyncio.shield(work())
        except RequestError as error:
            return error.failure

    async def _run(self) -> None:
        """Starts Control, then runs its periodic jobs until the actor stops."""
        state = self._state
        await retry_until_done(state.restore)
        self._restored.set()
        await retry_until_done(self._start)
        self._ready.set()
        await asyncio.gather(
            repeat(state.publish_replica_bounds, interval_s=0.25),
            repeat(state.save_models, interval_s=0.25),
            repeat(state.models.supervise, interval_s=1),
            repeat(state.usage.flush, interval_s=0.5),
            repeat(state.keys.reread_configured, interval_s=1),
            repeat(state.reread_store, interval_s=1),
            repeat(state.records.sweep, interval_s=2),
            repeat(state.usage.reread, interval_s=5),
            repeat(state.save_metrics, interval_s=5),
        )

    async def _start(self) -> None:
        """Learns the cluster's state from the database, from Serve and from the first reports."""
        state = self._state
        await state.keys.reread_configured()
        stored = await state.reread_store()
        first_reports = asyncio.create_task(asyncio.sleep(_FIRST_REPORTS_WAIT_S))
        await state.delete_outdated_overrides(stored)
        self._warn_of_unloaded_models()
        await state.usage.reread()
        await state.models.reconcile_apps()
        await first_reports
        state.models.resume(state.ingresses)

    def _warn_of_unloaded_models(self) -> None:
        """Explains why a model with `load: startup` is not loading."""
        for name, model in self._state.models.by_name.items():
            if model.config.load == "startup" and not model.enabled:
                logger.warning(
                    "%s stays unloaded, as an admin left it. `rayloom models load` brings it back",
                    name,
                )
