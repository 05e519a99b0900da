"""The versions of one model as an ingress sees them. A request stays with the one it began on."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle

from deployments.contracts.failures import Failure
from deployments.contracts.reports import ModelStatus
from deployments.ingress.dispatch.replicas import Replicas
from deployments.ingress.http.request_context import RequestContext

logger = logging.getLogger(__name__)

Handle = DeploymentHandle[Any]
Connect = Callable[[Handle], Replicas]

_VERSION_GONE = Failure(
    503, "The model was changed, and its earlier version is gone.", "model_changed", retry_after_s=1
)


class Version:
    """One Serve application: its replicas, and the requests that this ingress has on them."""

    def __init__(self, app: str, status: ModelStatus, connect: Connect) -> None:
        self.live: set[RequestContext] = set()
        self.low_priority: set[RequestContext] = set()
        self._app = app
        self._status = status
        self._connect = connect
        self._replicas: Replicas | None = None
        self._connecting = asyncio.Lock()
        self._opening: asyncio.Task[None] | None = None

    @property
    def running(self) -> set[RequestContext]:
        return self.live | self.low_priority

    @property
    def share(self) -> int:
        """How many of its replicas take new requests."""
        return self._status.versions.get(self._app, 0)

    def load(self, is_low_priority: bool) -> float:
        """For each replica, the requests that a new one of this priority would compete with."""
        rivals = len(self.live) + (len(self.low_priority) if is_low_priority else 0)
        return rivals / self.share

    async def replicas(self) -> Replicas:
        """Call them only while the version serves, or Serve starts a replica."""
        if self._replicas is None:
            async with self._connecting:
                if self._replicas is None:
                    handle = await asyncio.to_thread(
                        serve.get_deployment_handle, self._status.deployment, self._app
                    )
                    self._replicas = self._connect(handle)
                    self._replicas.follow(self._status)
        return self._replicas

    def follow(self, status: ModelStatus) -> None:
        self._status = status
        if self._replicas:
            self._replicas.follow(status)
        if status.state == "serving" and self.share:
            self._opening = self._opening or asyncio.create_task(self._open_channels())
        else:
            self._stop_opening()
        if not self.share:
            # A version that is being replaced waits only for its live requests.
            for context in self.low_priority:
                context.abort(_VERSION_GONE)

    def close(self) -> None:
        self._stop_opening()
        for context in self.running:
            context.abort(_VERSION_GONE)
        if self._replicas:
            self._replicas.close()

    async def _open_channels(self) -> None:
        """Does not wait for the first request, which may come while Ray's head is away.

        A handle and its list of replicas come from Serve's controller, which runs on the head.
        """
        try:
            replicas = await self.replicas()
            await replicas.open_channels()
        except Exception as error:
            logger.debug("No channel to %s yet, so the next sync tries again: %r", self._app, error)
            self._opening = None

    def _stop_opening(self) -> None:
        """A call that was left waiting in Serve would start a replica of a stopped version."""
        if self._opening:
            self._opening.cancel()
            self._opening = None


class Versions:
    """Outside a rollout, a model has one version."""

    def __init__(self, status: ModelStatus, connect: Connect) -> None:
        self._by_app: dict[str, Version] = {}
        self._connect = connect
        self.follow(status)

    @property
    def open(self) -> list[Version]:
        """The versions that take new requests. A model that serves has at least one."""
        return [version for version in self._by_app.values() if version.share]

    @property
    def in_use(self) -> tuple[str, ...]:
        """The applications of the versions that have requests from here, or may get some."""
        return tuple(app for app, each in self._by_app.items() if each.share or each.running)

    def choose(self, is_low_priority: bool = False) -> Version:
        """The open version with the fewest requests for each replica, and the newer of equals."""
        return min(reversed(self.open), key=lambda version: version.load(is_low_priority))

    def follow(self, status: ModelStatus) -> None:
        for gone in self._by_app.keys() - status.versions.keys():
            self._by_app.pop(gone).close()
        self._by_app = {
            app: self._by_app.get(app) or Version(app, status, self._connect)
            for app in status.versions
        }
        for version in self._by_app.values():
            version.follow(status)
