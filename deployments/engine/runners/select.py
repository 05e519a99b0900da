"""Picks the fastest runner that serves a model correctly."""

import logging
from typing import Any

from deployments.engine.runners.base import MismatchError, Runner, UnsupportedModelError
from deployments.engine.runners.check import PlainForward
from deployments.engine.runners.configs import require_attention_only
from deployments.engine.runners.fused import FusedCudaRunner, FusedRunner, read_weights
from deployments.engine.runners.packed import PackedRunner
from deployments.kernels import reference
from deployments.kernels.cpu.library import CpuKernels, usable_builds

logger = logging.getLogger(__name__)


def select_runner(model: Any, threads: int, use_triton: bool | None = None) -> Runner:
    """Takes over `model`, which must be on its device and use eager attention.

    `use_triton` takes the GPU path on a CPU too, for Triton's interpreter.
    """
    require_attention_only(model.config.get_text_config())
    on_cpu = model.device.type == "cpu" and not use_triton
    kernels = _best_cpu_kernels(threads) if on_cpu else None
    runner: Runner
    fallbacks = []
    if kernels or not on_cpu:
        try:
            weights = read_weights(model)
            runner = FusedRunner(weights, kernels) if kernels else FusedCudaRunner(weights)
            PlainForward(model).verify(runner)
            return runner
        except MismatchError as reason:
            logger.warning("Not using the fused runner: %s", reason)
            fallbacks.append(f"fused runner: {reason}")
        except UnsupportedModelError as reason:
            logger.info("Not using the fused runner: %s", reason)
    if on_cpu:
        model.float()  # torch's 16-bit matmuls are slow on most CPUs
    plain = PlainForward(model)
    runner = PackedRunner(model, kernels.draw_tokens if kernels else reference.draw_tokens, use_triton=not on_cpu)
    plain.verify(runner)
    runner.fallbacks += fallbacks
    return runner


def _best_cpu_kernels(threads: int) -> CpuKernels | None:
    for instruction_set in usable_builds():
        try:
            return CpuKernels(instruction_set, threads)
        except OSError as error:
            logger.warning("The %s CPU kernels do not load: %s", instruction_set, error)
    logger.warning(
        "The C++ CPU kernels are not built for this CPU, so the model runs on the slower torch reference. "
        "Install a C++ compiler and reinstall Rayloom; the kernels need AVX2 or 64-bit Arm."
    )
    return None
