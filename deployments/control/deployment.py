"""The Control deployment: the calls that other actors make to it, its start-up and its loops.

A request does not usually wait for Control, so Control may restart at any time. When a config is
applied again, the next Control starts while this one runs, and takes the lead from it.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, final

from prometheus_client import Metric
from ray import serve
from ray.serve.schema import ApplicationStatus

from deployments.config import AppConfig, ModelConfig
from deployments.contracts.actors import AdminCalls, ControlCalls
from deployments.contracts.audit import Attempt, Outcome
from deployments.contracts.batches import BatchCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import CONTROL_STARTING, Failure, RequestError
from deployments.contracts.records import RecordCalls
from deployments.contracts.reports import (
    REPORT_INTERVAL_S,
    ClusterView,
    Commits,
    IngressReport,
    PinKey,
    ReplicaReport,
    ReportAnswer,
    StartupState,
)
from deployments.control.admin_service import AdminService
from deployments.control.lapses import delete_lapsed_changes, delete_lapsed_overrides
from deployments.control.loops import repeat, retry_until_done, wait_until
from deployments.control.models.slow_loads import Download
from deployments.control.state import Application, ControlState
from deployments.control.store.audit_capture import current_attempt
from deployments.control.store.audit_log import add_outcomes
from deployments.control.store.queries import Store
from deployments.logs import configure_logging
from deployments.watchdog import start_watchdog

logger = logging.getLogger(__name__)

# A restarted Control waits this long for reports, so that it does not take a running replica
# for a missing one. It waits longer for a version that Serve runs and that has not reported.
_FIRST_REPORTS_WAIT_S = 2.5 * REPORT_INTERVAL_S
_LONGEST_REPORTS_WAIT_S = 10
_HANDED_OVER = Failure(
    503,
    "A config was applied meanwhile. The request may still take effect, so check before repeating.",
    "control_unavailable",
    retry_after_s=2,
)


class Wiring(NamedTuple):
    """What app.py gives Control, which may not import the model's code."""

    startup_gate: str
    environment: str
    bind_model: Callable[[ModelConfig, AppConfig, Any, int], serve.Application]
    """Takes a model's entry, the whole config, a handle to Control and a first replica count."""
    download: Download


@final
class Control(ControlCalls):
    """The actor itself. `ControlCalls` describes each of its public methods."""

    async def __init__(self, config: AppConfig, wiring: Wiring) -> None:  # type: ignore[misc]
        configure_logging(config.log_level)
        context = serve.get_replica_context()

        def bind_model(model: ModelConfig, initial_replicas: int) -> serve.Application:
            own_handle = serve.get_deployment_handle(context.deployment, context.app_name)
            return wiring.bind_model(model, config, own_handle, initial_replicas)

        app = Application(
            context.app_name, wiring.startup_gate, wiring.environment, bind_model, wiring.download
        )
        self._log_level = config.log_level
        self._state = ControlState(config, app)
        self._admin = AdminService(self._state, config)
        self._has_been_called = asyncio.Event()
        self._restored = asyncio.Event()
        self._is_started = False
        await retry_until_done(self._state.shared.open)
        await retry_until_done(self._require_database_if_replacing)
        self._background = asyncio.create_task(self._run())
        start_watchdog("control")

    async def __del__(self) -> None:
        self._background.cancel()
        with contextlib.suppress(RequestError):
            await self._state.usage.flush()
        # Serve knows no link between this application and those of its models.
        status = await asyncio.to_thread(serve.status)
        own = status.applications.get(self._state.app.name)
        if own and own.status == ApplicationStatus.DELETING:
            await self._state.models.applications.delete_all(status)

    async def report(self, report: ReplicaReport, metrics: list[Metric]) -> ReportAnswer:
        self._has_been_called.set()
        now = time.monotonic()
        pinned = self._state.models.record(report)
        # Until Control is ready, it may not know the adapters' pins or the other replicas.
        checks = self._state.adapters.record(report) if self._is_ready else {}
        self._state.metrics.record(report.id, metrics, now, stopping=report.state == "stopped")
        return ReportAnswer(self._state.ingresses.lost(now), pinned, checks, self._log_level)

    async def pin_commits(self, key: PinKey, proposal: Commits) -> Commits:
        # An earlier Control may have pinned the model.
        await self._restored.wait()
        return self._state.models.pins.propose(key, proposal)

    async def sync(self, report: IngressReport) -> ClusterView | None:
        self._has_been_called.set()
        state = self._state
        now = time.monotonic()
        state.ingresses.record(report, now)
        state.usage.record(report)
        if report.metrics is not None:
            state.metrics.record(report.id, report.metrics, now, stopping=report.stopping)
        if not self._is_ready:
            return None
        state.advance()
        return ClusterView(
            keys=state.keys.versions.update_for(report.keys_version),
            models=state.model_statuses(),
            ingresses=len(state.ingresses.live(now)),
            loads_elsewhere=state.ingresses.loads_beside(report.id, now, report.loads_cursor),
            day=state.usage.spending.day,
            spent=state.usage.spending.since(report.spent_cursor),
            stored_sequence=state.usage.stored_sequences.get(report.id, 0),
            aliases=state.aliases.by_name,
            has_jobs_to_adopt=state.records.has_jobs_to_adopt,
            has_batches_to_adopt=state.batches.has_batches_to_adopt,
        )

    async def startup_state(self, startup_gate: str) -> StartupState:
        if startup_gate != self._state.app.startup_gate:
            return StartupState()
        causes = [
            f"{model.name} serves as it did before, as its new entry could not load: {cause}"
            for model in self._state.models.by_name.values()
            if (cause := model.failed_change)
        ]
        return StartupState(self._state.has_started, tuple(causes))

    async def administer(
        self, call: Call[AdminCalls, Awaitable[Any]], attempt: Attempt | None = None
    ) -> Any:
        earlier_attempt = current_attempt.set(attempt)
        try:
            if not self._is_ready:
                # If the database is what delays the start, this raises an error that says so.
                await self._state.store.run(Store.read_state)
                return CONTROL_STARTING
            # The shield lets the work finish if the caller hangs up, so that an operation such as
            # removing a model is never left half done.
            return await asyncio.shield(self._while_leading(call.run_on(self._admin)))
        except RequestError as error:
            return error.failure
        finally:
            current_attempt.reset(earlier_attempt)

    async def audit(self, outcomes: list[Outcome]) -> Failure | None:
        try:
            await self._state.store.run(lambda store: add_outcomes(store.engine, outcomes))
        except RequestError as error:
            return error.failure
        return None

    async def query_records(self, call: Call[RecordCalls, Any]) -> Any:
        # Records need only the database, so clients never wait for a handover.
        try:
            return await asyncio.shield(self._state.records.run(call))
        except RequestError as error:
            return error.failure

    async def query_batches(self, call: Call[BatchCalls, Any]) -> Any:
        try:
            return await asyncio.shield(self._state.batches.run(call))
        except RequestError as error:
            return error.failure

    @property
    def _is_ready(self) -> bool:
        return self._is_started and not self._state.shared.has_lost_lead

    async def _while_leading(self, operation: Awaitable[Any]) -> Any:
        """Ends a long operation if the lead is lost, as this Control then hears no more reports."""
        work = asyncio.ensure_future(operation)
        await asyncio.wait([work], timeout=REPORT_INTERVAL_S)
        while not work.done():
            await asyncio.wait([work], timeout=REPORT_INTERVAL_S)
            if not await self._state.shared.confirm_lead():
                work.cancel()
                return _HANDED_OVER
        return work.result()

    async def _require_database_if_replacing(self) -> None:
        """Serve stops a working Control once its successor is up, so that one must work too."""
        if await self._state.shared.has_live_leader():
            await self._state.store.run(Store.read_state)

    async def _run(self) -> None:
        """Starts Control, then runs its periodic jobs until the actor stops."""
        state = self._state
        await retry_until_done(self._take_over)
        await retry_until_done(self._start)
        self._is_started = True
        await asyncio.gather(
            self._finish_startup(),
            repeat(state.publish_scaling, interval_s=0.25),
            repeat(state.save_models, interval_s=0.25),
            repeat(state.supervise_models, interval_s=0.5),
            repeat(state.usage.flush, interval_s=0.5),
            repeat(state.keys.reread_configured, interval_s=1),
            repeat(state.reread_store, interval_s=1),
            repeat(state.records.sweep, interval_s=2),
            repeat(state.records.recount, interval_s=2),
            repeat(state.batches.sweep, interval_s=2),
            repeat(state.usage.reread, interval_s=5),
            repeat(state.save_metrics, interval_s=5),
        )

    async def _take_over(self) -> None:
        """Takes the lead, and hears from whatever an earlier Control has left running."""
        state = self._state
        status = await asyncio.to_thread(serve.status)
        existing_apps = state.models.applications.existing(status)
        state.has_predecessor = bool(existing_apps)
        if state.has_predecessor:
            # The first call shows that Serve has moved the reports from that Control to this one.
            await self._has_been_called.wait()
        await state.take_lead(existing_apps)
        self._restored.set()
        if not state.has_predecessor:
            return
        running_apps = state.models.applications.with_running_replicas(status)

        def have_all_reported() -> bool:
            reports = (state.models.early_reports or {}).values()
            return running_apps <= {report.app for report in reports}

        await asyncio.sleep(_FIRST_REPORTS_WAIT_S)
        await wait_until(have_all_reported, limit_s=_LONGEST_REPORTS_WAIT_S)

    async def _start(self) -> None:
        """Learns the rest of the cluster's state from the database and from Serve."""
        state = self._state
        await state.keys.reread_configured()
        await delete_lapsed_overrides(state)
        await state.usage.reread()
        status = await asyncio.to_thread(serve.status)
        state.models.resume(state.saved_versions, state.ingresses)
        self._warn_of_unloaded_models()
        state.advance()
        if await state.shared.confirm_lead():
            await state.models.supervise(status)

    async def _finish_startup(self) -> None:
        await self._state.wait_until_started()
        await retry_until_done(lambda: delete_lapsed_changes(self._state))

    def _warn_of_unloaded_models(self) -> None:
        """Explains why a model with `load: startup` is not loading."""
        for name, entry in self._state.models.entries.by_name.items():
            if entry.config.load == "startup" and entry.override and not entry.override.loaded:
                logger.warning(
                    "%s stays unloaded, as an admin left it. `rayloom models load` brings it back",
                    name,
                )
