"""What replicas and ingresses report to Control, and what it answers.

Reports carry totals, never increments. One that is lost or sent twice does no harm, and a restarted
Control learns everything again from the next.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from prometheus_client import Metric

from deployments.contracts.keys import KeySet
from deployments.contracts.requests import LoadOptions, Task
from deployments.contracts.usage import KeyLoad, Usage, UsageScope

ModelState = Literal["unloaded", "sleeping", "loading", "serving", "draining", "failed"]
REPORT_INTERVAL_S = 1.0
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
        return self.state in ("serving", "loading", "sleeping") or (
            self.state == "draining" and self.wakes
        )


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
