"""Where a model is to run, and the settings that its runner is built with."""

import logging
from dataclasses import dataclass

import torch

from deployments.config import ModelConfig
from deployments.engine.gpu_memory import GpuMemory
from deployments.engine.runners.base import Runner
from deployments.kernels.cpu.library import CpuKernels, best_cpu_kernels
from deployments.kernels.cpu.packing import Quantization
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.stored import StoredModel
from deployments.model.checkpoint.weights import gpu_dtype
from deployments.model.resources import threads_for_each, usable_cores

logger = logging.getLogger(__name__)

# On a CPU, a step of more tokens gains no speed, and makes the replies being streamed stutter.
_CPU_STEP_TOKENS = 256
_GPU_STEP_TOKENS = 2048


@dataclass(frozen=True)
class Target:
    """With several ranks, each has a target of its own."""

    device: torch.device
    gpu: GpuMemory | None = None
    library: CpuKernels | None = None
    """The C++ kernels, on a CPU for which they are built."""
    quantization: Quantization = "none"
    dtype: torch.dtype = torch.float32
    """The type in which torch computes. Its 16-bit matrix products are slow on most CPUs."""
    step_tokens: int = _CPU_STEP_TOKENS
    fp8_cache: bool = False


def target_for(config: ModelConfig, stored: StoredModel, device: torch.device) -> Target:
    """Also gives torch this process's share of the cores, to load the model with."""
    threads = threads_for_each(config.num_threads or usable_cores(), config.ranks)
    torch.set_num_threads(threads)
    fp8_cache = config.kv_cache_dtype == "fp8"
    if device.type == "cuda":
        refuse_cpu_only_settings(config)
        return Target(
            device,
            gpu=GpuMemory(device, config.share_of_gpu),
            quantization=config.quantization,
            dtype=gpu_dtype(stored.config.get_text_config()),
            step_tokens=config.max_step_tokens or _GPU_STEP_TOKENS,
            fp8_cache=fp8_cache,
        )
    library = best_cpu_kernels(threads)
    if library and fp8_cache:
        raise LoadError("kv_cache_dtype: fp8 needs a GPU, as the C++ CPU kernels have no FP8 cache")
    if config.quantization == "bfloat16":
        _check_bfloat16(library)
    return Target(
        device,
        library=library,
        quantization=config.quantization,
        step_tokens=config.max_step_tokens or _CPU_STEP_TOKENS,
        fp8_cache=fp8_cache,
    )


def rest_torch_threads(runner: Runner) -> None:
    """Idle torch threads would busy-wait on the cores that the runner's own threads need."""
    if runner.abilities.own_threads:
        torch.set_num_threads(1)


def refuse_cpu_only_settings(config: ModelConfig) -> None:
    advice = "works only on a CPU: remove it, or set num_gpus: 0"
    if config.draft_model:
        raise LoadError(f"draft_model {advice}")
    if config.quantization == "bfloat16":
        raise LoadError(f"quantization: bfloat16 {advice}")


def _check_bfloat16(library: CpuKernels | None) -> None:
    if library is None:
        raise LoadError(
            "quantization: bfloat16 needs the C++ CPU kernels, which are not built for this CPU"
        )
    if not torch.cpu.get_capabilities().get("avx512_bf16"):
        logger.warning(
            "This CPU lacks AVX-512 BF16, so quantization: bfloat16 slows the model down"
        )
