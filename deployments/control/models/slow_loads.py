"""Deals with a model whose replicas are slow to come up: frees GPUs, or fails it with a cause."""

import logging
import time
from collections.abc import Collection

from ray.serve.schema import ServeStatus

from deployments.config import AppConfig
from deployments.control.models.hardware import Resources
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.placement import models_to_evict, shortage

logger = logging.getLogger(__name__)

_CRASHED = "its process died while loading, most often because the node ran out of memory"


class SlowLoadChecker:
    """Finds the load failures that no replica can report, because none is running to do so."""

    def __init__(self, config: AppConfig) -> None:
        self._config = config
        # Serve goes on showing a crash's message, so each model's last is kept to tell a new one.
        self._last_crash_message: dict[str, str] = {}

    def check(
        self,
        model: Lifecycle,
        models: Collection[Lifecycle],
        status: ServeStatus,
        resources: Resources,
    ) -> None:
        """Makes room for the model's missing replica, fails the load, or lets it go on."""
        if model.below_minimum_since is None:
            return
        now = time.monotonic()
        waited_s = now - model.below_minimum_since
        overdue_s = waited_s - self._config.placement_timeout_s
        lowest, _ = model.bounds
        is_unplaced = len(model.replicas()) < lowest

        cause = None
        if self._has_new_crash(model, status):
            cause = _CRASHED
        elif is_unplaced:
            made_room = _free_gpus(model, models, resources, now)
            if not made_room and overdue_s > 0:
                cause = shortage(model, models, resources, overdue_s)
        load_timeout_s = self._config.load_timeout_s
        if cause is None and waited_s > load_timeout_s:
            cause = f"it did not load within load_timeout_s ({load_timeout_s:g} seconds)"
        if cause:
            logger.error("%s could not be loaded: %s", model.config.name, cause)
            model.fail(cause, now)

    def _has_new_crash(self, model: Lifecycle, status: ServeStatus) -> bool:
        """Whether Serve tells of a replica that died while starting. Each is logged once."""
        app = status.applications.get(model.app)
        deployment = app.deployments.get(model.config.deployment_name) if app else None
        if deployment is None or "failed to start" not in deployment.message:
            return False
        name = model.config.name
        if deployment.message == self._last_crash_message.get(name):
            return False
        self._last_crash_message[name] = deployment.message
        logger.error("%s: %s", name, deployment.message)
        return True


def _free_gpus(
    model: Lifecycle, models: Collection[Lifecycle], resources: Resources, now: float
) -> bool:
    """Puts idle models to sleep so that `model` can have their GPUs. False if that is no help."""
    evicted = models_to_evict(model, models, resources, now)
    if not evicted:
        return False
    for idle in evicted:
        logger.info("%s goes to sleep, as %s needs its GPU", idle.config.name, model.config.name)
        idle.wants_replicas = False
    # The placement timeout starts again, as the GPUs take a while to come free.
    model.below_minimum_since = now
    return True
