"""Objects that a protocol stores for a key, such as responses and threads."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from deployments.contracts.storage import Quota, StorageUse
from deployments.contracts.usage import Usage

RecordState = Literal["running", "waiting", "done", "cancelled", "lost"]
"""A "running" record has a job at work on it; a "waiting" one needs an answer from its client."""

LEASE_S = 10
"""A job that writes nothing for this long loses its lease, and another ingress may adopt it."""

MOST_LAPSES = 3
"""A job whose lease lapses more often than this is lost. It may be what kills its ingresses."""

WAIT_S = 600
"""A waiting record is lost if its client does not answer for this long."""


@dataclass(frozen=True)
class Record:
    """One stored object of one key. Only the protocol that stores it understands its contents."""

    id: str
    kind: str
    key_id: str
    body: dict[str, Any]
    context: Any = None
    """What is needed to continue the conversation. It can be large, so a read must ask for it."""
    state: RecordState = "done"
    event_count: int = 0
    parent: str | None = None
    """The id of the record that this one belongs to, and is deleted with.

    A parent has at most one child that is running or waiting.
    """
    label: str | None = None
    """A tag by which `RecordCalls.children` can pick some of a parent's children."""


class Page(NamedTuple):
    """Which part of a list to read. The cursors `after` and `before` are ids of records in it."""

    limit: int
    descending: bool = False
    after: str | None = None
    before: str | None = None


class Lease(NamedTuple):
    """The right to write a running record. The store refuses all but the latest lease."""

    record_id: str
    holder: str


class JournalEntry(NamedTuple):
    """The next part of what another ingress would need to go on with a job."""

    lease: Lease
    position: int
    text: str
    key_id: str
    model: str
    used: Usage
    """What the job has used since its previous entry. It is billed when the entry is stored."""
    team: str = ""
    user: str = ""
    """This and `team` are as in `UsageScope`."""


class LeasedJob(NamedTuple):
    """A job as the store has it when a lease begins."""

    lease: Lease
    event_count: int
    journal: list[str]


class RecordCalls(Protocol):
    """The calls that read and write records. They travel inside `ControlCalls.query_records`.

    Each call is safe to repeat, because a caller may never learn that its first try worked.
    """

    def add(
        self,
        new: list[Record],
        keep_s: float | None = None,
        job: JournalEntry | None = None,
        quota: Quota | None = None,
    ) -> bool:
        """Stores all the records or none, for `keep_s` seconds or else for ever.

        `job` begins the journal and the lease of the running record among them.
        Returns False if a parent is gone, or already has a running or waiting child.
        Fails with a 429 if the records do not fit in the `quota`.
        """

    def get(
        self, key_id: str, kind: str, record_id: str, with_context: bool = False
    ) -> Record | None:
        """The record, or None if it does not exist, has expired or belongs to another key."""

    def children(
        self,
        key_id: str,
        kind: str,
        parent: str | None,
        page: Page,
        label: str | None = None,
        with_context: bool = False,
    ) -> tuple[list[Record], bool] | None:
        """One page of a parent's children, and whether more follow.

        Returns None if one of the page's cursors is not in the list.
        """

    def edit(
        self,
        key_id: str,
        kind: str,
        record_id: str,
        changes: dict[str, Any],
        quota: Quota | None = None,
    ) -> Record | None:
        """Applies a client's changes to the body. Later writes by a running job keep them."""

    def storage_use(self, quota: Quota) -> StorageUse:
        """What the quota's key and its team have stored."""

    def remove(self, key_id: str, kind: str, record_id: str) -> bool:
        """Deletes the record with its children and events. Returns False if there was none."""

    def cancel(self, key_id: str, kind: str, record_id: str) -> Record | None:
        """Ends the record if it is running or waiting, and returns it as it then stands."""

    def resume(self, record: Record, job: JournalEntry) -> bool:
        """Sets a waiting record running. False if it has changed since the caller read it."""

    def append(
        self, entry: JournalEntry, first_sequence: int, events: list[Any], changed: list[Record]
    ) -> bool:
        """Adds a journal entry and events, numbered from `first_sequence`, and renews the lease.

        `changed` holds the record as it stands, followed by the records that its job has made.
        A result of False tells the job to stop: its record has ended or is gone, or its lease is.
        """

    def renew(self, lease: Lease) -> bool:
        """Keeps the lease of a job that has nothing to write. The result is as for `append`."""

    def release(self, lease: Lease) -> None:
        """Gives a lease up, so that another ingress need not wait for it to lapse."""

    def adopt(self, holder: str) -> LeasedJob | None:
        """Leases the oldest job that nobody holds, if there is one. A holder gets only one job."""

    def events_after(
        self, key_id: str, kind: str, record_id: str, after: int
    ) -> tuple[bool, list[Any]]:
        """Whether more events may follow, and the next events whose number is above `after`."""
