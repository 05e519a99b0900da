"""The ranks of a model as threads of the test's own process."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch

from deployments.engine.runners.fused import FusedRunner, fused_on_cpu
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.sharding.part import shard_program
from tests.support import needs

_TIMEOUT_S = 60
# Triton's interpreter can run only one kernel at a time, so the ranks take turns.
_turn = threading.Lock()


class ThreadGroup:
    """A `RankGroup` whose collectives fail unless all the ranks bring tensors of one shape."""

    def __init__(self, rank, tensors, barrier):
        self.rank = rank
        self.size = len(tensors)
        self._tensors = tensors
        self._barrier = barrier

    def all_gather(self, tensor):
        assert tensor.is_contiguous()
        self._tensors[self.rank] = tensor
        _turn.release()
        try:
            self._barrier.wait()
            gathered = torch.stack(self._tensors)
            self._barrier.wait()
        finally:
            _turn.acquire()
        return gathered

    def all_reduce(self, tensor):
        tensor.copy_(self.all_gather(tensor).sum(dim=0))


def parts_of(program, size):
    """Every rank's part, to be looked at and not run."""
    groups = [ThreadGroup(rank, [None] * size, barrier=None) for rank in range(size)]
    return [shard_program(program, group) for group in groups]


def on_cpp(program, quantization="none"):
    return fused_on_cpu(program, CpuKernels(needs.cpu_builds()[0], 1), quantization)


def on_reference(program, quantization="none"):
    return fused_on_cpu(program, None, quantization)


class Ranks(FusedRunner):
    """Runs each step on every rank, and gives the logits of rank 0."""

    def __init__(self, program, size, backend):
        self._barrier = threading.Barrier(size, timeout=_TIMEOUT_S)
        tensors = [None] * size
        groups = [ThreadGroup(rank, tensors, self._barrier) for rank in range(size)]
        self.ranks = [backend(shard_program(program, group)) for group in groups]
        assert len({(each.cache_needs, each.kernels) for each in self.ranks}) == 1
        super().__init__(self.ranks[0].decoder, self.ranks[0].library)

    def allocate_cache(self, sizes):
        self.on_each(lambda runner: runner.allocate_cache(sizes))

    def warm_up(self, *limits):
        self.on_each(lambda runner: runner.warm_up(*limits))

    def prepare(self, batch):
        first, *others = self.ranks
        without_features = replace(batch, image_features=[])
        steps = {runner: runner.prepare(without_features) for runner in others}
        steps[first] = first.prepare(batch)
        return lambda: self.on_each(lambda runner: steps[runner]())[0]

    def on_each(self, call):
        @torch.inference_mode()
        def in_turn(runner):
            try:
                with _turn:
                    return call(runner)
            except BaseException:
                self._barrier.abort()
                raise

        with ThreadPoolExecutor(len(self.ranks)) as threads:
            futures = [threads.submit(in_turn, runner) for runner in self.ranks]
        # The ranks that only waited for a failed one come last.
        failed = [each for each in futures if each.exception()]
        failed.sort(key=lambda each: isinstance(each.exception(), threading.BrokenBarrierError))
        return [each.result() for each in failed or futures]
