"""The stored keys, models and usage, in the form in which the rest of Control uses them."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

from deployments.config import AdapterConfig, AliasConfig, ModelConfig
from deployments.contracts.keys import Key, Team
from deployments.contracts.usage import Usage, UsageScope

UsageRows = dict[tuple[str, UsageScope], Usage]
"""Running totals of usage, by ingress id and scope."""
NameAndDigest = tuple[str, str]
"""A name, and the digest of the config file's entry that an admin's entry takes the place of."""
NOT_CONFIGURED = ""
"""The digest for a name that the config file does not have."""


@dataclass(frozen=True)
class Override:
    """An admin's load or unload of a model, which takes the place of the entry's `load` setting."""

    config_digest: str
    """The digest of the model's entry. The override lapses when the entry changes."""
    loaded: bool
    min_replicas: int | None = None
    max_replicas: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The fields of `LoadOptions` that the admin has set."""

    @property
    def settings(self) -> dict[str, Any]:
        """What the admin's latest load had in its body. An unload keeps this for the next load."""
        counts = {"min_replicas": self.min_replicas, "max_replicas": self.max_replicas}
        return {name: count for name, count in counts.items() if count is not None} | self.options

    def set_aside(self, digest: str) -> "Override | None":
        """Its settings, kept for an admin's next load but not in force. None if it has none."""
        if not self.settings:
            return None
        return replace(self, config_digest=sleeping_digest(digest), loaded=False)


def sleeping_digest(digest: str) -> str:
    """The digest under which an on-demand model that was sent to sleep keeps its load's settings.

    It is no entry's digest, so no release takes that override to be in force.
    """
    return f"sleeping:{digest}"


@dataclass(frozen=True)
class AdapterEntry:
    """A LoRA adapter, and the name of its base model."""

    model: str
    config: AdapterConfig
    created: int | None = None
    """When an admin added it, in Unix microseconds. None for an adapter from the config file.

    An adapter that is removed and added again is therefore another entry, with a pin of its own.
    """

    @classmethod
    def added_now(cls, model: str, config: AdapterConfig) -> "AdapterEntry":
        return cls(model, config, created=time.time_ns() // 1000)

    @property
    def is_added(self) -> bool:
        return self.created is not None


@dataclass(frozen=True)
class StoredState:
    """All that admins have set through the API. Control reads it once a second."""

    keys: dict[str, Key] = field(default_factory=dict)
    """The keys that have not been revoked, by the hash of their secret."""
    had_key: bool = False
    """Whether the server has ever had a key, from any source."""
    overrides: dict[str, Override] = field(default_factory=dict)
    """The loads and unloads, by model name."""
    added_models: list[ModelConfig] = field(default_factory=list)
    unreadable_keys: dict[str, Key] = field(default_factory=dict)
    """The keys that this release cannot read, by hash. Each has an id, a name and an error."""
    unreadable_overrides: dict[str, str] = field(default_factory=dict)
    """Why all or part of an override cannot be read, by model name."""
    unreadable_models: dict[str, str] = field(default_factory=dict)
    """Why an added model's entry cannot be read, by model name."""
    adapters: list[AdapterEntry] = field(default_factory=list)
    unreadable_adapters: dict[str, str] = field(default_factory=dict)
    """Why an added adapter's entry cannot be read, by its name."""
    changed_models: dict[NameAndDigest, ModelConfig] = field(default_factory=dict)
    unreadable_changes: dict[NameAndDigest, str] = field(default_factory=dict)
    aliases: dict[NameAndDigest, AliasConfig] = field(default_factory=dict)
    unreadable_aliases: dict[NameAndDigest, str] = field(default_factory=dict)
    teams: dict[str, Team] = field(default_factory=dict)
    """The teams by id. One that this release cannot read has an error."""
