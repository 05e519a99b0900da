"""How many cores and how much memory a replica may use, within its container's limits."""

import math
import os
from pathlib import Path

import psutil

from deployments.config import ModelConfig
from deployments.engine.cores import CoreShare

_CGROUP = Path("/sys/fs/cgroup")
GIB = 1 << 30
_CACHE_SHARE_OF_MEMORY = 0.25
_LARGEST_DEFAULT_CACHE = 4 * GIB


def usable_cores(cgroup: Path = _CGROUP) -> int:
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        quota = _read_numbers(cgroup, *files)
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def core_share(config: ModelConfig, device_type: str) -> CoreShare | None:
    return CoreShare(usable_cores(), config.num_threads) if device_type == "cpu" else None


def usable_memory(cgroup: Path = _CGROUP) -> int:
    return min(
        [
            psutil.virtual_memory().total,
            *_read_numbers(cgroup, "memory.max", "memory/memory.limit_in_bytes"),
        ]
    )


def default_cache_bytes(sharers: int) -> int:
    """Small enough that every replica could land on this node and fill its cache."""
    return min(_LARGEST_DEFAULT_CACHE, int(usable_memory() * _CACHE_SHARE_OF_MEMORY / sharers))


def _read_numbers(folder: Path, *names: str) -> list[int]:
    """Leaves out missing files, and "max" and -1, which mean no limit."""
    paths = [folder / name for name in names]
    return [
        int(word)
        for path in paths
        if path.is_file()
        for word in path.read_text().split()
        if word.isdigit()
    ]
