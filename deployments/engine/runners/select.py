"""Picks the fastest runner that serves a model correctly."""

import contextlib
import logging
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch

from deployments.engine.runners.base import MismatchError, Runner, UnsupportedModelError
from deployments.engine.runners.check import PlainForward
from deployments.engine.runners.configs import require_attention_only
from deployments.engine.runners.fused import FusedCudaRunner, FusedRunner, read_weights
from deployments.engine.runners.packed import PackedRunner
from deployments.engine.runners.plain import PlainRunner
from deployments.engine.runners.window_check import WindowCheck
from deployments.kernels import reference
from deployments.kernels.cpu.library import CpuKernels, usable_builds
from deployments.kernels.mapped import MappedFiles
from deployments.kernels.types import DrawTokens

logger = logging.getLogger(__name__)


def select_runner(
    model: Any, threads: int, use_triton: bool | None = None, paged: bool = True
) -> Runner:
    """Takes over `model`, which must be on its device and use eager attention.

    `use_triton` takes the GPU path on a CPU too, for Triton's interpreter. With `paged` false,
    as for a model that takes images, only the plain runner is tried.
    """
    on_cpu = model.device.type == "cpu" and not use_triton
    kernels = best_cpu_kernels(threads) if on_cpu else None
    draw_tokens = kernels.draw_tokens if kernels else reference.draw_tokens
    fallbacks: list[str] = []
    runner: Runner
    if paged and (kernels or not on_cpu):
        with _trying("fused", fallbacks):
            if kernels:
                return fused_on_cpu(model, kernels)
            runner = FusedCudaRunner(read_weights(model))
            PlainForward(model).verify(runner)
            WindowCheck(model).verify(runner)
            return runner
    if on_cpu:
        _widen(model)
    oracle = PlainForward(model)
    if paged:
        with _trying("packed", fallbacks):
            require_attention_only(model.config.get_text_config())
            window_check = WindowCheck(model)
            runner = PackedRunner(model, draw_tokens, use_triton=not on_cpu)
            oracle.verify(runner)
            window_check.verify(runner)
            runner.fallbacks += fallbacks
            return runner
    runner = _plain_runner(model, draw_tokens, oracle)
    runner.fallbacks += fallbacks
    return runner


def fused_on_cpu(model: Any, kernels: CpuKernels, int8: bool = False) -> FusedRunner:
    weights = read_weights(model)
    # The checks run transformers' forward first, because that reads the whole checkpoint into
    # memory, and building the runner then releases those pages as it packs the weights.
    oracle = PlainForward(model)
    window_check = WindowCheck(model)
    runner = FusedRunner(weights, kernels, int8)
    oracle.verify(runner, int8)
    window_check.verify(runner, int8)
    return runner


def use_threads(runner: Runner, count: int) -> None:
    if isinstance(runner, FusedRunner):
        runner.library.use_threads(count)
    else:
        torch.set_num_threads(count)


def _widen(model: Any) -> None:
    """torch's 16-bit matmuls are slow on most CPUs."""
    sources = MappedFiles(model.parameters())
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.dtype != torch.float32:
            parameter.data = parameter.data.float()
            sources.forget()
    model.float()


def _plain_runner(model: Any, draw_tokens: DrawTokens, oracle: PlainForward) -> Runner:
    config = model.config.get_text_config()
    # torch's fused attention never holds a whole score matrix, but it cannot cap scores.
    may_fuse = getattr(model, "_supports_sdpa", False) and not getattr(
        config, "attn_logit_softcapping", None
    )
    for attention, chunks, positions in product(
        ["sdpa"] * may_fuse + ["eager"], (True, False), (False, True)
    ):
        try:
            if model.config._attn_implementation != attention:
                model.set_attn_implementation(attention)
            oracle.verify(runner := PlainRunner(model, draw_tokens, chunks, positions))
            return runner
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            reason = error
    raise UnsupportedModelError(f"it cannot be run a step at a time: {reason}") from reason


@contextlib.contextmanager
def _trying(name: str, fallbacks: list[str]) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except Exception as reason:
        # A model's own code can raise anything at inputs that it does not expect.
        expected = isinstance(reason, UnsupportedModelError) and not isinstance(
            reason, MismatchError
        )
        logger.log(
            logging.INFO if expected else logging.WARNING,
            "Not using the %s runner: %s",
            name,
            reason,
        )
        fallbacks += [] if expected else [f"{name} runner: {reason}"]


def best_cpu_kernels(threads: int) -> CpuKernels | None:
    for instruction_set in usable_builds():
        try:
            return CpuKernels(instruction_set, threads)
        except OSError as error:
            logger.warning("The %s CPU kernels do not load: %s", instruction_set, error)
    logger.warning(
        "The C++ CPU kernels are not built for this CPU, "
        "so the model runs on the slower torch reference. "
        "Install a C++ compiler and reinstall Rayloom; the kernels need AVX2 or 64-bit Arm."
    )
    return None
