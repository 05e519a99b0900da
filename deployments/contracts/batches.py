"""Batches: files of requests that are answered with the capacity that live requests leave."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from deployments.contracts.failures import Failure
from deployments.contracts.files import FileCalls
from deployments.contracts.records import Page
from deployments.contracts.storage import Quota
from deployments.contracts.usage import Usage, UsageScope

MOST_RUNNING_BATCHES = 8
"""How many of one key's batches run at once. Each holds some of its lines in an ingress."""


@dataclass(frozen=True)
class BatchOrder:
    """What a client has asked for. It is stored as JSON, so a new field needs a default."""

    id: str
    key_id: str
    input_file_id: str
    input_bytes: int
    endpoint: str
    created_at: int
    expires_at: int
    keep_results_s: int
    metadata: dict[str, str] | None = None

    @property
    def output_file_id(self) -> str:
        return f"file-{self.id.removeprefix('batch_')}-output"

    @property
    def error_file_id(self) -> str:
        return f"file-{self.id.removeprefix('batch_')}-error"


@dataclass(frozen=True)
class BatchError:
    """A reason why a whole batch has failed."""

    code: str | None
    message: str
    param: str | None = None
    line: int | None = None


@dataclass
class Progress:
    """How far a batch has come. It is stored as JSON, so a new field needs a default."""

    status: str = "validating"
    """As in OpenAI's API, except that "cancelling" follows from `Batch.cancelling_at`."""
    in_progress_at: int | None = None
    ended_at: int | None = None
    model: str | None = None
    """The model that every line names, if there is one."""
    errors: list[BatchError] = field(default_factory=list)
    waiting_for: str | None = None
    """The refusal that lines are waiting out, if any."""

    total: int = 0
    completed: int = 0
    failed: int = 0
    usage: Usage = field(default_factory=Usage)
    reasoning_tokens: int = 0

    last_line_begun: int = 0
    unanswered: set[int] = field(default_factory=set)
    """The lines up to `last_line_begun` that have no result. All the others have one."""
    output_bytes: int = 0
    error_bytes: int = 0


class Batch(NamedTuple):
    """A batch as the store has it."""

    order: BatchOrder
    progress: Progress
    cancelling_at: int | None = None
    writes: int = 0
    """How many `BatchWrite`s have been stored."""
    lapses: int = 0
    """How often its lease has run out since its latest result."""


class BatchWrite(NamedTuple):
    """A group of results, their bill, and the progress that they make. All or none is stored."""

    order: BatchOrder
    holder: str
    number: int
    """The batch's `writes` once this one is stored."""
    progress: Progress
    output: bytes
    errors: bytes
    bills: dict[UsageScope, Usage]
    quota: Quota


class WriteReceipt(NamedTuple):
    """Tells the holder of a lease whether to end its batch."""

    is_cancelled: bool
    over_quota: Failure | None


class BatchCalls(FileCalls, Protocol):
    """The calls that read and write batches. As for files, each is safe to repeat."""

    def add_batch(self, order: BatchOrder, quota: Quota) -> bool:
        """Stores a batch for an ingress to adopt. Returns False if its input file is gone."""

    def get_batch(self, key_id: str, batch_id: str) -> Batch | None: ...

    def list_batches(
        self, key_id: str | None, page: Page, only_active: bool = False
    ) -> tuple[list[Batch], bool] | None:
        """As `list_files`. Without a key's id, it lists the batches of all keys."""

    def cancel_batch(self, key_id: str | None, batch_id: str) -> Batch | None:
        """Asks the batch's holder to end it, unless it has ended. Returns it as it then stands."""

    def adopt_batch(self, holder: str) -> Batch | None:
        """Leases the oldest batch that nobody holds and that may run. A holder gets only one."""

    def write_batch(self, write: BatchWrite) -> WriteReceipt | None:
        """Stores the write and renews the lease. None tells the holder that its lease is gone."""

    def release_batch(self, batch_id: str, holder: str) -> None:
        """Gives a lease up, so that another ingress need not wait for it to lapse."""
