"""An admin's operations on models. Each stores an intent, then waits for the cluster to follow."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from deployments.config import ModelConfig
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.control.models.fleet import Fleet
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.store.queries import Override, Store

_POLL_S = 0.1
_REPLICA_FIELDS = (
    "id",
    "node",
    "pid",
    "device",
    "runner",
    "kernels",
    "fallbacks",
    "in_flight",
    "kv_blocks",
    "kv_blocks_used",
)

Write = Callable[[Callable[[Store], Any]], Awaitable[Any]]
"""Changes the store, and returns once Control has read the change back."""


class ModelAdmin:
    def __init__(self, fleet: Fleet, write: Write) -> None:
        self._fleet = fleet
        self._write = write

    def describe(self) -> list[dict[str, Any]]:
        return [self._describe(model) for model in self._fleet.models.values()]

    async def load(
        self, name: str, min_replicas: int | None, max_replicas: int | None, options: dict[str, Any]
    ) -> None:
        model = self._fleet.get(name)
        if min_replicas and max_replicas and min_replicas > max_replicas:
            raise invalid(
                f"min_replicas ({min_replicas}) is above max_replicas ({max_replicas}).",
                "min_replicas",
            )
        override = Override(model.config.digest, True, min_replicas, max_replicas, options)
        await self._write(lambda store: store.set_override(name, override))
        model.load(time.monotonic())
        await self._until_serving(model)

    async def unload(self, name: str) -> bool:
        """Whether every running request finished. An on-demand model goes back to sleep."""
        model = self._fleet.get(name)
        return await self._drain(model, stay_closed=model.config.load != "on_demand")

    async def add(self, config: ModelConfig) -> str:
        known = self._fleet.models.get(config.name)
        if known and known.state == "failed" and self._fleet.is_added(known):  # a corrected entry
            await self.remove(config.name)
        if config.name in self._fleet.models or not await self._write(
            lambda store: store.add_model(config)
        ):
            raise _conflict(f"There is already a model {config.name!r}.", "model_exists")
        model = self._fleet.get(config.name)
        await self._until(model, lambda: self._fleet.is_deployed(model) or model.error is not None)
        if not self._fleet.is_deployed(model):
            raise _load_failed(model)
        if config.load != "startup":
            return "added"
        await self._until_serving(model)
        return "loaded"

    async def remove(self, name: str) -> bool:
        model = self._fleet.get(name)
        if not self._fleet.is_added(model):
            raise _conflict(
                f"{name!r} comes from the config file: unload it, or remove it there.",
                "model_is_configured",
            )
        drained = await self._drain(model, stay_closed=True)
        await self._write(lambda store: store.remove_model(name))
        return drained

    async def _drain(self, model: Lifecycle, stay_closed: bool) -> bool:
        override = Override(model.config.digest, loaded=False) if stay_closed else None
        await self._write(lambda store: store.set_override(model.config.name, override))
        drain = model.unload(time.monotonic())
        await self._until(model, lambda: model.drain is not drain)
        if drain.finished is None or (stay_closed and model.enabled):
            raise _conflict("The model was loaded again before it had drained.", "superseded")
        return drain.finished

    async def _until_serving(self, model: Lifecycle) -> None:
        def serving() -> bool:
            return len(model.replicas("serving")) >= max(1, model.fewest)

        await self._until(model, lambda: serving() or model.error is not None or not model.awake)
        if not model.awake:
            raise _conflict("The model was unloaded before it could serve.", "superseded")
        if not serving():
            raise _load_failed(model)

    async def _until(self, model: Lifecycle, reached: Callable[[], bool]) -> None:
        while not reached():
            if self._fleet.models.get(model.config.name) is not model:
                raise _conflict("The model was removed meanwhile.", "superseded")
            await asyncio.sleep(_POLL_S)

    def _describe(self, model: Lifecycle) -> dict[str, Any]:
        replicas = sorted(model.replicas("serving"), key=lambda replica: replica.id)
        downloads = [
            replica.download._asdict() for replica in model.replicas("loading") if replica.download
        ]
        return {
            "name": model.config.name,
            "state": model.state,
            "loaded": bool(replicas),
            "accepting": model.status.accepting,
            "in_flight": model.in_flight,
            "memory_bytes": sum(replica.memory_bytes for replica in replicas),
            "task": model.task,
            "takes_images": any(replica.takes_images for replica in replicas),
            "runner": replicas[0].runner if replicas else None,
            "tool_format": replicas[0].tool_format if replicas else None,
            "error": model.error,
            "download": downloads[0] if downloads else None,
            "added": self._fleet.is_added(model),
            "min_replicas": model.fewest,
            "max_replicas": model.most,
            "replicas": [
                {name: getattr(replica, name) for name in _REPLICA_FIELDS} for replica in replicas
            ],
        }


def _load_failed(model: Lifecycle) -> RequestError:
    return RequestError(
        Failure(422, f"{model.config.name} could not be loaded: {model.error}", "model_load_failed")
    )


def _conflict(message: str, code: str) -> RequestError:
    return RequestError(Failure(409, message, code))
