"""API keys, as Control hands them to the ingresses."""

import hashlib
from dataclasses import dataclass, field
from typing import Literal

from deployments.config import KeyLimits
from deployments.contracts.requests import (
    Tenant,
)


def hash_key(secret: str) -> str:
    """A fast hash is enough for what is stored, as created keys hold 256 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()


@dataclass(frozen=True)
class Key:
    id: str
    name: str
    admin: bool
    limits: KeyLimits = field(default_factory=KeyLimits)
    weight: float = 1.0
    source: Literal["created", "environment", "file", "keyless"] = "created"
    created: int | None = None

    @property
    def tenant(self) -> Tenant:
        return Tenant(self.id, self.weight)


@dataclass(frozen=True)
class KeySet:
    version: str
    by_hash: dict[str, Key]
    ever_had_key: bool
