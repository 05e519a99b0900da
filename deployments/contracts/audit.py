"""The audit log's entries, as an ingress hands them to Control."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

DENIED_STATUSES = (401, 403)
"""The outcomes of an attempt by a key that has no right to make it."""

MOST_DENIALS_A_DAY = 100
"""How many of one key's denied attempts get an entry each in a UTC day. The rest are counted."""


def lowest_id_at(time_ns: int) -> str:
    """Ids sort by time, so that one index both orders the log and finds a range of days in it."""
    return f"audit_{max(time_ns, 0):018x}"


def _new_id() -> str:
    return lowest_id_at(time.time_ns()) + secrets.token_hex(3)


@dataclass(frozen=True)
class Attempt:
    """One request to change something. It holds no secret, and becomes one entry of the log."""

    key_id: str
    key_name: str
    client: str | None
    action: str
    target: str | None
    id: str = field(default_factory=_new_id)
    time: int = field(default_factory=lambda: int(time.time()))


@dataclass(frozen=True)
class Outcome:
    """How an attempt has ended."""

    attempt: Attempt
    status: int
    """The HTTP status of the reply."""
    error: str | None = None
    """The error's code. Its message is left out, as that may quote what the client sent."""
    request: dict[str, Any] | None = None
    """The fields that were asked for, if the body was valid."""
    count: int = 1
    """More than 1 if it also stands for later attempts of the key, which came too fast to keep."""

    @property
    def is_denial(self) -> bool:
        return self.status in DENIED_STATUSES


class AuditFilter(NamedTuple):
    """Which entries to list. None matches every value."""

    limit: int
    after: str | None = None
    """The id of the last entry of the page before."""
    key_id: str | None = None
    action: str | None = None
    target: str | None = None
    status: int | None = None
    since: int | None = None
    """In Unix seconds, as is `until`. An entry at `until` is left out."""
    until: int | None = None
