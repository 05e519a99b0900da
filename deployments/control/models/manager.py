"""All models together: which of them exist, and the `Lifecycle` of each."""

import asyncio
import logging
import time
from dataclasses import replace
from typing import NamedTuple

from ray import serve
from ray.serve.schema import ServeStatus

from deployments.config import AppConfig, ModelConfig
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.reports import Commits, ModelStatus, PinKey, ReplicaReport
from deployments.control.ingresses import Ingresses
from deployments.control.models.applications import AddedApplications, BindModel
from deployments.control.models.hardware import Resources
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.pins import Pins
from deployments.control.models.slow_loads import SlowLoadChecker
from deployments.control.shared_state import BoundsByDeployment
from deployments.control.store.rows import Override, StoredState
from deployments.control.store.unreadable import explain_unreadable

logger = logging.getLogger(__name__)

# A model in one of these states loses its pinned commits with its last replica, so that the next
# load takes the newest commit. A model that sleeps, or whose replica is being replaced, keeps them.
_STATES_THAT_UNPIN = ("draining", "unloaded", "failed")


class LastRead(NamedTuple):
    """A model as Control last read it. It stands in for a stored row that becomes unreadable."""

    config: ModelConfig
    is_added: bool
    override: Override | None


class ModelManager:
    """Holds the models from the config file and those that admins have added."""

    def __init__(self, config: AppConfig, main_app: str, bind_model: BindModel) -> None:
        self.by_name: dict[str, Lifecycle] = {}
        self.pins = Pins()
        self.last_read: dict[str, LastRead] = {}
        self.unreadable_entries: dict[str, str] = {}
        """A message for each added model whose stored entry cannot be read, by name."""
        self.unreadable_overrides: dict[str, str] = {}
        """A message for each model whose stored load or unload cannot be read in full, by name."""
        self._config = config
        self._main_app = main_app
        self._added_apps = AddedApplications(main_app, bind_model)
        self._slow_loads = SlowLoadChecker(config)

    def get(self, name: str, param: str = "name") -> Lifecycle:
        """Finds a model, or raises a 404."""
        if name not in self.by_name:
            message = f"There is no model {name[:100]!r}."
            raise RequestError(Failure(404, message, "model_not_found", param))
        return self.by_name[name]

    def has(self, name: str) -> bool:
        """Whether the name belongs to a model, even one whose stored entry cannot be read."""
        return name in self.by_name or name in self.unreadable_entries

    def is_added(self, model: Lifecycle) -> bool:
        """Whether an admin added the model, as opposed to its being in the config file."""
        return model.app != self._main_app

    def is_deployed(self, model: Lifecycle) -> bool:
        """Whether Serve has the model's deployment, with or without replicas."""
        return not self.is_added(model) or model.app in self._added_apps.deployed

    def statuses(self) -> dict[str, ModelStatus]:
        """What the ingresses are told about each model, by name."""
        return {
            name: replace(model.status, commits=self.pins.get(PinKey.of(model.config)))
            for name, model in self.by_name.items()
        }

    @property
    def replica_bounds(self) -> BoundsByDeployment:
        return {
            (model.app, model.config.deployment_name): model.bounds
            for model in self.by_name.values()
        }

    def adopt(self, stored: StoredState) -> None:
        """Follows the database, which another cluster may have changed as well as this one."""
        configured = {config.name: config for config in self._config.models}
        self.unreadable_entries = {
            name: explain_unreadable("the model's stored entry", cause)
            for name, cause in stored.unreadable_models.items()
            if name not in configured
        }
        self.unreadable_overrides = {
            name: explain_unreadable("the model's stored load or unload", cause)
            for name, cause in stored.unreadable_overrides.items()
        }
        # A model whose entry has become unreadable goes on running as it was.
        kept_running = [
            last.config
            for name, last in self.last_read.items()
            if name in self.unreadable_entries and last.is_added
        ]

        models = {}
        for name, config in configured.items():
            models[name] = self._follow(config, self._main_app, stored)
        for config in stored.added_models + kept_running:
            # If the config file has a model of the same name, the file wins.
            if config.name not in configured:
                app = self._added_apps.name_for(config)
                models[config.name] = self._follow(config, app, stored)
        self.by_name = models
        self.last_read = {
            name: LastRead(model.config, self.is_added(model), model.override)
            for name, model in models.items()
        }

    def resume(self, ingresses: Ingresses) -> None:
        """Takes over what an earlier Control left running. Call it after the first reports."""
        now = time.monotonic()
        for name, model in self.by_name.items():
            has_requests = any(demand.running for demand in ingresses.demand(name, now))
            if model.enabled and model.replicas():
                model.wants_replicas = True
            elif not model.enabled and has_requests:
                # The earlier Control stopped in the middle of this model's drain.
                model.unload(now)

    def record(self, report: ReplicaReport) -> Commits:
        """Passes a replica's report to its model, and returns the replica's pinned commits."""
        model = self.by_name.get(report.model)
        # The model may have been removed or replaced since the replica started.
        if model and model.app == report.app:
            model.record(report, time.monotonic())
        if report.pin_key is None or not report.is_active:
            return {}
        # Each report is a proposal too, because the replica may have started while Control was
        # away, and the saved pins are lost with the head node.
        return self.pins.propose(report.pin_key, report.commits)

    def advance(self, ingresses: Ingresses) -> set[str]:
        """Brings every model's state up to date with the time and with the ingresses' demand.

        Returns the names of the models that have stopped, and so have lost their pins.
        """
        now = time.monotonic()
        pins_to_keep = set()
        for name, model in self.by_name.items():
            earlier_state = model.state
            model.advance(ingresses.demand(name, now), now)
            if model.state != earlier_state:
                logger.info("%s is %s", name, model.state)
            # The earlier state counts, because an on-demand model sleeps as soon as it has drained.
            is_stopped = earlier_state in _STATES_THAT_UNPIN
            if not is_stopped or any(replica.is_active for replica in model.replicas()):
                pins_to_keep.add(PinKey.of(model.config))
        self.pins.keep_only(pins_to_keep)
        return self.by_name.keys() - {key.model for key in pins_to_keep}

    async def supervise(self) -> None:
        """Deploys added models and checks slow loads. Asks Ray only while something is changing."""
        wanted_apps = {model.app for model in self._added_models()}
        below_minimum = [
            model for model in self.by_name.values() if model.below_minimum_since is not None
        ]
        if wanted_apps == self._added_apps.deployed and not below_minimum:
            return
        status = await self.reconcile_apps()
        resources = await asyncio.to_thread(Resources.read)
        for model in below_minimum:
            self._slow_loads.check(model, self.by_name.values(), status, resources)

    async def reconcile_apps(self) -> ServeStatus:
        """Makes Serve's applications match the added models. Returns Serve's status from before."""
        status = await asyncio.to_thread(serve.status)
        await self._added_apps.reconcile(self._added_models(), status)
        return status

    def _added_models(self) -> list[Lifecycle]:
        return [model for model in self.by_name.values() if self.is_added(model)]

    def _follow(self, config: ModelConfig, app: str, stored: StoredState) -> Lifecycle:
        """Returns the entry's lifecycle, new if need be, with the stored override applied."""
        now = time.monotonic()
        override = self._override_for(config, stored)
        model = self.by_name.get(config.name)
        if model is None or model.app != app:
            return Lifecycle(config, app, override, self._config.drain_timeout_s, now)
        model.set_override(override, now)
        return model

    def _override_for(self, config: ModelConfig, stored: StoredState) -> Override | None:
        """The admin's load or unload that holds for the entry, if any."""
        name = config.name
        override = stored.overrides.get(name)
        last_override = self.last_read[name].override if name in self.last_read else None
        if name in self.unreadable_entries:
            # The digest of an unreadable entry is unknown, so the override's cannot be checked.
            return override or last_override
        if override is None and name in self.unreadable_overrides:
            override = last_override
        if override and override.config_digest == config.digest:
            return override
        return None
