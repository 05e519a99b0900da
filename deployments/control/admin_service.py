"""What Control does for the admin routes."""

import time
from collections.abc import Iterator
from typing import Any, final, get_args

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from deployments.config import AdapterConfig, AppConfig, KeyLimits, ModelConfig
from deployments.contracts.actors import AdminCalls
from deployments.contracts.keys import Key
from deployments.contracts.reports import ModelState
from deployments.control.models.adapter_admin import AdapterAdmin
from deployments.control.models.adapter_listing import AdapterState, describe_adapters
from deployments.control.models.admin import ModelAdmin
from deployments.control.models.listing import describe_models
from deployments.control.state import ControlState


@final
class AdminService(AdminCalls):
    """Implements `AdminCalls`, which describes each method. Errors are raised as `RequestError`."""

    def __init__(self, state: ControlState, config: AppConfig) -> None:
        self._state = state
        self._model_admin = ModelAdmin(state.models, state.adapters, state.write_store)
        self._adapter_admin = AdapterAdmin(
            state.adapters, state.models, state.ingresses, state.write_store, config.load_timeout_s
        )

    async def list_keys(self) -> list[Key]:
        return self._state.keys.all()

    async def create_key(
        self, name: str, admin: bool, limits: KeyLimits, weight: float
    ) -> tuple[Key, str]:
        key, secret = await self._state.keys.create(name, admin, limits, weight)
        await self._state.reread_store()
        return key, secret

    async def change_key(self, key_id: str, changes: dict[str, Any]) -> Key:
        await self._state.keys.change(key_id, changes)
        await self._state.reread_store()
        return self._state.keys.stored_key(key_id)

    async def revoke_key(self, key_id: str) -> None:
        await self._state.keys.revoke(key_id)
        await self._state.reread_store()

    async def usage(
        self, key_id: str | None, model: str | None, start: str, end: str
    ) -> list[dict[str, Any]]:
        state = self._state
        await state.usage.flush()
        rows = await state.store.run(lambda store: store.report_usage(key_id, model, start, end))
        # The database has no name for a key that comes from the environment or from a file.
        names = {key.id: key.name for key in state.keys.all()}
        for row in rows:
            row["key_name"] = row["key_name"] or names.get(row["key_id"])
        return rows

    async def list_models(self) -> list[dict[str, Any]]:
        return describe_models(self._state.models)

    async def load_model(
        self, name: str, min_replicas: int | None, max_replicas: int | None, options: dict[str, Any]
    ) -> None:
        await self._model_admin.load(name, min_replicas, max_replicas, options)

    async def unload_model(self, name: str) -> bool:
        return await self._model_admin.unload(name)

    async def add_model(self, config: ModelConfig) -> str:
        return await self._model_admin.add(config)

    async def remove_model(self, name: str) -> bool:
        return await self._model_admin.remove(name)

    async def list_adapters(self) -> list[dict[str, Any]]:
        return describe_adapters(self._state.adapters, self._state.models)

    async def add_adapter(self, model: str, config: AdapterConfig) -> dict[str, Any]:
        return await self._adapter_admin.add(model, config)

    async def remove_adapter(self, name: str) -> None:
        await self._adapter_admin.remove(name)

    async def metrics(self) -> list[Metric]:
        now = time.monotonic()
        metrics = [*self._state.metrics.collect(now), *self._own_gauges(now)]
        # Saving before answering means that the next Control never shows a lower count.
        await self._state.save_metrics()
        return metrics

    def _own_gauges(self, now: float) -> Iterator[Metric]:
        """The metrics that only Control can know."""
        replicas = GaugeMetricFamily(
            "rayloom_replicas", "Model replicas that are serving.", labels=["model"]
        )
        states = GaugeMetricFamily(
            "rayloom_model_state", "1 for the state a model is in.", labels=["model", "state"]
        )
        for name, model in self._state.models.by_name.items():
            replicas.add_metric([name], model.serving_count)
            for state in get_args(ModelState):
                states.add_metric([name, state], float(state == model.state))
        yield replicas
        yield states
        yield from self._adapter_gauges()

        unreadable = GaugeMetricFamily(
            "rayloom_unreadable_rows",
            "Stored rows that are corrupt or from a newer release.",
            labels=["table"],
        )
        for table, count in self._state.store.unreadable.counts().items():
            unreadable.add_metric([table], count)
        yield unreadable

        ingress_count = len(self._state.ingresses.live(now))
        yield GaugeMetricFamily("rayloom_ingress_replicas", "Ingress replicas.", ingress_count)
        database_up = self._state.store.problem is None
        yield GaugeMetricFamily("rayloom_database_up", "1 if the database answers.", database_up)

    def _adapter_gauges(self) -> Iterator[Metric]:
        replicas = GaugeMetricFamily(
            "rayloom_adapter_replicas",
            "Replicas that hold an adapter in memory.",
            labels=["adapter", "model"],
        )
        states = GaugeMetricFamily(
            "rayloom_adapter_state",
            "1 for the state an adapter is in.",
            labels=["adapter", "model", "state"],
        )
        for adapter in describe_adapters(self._state.adapters, self._state.models):
            labels = [adapter["name"], adapter["model"] or ""]
            replicas.add_metric(labels, len(adapter["replicas"]))
            for state in get_args(AdapterState):
                states.add_metric([*labels, state], float(state == adapter["state"]))
        yield replicas
        yield states
