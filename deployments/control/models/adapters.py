"""Every LoRA adapter, and the version that each name is pinned to.

Control may have neither an adapter's files nor the Hub's token. So it asks one replica of the base
to check the adapter, by loading it, and pins the version that the replica finds. The request and
its result travel with the replica's reports (see model/generate/adapter_checks.py).
"""

import logging
import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field

from deployments.config import AppConfig
from deployments.contracts.adapters import Adapter, AdapterStatus
from deployments.contracts.failures import Failure
from deployments.contracts.reports import ReplicaReport
from deployments.control.ingresses import Ingresses
from deployments.control.models.lifecycle import LONGEST_BACKOFF_S, SHORTEST_BACKOFF_S, Lifecycle
from deployments.control.models.manager import ModelManager
from deployments.control.store.rows import AdapterEntry, StoredState
from deployments.control.store.unreadable import explain_unreadable

logger = logging.getLogger(__name__)

# A replica checks this many adapters at once, and besides them any that someone is waiting for.
_BACKGROUND_CHECKS = 4


def _new_check_id() -> str:
    return uuid.uuid4().hex


@dataclass(eq=False)
class TrackedAdapter:
    """An adapter's entry, and what the replicas of its base have found out about it."""

    entry: AdapterEntry
    version: str | None = None
    error: str | None = None
    """Why the latest check failed."""
    check_id: str = field(default_factory=_new_check_id)
    """Names the next check, so that an earlier check's result is never taken for this one's."""
    retry_at: float = 0.0
    next_backoff_s: float = SHORTEST_BACKOFF_S

    @property
    def adapter(self) -> Adapter:
        config = self.entry.config
        return Adapter(config.name, config.source, config.revision, self.version)

    def needs_check(self, now: float) -> bool:
        return self.version is None and now >= self.retry_at

    def take_result(self, result: str | Failure, now: float) -> None:
        """Pins the version that a check has found, or starts a backoff that doubles each time."""
        name = self.entry.config.name
        self.check_id = _new_check_id()
        if isinstance(result, Failure):
            logger.error("The adapter %s could not be loaded: %s", name, result.message)
            self.error = result.message
            self.retry_at = now + self.next_backoff_s
            self.next_backoff_s = min(2 * self.next_backoff_s, LONGEST_BACKOFF_S)
        else:
            logger.info("The adapter %s is pinned to %s", name, result)
            self.version = result
            self.error = None


class AdapterRegistry:
    """Holds the adapters from the config file and those that admins have added."""

    def __init__(self, config: AppConfig, models: ModelManager) -> None:
        self.by_name: dict[str, TrackedAdapter] = {}
        self.candidates: dict[str, TrackedAdapter] = {}
        """The adapters that admins are adding, by name. Each is stored only once it has loaded."""
        self.unreadable: dict[str, str] = {}
        """A message for each added adapter whose stored entry cannot be read, by name."""
        self._models = models
        self._awaited: set[str] = set()
        self._configured = {
            adapter.name: AdapterEntry(model.name, adapter)
            for model in config.models
            for adapter in model.adapters
        }

    @property
    def pins(self) -> dict[AdapterEntry, str]:
        return {each.entry: each.version for each in self.by_name.values() if each.version}

    def restore_pins(self, pins: dict[AdapterEntry, str]) -> None:
        """Takes over an earlier Control's pins. The next `adopt` drops those that are outdated."""
        for entry, version in pins.items():
            self.by_name[entry.config.name] = TrackedAdapter(entry, version)

    def has(self, name: str) -> bool:
        """Whether the name belongs to an adapter, in any state."""
        return name in self.by_name or name in self.candidates or name in self.unreadable

    def of(self, model: str) -> list[TrackedAdapter]:
        """The adapters that requests can name on this model."""
        adapters = [each for each in self.by_name.values() if each.entry.model == model]
        return [each for each in adapters if not self.conflict(each.entry)]

    def conflict(self, entry: AdapterEntry) -> str | None:
        """Why the entry cannot be served, after an edit of the config or by another release."""
        if entry.model not in self._models.by_name:
            return f"There is no model {entry.model!r}."
        if entry.config.name in self._models.by_name:
            return "A model has the same name."
        return None

    def statuses(self, model: str) -> dict[str, AdapterStatus]:
        """What the ingresses are told about each of a model's adapters, by name."""
        return {
            each.entry.config.name: AdapterStatus(each.adapter, each.error)
            for each in self.of(model)
        }

    def adopt(self, stored: StoredState) -> None:
        """Follows the database. If the config file has an adapter of the same name, it wins."""
        entries = dict(self._configured)
        for entry in stored.adapters:
            entries.setdefault(entry.config.name, entry)
        known = {each.entry: each for each in (*self.by_name.values(), *self.candidates.values())}
        self.by_name = {
            name: known.get(entry) or TrackedAdapter(entry) for name, entry in entries.items()
        }
        self.unreadable = {
            name: explain_unreadable("the adapter's stored entry", cause)
            for name, cause in stored.unreadable_adapters.items()
            if name not in entries
        }

    def advance(self, stopped_models: Collection[str], ingresses: Ingresses) -> None:
        """Brings every adapter up to date with its base's state and with the ingresses' demand."""
        now = time.monotonic()
        self._awaited = ingresses.awaited_adapters(now)
        for name, each in self.by_name.items():
            base = self._models.by_name.get(each.entry.model)
            if base is None or each.entry.model in stopped_models:
                # Like the base itself, its adapters take their newest files at its next load.
                if each.version or each.error:
                    self.by_name[name] = TrackedAdapter(each.entry)
            elif each.error and each.needs_check(now) and base.current.state == "sleeping":
                # No replica can try again now. The next request wakes the base, and waits for that.
                each.error = None

    def record(self, report: ReplicaReport) -> dict[str, Adapter]:
        """Takes the results in a replica's report, and returns the replica's next checks by id."""
        base = self._models.by_name.get(report.model)
        if base is None or base.current.app != report.app or report.state != "serving":
            return {}
        now = time.monotonic()
        candidates = [each for each in self.candidates.values() if each.entry.model == report.model]
        urgent = []
        background = []
        for each in candidates + self.of(report.model):
            if each.check_id in report.adapter_checks:
                each.take_result(report.adapter_checks[each.check_id], now)
            name = each.entry.config.name
            if not each.needs_check(now) or _checking_replica(base.current, name) != report.id:
                continue
            if each in candidates or name in self._awaited:
                urgent.append(each)
            else:
                background.append(each)
        return {each.check_id: each.adapter for each in urgent + background[:_BACKGROUND_CHECKS]}


def _checking_replica(base: Lifecycle, adapter_name: str) -> str:
    """The id of the replica that checks an adapter. The hash spreads adapters over replicas."""
    replica_ids = [replica.id for replica in base.replicas("serving")]
    return max(replica_ids, key=lambda replica_id: hash((replica_id, adapter_name)))
