"""All models together: which of them exist, and where each one's reports and demand go."""

import asyncio
import logging
import time
from dataclasses import replace
from typing import NamedTuple

from ray.serve.schema import ServeStatus

from deployments.config import AppConfig, ModelConfig
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.money import TokenPrices
from deployments.contracts.reports import Commits, ModelStatus, PinKey, ReplicaReport
from deployments.control.ingresses import Ingresses
from deployments.control.models.applications import Applications, BindModel
from deployments.control.models.entries import Entries, Entry
from deployments.control.models.hardware import Resources
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.model import Model
from deployments.control.models.pins import Pins
from deployments.control.models.slow_loads import Download, SlowLoadChecker
from deployments.control.models.versions import VersionNames
from deployments.control.shared_state import ScalingByDeployment
from deployments.control.store.rows import Override, StoredState

logger = logging.getLogger(__name__)

# A model in one of these states loses its pinned commits with its last replica, so that the next
# load takes the newest commit. A model that sleeps, or whose replica is being replaced, keeps them.
_STATES_THAT_UNPIN = ("draining", "unloaded", "failed")
_UNLOADED = Override(config_digest="", loaded=False)


class SavedVersion(NamedTuple):
    """A model's current version, as one Control leaves it for the next."""

    config: ModelConfig
    app: str
    active_apps: tuple[str, ...]
    """The applications of this version and of any other in a rollout."""


class ModelManager:
    """Holds the models from the config file and those that admins have added."""

    def __init__(
        self, config: AppConfig, names: VersionNames, bind_model: BindModel, download: Download
    ) -> None:
        self.by_name: dict[str, Model] = {}
        """The models that have an entry, and after them those that have lost it and still drain."""
        self.entries = Entries(config.models)
        self.pins = Pins()
        self.applications = Applications(names, bind_model)
        self.early_reports: dict[str, ReplicaReport] | None = {}
        """The latest report of each replica, by its id. None after `resume` has taken them."""
        self._config = config
        self._names = names
        self._slow_loads = SlowLoadChecker(config, download, self.pins)

    def get(self, name: str, param: str = "name") -> Model:
        """Finds a model, or raises a 404."""
        if name not in self.entries.by_name:
            message = f"There is no model {name[:100]!r}."
            raise RequestError(Failure(404, message, "model_not_found", param))
        return self.by_name[name]

    def has(self, name: str) -> bool:
        """Whether the name belongs to a model, even one whose stored entry cannot be read."""
        return name in self.entries.by_name or name in self.entries.unreadable

    def statuses(self) -> dict[str, ModelStatus]:
        """What the ingresses are told about each model, by name."""
        return {
            name: replace(
                model.status,
                commits=self.pins.get(PinKey.of(model.current.config)),
                prices=TokenPrices.of(model.entry.config.price),
            )
            for name, model in self.by_name.items()
        }

    @property
    def scaling(self) -> ScalingByDeployment:
        return {
            (version.app, version.config.deployment_name): version.scaling
            for model in self.by_name.values()
            for version in model.versions
        }

    @property
    def saved_versions(self) -> list[SavedVersion]:
        """The versions to go back to, should the next Control's config not load."""
        saved = []
        for model in self.by_name.values():
            if model.current.has_served:
                active_apps = tuple(version.app for version in model.active_versions)
                saved.append(SavedVersion(model.current.config, model.current.app, active_apps))
        return saved

    def adopt(self, stored: StoredState) -> None:
        """Follows the database. A model that has lost its entry first finishes its requests."""
        now = time.monotonic()
        self.entries.adopt(stored)
        models = {}
        for name, entry in self.entries.by_name.items():
            models[name] = self.by_name.get(name) or self._new_model(entry, now)
            models[name].follow(entry, now)
        for name, model in self.by_name.items():
            if name not in models and any(version.replicas() for version in model.versions):
                model.follow(model.entry._replace(override=_UNLOADED), now)
                models[name] = model
        self.by_name = models

    def resume(self, saved: list[SavedVersion], ingresses: Ingresses) -> None:
        """Takes over what an earlier Control left running. Call it after the first reports."""
        now = time.monotonic()
        for report in (self.early_reports or {}).values():
            if report.config and self._names.is_ours(report.app):
                if report.model not in self.by_name:
                    removed = Entry(report.config, "", is_added=False, override=_UNLOADED)
                    self.by_name[report.model] = self._new_model(removed, now)
                self.by_name[report.model].take_over(report.config, report.app, now)
            self._pass_on(report)
        self.early_reports = None

        saved_by_name = {each.config.name: each for each in saved}
        for name, model in self.by_name.items():
            # What was saved is lost with the head node, but replicas on other nodes are not.
            largest = max(model.versions, key=lambda version: version.serving_count)
            earlier = saved_by_name.get(name)
            if earlier:
                model.restore(model.take_over(earlier.config, earlier.app, now), now)
            elif largest.serving_count:
                model.restore(largest, now)
            current = model.current
            demand = ingresses.demand(name, now)
            may_have_requests = any(each.running or each.gate_open for each in demand)
            if current.enabled and any(version.replicas() for version in model.versions):
                current.wants_replicas = True
            elif not current.enabled and may_have_requests:
                # The model has just been removed, or the earlier Control stopped during its drain.
                current.unload(now)
            model.resume_rollout(earlier.active_apps if earlier else None, now)

    def record(self, report: ReplicaReport) -> Commits:
        """Passes a replica's report to its version, and returns the replica's pinned commits."""
        if self.early_reports is None:
            self._pass_on(report)
        else:
            self.early_reports[report.id] = report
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
        is_room_being_made = any(model.is_making_room for model in self.by_name.values())
        for name, model in self.by_name.items():
            for version in model.active_versions:
                version.may_grow = model.is_making_room or not is_room_being_made
            earlier_state = model.current.state
            model.advance(ingresses.demand(name, now), now)
            if model.current.state != earlier_state:
                logger.info("%s is %s", name, model.current.state)
            for version in model.versions:
                # The earlier state counts, because an on-demand model sleeps once it has drained.
                is_stopped = version is model.current and earlier_state in _STATES_THAT_UNPIN
                if not is_stopped or any(replica.is_active for replica in version.replicas()):
                    pins_to_keep.add(PinKey.of(version.config))
        self.pins.keep_only(pins_to_keep)
        return self.by_name.keys() - {key.model for key in pins_to_keep}

    @property
    def needs_supervision(self) -> bool:
        """Whether something is changing. Ray is asked for its state only then."""
        active = self._active_versions()
        if any(version.below_minimum_since is not None for version in active):
            return True
        deployed = self.applications.deployed
        active_apps = {version.app for version in active}
        retiring_apps = {version.app for version in self._retiring_versions()}
        return not active_apps <= deployed <= active_apps | retiring_apps

    async def supervise(self, status: ServeStatus) -> None:
        """Makes Serve's applications match the versions, and checks slow loads."""
        active = self._active_versions()
        await self.applications.reconcile(active, self._retiring_versions(), status)
        resources = await asyncio.to_thread(Resources.read)
        self._slow_loads.check(self.by_name.values(), status, resources)

    def _pass_on(self, report: ReplicaReport) -> None:
        # The model may have been removed since the replica started.
        model = self.by_name.get(report.model)
        if model and (version := model.find(report.app)):
            version.record(report, time.monotonic())

    def _active_versions(self) -> list[Lifecycle]:
        return [version for model in self.by_name.values() for version in model.active_versions]

    def _retiring_versions(self) -> list[Lifecycle]:
        return [version for model in self.by_name.values() for version in model.retiring_versions]

    def _new_model(self, entry: Entry, now: float) -> Model:
        return Model(entry, self._names.app_for, self._config.drain_timeout_s, now)
