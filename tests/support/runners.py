"""Runners for transformers models that are already in memory."""

from deployments.engine.runners.fused import fused_on_cpu
from deployments.kernels.cpu.library import CpuKernels
from tests.support import needs
from tests.support.described import program_of


def on_cpp(model, build=None, threads=1, quantization="none"):
    """The fused runner on the C++ kernels: the fastest build, unless one is named."""
    library = CpuKernels(build or needs.cpu_builds()[0], threads)
    runner = fused_on_cpu(program_of(model), library, quantization)
    assert runner.fallbacks == []
    return runner


def on_reference(model):
    return fused_on_cpu(program_of(model), library=None)
