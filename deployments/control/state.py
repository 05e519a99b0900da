"""Everything that Control knows, and how it is kept in step with what outlives Control.

Two things outlive Control: the database, and the shared state actor (see shared_state.py).
"""

import asyncio
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ray import serve

from deployments.config import AppConfig
from deployments.contracts.reports import ModelStatus
from deployments.control.aliases import AliasRegistry
from deployments.control.batch_service import BatchService
from deployments.control.ingresses import Ingresses
from deployments.control.keys import KeyRegistry
from deployments.control.loops import wait_until
from deployments.control.metrics import MetricTotals
from deployments.control.models.adapters import AdapterRegistry
from deployments.control.models.applications import BindModel
from deployments.control.models.manager import ModelManager, SavedVersion
from deployments.control.models.model import Model
from deployments.control.models.slow_loads import Download
from deployments.control.models.versions import VersionNames
from deployments.control.policy import NO_REPLICAS
from deployments.control.record_service import RecordService
from deployments.control.shared_state import SharedStateClient
from deployments.control.store.async_store import AsyncStore
from deployments.control.store.audit_capture import file_entries
from deployments.control.store.queries import Store
from deployments.control.store.rows import StoredState
from deployments.control.usage import UsageBook

_Result = TypeVar("_Result")


class Application(NamedTuple):
    """The Serve application that Control belongs to."""

    name: str
    startup_gate: str
    """The name of the deployment that holds the application back (see startup_gate.py)."""
    environment: str
    """Stands for the code and the variables with which replicas are started."""
    bind_model: BindModel
    download: Download


class ControlState:
    """The parts of Control, which the actor's calls, its loops and the admin operations share."""

    def __init__(self, config: AppConfig, app: Application) -> None:
        self.app = app
        self.store = AsyncStore(file_entries(config))
        self.keys = KeyRegistry(self.store)
        self.usage = UsageBook(self.store)
        self.records = RecordService(on_billed=self.usage.spending.count)
        self.batches = BatchService(on_billed=self.usage.spending.count)
        self.ingresses = Ingresses()
        self.metrics = MetricTotals()
        names = VersionNames(app.name, app.environment)
        self.models = ModelManager(config, names, app.bind_model, app.download)
        self.adapters = AdapterRegistry(config, self.models)
        self.aliases = AliasRegistry(config.aliases)
        self.shared = SharedStateClient(app.name)
        self.saved_versions: list[SavedVersion] = []
        """The version of each model that served under the earlier Control."""
        self.has_predecessor = False
        """Whether an earlier Control has left models' applications in Serve."""
        self.has_started = False
        """Whether all start-up models have served at once. A later failure does not undo it."""
        self._reread_lock = asyncio.Lock()

    async def reread_store(self) -> StoredState:
        """Reads what admins have stored, and puts it in force."""
        # Without the lock, an older read could be put in force after a newer one.
        async with self._reread_lock:
            stored = await self.store.run(Store.read_state)
            self.models.adopt(stored)
            self.adapters.adopt(stored)
            self.aliases.adopt(stored)
            await self.keys.adopt(stored)
            return stored

    async def write_store(self, change: Callable[[Store], _Result]) -> _Result:
        """Changes the database, and returns once the change is in force."""
        result = await self.store.run(change)
        await self.reread_store()
        return result

    def advance(self) -> None:
        """Brings the models and their adapters up to date with the time and with demand."""
        stopped_models = self.models.advance(self.ingresses)
        self.adapters.advance(stopped_models, self.ingresses)

    async def wait_until_started(self) -> None:
        """Returns once all start-up models serve, and every ingress knows that they do."""

        def is_settled(model: Model) -> bool:
            # A config that is applied again does not answer for a model that is not in it.
            is_excused = self.has_predecessor and model.entry.is_added
            return model.has_started or (is_excused and model.status.state == "failed")

        await wait_until(lambda: all(map(is_settled, self.models.by_name.values())))
        await self.ingresses.wait_until_all_synced()
        self.has_started = True

    def model_statuses(self) -> dict[str, ModelStatus]:
        """What the ingresses are told about each model and its adapters, by the model's name."""
        return {
            name: replace(status, adapters=self.adapters.statuses(name))
            for name, status in self.models.statuses().items()
        }

    async def publish_scaling(self) -> None:
        """Brings each model's state up to date, and tells the autoscaling policies the result."""
        self.advance()
        scaling = self.models.scaling
        if self.has_started:
            scaling[self.app.name, self.app.startup_gate] = NO_REPLICAS
        await self.shared.publish_scaling(scaling)

    async def supervise_models(self) -> None:
        if not self.models.needs_supervision:
            return
        status = await asyncio.to_thread(serve.status)
        # Asking in this order means that the status holds no application of a later Control.
        if await self.shared.confirm_lead():
            await self.models.supervise(status)

    async def save_models(self) -> None:
        """Leaves for the next Control what it could not learn of the models from the database."""
        await self.shared.save_if_changed("entries", self.models.entries.by_name)
        await self.shared.save_if_changed("versions", self.models.saved_versions)
        await self.shared.save_if_changed("pins", dict(self.models.pins.by_key))
        await self.shared.save_if_changed("adapter_pins", self.adapters.pins)

    async def save_metrics(self) -> None:
        """Leaves the metric totals for the next Control, so that counters survive a restart."""
        await self.shared.save("metrics", self.metrics)

    async def take_lead(self, existing_apps: Collection[str]) -> None:
        """Takes over from any earlier Control on this Ray cluster, with what that has saved."""
        await self.shared.take_lead()
        if metrics := await self.shared.load("metrics"):
            self.metrics.resume(metrics, time.monotonic())
        self.models.entries.by_name = await self.shared.load("entries") or {}
        # What was saved outlives a `serve delete`, but the versions do not.
        saved = await self.shared.load("versions") or []
        self.saved_versions = [version for version in saved if version.app in existing_apps]
        self.models.pins.by_key |= await self.shared.load("pins") or {}
        self.adapters.restore_pins(await self.shared.load("adapter_pins") or {})
