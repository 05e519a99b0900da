"""Checks and measures models that are divided between two ranks: over NCCL, or in a dry run gloo.

Both ranks run the same function. Each gets all the logits, so their two engines take the same steps
without a word between them.
"""

from collections.abc import Iterator
from datetime import timedelta

import torch
from torch.distributed import FileStore  # type: ignore[attr-defined]

from deployments.kernels.sharding.group import TorchRankGroup
from deployments.kernels.sharding.part import shard_program
from scripts.gpu_check import timing, tiny
from scripts.gpu_check.models import described, random_model, require_no_fallback, runner_for
from scripts.gpu_check.setting import DTYPE, ON_CPU, WORK, own_device

RANKS = 2
# The schedule ends a check that hangs, and long before this.
_TIMEOUT = timedelta(days=1)
# The ranks must have the same blocks, so neither can size its cache by its own free memory.
_CACHE_BYTES = 1 << 20 if ON_CPU else 4 << 30


def check_families(names: list[str], store_path: str, rank: int) -> Iterator[str]:
    group = _join(store_path, rank)
    for name in names:
        model = described.tiny_model(name).to(own_device())
        part = shard_program(described.program_of(model), group)
        yield f"{name}: {tiny.check_program(model, part)}"


def check_and_measure(shape: str, store_path: str, rank: int) -> Iterator[str]:
    group = _join(store_path, rank)
    model = random_model(shape)
    if not ON_CPU:
        # Different GPUs draw different numbers from one seed.
        for parameter in model.parameters():
            torch.distributed.broadcast(parameter.data, src=0)
    part = shard_program(described.program_of(model), group)
    runner = runner_for(part, DTYPE, step_tokens=WORK.step_tokens)
    yield f"weights: {runner.weight_bytes / 2**30:.2f} GiB on each rank"
    yield from timing.check_results(model, runner)
    yield from timing.measure(runner, _CACHE_BYTES)
    require_no_fallback(runner)


def _join(store_path: str, rank: int) -> TorchRankGroup:
    device = torch.device("cpu") if ON_CPU else torch.device("cuda", rank)
    if not ON_CPU:
        torch.cuda.set_device(device)
    return TorchRankGroup(FileStore(store_path, RANKS), rank, RANKS, device, _TIMEOUT)
