"""An admin's operations on models. Each stores what was asked, then waits for it to happen."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Literal

from deployments.config import ModelConfig
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.control.loops import POLL_INTERVAL_S
from deployments.control.models.adapters import AdapterRegistry
from deployments.control.models.entries import Entry
from deployments.control.models.manager import ModelManager
from deployments.control.models.model import Model
from deployments.control.store.queries import Store
from deployments.control.store.rows import Override

WriteStore = Callable[[Callable[[Store], Any]], Awaitable[Any]]
"""Changes the database, and returns once Control has read the change back."""


class ModelAdmin:
    """Loads, unloads, adds and removes models."""

    def __init__(
        self, models: ModelManager, adapters: AdapterRegistry, write_store: WriteStore
    ) -> None:
        self._models = models
        self._adapters = adapters
        self._write_store = write_store

    async def load(
        self, name: str, min_replicas: int | None, max_replicas: int | None, options: dict[str, Any]
    ) -> None:
        """Returns once the model's minimum of replicas is serving."""
        model = self.get_readable(name)
        if min_replicas and max_replicas and min_replicas > max_replicas:
            message = f"min_replicas ({min_replicas}) is above max_replicas ({max_replicas})."
            raise invalid(message, "min_replicas")
        override = Override(
            model.entry.digest,
            loaded=True,
            min_replicas=min_replicas,
            max_replicas=max_replicas,
            options=options,
        )
        await self._write_store(lambda store: store.set_override(name, override))
        model.current.load(time.monotonic())
        await self.wait_until_serving(model)

    async def unload(self, name: str) -> bool:
        """Returns whether every running request finished. An on-demand model goes to sleep."""
        model = self.get_readable(name)
        return await self._drain(model, stay_unloaded=model.entry.config.load != "on_demand")

    async def add(self, config: ModelConfig) -> str:
        """Returns "loaded" for a model that loads at start-up, and "added" for any other."""
        self._require_readable(config.name)
        self._require_free_of_adapters(config)
        existing = self._models.by_name.get(config.name)
        if existing and existing.status.state == "failed" and existing.entry.is_added:
            # Adding a failed model again is one way for an admin to correct its entry.
            await self.remove(config.name, keep_adapters=True)
        if self._models.has(config.name):
            raise name_taken(config.name, "a model")
        if not await self._write_store(lambda store: store.add_model(config)):
            raise name_taken(config.name, "a model")

        model = self._models.get(config.name)

        def is_deployed() -> bool:
            return model.entry_app in self._models.applications.deployed

        await self._wait(model, lambda: is_deployed() or model.current.error is not None)
        if not is_deployed():
            raise _load_failed(model)
        if config.load != "startup":
            return "added"
        await self.wait_until_serving(model)
        return "loaded"

    async def remove(self, name: str, keep_adapters: bool = False) -> bool:
        """Unloads and forgets an added model and its adapters. Returns whether it drained fully."""
        if name in self._models.entries.unreadable and name not in self._models.entries.by_name:
            await self._write_store(lambda store: store.remove_model(name))
            return True
        model = self._get(name)
        if not model.entry.is_added:
            message = f"{name!r} comes from the config file: unload it, or remove it there."
            raise conflict(message, "model_is_configured")
        drained = await self._drain(model, stay_unloaded=True)
        await self._write_store(lambda store: store.remove_model(name, keep_adapters))
        return drained

    def get_readable(self, name: str) -> Model:
        """Finds a model whose stored rows this release may write over."""
        self._require_readable(name)
        return self._get(name)

    async def wait_until_serving(self, model: Model) -> None:
        """Raises if the load fails, or if another admin unloads the model first."""

        def is_settled() -> bool:
            version = model.current
            return version.has_minimum or version.error is not None or not version.wants_replicas

        await self._wait(model, is_settled)
        if not model.current.wants_replicas:
            raise conflict("The model was unloaded before it could serve.", "superseded")
        if not model.current.has_minimum:
            raise _load_failed(model)

    def require_present(self, model: Model) -> None:
        if self._models.by_name.get(model.name) is not model:
            raise conflict("The model was removed meanwhile.", "superseded")

    def _get(self, name: str) -> Model:
        """Finds a model. The error for an adapter's name says where to turn."""
        adapter = self._adapters.by_name.get(name)
        if adapter and name not in self._models.by_name:
            raise invalid(
                f"{name!r} is an adapter of {adapter.entry.model!r}, and loads with that model. "
                "/admin/adapters manages adapters.",
                "name",
            )
        return self._models.get(name)

    def _require_free_of_adapters(self, config: ModelConfig) -> None:
        """Refuses an entry whose name is an adapter's, or whose adapters' names are taken."""
        if self._adapters.has(config.name) and not self._models.has(config.name):
            raise name_taken(config.name, "an adapter")
        for adapter in config.adapters:
            if self._models.has(adapter.name):
                raise name_taken(adapter.name, "a model")
            earlier = self._adapters.by_name.get(adapter.name)
            is_own = earlier is not None and earlier.entry.model == config.name
            if self._adapters.has(adapter.name) and not is_own:
                raise name_taken(adapter.name, "an adapter")

    def _require_readable(self, name: str) -> None:
        """Refuses to write over what a newer release has stored for an added model."""
        if error := self._models.entries.unreadable.get(name):
            message = f"{error}. Manage the model with the release that stored it, or remove it."
            raise conflict(message, "model_unreadable")

    async def _drain(self, model: Model, stay_unloaded: bool) -> bool:
        """Takes the model to zero replicas. Returns whether every running request finished."""
        if override := _override_of_unload(model.entry, stay_unloaded):
            await self._write_store(lambda store: store.set_override(model.name, override))
        else:
            await self._write_store(lambda store: store.delete_override(model.name))
        version = model.current
        drain = version.unload(time.monotonic())
        await self._wait(model, lambda: version.drain is not drain)
        if drain.finished_in_time is None or (stay_unloaded and version.enabled):
            raise conflict("The model was loaded again before it had drained.", "superseded")
        return drain.finished_in_time

    async def _wait(self, model: Model, condition: Callable[[], bool]) -> None:
        """Waits until the condition holds. Raises if the model is removed first."""
        while not condition():
            self.require_present(model)
            await asyncio.sleep(POLL_INTERVAL_S)


def _override_of_unload(entry: Entry, stay_unloaded: bool) -> Override | None:
    """It keeps the settings of the last load, so that an admin can load the model as it was."""
    last_load = entry.last_load or Override(entry.digest, loaded=False)
    if stay_unloaded:
        return replace(last_load, config_digest=entry.digest, loaded=False)
    return last_load.set_aside(entry.digest)


def _load_failed(model: Model) -> RequestError:
    message = f"{model.name} could not be loaded: {model.current.error}"
    return RequestError(Failure(422, message, "model_load_failed"))


def name_taken(name: str, by: Literal["a model", "an adapter", "an alias"]) -> RequestError:
    return conflict(f"There is already {by} {name!r}.", "model_exists")


def conflict(message: str, code: str) -> RequestError:
    return RequestError(Failure(409, message, code))
