"""One model's name, and the versions that run under it.

The current version takes the requests. When the model's entry asks for another, a rollout starts
that one. A rollout that is called off half way is undone by another, back to the current version.
A version that is no longer needed retires: it finishes its requests, and then stops.
"""

import logging
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from deployments.config import ModelConfig
from deployments.contracts.reports import REPORT_INTERVAL_S, Demand, ModelStatus
from deployments.control.models.entries import Entry
from deployments.control.models.lifecycle import Lifecycle
from deployments.control.models.rollout import Rollout
from deployments.control.models.versions import version_of, with_scaling_of

logger = logging.getLogger(__name__)

# An ingress may have begun to use a version since its last report.
_SHORTEST_RETIREMENT_S = 2 * REPORT_INTERVAL_S
# The requests of a retiring version wait this long for a replica that has died to start again.
_LONGEST_VACANCY_S = 60


class Proposal(NamedTuple):
    """An admin's change, which is stored only once it serves."""

    config: ModelConfig
    app: str


class _Retiring:
    """A version that takes no new requests."""

    def __init__(self, version: Lifecycle, now: float) -> None:
        self.version = version
        self.is_gone = False
        self._began = now
        self._had_replica_at = now if version.replicas() or version.in_flight else -math.inf

    def advance(self, demand: list[Demand], now: float) -> None:
        version = self.version
        if version.replicas():
            self._had_replica_at = now
        is_fresh = version.serving_count > 0 and now - self._began < _SHORTEST_RETIREMENT_S
        has_failed = version.error is not None and not version.serving_count
        can_serve = not has_failed and now - self._had_replica_at < _LONGEST_VACANCY_S
        is_needed = can_serve and (is_fresh or version.is_in_use(demand))
        version.advance(demand, now)
        version.wants_replicas = is_needed
        self.is_gone = not is_needed and not version.replicas()


class Model:
    """Decides which of a model's versions run. It calls neither Ray nor the clock."""

    def __init__(
        self,
        entry: Entry,
        app_for: Callable[[ModelConfig], str],
        drain_timeout_s: float,
        now: float,
    ) -> None:
        self.entry = entry
        self.entry_app = app_for(entry.config)
        """The application of the version that the entry asks for."""
        self.proposal: Proposal | None = None
        self.rollout: Rollout | None = None
        self.failed_versions: dict[str, str] = {}
        """Why a rollout failed, by its application. It is not tried again by itself."""
        self._app_for = app_for
        self._drain_timeout_s = drain_timeout_s
        self._retiring: dict[str, _Retiring] = {}
        self.current = self._new_version(entry.config, self.entry_app, now)

    @property
    def name(self) -> str:
        return self.entry.config.name

    @property
    def active_versions(self) -> list[Lifecycle]:
        """The current version or, during a rollout, the outgoing and the incoming one."""
        return [self.rollout.old, self.rollout.new] if self.rollout else [self.current]

    @property
    def retiring_versions(self) -> list[Lifecycle]:
        return [each.version for each in self._retiring.values()]

    @property
    def versions(self) -> list[Lifecycle]:
        return self.active_versions + self.retiring_versions

    @property
    def is_making_room(self) -> bool:
        return self.rollout is not None and self.rollout.is_making_room

    @property
    def failed_change(self) -> str | None:
        """Why an earlier version serves in place of the one that the entry asks for."""
        return self.failed_versions.get(self.entry_app)

    @property
    def has_started(self) -> bool:
        """Whether the model is as its entry asks: serving that version, unless it may be off."""
        current = self.current
        if self.rollout or self.failed_change:
            return False
        if current.state == "sleeping" and current.has_served:
            return True
        if current.app != self.entry_app:
            return False
        return current.has_minimum or not current.loads_without_a_request

    @property
    def status(self) -> ModelStatus:
        """What the ingresses are told about the model."""
        status = self.current.status
        retiring = dict.fromkeys(self._retiring, 0)
        if self.rollout is None:
            return replace(status, versions=status.versions | retiring)
        old, new = self.active_versions
        shares = {old.app: self.rollout.old_share, new.app: new.serving_count}
        replica_count = sum(shares.values())
        return replace(
            status,
            versions=shares | retiring,
            state="serving" if replica_count else "loading",
            capacity=self.current.config.max_in_flight * max(1, replica_count),
            low_priority_capacity=self.current.low_priority_capacity(replica_count),
            held_adapters=old.status.held_adapters | new.status.held_adapters,
        )

    def find(self, app: str) -> Lifecycle | None:
        return next((version for version in self.versions if version.app == app), None)

    def follow(self, entry: Entry, now: float) -> None:
        """Takes the entry as it has just been read. Scaling settings apply at once."""
        if entry.config != self.entry.config:
            self.entry_app = self._app_for(entry.config)
        self.entry = entry
        for version in self.active_versions:
            is_proposed = self.proposal is not None and self.proposal.app == version.app
            wanted = self.proposal.config if self.proposal and is_proposed else entry.config
            version.configure(with_scaling_of(wanted, version.config), entry.override, now)

    def propose(self, config: ModelConfig) -> Proposal:
        """Rolls out an admin's change, in place of any other, even if it has failed before."""
        self.proposal = Proposal(config, self._app_for(config))
        self.failed_versions.pop(self.proposal.app, None)
        return self.proposal

    def take_over(self, config: ModelConfig, app: str, now: float) -> Lifecycle:
        """Returns a version that an earlier Control started. It retires, unless it is restored."""
        if version := self.find(app):
            return version
        version = self._new_version(with_scaling_of(self.entry.config, config), app, now)
        self._retire(version, now)
        return version

    def restore(self, version: Lifecycle, now: float) -> None:
        """Makes a version the current one again, as it was under an earlier Control."""
        version.has_served = True
        if version is not self.current:
            del self._retiring[version.app]
            version.wants_replicas = version.loads_without_a_request
            self._retire(self.current, now)
            self._make_current(version, now)

    def resume_rollout(self, rolling_apps: Collection[str] | None, now: float) -> None:
        """Keeps the replicas that an earlier Control had rolled out, until they are replaced.

        `rolling_apps` are the versions that were taking requests, or None if that is not known.
        """
        if rolling_apps is None:
            rolling_apps = () if self.current.has_minimum else self._retiring
        rolling = [each for each in self.retiring_versions if each.app in rolling_apps]
        other = max(rolling, key=lambda each: each.serving_count, default=None)
        if other and other.serving_count and self.current.wants_replicas:
            del self._retiring[other.app]
            self._go_back_from(other, now)

    def advance(self, demand: list[Demand], now: float) -> None:
        """Makes the changes that follow from the time, the replicas and the ingresses' demand."""
        self.active_versions[0].advance(demand, now)
        wanted = self.proposal or Proposal(self.entry.config, self.entry_app)
        if self.rollout:
            self._reconsider(self.rollout, wanted, now)
        is_outdated = wanted.app != self.current.app and wanted.app not in self.failed_versions
        if is_outdated and not self.rollout and not self.current.drain:
            self._begin_change(wanted, now)
        if self.rollout:
            self._advance_rollout(self.rollout, demand, now)
        for app, retiring in list(self._retiring.items()):
            retiring.advance(demand, now)
            if retiring.is_gone:
                del self._retiring[app]
        self._forget_failures(wanted)

    def _begin_change(self, wanted: Proposal, now: float) -> None:
        old = self.current
        if old.state == "sleeping" and old.has_served and not self.proposal:
            return  # The next request tries the change, with this version to go back to.
        if retiring := self._retiring.pop(wanted.app, None):
            new = retiring.version
            new.configure(wanted.config, self.entry.override, now)
            new.load(now)
        else:
            new = self._new_version(wanted.config, wanted.app, now)
        is_running = old.has_served and old.state in ("serving", "loading")
        # An admin's change is always tried out, so that the admin hears if it cannot load.
        if is_running or (self.proposal and old.enabled):
            logger.info("%s is rolling out version %s", self.name, version_of(new.app))
            self.rollout = Rollout(old, new)
        else:
            new.wants_replicas = new.loads_without_a_request
            self._retire(old, now)
            self._make_current(new, now)

    def _reconsider(self, rollout: Rollout, wanted: Proposal, now: float) -> None:
        """Calls a rollout off if the model is being unloaded, or another version is wanted."""
        is_going_back = rollout.new is self.current
        if self.current.drain or not self.current.enabled:
            self._end_rollout(rollout, self.current, now)
        elif is_going_back:
            if wanted.app == rollout.old.app and wanted.app not in self.failed_versions:
                self.rollout = Rollout(rollout.new, rollout.old)
        elif wanted.app != rollout.new.app:
            self._call_off(rollout, now)

    def _advance_rollout(self, rollout: Rollout, demand: list[Demand], now: float) -> None:
        rollout.advance(demand, now)
        new = rollout.new
        if rollout.has_succeeded:
            logger.info("%s serves version %s", self.name, version_of(new.app))
            self._end_rollout(rollout, new, now)
        elif rollout.has_failed:
            logger.error("%s drops version %s: %s", self.name, version_of(new.app), new.error)
            self.failed_versions[new.app] = new.error or ""
            if new is not self.current:
                self._call_off(rollout, now)
            elif rollout.old.serving_count > new.serving_count:
                # Even the way back has failed, so the version with more replicas stays.
                self._end_rollout(rollout, rollout.old, now)
            else:
                self._end_rollout(rollout, new, now)

    def _call_off(self, rollout: Rollout, now: float) -> None:
        if rollout.new.serving_count:
            self._go_back_from(rollout.new, now)
        else:
            self._end_rollout(rollout, self.current, now)

    def _go_back_from(self, version: Lifecycle, now: float) -> None:
        """Rolls from that version to the current one, so that the model keeps its capacity."""
        version.wants_replicas = True
        self.current.load(now)
        self.rollout = Rollout(version, self.current)

    def _end_rollout(self, rollout: Rollout, staying: Lifecycle, now: float) -> None:
        self.rollout = None
        self._retire(rollout.new if staying is rollout.old else rollout.old, now)
        self._make_current(staying, now)

    def _make_current(self, version: Lifecycle, now: float) -> None:
        version.rollout_bounds = None
        self.current = version
        if version.wants_replicas and not version.enabled:
            version.unload(now)

    def _retire(self, version: Lifecycle, now: float) -> None:
        # Its streams can move only among its own replicas, so one of those stays for them.
        version.rollout_bounds = (1, 1)
        version.wants_replicas = version.serving_count > 0
        self._retiring[version.app] = _Retiring(version, now)

    def _forget_failures(self, wanted: Proposal) -> None:
        """Keeps only the failures of the versions that are still asked for, and do not serve."""
        asked_for = {wanted.app, self.entry_app} - {self.current.app}
        for app in self.failed_versions.keys() - asked_for:
            del self.failed_versions[app]

    def _new_version(self, config: ModelConfig, app: str, now: float) -> Lifecycle:
        return Lifecycle(config, app, self.entry.override, self._drain_timeout_s, now)
