"""Loads a model that is divided between ranks. All of them read their own parts at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch
from torch.distributed import FileStore  # type: ignore[attr-defined]

from deployments.config import ModelConfig
from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.runners.fused import FusedRunner
from deployments.kernels.program import Program
from deployments.kernels.sharding.group import TorchRankGroup
from deployments.kernels.sharding.part import shard_program
from deployments.kernels.sharding.sizes import IndivisibleError, require_size
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.stored import StoredModel, open_model
from deployments.model.generate.runners import describe_model, place_program, verify_model
from deployments.model.generate.target import Target, rest_torch_threads, target_for
from deployments.model.ranks.follower import Follower, Part
from deployments.model.ranks.processes import RankProcesses
from deployments.model.ranks.runner import RankedRunner

# This only ends a load that hangs. Once the replica serves, rank 0 notices a hang much sooner.
_COLLECTIVE_TIMEOUT = timedelta(minutes=15)


def load_on_ranks(
    config: ModelConfig,
    path: Path,
    stored: StoredModel,
    target: Target,
    with_images: bool,
    ranks: RankProcesses,
) -> RankedRunner:
    """Runs on rank 0, which does all the checking. `stored` is the model at `path`."""
    load_other = partial(_load_other_part, config, path, target.device.type, ranks.store_path)
    with explain_rank_errors():
        program = describe_model(stored, with_images)
        require_size(program, ranks.size)
        wait_for_others = ranks.steps.ask(Follower.load, load_other)
        verify_model(stored, target)
    own = _load_part(config, program, target, ranks.store_path, rank=0)
    return RankedRunner(own, ranks, wait_for_others())


@contextmanager
def explain_rank_errors() -> Iterator[None]:
    """Turns the reasons why a model cannot be divided into LoadErrors for the operator."""
    try:
        yield
    except IndivisibleError as error:
        raise LoadError(f"tensor_parallel: {error}") from error
    except UnsupportedModelError as reason:
        raise LoadError(
            f"tensor_parallel needs the fused runner, which cannot serve this model, as {reason}"
        ) from reason


def _load_other_part(
    config: ModelConfig, path: Path, device_type: str, store_path: str, rank: int
) -> Part:
    """Runs in the process of a rank other than 0."""
    device = torch.device("cpu")
    if device_type == "cuda":
        # Ray shows the replica only its own GPUs, numbered from 0.
        device = torch.device("cuda", rank)
        torch.cuda.set_device(device)
    stored = open_model(path)
    target = target_for(config, stored, device)
    runner = _load_part(config, stored.describe(), target, store_path, rank)
    runner.decoder.reserve_adapter_slots(config.max_loaded_adapters)
    rest_torch_threads(runner)
    return Part(runner, target.gpu)


def _load_part(
    config: ModelConfig, program: Program, target: Target, store_path: str, rank: int
) -> FusedRunner:
    """Waits for the other ranks to come this far, and then reads this rank's weights."""
    store = FileStore(store_path, config.ranks)
    store.set_timeout(_COLLECTIVE_TIMEOUT)
    group = TorchRankGroup(store, rank, config.ranks, target.device, _COLLECTIVE_TIMEOUT)
    return place_program(shard_program(program, group), target)
