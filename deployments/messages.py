"""What crosses Ray besides generations."""

from dataclasses import dataclass, field
from typing import Literal

ModelState = Literal["loading", "serving", "failed"]

REPORT_INTERVAL_S = 1.0


@dataclass(frozen=True)
class ReplicaReport:
    """Replicas push this to Control, because polling them through handles would count as load."""

    model: str
    id: str
    node: str
    pid: int
    device: str
    state: ModelState
    error: str | None = None
    runner: str | None = None
    kernels: str | None = None
    memory_bytes: int = 0
    in_flight: int = 0
    kv_blocks: int = 0
    kv_blocks_used: int = 0


@dataclass(frozen=True)
class ModelStatus:
    state: ModelState = "loading"
    error: str | None = None
    replicas: list[ReplicaReport] = field(default_factory=list)
    """Those that are serving."""
