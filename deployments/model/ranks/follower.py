"""What ranks 1 and up do: repeat rank 0's calls, each on its own part of the model."""

import gc
import os
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch

from deployments.contracts.adapters import Adapter
from deployments.contracts.failures import Failure, RequestError
from deployments.engine.gpu_memory import DoesNotFitError, GpuMemory
from deployments.engine.runners.fused import FusedRunner
from deployments.kernels.cache import CacheSizes
from deployments.model.adapters.loader import AdapterLoader
from deployments.model.adapters.pool import NoRoomError
from deployments.model.checkpoint.errors import LoadError
from deployments.model.ranks.batches import BatchMessage, BatchReader
from deployments.model.ranks.pipes import answer_until_killed


class Part(NamedTuple):
    """One rank's part of a model, loaded."""

    runner: FusedRunner
    gpu: GpuMemory | None


class LoadedRank(NamedTuple):
    pid: int
    weight_bytes: int


class Refusal(NamedTuple):
    """Why a rank could not load an adapter."""

    failure: Failure
    lacks_room: bool


class Follower:
    """Answers the calls that must keep their order with the steps. `load` comes first."""

    part: Part

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._batches = BatchReader()
        self._run: Callable[[], torch.Tensor] | None = None

    def load(self, load_part: Callable[[int], Part]) -> LoadedRank:
        self.part = load_part(self._rank)
        # A full collection would otherwise walk all of torch and transformers during a step.
        gc.freeze()
        return LoadedRank(os.getpid(), self.part.runner.weight_bytes)

    def room_beside_weights(self) -> int:
        """How many more bytes of its GPU this rank may use."""
        runner, gpu = self.part
        assert gpu is not None
        return gpu.budget() - runner.weight_bytes

    def allocate_cache(self, sizes: CacheSizes) -> None:
        self._run = None  # The last step holds a CUDA graph, and with it all the graphs' memory.
        self.part.runner.allocate_cache(sizes)
        if self.part.gpu:
            # The old cache and its CUDA graphs are garbage now, and the next cache needs the room.
            gc.collect()
            torch.cuda.empty_cache()

    def warm_up(self, max_sequences: int) -> list[str]:
        """Returns what runs on a slower path than it should."""
        self.part.runner.warm_up(max_sequences)
        return self.part.runner.fallbacks

    def use_threads(self, count: int) -> None:
        self.part.runner.use_threads(count)

    @torch.inference_mode()
    def prepare(self, message: BatchMessage) -> None:
        self._batch = self._batches.read(message)
        self._run = self.part.runner.prepare(self._batch)

    @torch.inference_mode()
    def run(self, tokens: list[int]) -> None:
        assert self._run is not None
        self._batch.tokens[:] = tokens
        self._run()

    def catch_up(self) -> None:
        """The answer shows that this rank has launched every step that it was sent before."""


class FollowerAdapters:
    """Answers the calls that load adapters, while steps go on. `open` comes first."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    def open(self, base_source: str) -> None:
        runner = self._follower.part.runner
        if runner.device.type == "cuda":
            # Each thread starts on the first GPU, which is rank 0's.
            torch.cuda.set_device(runner.device)
        self._loader = AdapterLoader(runner, base_source)

    def load(self, adapter: Adapter, slot: int) -> int | Refusal:
        try:
            return self._loader.load(adapter, slot)
        except RequestError as error:
            return Refusal(error.failure, lacks_room=isinstance(error, NoRoomError))

    def unload(self, slot: int) -> None:
        self._loader.unload(slot)


def follow(rank: int, status: Connection, steps: Connection, adapters: Connection) -> None:
    """The main function of each of these ranks, which the supervisor calls."""
    follower = Follower(rank)
    callees = {steps: follower, adapters: FollowerAdapters(follower)}
    answer_until_killed(rank, status, callees, describe_fault)


def describe_fault(error: BaseException) -> str:
    """Completes a sentence that begins with the rank."""
    if isinstance(error, LoadError | DoesNotFitError):
        return f"failed: {error}"
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        advice = "lower max_step_tokens, max_batch_size or kv_cache_gb, or use more ranks"
        return f"ran out of memory ({advice}): {error}"
    return f"failed: {type(error).__name__}: {error}"
