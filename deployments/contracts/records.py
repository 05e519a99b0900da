"""Objects that a protocol stores for a key, such as responses and threads."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

RecordState = Literal["running", "waiting", "done", "cancelled", "lost"]
LEASE_S = 10
"""A running record whose writer is silent for this long is lost."""
WAIT_S = 600
"""So is one that waits this long for its client."""


@dataclass(frozen=True)
class Record:
    """Something that a protocol keeps for one key, such as a response. Only the protocol knows its contents."""

    id: str
    kind: str
    key_id: str
    body: dict[str, Any]
    context: Any = None
    """What is needed to continue it. It can be large, so it is read only on request."""
    state: RecordState = "done"
    event_count: int = 0
    parent: str | None = None
    """It goes when its parent does, which has at most one child that is running or waiting."""
    label: str | None = None
    """For picking some of a parent's children."""


class Page(NamedTuple):
    limit: int
    descending: bool = False
    after: str | None = None
    before: str | None = None
