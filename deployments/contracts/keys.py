"""API keys, as Control hands them to the ingresses."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from deployments.config import KeyLimits
from deployments.contracts.requests import Tenant


def hash_key(secret: str) -> str:
    """The form in which a key's secret is stored and looked up.

    A fast hash is enough, because the secret of every stored key holds 256 random bits.
    """
    return hashlib.sha256(secret.encode()).hexdigest()


@dataclass(frozen=True)
class Team:
    """Owns keys. Its limits and its share hold for all of them together."""

    id: str
    name: str
    limits: KeyLimits = field(default_factory=KeyLimits)
    weight: float = 1.0
    created: int | None = None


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

    @property
    def tenant(self) -> Tenant:
        """What a replica needs to know of the key to share its work fairly."""
        return Tenant(self.id, self.weight)


@dataclass(frozen=True)
class KeySet:
    """All the keys that are in force."""

    version: str
    """Changes whenever the set does, so that Control sends the set only to ingresses without it."""
    by_hash: dict[str, Key]
    ever_had_key: bool
    """Once true, callers need a key even if every key has since been revoked."""
    unreadable: dict[str, Key] = field(default_factory=dict)
    """The stored keys that this release cannot read, by hash. They are not in force.

    A limit that this release does not know might be an expiry date or a budget, so ignoring the
    limit could let in a caller who must be kept out.
    """
