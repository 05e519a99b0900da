"""All models together: which exist, their Serve applications, and why one is slow to come up."""

import asyncio
import logging
import time
from collections.abc import Callable

from ray import serve
from ray.serve.schema import ApplicationStatus, ServeStatus

from deployments.config import AppConfig, ModelConfig
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.reports import ReplicaReport
from deployments.control.ingresses import Ingresses
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.placement import Resources, lacks_gpu, model_to_evict, shortage
from deployments.control.shared_state import Intents
from deployments.control.store.queries import Settings

logger = logging.getLogger(__name__)

BindModel = Callable[[ModelConfig], serve.Application]


class Fleet:
    def __init__(self, config: AppConfig, home_app: str, bind_model: BindModel) -> None:
        self.models: dict[str, Lifecycle] = {}
        self._config = config
        self._home_app = home_app
        self._bind_model = bind_model
        self._deployed = {home_app}
        self._reported_crashes: dict[str, str] = {}

    def get(self, name: str) -> Lifecycle:
        if name not in self.models:
            raise RequestError(
                Failure(404, f"There is no model {name[:100]!r}.", "model_not_found", "name")
            )
        return self.models[name]

    def is_added(self, model: Lifecycle) -> bool:
        return model.app != self._home_app

    def is_deployed(self, model: Lifecycle) -> bool:
        return model.app in self._deployed

    @property
    def intents(self) -> Intents:
        return {
            (model.app, model.config.deployment_name): model.bounds
            for model in self.models.values()
        }

    def adopt(self, settings: Settings) -> None:
        """Follows the store, which another cluster may have changed too. The config file wins a name."""
        now = time.monotonic()
        entries = {config.name: (config, self._home_app) for config in self._config.models}
        for config in settings.added_models:
            entries.setdefault(config.name, (config, f"{self._added_prefix}{config.digest}"))
        models = {}
        for name, (config, app) in entries.items():
            override = settings.overrides.get(name)
            override = override if override and override.config_digest == config.digest else None
            known = self.models.get(name)
            if known is None or known.app != app:
                known = Lifecycle(config, app, override, self._config.drain_timeout_s, now)
            known.set_override(override, now)
            models[name] = known
        self.models = models

    def resume(self, ingresses: Ingresses) -> None:
        """Picks up what an earlier Control left running, once replicas and ingresses have reported."""
        now = time.monotonic()
        for name, model in self.models.items():
            if model.enabled and model.replicas():
                model.awake = True
            elif not model.enabled and any(
                demand.running for demand in ingresses.demand(name, now)
            ):
                model.unload(now)

    def record(self, report: ReplicaReport) -> None:
        model = self.models.get(report.model)
        if model and model.app == report.app:
            model.record(report, time.monotonic())

    def advance(self, ingresses: Ingresses) -> None:
        now = time.monotonic()
        for name, model in self.models.items():
            before = model.state
            model.advance(ingresses.demand(name, now), now)
            if model.state != before:
                logger.info("%s is %s", name, model.state)

    async def tend(self) -> None:
        """The part that asks Ray, which it does only while something is changing."""
        wanted = {model.app for model in self.models.values()} | {self._home_app}
        short = [model for model in self.models.values() if model.short_since is not None]
        if wanted != self._deployed or short:
            status = await self.reconcile_apps()
            resources = await asyncio.to_thread(Resources.read)
            for model in short:
                self._explain_delay(model, status, resources)

    async def reconcile_apps(self) -> ServeStatus:
        """An added model is a Serve application of its own, so adding it restarts nothing."""
        status = await asyncio.to_thread(serve.status)
        existing = {
            app: found.status
            for app, found in status.applications.items()
            if app.startswith(self._added_prefix)
        }
        added = {model.app: model for model in self.models.values() if self.is_added(model)}
        leaving = {app for app, state in existing.items() if state == ApplicationStatus.DELETING}
        for app in existing.keys() - added.keys() - leaving:
            try:
                await asyncio.to_thread(serve.delete, app)
            except Exception:
                logger.exception("Serve could not delete %s", app)
        self._deployed = {self._home_app} | (existing.keys() & added.keys()) - leaving
        for app in added.keys() - existing.keys():
            if added[app].waits_to_retry:
                continue
            try:
                await asyncio.to_thread(self._deploy, added[app].config, app)
                self._deployed.add(app)
            except (
                Exception
            ) as error:  # it must not keep Control from starting, or other models from being added
                logger.exception("Serve refused %s", added[app].config.name)
                added[app].fail(f"Serve refused its settings: {error}", time.monotonic())
        return status

    @property
    def _added_prefix(self) -> str:
        return f"{self._home_app}-added-"

    def _deploy(self, config: ModelConfig, app: str) -> None:
        target = serve.RunTarget(self._bind_model(config), name=app, route_prefix=None)
        serve.run_many([target], wait_for_applications_running=False)

    def _explain_delay(self, model: Lifecycle, status: ServeStatus, resources: Resources) -> None:
        """Makes room for a replica that cannot be placed, or gives up on it with the cause."""
        now, models, name = time.monotonic(), self.models.values(), model.config.name
        if model.short_since is None:
            return
        waited, unplaced = now - model.short_since, len(model.replicas()) < model.bounds[0]
        app = status.applications.get(model.app)
        deployment = app.deployments.get(model.config.deployment_name) if app else None
        message = deployment.message if deployment else ""
        reason = None
        if "failed to start" in message and message != self._reported_crashes.get(name):
            self._reported_crashes[name] = message
            logger.error("%s: %s", name, message)
            reason = "its process died while loading, most often because the node ran out of memory"
        elif (
            unplaced
            and lacks_gpu(model, models, resources)
            and (victim := model_to_evict(models, now))
        ):
            logger.info("%s goes to sleep, as %s needs its GPU", victim.config.name, name)
            victim.awake, model.short_since = False, now
        elif unplaced and waited > self._config.placement_timeout_s:
            reason = shortage(model, models, resources, waited - self._config.placement_timeout_s)
        if reason is None and waited > self._config.load_timeout_s:
            reason = (
                f"it did not load within load_timeout_s ({self._config.load_timeout_s:g} seconds)"
            )
        if reason:
            logger.error("%s could not be loaded: %s", name, reason)
            model.fail(reason, now)
