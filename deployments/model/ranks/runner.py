"""The runner of a model that is divided between ranks. To the engine it is one fused runner."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from deployments.engine.runners.fused import FusedRunner
from deployments.kernels.batch import Batch
from deployments.kernels.cache import CacheSizes
from deployments.model.ranks.batches import BatchWriter
from deployments.model.ranks.follower import Follower, LoadedRank, describe_fault
from deployments.model.ranks.processes import RankProcesses
from deployments.model.ranks.steps import CpuStepWatch, GpuStepWatch
from deployments.model.resources import threads_for_each

logger = logging.getLogger(__name__)


class RankedRunner(FusedRunner):
    """Runs rank 0's part, and has the other ranks make each call at the same time."""

    def __init__(self, own: FusedRunner, ranks: RankProcesses, others: list[LoadedRank]) -> None:
        super().__init__(own.decoder, own.library)
        self.sample_tokens = own.sample_tokens
        self.rank_pids = tuple(each.pid for each in others)
        self.rank_weight_bytes = tuple(each.weight_bytes for each in others)
        self._ranks = ranks
        self._batches = BatchWriter()
        self._watch = GpuStepWatch() if self.device.type == "cuda" else CpuStepWatch()
        ranks.step_mark = self._watch.mark

    def allocate_cache(self, sizes: CacheSizes) -> None:
        with self._in_step():
            wait_for_others = self._ranks.steps.ask(Follower.allocate_cache, sizes)
            super().allocate_cache(sizes)
            wait_for_others()
        cache_bytes = sizes.bytes_for(self.cache_needs)
        self.other_ranks_bytes = sum(each + cache_bytes for each in self.rank_weight_bytes)

    def warm_up(self, max_sequences: int) -> None:
        with self._in_step():
            wait_for_others = self._ranks.steps.ask(Follower.warm_up, max_sequences)
            super().warm_up(max_sequences)
            their_fallbacks = wait_for_others()
        for rank, fallbacks in enumerate(their_fallbacks, start=1):
            for fallback in fallbacks:
                named = f"rank {rank}: {fallback}"
                if fallback not in self.fallbacks and named not in self.fallbacks:
                    self.fallbacks.append(named)

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        with self._in_step():
            self._ranks.steps.tell(Follower.prepare, self._batches.write(batch))
            run_own_part = super().prepare(batch)

        def run() -> torch.Tensor:
            with self._in_step():
                self._ranks.steps.tell(Follower.run, batch.tokens)
                return self._watch.run(run_own_part)

        return run

    def use_threads(self, count: int) -> None:
        """The ranks share these cores."""
        each = threads_for_each(count, self._ranks.size)
        with self._in_step():
            self._ranks.steps.tell(Follower.use_threads, each)
        super().use_threads(each)

    @contextmanager
    def _in_step(self) -> Iterator[None]:
        """After an error, the ranks are no longer at the same collective, so none can go on."""
        try:
            yield
        except Exception as error:
            logger.exception("Rank 0 failed")
            self._ranks.fail_after(describe_fault(error))
            raise
