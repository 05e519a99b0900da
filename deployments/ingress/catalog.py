"""The models this ingress can route to, and their state as last heard from Control."""

import asyncio
import logging
import time
from collections import Counter
from typing import Any

from ray.serve.handle import DeploymentHandle

from deployments.config import AppConfig
from deployments.generation import Failure, RequestError, overloaded
from deployments.ingress.body import quote
from deployments.messages import REPORT_INTERVAL_S, ModelStatus

logger = logging.getLogger(__name__)
Handle = DeploymentHandle[Any]

_CONTROL_TIMEOUT_S = 5
_LOADING_POLL_S = 0.1


class Catalog:
    def __init__(self, config: AppConfig, control: Handle, handles: dict[str, Handle]) -> None:
        self.created = int(time.time())
        self.statuses = {model.name: ModelStatus() for model in config.models}
        self._configs = {model.name: model for model in config.models}
        self._control = control
        self._handles = handles
        self._waiting: Counter[str] = Counter()

    async def follow_control(self) -> None:
        while True:
            try:
                async with asyncio.timeout(_CONTROL_TIMEOUT_S):
                    self.statuses = await self._control.statuses.remote()
            except Exception as error:
                logger.debug("Keeping the last known state, as Control did not answer: %r", error)
            await asyncio.sleep(REPORT_INTERVAL_S)

    def resolve(self, name: str | None) -> str:
        """The model a request means: the first one if it names none."""
        if name is None:
            return next(iter(self._configs))
        if name not in self._configs:
            message = f"The model {quote(name)} does not exist. GET /v1/models lists those that do."
            raise RequestError(Failure(404, message, "model_not_found", "model"))
        return name

    async def serving(self, name: str) -> Handle:
        """Waits while the model loads. Serve itself would wait forever on a model that failed to."""
        if self.statuses[name].state == "loading":
            if self._waiting[name] >= self._configs[name].max_in_flight:
                raise overloaded(f"The model {quote(name)} is loading and its queue is full.")
            self._waiting[name] += 1
            try:
                while self.statuses[name].state == "loading":  # noqa: ASYNC110
                    await asyncio.sleep(_LOADING_POLL_S)
            finally:
                self._waiting[name] -= 1
        if (status := self.statuses[name]).state == "failed":
            message = f"The model {quote(name)} could not be loaded: {status.error}"
            raise RequestError(Failure(503, message, "model_load_failed", "model"))
        return self._handles[name]
