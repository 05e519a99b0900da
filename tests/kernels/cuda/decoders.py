"""Tiny models on the GPU path, with a stand-in for CUDA's graphs."""

from contextlib import contextmanager
from unittest import mock

import torch

from deployments.engine.runners.fused import FusedRunner
from deployments.kernels.cuda import adapter_check, decoder, matmul_check, selection
from deployments.kernels.cuda.graphs import CudaCapture
from tests.support import described


class Recorder:
    """Counts the replays of each graph, and on a CPU stands in for CUDA's capture.

    There a replay runs the step again on the batch that it was recorded with, whose lists on the
    host are all padding. So, as in a real graph, only the device's buffers can change its result.
    """

    def __init__(self, device):
        self._capture = CudaCapture() if device.type == "cuda" else lambda step: step
        self.captured = 0
        self.replayed = []

    def __call__(self, step):
        graph = self.captured
        self.captured += 1
        replay = self._capture(step)

        def counted_replay():
            self.replayed.append(graph)
            replay()

        return counted_replay


def checked_runner(name, device, capture=None, dtype=torch.float32, **options):
    program = described.program_of(described.oracle(name))
    return FusedRunner(decoder.CudaDecoder(program, device, dtype, capture, **options))


@contextmanager
def without_trials():
    """Takes every Triton kernel without its trials, so that a wrong one cannot fall back."""
    with mock.patch.multiple(
        decoder,
        checked_kernels=lambda program, *_: (selection.triton_kernels(program), []),
        checked_matmul=lambda examples, weights: (matmul_check.triton_matmul(), []),
        checked_adapter_slots=lambda *arguments: (adapter_check.triton_slots(*arguments), []),
    ):
        yield


def unchecked_runner(name, device, capture=None, **options):
    with without_trials():
        return checked_runner(name, device, capture, **options)
