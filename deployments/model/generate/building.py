"""Builds a model's engine: its runner, the size of its cache, and its drafter."""

import logging
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)

from deployments.config import ModelConfig
from deployments.engine.engine import Engine
from deployments.engine.gpu_memory import GpuMemory, StepLimits
from deployments.engine.runners.base import Runner, UnsupportedModelError
from deployments.engine.runners.configs import longest_context
from deployments.engine.runners.fused import FusedRunner
from deployments.engine.runners.plain import PlainRunner
from deployments.engine.runners.select import best_cpu_kernels, fused_on_cpu, select_runner
from deployments.engine.speculation.draft_model import DraftModel
from deployments.engine.speculation.drafter import Drafter
from deployments.kernels.types import BLOCK_TOKENS
from deployments.model.checkpoint.download import Checkpoint, LoadError
from deployments.model.checkpoint.weights import gpu_dtype, load_weights
from deployments.model.resources import GIB, default_cache_bytes

logger = logging.getLogger(__name__)

_CONTEXT_IF_UNSTATED = 2048
# On a CPU, a larger step gains no speed and makes running streams stutter.
_STEP_TOKENS = {"cpu": 256, "cuda": 2048}


def build_engine(
    config: ModelConfig,
    checkpoint: Checkpoint,
    whole_config: Any,
    device: torch.device,
    cache_sharers: int,
    with_images: bool,
) -> tuple[Engine, int]:
    """The engine and its context length."""
    kind, model_config = _model_class(whole_config, with_images), whole_config.get_text_config()
    longest = longest_context(model_config)
    if config.max_context and longest and config.max_context > longest:
        raise LoadError(
            f"max_context is {config.max_context}, but the model can be served up to {longest} tokens"
        )
    context, sequences = (
        config.max_context or longest or _CONTEXT_IF_UNSTATED,
        config.max_batch_size,
    )
    step_tokens = config.max_step_tokens or _STEP_TOKENS[device.type]
    cache_bytes = int(config.kv_cache_gb * GIB) if config.kv_cache_gb else None
    folder, draft = checkpoint.folder, None
    if device.type == "cuda":
        if config.quantization != "none" or config.draft_model:
            key = "draft_model" if config.draft_model else "quantization"
            raise LoadError(f"{key} works only on a CPU: remove it, or set num_gpus: 0")
        gpu, model = (
            GpuMemory(device, config.num_gpus or 1),
            load_weights(kind, folder, gpu_dtype(model_config)),
        )
        gpu.require(sum(parameter.nbytes for parameter in model.parameters()), "the weights")
        runner = select_runner(model.to(device), torch.get_num_threads(), paged=not with_images)
        blocks = gpu.cache_blocks(runner, StepLimits(sequences, step_tokens, context), cache_bytes)
    else:
        runner = _cpu_runner(config, load_weights(kind, folder, "auto"), with_images)
        draft = _draft_runner(config, checkpoint, runner)
        block_bytes = runner.block_bytes + (draft.block_bytes if draft else 0)
        blocks = (cache_bytes or default_cache_bytes(cache_sharers)) // block_bytes
    if isinstance(runner, PlainRunner):
        sequences, blocks = runner.divide(blocks * runner.block_bytes, sequences, context)
    context = _context_within_cache(config, context, blocks * BLOCK_TOKENS)
    drafter = Drafter(
        device.type, DraftModel(draft, runner, blocks, step_tokens) if draft else None
    )
    engine = Engine(
        runner,
        blocks,
        sequences,
        step_tokens,
        drafter=drafter if _speculates(config, runner) else None,
    )
    return engine, context


def _cpu_runner(config: ModelConfig, model: Any, with_images: bool) -> Runner:
    if config.quantization == "none":
        return select_runner(model, torch.get_num_threads(), paged=not with_images)
    if (kernels := best_cpu_kernels(torch.get_num_threads())) is None:
        raise LoadError("quantization needs the C++ CPU kernels, which are not built for this CPU")
    try:
        return fused_on_cpu(model, kernels, int8=True)
    except UnsupportedModelError as reason:
        raise LoadError(
            f"this model cannot be served with quantization: int8, as {reason}"
        ) from reason


def _draft_runner(config: ModelConfig, checkpoint: Checkpoint, served: Runner) -> Runner | None:
    if (folder := checkpoint.draft_folder) is None:
        return None
    if not isinstance(served, FusedRunner):
        raise LoadError(
            f"draft_model needs the fused runner, and this model has the {served.name} one"
        )
    if _tokens_of(folder) != _tokens_of(checkpoint.folder):
        raise LoadError(f"the draft_model {config.draft_model} has a different vocabulary")
    try:
        model = load_weights(AutoModelForCausalLM, folder, "auto")
        return fused_on_cpu(model, served.library, int8=config.quantization == "int8")
    except UnsupportedModelError as reason:
        raise LoadError(f"{config.draft_model} cannot be a draft_model, as {reason}") from reason


def _tokens_of(folder: Path) -> Any:
    """Without the added ones, in which a family's sizes often differ."""
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return tokenizer.get_vocab().items() - tokenizer.get_added_vocab().items()


def _speculates(config: ModelConfig, runner: Runner) -> bool:
    """By default only where it cannot change a bit of the output."""
    if config.speculation == "always" and isinstance(runner, PlainRunner):
        raise LoadError(
            "speculation: always needs a paged cache, and this model has the plain runner"
        )
    return config.speculation == "always" or (
        config.speculation == "auto" and isinstance(runner, FusedRunner)
    )


def _model_class(model_config: Any, with_images: bool) -> Any:
    if not with_images and type(model_config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    if type(model_config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    raise UnsupportedModelError("it is not a causal language model")


def _context_within_cache(config: ModelConfig, wanted: int, cache_tokens: int) -> int:
    if wanted <= cache_tokens:
        return wanted
    problem = f"the KV cache holds {cache_tokens} tokens, fewer than a context of {wanted}; raise kv_cache_gb"
    if config.max_context or not cache_tokens:
        raise LoadError(problem)
    logger.warning("%s is limited to a shorter context: %s", config.name, problem)
    return cache_tokens
