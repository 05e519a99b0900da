"""How much a key may store, and how much it has stored."""

from typing import NamedTuple

from deployments.contracts.failures import Failure

MIB = 2**20
QUOTA_EXCEEDED = "storage_quota_exceeded"


class StorageUse(NamedTuple):
    """The bytes that a key has stored, and those of all its team's keys."""

    key_bytes: int
    team_bytes: int


class Quota(NamedTuple):
    """The `storage_mb` of a key and of its team. None means no limit."""

    key_id: str
    key_mb: float | None
    team_mb: float | None = None
    team_key_ids: tuple[str, ...] = ()

    def refusal(self, use: StorageUse, more_bytes: int = 0) -> Failure | None:
        """Why `more_bytes` do not fit beside `use`, or None if they do."""
        if self.key_mb is not None and use.key_bytes + more_bytes > self.key_mb * MIB:
            return _exceeded("This key", self.key_mb)
        if self.team_mb is not None and use.team_bytes + more_bytes > self.team_mb * MIB:
            return _exceeded("This key's team", self.team_mb)
        return None


def _exceeded(owner: str, limit_mb: float) -> Failure:
    message = (
        f"{owner} may store {limit_mb:g} MiB, and this does not fit. "
        "Delete stored objects, or ask an admin for a higher storage_mb. "
        "Requests that store nothing still work, as does a response with store: false."
    )
    return Failure(429, message, QUOTA_EXCEEDED, "storage_mb", final=True)
