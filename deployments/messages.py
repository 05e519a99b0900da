"""What crosses Ray besides generations: keys, intent, usage, and the state of replicas and ingresses.

Reports carry totals, never increments. One that is lost or sent twice does no harm, and a restarted
Control learns everything again from the next.
"""

import hashlib
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from prometheus_client import Metric

from deployments.config import KeyLimits
from deployments.generation import LoadOptions, Task, Tenant

ModelState = Literal["unloaded", "sleeping", "loading", "serving", "draining", "failed"]

REPORT_INTERVAL_S = 1.0
RATE_WINDOW_S = 60
ALL_KEYS = "*"
"""Stands for every key together, where loads are listed by key id."""
SECONDS_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


def hash_key(secret: str) -> str:
    """A fast hash is enough for what is stored, as created keys hold 256 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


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


HEARTBEAT = ("heartbeat",)
"""What a replica sends an ingress while its engine is at work but has had nothing for it."""


@dataclass(eq=False)
class Ticket:
    """The first argument of every call to a replica. The router, in the same process, reads and writes it."""

    ingress: str
    prefixes: list[bytes]
    suspects: dict[str, float] = field(default_factory=dict)
    """Replicas to avoid, each until a time on the monotonic clock."""
    delay_s: float = 0.0
    """How long the replica lets other requests go first."""
    replica: str | None = None
    tries: int = 0

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """All that the replica needs."""
        return Ticket, (self.ingress, self.prefixes[-1:], {}, self.delay_s)


class UsageScope(NamedTuple):
    day: str
    key_id: str
    model: str


class Usage(NamedTuple):
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass
class KeyLoad:
    """What a key is using now, on one ingress or several."""

    active: int = 0
    reserved_tokens: int = 0
    """The most that its running requests can still be billed."""
    started: Counter[int] = field(default_factory=Counter)
    """Requests by the second in which they were admitted."""

    def __add__(self, other: "KeyLoad") -> "KeyLoad":
        reserved = self.reserved_tokens + other.reserved_tokens
        return KeyLoad(self.active + other.active, reserved, self.started + other.started)

    def forget_before(self, second: int) -> None:
        self.started = Counter({at: count for at, count in self.started.items() if at >= second})


class PullProgress(NamedTuple):
    bytes_done: int
    bytes_total: int


@dataclass(frozen=True)
class ReplicaReport:
    """Replicas push this to Control, because polling them through handles would count as load."""

    app: str
    model: str
    id: str
    node: str
    pid: int
    device: str
    state: Literal["loading", "serving", "failed", "stopped"]
    error: str | None = None
    download: PullProgress | None = None
    task: Task | None = None
    takes_images: bool = False
    runner: str | None = None
    kernels: str | None = None
    fallbacks: tuple[str, ...] = ()
    tool_format: str | None = None
    max_context: int = 0
    memory_bytes: int = 0
    in_flight: int = 0
    kv_blocks: int = 0
    kv_blocks_used: int = 0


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


class Demand(NamedTuple):
    """One ingress's requests for one model."""

    waiting: int
    running: int
    used: bool
    """Whether there was any since the last report."""
    gate_open: bool


@dataclass(frozen=True)
class IngressReport:
    id: str
    sequence: int
    keys_version: str | None
    demand: dict[str, Demand]
    loads: dict[str, KeyLoad]
    usage: dict[UsageScope, Usage]
    """This ingress's totals, for the scopes that changed after the last stored sequence."""
    metrics: list[Metric] | None
    stopping: bool = False


@dataclass(frozen=True)
class ModelStatus:
    app: str
    deployment: str
    state: ModelState
    wakes: bool
    """Whether a request brings it up."""
    drain_expired: bool
    capacity: int
    """The requests that its replicas hold, running or queued."""
    max_context: int
    source: str
    revision: str | None
    draft_model: str | None
    on_gpu: bool
    task: Task | None
    """None until it has been loaded once."""
    load_options: LoadOptions
    error: str | None = None

    @property
    def accepting(self) -> bool:
        return self.state in ("serving", "loading", "sleeping") or (self.state == "draining" and self.wakes)


@dataclass(frozen=True)
class ClusterView:
    """Control's answer to an ingress's report."""

    keys: KeySet | None
    """None if the ingress has them already."""
    models: dict[str, ModelStatus]
    ingresses: int
    loads_elsewhere: dict[str, KeyLoad]
    day: str
    tokens_elsewhere: dict[str, int]
    stored_sequence: int
