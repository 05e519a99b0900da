"""The device, and the sizes of the work on it."""

import gc
import os
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch


class Workload(NamedTuple):
    batches: tuple[int, ...]
    prompt: int
    reply: int
    step_tokens: int
    long_prompts: int
    repeats: int
    """How often a single step is timed."""


ON_CPU = os.environ.get("TRITON_INTERPRET") == "1"
if ON_CPU:
    DTYPE = torch.float16  # The interpreter is wrong for bfloat16.
    WORK = Workload(batches=(1, 2), prompt=4, reply=2, step_tokens=32, long_prompts=1, repeats=1)
else:
    _HAS_BFLOAT16 = torch.cuda.is_bf16_supported(including_emulation=False)
    DTYPE = torch.bfloat16 if _HAS_BFLOAT16 else torch.float16
    WORK = Workload(
        batches=(1, 32, 256), prompt=64, reply=128, step_tokens=2048, long_prompts=16, repeats=20
    )
    # Otherwise transformers' float32 convolutions would be less exact than ours.
    torch.backends.cudnn.allow_tf32 = False


def own_device() -> torch.device:
    """The first GPU, except in the process of a second rank."""
    return torch.device("cpu") if ON_CPU else torch.device("cuda", torch.cuda.current_device())


def timed(work: Callable[[], Any]) -> float:
    """Seconds until the device has finished it."""
    synchronize = torch.cpu.synchronize if ON_CPU else torch.cuda.synchronize
    synchronize()
    started = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - started


def release_memory() -> None:
    if not ON_CPU:
        gc.collect()
        torch.cuda.empty_cache()


@cache
def memory_bandwidth() -> tuple[float, str]:
    """Bytes a second, and how that is known."""
    properties: Any = None if ON_CPU else torch.cuda.get_device_properties(own_device())
    if kilohertz := getattr(properties, "memory_clock_rate", 0):
        return 2 * kilohertz * 1e3 * properties.memory_bus_width / 8, "rated"
    size = 2**22 if ON_CPU else 2**30
    source, target = torch.zeros(2, size, dtype=torch.uint8, device=own_device())
    seconds = min(timed(lambda: target.copy_(source)) for _ in range(5))
    return 2 * size / seconds, "measured by copying"
