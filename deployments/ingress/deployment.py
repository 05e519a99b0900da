"""The ingress deployment: it creates the ingress's parts, and runs their background tasks."""

import asyncio
import gc
from typing import final

import ray
from ray import serve
from starlette.types import ASGIApp

from deployments.config import AppConfig
from deployments.contracts.actors import IngressCalls
from deployments.contracts.reports import REPORT_INTERVAL_S
from deployments.contracts.usage import Timing
from deployments.ingress.access.auth import Authenticator
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.access.limits import Limiter
from deployments.ingress.api.batches.endpoints import endpoint_handlers
from deployments.ingress.api.descriptor import Pull, Services
from deployments.ingress.api.registry import PROTOCOLS
from deployments.ingress.asgi import build_asgi_app
from deployments.ingress.batches.job import JobParts
from deployments.ingress.batches.runner import BatchRunner
from deployments.ingress.cluster.audit import AuditOutbox
from deployments.ingress.cluster.client import ControlClient
from deployments.ingress.cluster.records import Records
from deployments.ingress.cluster.storage import Storage
from deployments.ingress.direct.server import DirectServer
from deployments.ingress.direct.sockets import socket_folder
from deployments.ingress.dispatch.activity import Activity
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.dispatch.dispatcher import Dispatcher
from deployments.ingress.dispatch.gates import Gates
from deployments.ingress.dispatch.probe import Prober
from deployments.ingress.dispatch.replicas import Replicas
from deployments.ingress.dispatch.versions import Handle
from deployments.ingress.http.drain import Drain
from deployments.ingress.jobs.background import Background
from deployments.ingress.jobs.generating import Resumer
from deployments.ingress.metrics import IngressMetrics
from deployments.ingress.scaling import REQUESTS_STAT
from deployments.ingress.stopping import stop_serving
from deployments.ingress.tracing.start import start_tracer
from deployments.logs import configure_logging
from deployments.watchdog import start_watchdog

# Each open stream holds some hundred objects, so by default the garbage collector would run all
# the time, and find nothing: a request leaves no cycles.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@final
class Ingress(IngressCalls):
    """One replica of the HTTP ingress."""

    async def __init__(  # type: ignore[misc]
        self, config: AppConfig, control_handle: Handle, startup_gate: Handle, pull: Pull
    ) -> None:
        """`startup_gate` is unused: Serve deploys only what the ingress is bound to."""
        configure_logging(config.log_level)
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        self._metrics = IngressMetrics()
        self._tracer = start_tracer()
        gates = Gates(connect=lambda handle: Replicas(handle, control.id, config.stall_timeout_s))
        self._gates = gates
        ledger = Ledger()
        control = ControlClient(control_handle, gates, ledger, self._metrics)
        catalog = Catalog(gates, control)
        limiter = Limiter(ledger, control, config.max_concurrent_requests)
        records = Records(control)
        activity = Activity()
        dispatcher = Dispatcher(catalog, limiter, ledger, self._metrics, activity)
        job_kinds = {kind: make for each in PROTOCOLS for kind, make in each.jobs.items()}
        authenticator = Authenticator(config, control)
        resumer = Resumer(config, dispatcher, authenticator)
        storage = Storage(control)
        batch_parts = JobParts(config, control, dispatcher, authenticator, ledger, storage)
        self._ledger = ledger
        self._services = Services(
            config=config,
            dispatcher=dispatcher,
            catalog=catalog,
            records=records,
            background=Background(job_kinds, dispatcher, resumer, control, ledger, self._tracer),
            storage=storage,
            batches=BatchRunner(batch_parts),
            activity=activity,
            prober=Prober(catalog, config),
            control=control,
            audit=AuditOutbox(control),
            pull=pull,
            drain=Drain(),
        )
        self._direct = DirectServer(
            build_asgi_app(PROTOCOLS, self._services, self._metrics, self._tracer),
            app_name=serve.get_replica_context().app_name,
            folder=socket_folder(ray.get_runtime_context().get_node_id()),
            count_ingresses=lambda: ledger.ingresses,
        )
        await control.sync()
        # An ingress that knows no keys and no models must not take traffic from one that does.
        while not control.reachable and await _does_another_ingress_run():
            await asyncio.sleep(REPORT_INTERVAL_S)
            await control.sync()
        self._syncing = asyncio.create_task(control.run())
        self._auditing = asyncio.create_task(self._services.audit.run())
        if ledger.ingresses > 1:
            # An ingress that believes it is alone lets a key use its whole limit. So this new
            # ingress takes no requests until the others have had time to hear of it.
            await asyncio.sleep(1.5 * REPORT_INTERVAL_S)
        self._listening = asyncio.create_task(self._direct.run())
        start_watchdog("ingress", count_kill=lambda role: self._metrics.freezes.labels(role).inc())
        self._adopting = asyncio.create_task(self._services.background.keep_adopting())
        self._services.batches.start(endpoint_handlers(self._services))

    async def __del__(self) -> None:
        """Serve awaits this before it stops the replica."""
        await self._direct.drain()
        # The jobs have run until now, as a request may have been following one.
        self._services.background.begin_handover()
        self._services.batches.begin_handover()
        await self._services.background.finish_handover()
        await self._services.batches.finish_handover()
        self._adopting.cancel()
        await self._services.audit.flush()
        self._auditing.cancel()
        self._syncing.cancel()
        await self._services.control.sync(stopping=True)
        # With no gate left, no channel stays open and none is opened.
        self._gates.adopt({})
        await self._tracer.close()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        """Serve calls this after `__init__`, and sends HTTP requests to the app."""
        return self._direct

    async def check_health(self) -> None:
        """Serve's controller calls this for as long as it means to keep the replica."""
        self._direct.note_call_from_serve()

    async def record_autoscaling_stats(self) -> dict[str, int]:
        return {REQUESTS_STAT: self._direct.ongoing_requests}

    async def halt_here(self, key_id: str, name: str | None) -> int:
        return self._services.activity.halt_here(key_id, name)

    async def last_timing_here(self, key_id: str) -> Timing | None:
        return self._services.activity.last_timing_here(key_id)

    async def drain_here(self) -> int:
        self._services.drain.has_begun = True
        return len(self._services.drain.running)

    async def stop_here(self) -> bool:
        await self.drain_here()
        is_usage_stored = await stop_serving(self._services, self._direct, self._ledger)
        await self._tracer.close()
        return is_usage_stored


async def _does_another_ingress_run() -> bool:
    context = serve.get_replica_context()
    status = await asyncio.to_thread(serve.status)
    app = status.applications.get(context.app_name)
    deployment = app.deployments.get(context.deployment) if app else None
    return deployment is not None and "RUNNING" in deployment.replica_states
