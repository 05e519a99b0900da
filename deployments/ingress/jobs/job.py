"""A protocol's side of background work: what to store, and which events to write."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from deployments.contracts.events import Delta
from deployments.contracts.failures import Failure
from deployments.contracts.records import JournalEntry, Record
from deployments.contracts.requests import GenerationRequest
from deployments.ingress.jobs.journal import JobStart
from deployments.ingress.jobs.tally import Tally


class Job(Protocol):
    """Turns a generation's deltas into events and records.

    An ingress that adopts a job makes it anew, and repeats `opening_events` and each `add`. Those
    must give the same as before, so they may neither read the clock nor draw a random id.
    """

    tally: Tally

    def current_records(self, ended: bool) -> list[Record]:
        """The job's record as it stands now, followed by the records that the job has made."""

    def opening_events(self) -> list[Any]: ...

    def add(self, deltas: list[Delta], now: int) -> list[Any]:
        """Applies deltas that arrived at the Unix time `now`, and returns the events they cause."""

    def finished(self, halted: bool) -> list[Any]:
        """The events that end the job after its last delta. `halted` is as in `Generation`."""

    def failed(self, failure: Failure) -> list[Any]:
        """The events that end the job after a failure."""


MakeJob = Callable[[JobStart], Job]


class NewJob(NamedTuple):
    """What a route asks to have run in the background. `JobStart` describes the first fields."""

    kind: str
    named_model: str
    request: GenerationRequest
    details: dict[str, Any]
    store: Callable[[Record, JournalEntry], Awaitable[None]]
    """Stores the job's record with its journal's first entry. Raises if the job may not start."""
