"""API keys and their teams, as Control hands them to the ingresses."""

import hashlib
import json
import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from deployments.config import KeyLimits
from deployments.contracts.requests import Tenant
from deployments.validation import Count, Name, Section

_END_OF_YEAR_9999 = 253_402_300_799
_MAX_METADATA_BYTES = 4096


def hash_key(secret: str) -> str:
    """The form in which a key's secret is stored and looked up.

    Every request needs it, so it is a fast hash. That protects a secret that the server made, which
    holds 256 random bits. An imported secret is only as safe as it is hard to guess.
    """
    return hashlib.sha256(secret.encode()).hexdigest()


def _drop_fraction(seconds: Any) -> Any:
    """Many clocks give Unix time with a fraction of a second."""
    if isinstance(seconds, float) and math.isfinite(seconds):
        return math.floor(seconds)
    return seconds


def _check_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    if len(text.encode()) > _MAX_METADATA_BYTES:
        raise ValueError(f"should be at most {_MAX_METADATA_BYTES} bytes of JSON")
    return metadata


# The bound catches a time in milliseconds, which would make a key that never expires.
UnixTime = Annotated[Count, Field(le=_END_OF_YEAR_9999), BeforeValidator(_drop_fraction)]
Metadata = Annotated[dict[str, Any], AfterValidator(_check_metadata)]


class KeyTerms(Section):
    """What an admin can set on a key, but not on a team or in `key_defaults`."""

    expires_at: UnixTime | None = None
    disabled: bool = False
    team: Name | None = None
    """The id of the key's team."""
    metadata: Metadata | None = None

    @property
    def can_lock_out(self) -> bool:
        """Whether the key is refused, or may come to be without anyone changing it.

        A team counts, because its keys are refused by a release that cannot read the team.
        """
        return self.disabled or self.expires_at is not None or self.team is not None


@dataclass(frozen=True)
class Team:
    """Owns keys. Its limits and its share hold for all of them together."""

    id: str
    name: str
    limits: KeyLimits = field(default_factory=KeyLimits)
    weight: float = 1.0
    created: int | None = None
    error: str | None = None
    """Why the team's row cannot be read. Its keys are then in `KeySet.unreadable`."""


@dataclass(frozen=True)
class Key:
    """An API key, without its secret."""

    id: str
    name: str
    admin: bool
    limits: KeyLimits = field(default_factory=KeyLimits)
    weight: float = 1.0
    """The key's share of a busy model, relative to other keys."""
    source: Literal["created", "environment", "file", "keyless"] = "created"
    """A "created" key was made through the admin API, and is the only kind in the database."""
    created: int | None = None
    """When the key was made, in Unix seconds."""
    error: str | None = None
    """Why the key's row cannot be read, for a key in `KeySet.unreadable`."""
    team: Team | None = None
    expires_at: int | None = None
    disabled: bool = False
    metadata: dict[str, Any] | None = None
    revoked: int | None = None
    """When the key was revoked. A `KeySet` never holds such a key."""
    grace_ends_at: float | None = None
    """Set only under the hash of a secret that was rotated out: when that secret stops working."""
    scrapes_only: bool = False
    """Whether it opens /metrics and nothing else."""

    def may_use(self, model: str) -> bool:
        """It holds for a request's key, whose limits include its team's and the default models."""
        return self.limits.models is None or model in self.limits.models

    @property
    def tenant(self) -> Tenant:
        """What a replica needs to know of the key to share its work fairly.

        A team's keys are one tenant, so that making more keys buys no larger share.
        """
        if self.team:
            return Tenant(self.team.id, self.team.weight)
        return Tenant(self.id, self.weight)

    @property
    def is_permanent_admin(self) -> bool:
        """Whether it is an admin key that none of `KeyTerms` can lock out."""
        return self.admin and not self.disabled and self.expires_at is None and self.team is None


@dataclass(frozen=True)
class KeySet:
    """All the keys that are not revoked. Each ingress checks their times by its own clock."""

    version: str
    """Changes whenever the set does, so that Control knows what an ingress lacks."""
    by_hash: dict[str, Key]
    """A rotated key is also under each earlier secret's hash that has a grace period."""
    ever_had_key: bool
    """Once true, callers need a key even if every key has since been revoked."""
    unreadable: dict[str, Key] = field(default_factory=dict)
    """The stored keys that this release cannot read, by hash. They are not in force.

    A limit that this release does not know might be an expiry date or a budget, so ignoring the
    limit could let in a caller who must be kept out.
    """

    def all(self) -> list[Key]:
        """Each key once, including those that cannot be read."""
        keys = [*self.by_hash.values(), *self.unreadable.values()]
        return [key for key in keys if key.grace_ends_at is None]


@dataclass(frozen=True)
class KeyChanges:
    """What turns one version of the `KeySet` into a later one."""

    since: str
    """The version that it applies to."""
    hashes: set[str]
    """Each hash whose key is new, changed or gone."""
    changed: KeySet
    """The later version, with only the keys under those hashes."""

    def apply_to(self, keys: KeySet) -> KeySet:
        return KeySet(
            self.changed.version,
            self._without_changed(keys.by_hash) | self.changed.by_hash,
            self.changed.ever_had_key,
            self._without_changed(keys.unreadable) | self.changed.unreadable,
        )

    def _without_changed(self, by_hash: dict[str, Key]) -> dict[str, Key]:
        kept = dict(by_hash)
        for digest in self.hashes:
            kept.pop(digest, None)
        return kept
