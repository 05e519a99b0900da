"""An admin's operations on LoRA adapters. None of them touches the base's deployment."""

import asyncio
import time
from collections.abc import Collection
from typing import Any

from deployments.config import MAX_ADAPTERS, AdapterConfig
from deployments.contracts.adapters import ADAPTER_LOAD_FAILED, ONLY_GENERATORS_TAKE_ADAPTERS
from deployments.contracts.failures import Failure, RequestError
from deployments.control.ingresses import Ingresses
from deployments.control.loops import POLL_INTERVAL_S
from deployments.control.models.adapter_listing import describe_adapter
from deployments.control.models.adapters import AdapterRegistry, TrackedAdapter
from deployments.control.models.admin import WriteStore, conflict, name_taken
from deployments.control.models.manager import ModelManager
from deployments.control.models.model import Model
from deployments.control.store.rows import AdapterEntry


class AdapterAdmin:
    """Adds and removes adapters."""

    def __init__(
        self,
        adapters: AdapterRegistry,
        models: ModelManager,
        ingresses: Ingresses,
        write_store: WriteStore,
        load_timeout_s: float,
    ) -> None:
        self._adapters = adapters
        self._models = models
        self._ingresses = ingresses
        self._write_store = write_store
        self._load_timeout_s = load_timeout_s

    async def add(self, model: str, config: AdapterConfig) -> dict[str, Any]:
        """Returns the adapter's listing. A base that runs must load the adapter first."""
        name = config.name
        base = self._find_base(model)
        # Adding a failed adapter again is how an admin corrects it.
        replaces = self._is_replaceable(name)
        if not replaces:
            self._require_room(base, name)
        return self._describe(await self._load_and_store(model, config, replaces))

    async def remove(self, name: str) -> None:
        """Forgets an added adapter. Its running requests go on to their end."""
        tracked = self._adapters.by_name.get(name)
        if tracked is None and name not in self._adapters.unreadable:
            message = f"There is no adapter {name[:100]!r}."
            raise RequestError(Failure(404, message, "adapter_not_found", "name"))
        if tracked and not tracked.entry.is_added:
            message = f"{name!r} comes from the config file: remove it there."
            raise conflict(message, "adapter_is_configured")
        await self._delete(name)

    def require_settable(self, model: str, wanted: Collection[AdapterConfig]) -> None:
        """Raises if `set_all` could not make these the model's adapters."""
        own = {each.entry.config.name: each.entry for each in self._adapters.of(model)}
        for name, entry in own.items():
            if not entry.is_added and entry.config not in wanted:
                message = f"{name!r} comes from the config file: change or remove it there."
                raise conflict(message, "adapter_is_configured")
        for config in wanted:
            if config.name not in own:
                self._require_room(self._find_base(model), config.name)

    async def set_all(self, model: str, wanted: Collection[AdapterConfig]) -> None:
        """Makes these the model's adapters. An adapter is dropped only after the others loaded."""
        own = {each.entry.config.name: each.entry.config for each in self._adapters.of(model)}
        for config in wanted:
            if own.get(config.name) != config:
                await self._load_and_store(model, config, replaces=config.name in own)
        for name in own.keys() - {config.name for config in wanted}:
            await self._delete(name)

    async def _load_and_store(
        self, model: str, config: AdapterConfig, replaces: bool
    ) -> TrackedAdapter:
        name = config.name
        if name in self._adapters.candidates:
            raise name_taken(name, "an adapter")
        candidate = TrackedAdapter(AdapterEntry.added_now(model, config))
        self._adapters.candidates[name] = candidate
        try:
            await self._wait_for_check(candidate, self._find_base(model))
            stored = await self._write_store(
                lambda store: store.add_adapter(candidate.entry, replaces)
            )
            if not stored:
                raise name_taken(name, "an adapter")
        finally:
            del self._adapters.candidates[name]
        if replaces:
            await self._ingresses.wait_until_all_synced()
        return candidate

    def _find_base(self, model: str) -> Model:
        if model in self._adapters.by_name and model not in self._models.by_name:
            message = f"{model!r} is an adapter itself. Name its base model."
            raise RequestError(Failure(400, message, "invalid_value", "model"))
        return self._models.get(model, param="model")

    def _is_replaceable(self, name: str) -> bool:
        tracked = self._adapters.by_name.get(name)
        if tracked is None or name in self._adapters.candidates or self._models.has(name):
            return False
        return tracked.entry.is_added and self._describe(tracked)["state"] == "failed"

    def _require_room(self, base: Model, name: str) -> None:
        """Refuses a name that is taken, and an adapter too many."""
        if error := self._adapters.unreadable.get(name):
            message = f"{error}. Manage the adapter with the release that stored it, or remove it."
            raise conflict(message, "adapter_unreadable")
        if self._models.has(name):
            raise name_taken(name, "a model")
        if self._adapters.has(name):
            raise name_taken(name, "an adapter")
        if len(self._adapters.of(base.name)) >= MAX_ADAPTERS:
            message = f"A model can have {MAX_ADAPTERS} adapters at most."
            raise conflict(message, "too_many_adapters")

    async def _wait_for_check(self, candidate: TrackedAdapter, base: Model) -> None:
        """Raises if a replica refuses the adapter. A base that does not run is not woken for it."""
        if base.current.task not in (None, "generate"):
            raise _load_failed(candidate, ONLY_GENERATORS_TAKE_ADAPTERS.message)
        deadline = time.monotonic() + self._load_timeout_s
        while True:
            if self._models.by_name.get(base.name) is not base:
                raise conflict("The model was removed meanwhile.", "superseded")
            if candidate.error:
                raise _load_failed(candidate, candidate.error)
            if candidate.version or base.status.state not in ("serving", "loading"):
                return
            now = time.monotonic()
            if now > deadline:
                cause = f"It took longer than load_timeout_s ({self._load_timeout_s:g} s)."
                raise _load_failed(candidate, cause)
            # The base must not go to sleep in the middle of the check.
            base.current.last_used = now
            await asyncio.sleep(POLL_INTERVAL_S)

    async def _delete(self, name: str) -> None:
        """Returns once every ingress knows, so that none can serve old weights under the name."""
        await self._write_store(lambda store: store.remove_adapter(name))
        await self._ingresses.wait_until_all_synced()

    def _describe(self, tracked: TrackedAdapter) -> dict[str, Any]:
        return describe_adapter(tracked, self._adapters, self._models)


def _load_failed(candidate: TrackedAdapter, cause: str) -> RequestError:
    message = f"{candidate.entry.config.name} could not be loaded: {cause}"
    return RequestError(Failure(422, message, ADAPTER_LOAD_FAILED))
