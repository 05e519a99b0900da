"""Objects that a protocol stores for a key, such as responses and threads."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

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


class RecordCalls(Protocol):
    """Reading and writing records. They travel inside `ControlCalls.query_records`.

    Each is safe to repeat, because a caller may never learn that its first try worked.
    """

    def add(self, new: list[Record], keep_s: float | None = None) -> bool:
        """Stores all or none. False if a parent is gone, or has a running or waiting child."""

    def get(
        self, key_id: str, kind: str, record_id: str, with_context: bool = False
    ) -> Record | None: ...

    def children(
        self,
        key_id: str,
        kind: str,
        parent: str | None,
        page: Page,
        label: str | None = None,
        with_context: bool = False,
    ) -> tuple[list[Record], bool] | None:
        """One page, and whether more follow. None if the page's cursor is not in the list."""

    def edit(
        self, key_id: str, kind: str, record_id: str, changes: dict[str, Any]
    ) -> Record | None:
        """Applies a client's changes to the body. Later writes by a running job keep them."""

    def remove(self, key_id: str, kind: str, record_id: str) -> bool: ...

    def cancel(self, key_id: str, kind: str, record_id: str) -> Record | None: ...

    def resume(self, record: Record) -> bool:
        """Sets a waiting record running. False if it has changed since the caller read it."""

    def append(self, record_id: str, first: int, new: list[Any], now: list[Record]) -> bool:
        """Adds events, numbered from `first`, and renews the record's lease.

        `now` is empty if nothing changed. Otherwise it holds the record as it stands, followed
        by the records that its job has made. False tells the job to stop: the record was
        cancelled, deleted or given up as lost.
        """

    def events_after(
        self, key_id: str, kind: str, record_id: str, after: int
    ) -> tuple[bool, list[Any]]:
        """Whether more events may follow, and the next ones."""
