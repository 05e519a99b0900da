"""The Control deployment. No request waits for it in the usual case, and it may restart at any time."""

import asyncio
import contextlib
import functools
import logging
import pickle
import time
from collections.abc import Awaitable, Callable
from typing import Any, final, get_args

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from ray import serve

from deployments.config import AppConfig, KeyLimits, ModelConfig
from deployments.contracts.actors import AdminCalls, ControlCalls
from deployments.contracts.calls import Call
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key
from deployments.contracts.records import RecordCalls
from deployments.contracts.reports import (
    REPORT_INTERVAL_S,
    ClusterView,
    IngressReport,
    ModelState,
    ReplicaReport,
)
from deployments.control.ingresses import Ingresses
from deployments.control.keys import KeyRing
from deployments.control.metrics import MetricTotals
from deployments.control.models.admin import ModelAdmin
from deployments.control.models.fleet import Fleet
from deployments.control.records import RecordKeeper
from deployments.control.shared_state import open_shared_state
from deployments.control.store.access import AsyncStore
from deployments.control.store.queries import Settings, Store
from deployments.control.usage import UsageBook
from deployments.logs import configure_logging

logger = logging.getLogger(__name__)

BindAdded = Callable[[ModelConfig, AppConfig, Any], serve.Application]
# A restarted Control hears from every replica before it says anything about them.
_LISTENING_S = 2.5 * REPORT_INTERVAL_S
_STARTING = Failure(503, "Control is starting.", "control_unavailable", retry_after_s=2)


@final
class Control(ControlCalls, AdminCalls):
    async def __init__(self, config: AppConfig, bind_added: BindAdded) -> None:  # type: ignore[misc]
        configure_logging(config.log_level)
        context = serve.get_replica_context()
        self._app = context.app_name
        self._store = AsyncStore()
        self._keys = KeyRing(self._store)
        self._usage = UsageBook(self._store)
        self._records = RecordKeeper()
        self._ingresses = Ingresses()
        self._metrics = MetricTotals()
        own_handle = functools.partial(serve.get_deployment_handle, context.deployment, self._app)
        self._fleet = Fleet(
            config, self._app, lambda model: bind_added(model, config, own_handle())
        )
        self._admin = ModelAdmin(self._fleet, self._write)
        self._settings_lock = asyncio.Lock()
        self._ready = asyncio.Event()
        self._running = asyncio.create_task(self._run())

    async def __del__(self) -> None:
        self._running.cancel()
        with contextlib.suppress(RequestError):
            await self._usage.flush()

    async def report(self, report: ReplicaReport, metrics: list[Metric]) -> dict[str, float]:
        """Tells the replica which ingresses are lost, as Ray lets a dead caller's streams run on."""
        self._fleet.record(report)
        self._metrics.record(
            report.id, metrics, time.monotonic(), stopping=report.state == "stopped"
        )
        return self._ingresses.lost(time.monotonic())

    async def sync(self, report: IngressReport) -> ClusterView | None:
        """None while Control cannot speak for the cluster; the ingress then keeps what it knows."""
        now, keys = time.monotonic(), self._keys.current
        self._ingresses.record(report, now)
        self._usage.record(report)
        if report.metrics is not None:
            self._metrics.record(report.id, report.metrics, now, report.stopping)
        if not self._ready.is_set():
            return None
        self._fleet.advance(self._ingresses)
        return ClusterView(
            keys=None if keys.version == report.keys_version else keys,
            models={name: model.status for name, model in self._fleet.models.items()},
            ingresses=len(self._ingresses.live(now)),
            loads_elsewhere=self._ingresses.loads_beside(report.id, now),
            day=self._usage.day,
            tokens_elsewhere=self._usage.tokens_beside(report.id),
            stored_sequence=self._usage.stored_sequences.get(report.id, 0),
        )

    async def administer(self, call: Call[AdminCalls, Awaitable[Any]]) -> Any:
        return await self._answer(lambda: call.run_on(self))

    async def query_records(self, call: Call[RecordCalls, Any]) -> Any:
        return await self._answer(lambda: self._records.run(call))

    async def _answer(self, work: Callable[[], Awaitable[Any]]) -> Any:
        """Refuses the work until Control knows the cluster, and returns a failure as a value."""
        try:
            if not self._ready.is_set():
                await self._reread_settings()  # names the cause if that is the database
                return _STARTING
            # An admin who hangs up must not leave a removal half done.
            return await asyncio.shield(work())
        except RequestError as error:
            return error.failure

    async def list_keys(self) -> list[Key]:
        return list(self._keys.current.by_hash.values())

    async def create_key(
        self, name: str, admin: bool, limits: KeyLimits, weight: float
    ) -> tuple[Key, str]:
        created = await self._keys.create(name, admin, limits, weight)
        await self._reread_settings()
        return created

    async def change_key(self, key_id: str, changes: dict[str, Any]) -> Key:
        await self._keys.change(key_id, changes)
        await self._reread_settings()
        return self._keys.created_key(key_id)

    async def revoke_key(self, key_id: str) -> None:
        await self._keys.revoke(key_id)
        await self._reread_settings()

    async def usage(
        self, key_id: str | None, model: str | None, start: str, end: str
    ) -> list[dict[str, Any]]:
        await self._usage.flush()
        rows = await self._store.run(lambda store: store.report_usage(key_id, model, start, end))
        names = {key.id: key.name for key in self._keys.current.by_hash.values()}
        return [row | {"key_name": row["key_name"] or names.get(row["key_id"])} for row in rows]

    async def list_models(self) -> list[dict[str, Any]]:
        return self._admin.describe()

    async def load_model(
        self, name: str, min_replicas: int | None, max_replicas: int | None, options: dict[str, Any]
    ) -> None:
        await self._admin.load(name, min_replicas, max_replicas, options)

    async def unload_model(self, name: str) -> bool:
        return await self._admin.unload(name)

    async def add_model(self, config: ModelConfig) -> str:
        return await self._admin.add(config)

    async def remove_model(self, name: str) -> bool:
        return await self._admin.remove(name)

    async def metrics(self) -> list[Metric]:
        now = time.monotonic()
        replicas = GaugeMetricFamily(
            "rayloom_replicas", "Model replicas that are serving.", labels=["model"]
        )
        states = GaugeMetricFamily(
            "rayloom_model_state", "1 for the state a model is in.", labels=["model", "state"]
        )
        for name, model in self._fleet.models.items():
            replicas.add_metric([name], len(model.replicas("serving")))
            for state in get_args(ModelState):
                states.add_metric([name, state], float(state == model.state))
        ingresses = GaugeMetricFamily(
            "rayloom_ingress_replicas", "Ingress replicas.", len(self._ingresses.live(now))
        )
        database = GaugeMetricFamily(
            "rayloom_database_up", "1 if the database answers.", not self._store.problem
        )
        collected = [*self._metrics.collect(now), replicas, states, ingresses, database]
        await self._keep_metrics()  # so that the next Control never shows less than this
        return collected

    async def _write(self, change: Callable[[Store], Any]) -> Any:
        result = await self._store.run(change)
        await self._reread_settings()
        return result

    async def _reread_settings(self) -> Settings:
        async with self._settings_lock:
            settings = await self._store.run(Store.read_settings)
            self._fleet.adopt(settings)
            await self._keys.adopt(settings)
            return settings

    async def _run(self) -> None:
        while not await _attempt(self._start):  # noqa: ASYNC110
            await asyncio.sleep(1)
        self._ready.set()
        await asyncio.gather(
            _repeat(self._steer, 0.25),
            _repeat(self._fleet.tend, 1),
            _repeat(self._usage.flush, 0.5),
            _repeat(self._keys.reread_files, 1),
            _repeat(self._reread_settings, 1),
            _repeat(self._records.sweep, 2),
            _repeat(self._usage.reread, 5),
            _repeat(self._keep_metrics, 5),
        )

    async def _start(self) -> None:
        await self._keys.reread_files()
        settings = await self._reread_settings()
        listened = asyncio.create_task(asyncio.sleep(_LISTENING_S))
        for name, model in self._fleet.models.items():
            if (
                name in settings.overrides and model.override is None
            ):  # its config entry has changed
                await self._store.run(
                    functools.partial(Store.set_override, name=name, override=None)
                )
            elif model.config.load == "startup" and not model.enabled:
                logger.warning(
                    "%s stays unloaded, as an admin left it. `rayloom models load` brings it back",
                    name,
                )
        await self._usage.reread()
        self._shared_state = await asyncio.to_thread(open_shared_state)
        self._published: tuple[Any, float] = None, 0
        if kept := await self._shared_state.kept_metrics.remote(self._app):
            self._metrics.resume(pickle.loads(kept), time.monotonic())
        await self._fleet.reconcile_apps()
        await listened
        self._fleet.resume(self._ingresses)

    async def _steer(self) -> None:
        self._fleet.advance(self._ingresses)
        # Repeated now and then, in case the shared state has restarted.
        message = self._fleet.intents, time.monotonic() // 5
        if message != self._published:
            await self._shared_state.publish.remote(self._app, self._fleet.intents)
            self._published = message

    async def _keep_metrics(self) -> None:
        await self._shared_state.keep_metrics.remote(self._app, pickle.dumps(self._metrics))


async def _attempt(job: Callable[[], Awaitable[Any]]) -> bool:
    try:
        await job()
    except RequestError:
        return False  # the store has logged why
    except Exception:
        logger.exception("Control will try %s again", job.__name__)
        return False
    return True


async def _repeat(job: Callable[[], Awaitable[Any]], interval_s: float) -> None:
    while True:
        await _attempt(job)
        await asyncio.sleep(interval_s)
