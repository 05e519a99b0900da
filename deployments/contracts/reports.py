"""What replicas and ingresses report to Control, and what it answers.

Reports carry totals, never increments. So a report that is lost or sent twice does no harm, and a
restarted Control learns everything again from the next reports.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from prometheus_client import Metric

from deployments.config import AliasConfig, ModelConfig
from deployments.contracts.adapters import Adapter, AdapterStatus
from deployments.contracts.changes import Changes, Cursor
from deployments.contracts.failures import Failure
from deployments.contracts.keys import KeyChanges, KeySet
from deployments.contracts.money import FREE, TokenPrices
from deployments.contracts.requests import LoadOptions, Task
from deployments.contracts.usage import KeyLoad, Spent, Usage, UsageScope

ModelState = Literal["unloaded", "sleeping", "loading", "serving", "draining", "failed"]
ReplicaState = Literal["loading", "serving", "failed", "stopped"]

REQUESTS_METRIC = "requests"
"""The name under which a replica tells its autoscaling policy how many requests it has."""
REPORT_INTERVAL_S = 1.0

# The bucket limits of every histogram that measures a duration.
SECONDS_BUCKETS = (
    0.001,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
    60,
    300,
    1800,
)


Commits = dict[str, str]
"""A commit id for each Hub repository that a model uses: its source, and its draft model."""


class PinKey(NamedTuple):
    """What a model's commits are pinned under. An edit to any of these settings gets a new pin."""

    model: str
    source: str
    revision: str | None
    draft_model: str | None

    @classmethod
    def of(cls, config: ModelConfig) -> "PinKey":
        return cls(config.name, config.source or config.name, config.revision, config.draft_model)


class PullProgress(NamedTuple):
    """How far the download of a model's files has come."""

    bytes_done: int
    bytes_total: int


@dataclass(frozen=True)
class ReplicaReport:
    """A model replica's state.

    The replica sends the report to Control. Control cannot poll for it, because Serve would count
    each poll as a request and keep the model from scaling down.
    """

    app: str
    """The Serve application of the replica's version."""
    model: str
    id: str
    node: str
    pid: int
    device: str
    """The first rank's device: "cpu", or "cuda:" and the GPU's number on its node."""
    state: ReplicaState
    other_devices: tuple[str, ...] = ()
    """The device of each further rank."""
    rank_pids: tuple[int, ...] = ()
    """The process of each further rank, once the replica serves."""
    error: str | None = None
    config: ModelConfig | None = None
    """The entry of the replica's version, which a Control with a newer config does not have."""
    pin_key: PinKey | None = None
    commits: Commits = field(default_factory=dict)
    """The commits that the replica loads. Empty for a local folder, and until they are chosen."""
    download: PullProgress | None = None
    task: Task | None = None
    takes_images: bool = False
    runner: str | None = None
    kernels: str | None = None
    fallbacks: tuple[str, ...] = ()
    """Why each faster way of running the model was passed over."""
    tool_format: str | None = None
    max_context: int = 0
    memory_bytes: int = 0
    weight_bytes: tuple[int, ...] = ()
    """The size of each rank's weights."""
    in_flight: int = 0
    kv_blocks: int = 0
    kv_blocks_used: int = 0
    adapters: tuple[str, ...] = ()
    """The versions of the adapters that the replica holds in memory."""
    adapter_checks: dict[str, str | Failure] = field(default_factory=dict)
    """The result of each of `ReportAnswer.adapters_to_check`: a version, or a refusal."""
    adapter_errors: dict[str, str] = field(default_factory=dict)
    """Why requests could not load a pinned adapter, by its version."""

    @property
    def devices(self) -> tuple[str, ...]:
        return (self.device, *self.other_devices)

    @property
    def pids(self) -> tuple[int, ...]:
        return (self.pid, *self.rank_pids)

    @property
    def ranks(self) -> int:
        return len(self.devices)

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def gpus(self) -> int:
        """How many GPUs the replica holds, wholly or in part."""
        return self.ranks if self.on_gpu else 0

    @property
    def commit(self) -> str | None:
        """The commit of the model's own repository, as opposed to its draft model's."""
        return self.commits.get(self.pin_key.source) if self.pin_key else None

    @property
    def is_active(self) -> bool:
        """Whether the replica serves, or may come to."""
        return self.state in ("loading", "serving")


class ReportAnswer(NamedTuple):
    """Control's answer to a replica's report."""

    lost_ingresses: dict[str, float]
    """The seconds since each lost ingress last reported.

    Ray may let a dead caller's generator run on, so the replica has to close its channel itself.
    """
    pinned: Commits
    """The commits that all of the model's replicas must serve."""
    adapters_to_check: dict[str, Adapter]
    """The adapters that have no version yet and that this replica should load, by a check's id."""
    log_level: str
    """The server's `log_level`, which may have changed since the replica started."""


class StartupState(NamedTuple):
    """How far the models of one config have come."""

    has_started: bool = False
    failed_changes: tuple[str, ...] = ()
    """A message for each model whose new entry could not load."""


class Demand(NamedTuple):
    """One ingress's requests for one model."""

    waiting: int
    """The requests that are waiting for the model to load."""
    running: int
    used: bool
    """Whether the model has had any request since the ingress's last report."""
    gate_open: bool
    """Whether the ingress takes the model to be serving, and so lets requests through."""
    awaited_adapters: tuple[str, ...] = ()
    """The names of the adapters whose first load requests are waiting for."""
    versions: tuple[str, ...] = ()
    """The application of each version that has requests from the ingress, or may get some."""
    waiting_for_adapters: int = 0
    """Those of the running requests that wait for an adapter's first load."""


class LedgerReport(NamedTuple):
    """The fields of an `IngressReport` that come from the ingress's ledger."""

    sequence: int
    loads: dict[str, KeyLoad]
    usage: dict[UsageScope, Usage]
    has_all_loads: bool
    loads_cursor: Cursor
    spent_cursor: Cursor


@dataclass(frozen=True)
class IngressReport:
    """An ingress's state, which the ingress sends to Control about once a second."""

    id: str
    sequence: int
    """The report's number, by which Control confirms that its usage has been stored."""
    keys_version: str | None
    """The version of the `KeySet` that the ingress holds."""
    demand: dict[str, Demand]
    """The ingress's requests, by model name."""
    loads: dict[str, KeyLoad]
    """What keys and teams are using on this ingress, by their ids."""
    usage: dict[UsageScope, Usage]
    """This ingress's totals, for the scopes that changed after the last stored sequence."""
    metrics: list[Metric] | None
    """None in the extra reports that an ingress sends between its regular ones."""
    stopping: bool = False
    has_all_loads: bool = True
    """If not, `loads` has only those that have changed since the previous report."""
    loads_cursor: Cursor = field(default_factory=Cursor)
    """From the latest `ClusterView.loads_elsewhere` that the ingress has."""
    spent_cursor: Cursor = field(default_factory=Cursor)
    """From the latest `ClusterView.spent` that the ingress has."""


@dataclass(frozen=True)
class ModelStatus:
    """What an ingress needs to know of a model to admit and route its requests."""

    versions: dict[str, int]
    """For each version's Serve application, how many of its replicas take new requests.

    The older version comes first. One with 0 only finishes the requests that it has.
    """
    deployment: str
    state: ModelState
    wakes: bool
    """Whether a request makes the model load when it has no replicas."""
    drain_expired: bool
    """Whether an unload has run out of time, so that the running requests must be ended."""
    capacity: int
    """How many requests the model's replicas can hold, running or queued."""
    max_context: int
    source: str
    revision: str | None
    draft_model: str | None
    on_gpu: bool
    task: Task | None
    """None until the model has been loaded once."""
    load_options: LoadOptions
    takes_images: bool | None = None
    """None until the model has been loaded once."""
    error: str | None = None
    commits: Commits = field(default_factory=dict)
    """The commits that the model is pinned to. Empty if it has no pin."""
    adapters: dict[str, AdapterStatus] = field(default_factory=dict)
    """The model's LoRA adapters, by name."""
    held_adapters: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By replica, the versions of the adapters that it has in memory."""
    routing_slack: float = 1
    """How many more requests than the others a replica may have, and keep its claim on a prefix."""
    prices: TokenPrices = FREE
    low_priority_capacity: int = 1
    """How many low-priority requests keep the replicas busy, and call for one more if allowed."""

    @property
    def accepting(self) -> bool:
        """Whether a new request is served or made to wait, as opposed to being refused."""
        if self.state == "draining":
            return self.wakes
        return self.state in ("serving", "loading", "sleeping")


@dataclass(frozen=True)
class ClusterView:
    """Control's answer to an ingress's report."""

    keys: KeySet | KeyChanges | None
    """None if the ingress has the current keys. All keys if its version is unknown."""
    models: dict[str, ModelStatus]
    ingresses: int
    """How many ingresses are running."""
    loads_elsewhere: Changes[KeyLoad]
    """What each key and team is using on the other ingresses."""
    day: str
    """The UTC date that `spent` is for."""
    spent: Changes[Spent]
    """What each key and team has used on all ingresses, including what this one just reported."""
    stored_sequence: int
    """The number of this ingress's last report whose usage is in the database."""
    aliases: dict[str, AliasConfig] = field(default_factory=dict)
    has_jobs_to_adopt: bool = False
    """Whether the store has a background job that no ingress holds."""
    has_batches_to_adopt: bool = False
