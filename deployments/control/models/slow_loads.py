"""Deals with a model whose replicas are slow to come up: frees GPUs, or fails it with a cause."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection

from ray.serve.schema import ServeStatus

from deployments.config import AppConfig, ModelConfig
from deployments.contracts.failures import RequestError
from deployments.contracts.reports import Commits, PinKey, PullProgress
from deployments.control.models.hardware import Resources
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.model import Model
from deployments.control.models.pins import Pins
from deployments.control.models.placement import models_to_evict, shortage
from deployments.control.models.rollout import Rollout

logger = logging.getLogger(__name__)

Download = Callable[[ModelConfig, Commits, Collection[str]], AsyncIterator[PullProgress]]
"""Fetches a model's files onto the nodes with these ids. Raises RequestError if it cannot."""

_CRASHED = "its process died while loading, most often because the node ran out of memory"


class SlowLoadChecker:
    """Finds the load failures that no replica can report, because none is running to do so."""

    def __init__(self, config: AppConfig, download: Download, pins: Pins) -> None:
        self._config = config
        self._download = download
        self._pins = pins
        self._downloads: dict[Rollout, asyncio.Task[None]] = {}
        # Serve goes on showing a crash's message, so each model's last is kept to tell a new one.
        self._last_crash_message: dict[str, str] = {}

    def check(self, models: Collection[Model], status: ServeStatus, resources: Resources) -> None:
        """For each version that lacks a replica: makes room, fails the load, or lets it go on."""
        for model in models:
            for version in model.active_versions:
                if version.below_minimum_since is None:
                    continue
                now = time.monotonic()
                waited_s = now - version.below_minimum_since
                lowest, _ = version.bounds
                cause = None
                if self._has_new_crash(version, status):
                    cause = _CRASHED
                elif len(version.replicas()) < lowest:
                    cause = self._find_room(model, version, models, resources, waited_s)
                load_timeout_s = self._config.load_timeout_s
                if cause is None and waited_s > load_timeout_s:
                    cause = f"it did not load within load_timeout_s ({load_timeout_s:g} seconds)"
                if cause:
                    logger.error("%s could not be loaded: %s", model.name, cause)
                    version.fail(cause, now)

    def _find_room(
        self,
        model: Model,
        version: Lifecycle,
        models: Collection[Model],
        resources: Resources,
        waited_s: float,
    ) -> str | None:
        """Makes room for the version's next replica if it can. Returns a cause if none can come."""
        overdue_s = waited_s - self._config.placement_timeout_s
        active = [each for other in models for each in other.active_versions]
        retiring = [each for other in models for each in other.retiring_versions]
        if _free_gpus(version, active, resources):
            return None
        cause = shortage(version, active + retiring, resources, overdue_s)
        if cause is None:
            return None

        def would_fit_beside(others: list[Lifecycle]) -> bool:
            return shortage(version, others, resources, overdue_s=0) is None

        if any(each.replicas() for each in retiring) and would_fit_beside(active):
            _restart_timeouts(version)
            return None
        rollout = model.rollout
        if rollout and version is rollout.old:
            return None  # If the rollout is called off, the new version gives its room back.
        if rollout and any(other.is_making_room for other in models if other is not model):
            rollout.lacks_room = True
            _restart_timeouts(version)
            return None
        if rollout and rollout.old.replicas():
            all_but_old = [each for each in active if each is not rollout.old]
            if would_fit_beside(all_but_old):
                self._take_room_from_old_version(rollout, overdue_s)
                return None
        return cause if overdue_s > 0 else None

    def _take_room_from_old_version(self, rollout: Rollout, overdue_s: float) -> None:
        """The files come first, so that no replica is given up for a download or a wrong name."""
        rollout.lacks_room = True
        if not rollout.has_files:
            if rollout not in self._downloads:
                self._downloads[rollout] = asyncio.create_task(self._fetch_files(rollout))
        # Until the placement timeout, the cluster may be adding a node.
        elif overdue_s > 0 or rollout.is_making_room:
            rollout.make_room()
            _restart_timeouts(rollout.new)

    async def _fetch_files(self, rollout: Rollout) -> None:
        config = rollout.new.config
        nodes = {replica.node for replica in rollout.old.replicas()}
        try:
            async for _ in self._download(config, self._pins.get(PinKey.of(config)), nodes):
                pass
            rollout.has_files = True
        except RequestError as error:
            rollout.new.fail(error.failure.message, time.monotonic())
        finally:
            del self._downloads[rollout]

    def _has_new_crash(self, version: Lifecycle, status: ServeStatus) -> bool:
        """Whether Serve tells of a replica that died while starting. Each is logged once."""
        app = status.applications.get(version.app)
        deployment = app.deployments.get(version.config.deployment_name) if app else None
        if deployment is None or "failed to start" not in deployment.message:
            return False
        if deployment.message == self._last_crash_message.get(version.app):
            return False
        self._last_crash_message[version.app] = deployment.message
        logger.error("%s: %s", version.config.name, deployment.message)
        return True


def _free_gpus(version: Lifecycle, active: list[Lifecycle], resources: Resources) -> bool:
    """Puts idle models to sleep so that `version` can have their GPUs. False if that is no help."""
    evicted = models_to_evict(version, active, resources, time.monotonic())
    if not evicted:
        return False
    for idle in evicted:
        logger.info("%s goes to sleep, as %s needs its GPU", idle.config.name, version.config.name)
        idle.wants_replicas = False
    _restart_timeouts(version)
    return True


def _restart_timeouts(version: Lifecycle) -> None:
    """Room that is being made takes a while to come free, which is not the version's fault."""
    version.below_minimum_since = time.monotonic()
