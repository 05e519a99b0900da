"""How many cores and how much memory a replica may use, within its container's limits."""

import math
import os
from pathlib import Path

import psutil

from deployments.config import ModelConfig
from deployments.engine.cores import CoreShare

GIB = 1 << 30

_CGROUP = Path("/sys/fs/cgroup")
# A container's CPU limit is a quota of CPU time for each period. Version 2 of cgroups keeps both
# numbers in one file, and version 1 keeps them in two.
_CPU_LIMIT_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
_MEMORY_LIMIT_FILES = ["memory.max", "memory/memory.limit_in_bytes"]

_CACHE_SHARE_OF_MEMORY = 0.25
_LARGEST_DEFAULT_CACHE = 4 * GIB


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """Returns the number of physical cores, or fewer if affinity or a CPU quota allows fewer."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    for names in _CPU_LIMIT_FILES:
        numbers = _read_limits(cgroup, names)
        if len(numbers) == 2:
            quota, period = numbers
            limits.append(math.ceil(quota / period))
    return min(limits)


def threads_for_each(threads: int, ranks: int) -> int:
    """Each rank waits for the slowest, so cores that do not divide evenly are of no use."""
    return max(1, threads // ranks)


def core_share(config: ModelConfig, device_type: str) -> CoreShare | None:
    """Returns the replica's share of the node's cores, or None if the model runs on a GPU."""
    if device_type != "cpu":
        return None
    return CoreShare(usable_cores(), config.num_threads)


def usable_memory(cgroup: Path = _CGROUP) -> int:
    """Returns the machine's memory in bytes, or the container's limit if that is lower."""
    container_limits = _read_limits(cgroup, _MEMORY_LIMIT_FILES)
    return min([psutil.virtual_memory().total, *container_limits])


def default_cache_bytes(sharers: int) -> int:
    """Returns the size of a KV cache on a CPU when `kv_cache_gb` is not set.

    The size is small enough that `sharers` replicas could all run on this node with full caches.
    """
    memory_for_caches = usable_memory() * _CACHE_SHARE_OF_MEMORY
    return min(_LARGEST_DEFAULT_CACHE, int(memory_for_caches / sharers))


def _read_limits(cgroup: Path, names: list[str]) -> list[int]:
    """Returns the numbers in those of the named cgroup files that exist.

    The values "max" and -1 mean that there is no limit, and are left out.
    """
    numbers: list[int] = []
    for name in names:
        path = cgroup / name
        if path.is_file():
            numbers.extend(int(word) for word in path.read_text().split() if word.isdigit())
    return numbers
