"""Everything that Control knows, and how it is kept in step with what outlives Control.

Two things outlive Control: the database, and the shared state actor (see shared_state.py).
"""

import asyncio
import functools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from deployments.config import AppConfig
from deployments.contracts.reports import ModelStatus
from deployments.control.ingresses import Ingresses
from deployments.control.keys import KeyRegistry
from deployments.control.metrics import MetricTotals
from deployments.control.models.adapters import AdapterRegistry
from deployments.control.models.applications import BindModel
from deployments.control.models.manager import ModelManager
from deployments.control.record_service import RecordService
from deployments.control.shared_state import SharedStateClient
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.queries import Store
from deployments.control.store.rows import StoredState
from deployments.control.usage import UsageBook

_Result = TypeVar("_Result")


class ControlState:
    """The parts of Control, which the actor's calls, its loops and the admin operations share."""

    def __init__(self, config: AppConfig, app: str, bind_model: BindModel) -> None:
        self.store = AsyncStore()
        self.keys = KeyRegistry(self.store)
        self.usage = UsageBook(self.store)
        self.records = RecordService()
        self.ingresses = Ingresses()
        self.metrics = MetricTotals()
        self.models = ModelManager(config, app, bind_model)
        self.adapters = AdapterRegistry(config, self.models)
        self._shared = SharedStateClient(app)
        self._reread_lock = asyncio.Lock()

    async def reread_store(self) -> StoredState:
        """Reads the keys, models and adapters from the database, and puts them in force."""
        # Without the lock, an older read could be put in force after a newer one.
        async with self._reread_lock:
            stored = await self.store.run(Store.read_state)
            self.models.adopt(stored)
            self.adapters.adopt(stored)
            await self.keys.adopt(stored)
            return stored

    async def write_store(self, change: Callable[[Store], _Result]) -> _Result:
        """Changes the database, and returns once the change is in force."""
        result = await self.store.run(change)
        await self.reread_store()
        return result

    async def delete_outdated_overrides(self, stored: StoredState) -> None:
        """Deletes each stored load or unload whose model's config entry has since changed."""
        for name, model in self.models.by_name.items():
            is_outdated = name in stored.overrides and model.override is None
            # An override that is not fully readable may be in force on a newer release's cluster.
            if is_outdated and name not in stored.unreadable_overrides:
                await self.store.run(functools.partial(Store.delete_override, name=name))

    def advance(self) -> None:
        """Brings the models and their adapters up to date with the time and with demand."""
        stopped_models = self.models.advance(self.ingresses)
        self.adapters.advance(stopped_models, self.ingresses)

    def model_statuses(self) -> dict[str, ModelStatus]:
        """What the ingresses are told about each model and its adapters, by the model's name."""
        return {
            name: replace(status, adapters=self.adapters.statuses(name))
            for name, status in self.models.statuses().items()
        }

    async def publish_replica_bounds(self) -> None:
        """Brings each model's state up to date, and tells the autoscaling policy the result."""
        self.advance()
        await self._shared.publish_bounds(self.models.replica_bounds)

    async def save_models(self) -> None:
        """Leaves for the next Control what it could not learn of the models from the database."""
        await self._shared.save_if_changed("last_read", self.models.last_read)
        await self._shared.save_if_changed("pins", dict(self.models.pins.by_key))
        await self._shared.save_if_changed("adapter_pins", self.adapters.pins)

    async def save_metrics(self) -> None:
        """Leaves the metric totals for the next Control, so that counters survive a restart."""
        await self._shared.save("metrics", self.metrics)

    async def restore(self) -> None:
        """Takes over what an earlier Control on this Ray cluster has saved."""
        await self._shared.open()
        if metrics := await self._shared.load("metrics"):
            self.metrics.resume(metrics, time.monotonic())
        self.models.last_read = await self._shared.load("last_read") or {}
        self.models.pins.by_key |= await self._shared.load("pins") or {}
        self.adapters.restore_pins(await self._shared.load("adapter_pins") or {})
