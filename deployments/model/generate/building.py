"""Builds a model's engine: its runner, the size of its KV cache, and its drafter."""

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
from deployments.model.checkpoint.download import Checkpoint
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.weights import gpu_dtype, load_weights, weight_bytes
from deployments.model.resources import GIB, default_cache_bytes

logger = logging.getLogger(__name__)

_CONTEXT_IF_UNSTATED = 2048
# On a CPU, a step of more tokens gains no speed, and makes the replies being streamed stutter.
_DEFAULT_STEP_TOKENS = {"cpu": 256, "cuda": 2048}


def build_engine(
    config: ModelConfig,
    checkpoint: Checkpoint,
    model_config: Any,
    device: torch.device,
    cache_sharers: int,
    with_images: bool,
) -> tuple[Engine, int]:
    """Loads the weights, and returns the engine and the context length that it can serve."""
    auto_class = _auto_class(model_config, with_images)
    text_config = model_config.get_text_config()
    context = _wanted_context(config, text_config)
    max_sequences = config.max_batch_size
    step_tokens = config.max_step_tokens or _DEFAULT_STEP_TOKENS[device.type]
    cache_bytes = int(config.kv_cache_gb * GIB) if config.kv_cache_gb else None

    if device.type == "cuda":
        _refuse_cpu_only_settings(config)
        gpu = GpuMemory(device, config.num_gpus or 1)
        model = load_weights(auto_class, checkpoint.folder, gpu_dtype(text_config))
        gpu.require(weight_bytes(model), "the weights")
        runner = select_runner(model.to(device), torch.get_num_threads(), paged=not with_images)
        draft_runner = None
        step_limits = StepLimits(max_sequences, step_tokens, context)
        blocks = gpu.cache_blocks(runner, step_limits, cache_bytes)
    else:
        runner = _load_cpu_runner(config, auto_class, checkpoint.folder, with_images)
        draft_runner = _load_draft_runner(config, checkpoint, runner)
        # A draft model keeps a cache of its own, with as many blocks as the served model's.
        block_bytes = runner.block_bytes
        if draft_runner:
            block_bytes += draft_runner.block_bytes
        blocks = (cache_bytes or default_cache_bytes(cache_sharers)) // block_bytes

    if isinstance(runner, PlainRunner):
        max_sequences, blocks = runner.divide(blocks * runner.block_bytes, max_sequences, context)
    context = _context_within_cache(config, context, blocks * BLOCK_TOKENS)

    drafter = None
    if _speculates(config, runner):
        draft_model = None
        if draft_runner:
            draft_model = DraftModel(draft_runner, runner, blocks, step_tokens)
        drafter = Drafter(device.type, draft_model)
    return Engine(runner, blocks, max_sequences, step_tokens, drafter=drafter), context


def _auto_class(model_config: Any, with_images: bool) -> Any:
    """Returns the transformers class that loads the model, without its vision part if possible."""
    if not with_images and type(model_config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    if type(model_config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    raise UnsupportedModelError("it is not a causal language model")


def _wanted_context(config: ModelConfig, text_config: Any) -> int:
    """Returns the context length that the operator set, or else the model's longest."""
    longest = longest_context(text_config)
    if config.max_context and longest and config.max_context > longest:
        raise LoadError(
            f"max_context is {config.max_context}, "
            f"but the model can be served up to {longest} tokens"
        )
    return config.max_context or longest or _CONTEXT_IF_UNSTATED


def _refuse_cpu_only_settings(config: ModelConfig) -> None:
    advice = "works only on a CPU: remove it, or set num_gpus: 0"
    if config.draft_model:
        raise LoadError(f"draft_model {advice}")
    if config.quantization != "none":
        raise LoadError(f"quantization {advice}")


def _load_cpu_runner(
    config: ModelConfig, auto_class: Any, folder: Path, with_images: bool
) -> Runner:
    """Loads the served model into the fastest runner that fits the model and its settings."""
    model = load_weights(auto_class, folder, dtype="auto")
    threads = torch.get_num_threads()
    if config.quantization == "none":
        return select_runner(model, threads, paged=not with_images)
    kernels = best_cpu_kernels(threads)
    if kernels is None:
        raise LoadError("quantization needs the C++ CPU kernels, which are not built for this CPU")
    try:
        return fused_on_cpu(model, kernels, int8=True)
    except UnsupportedModelError as reason:
        raise LoadError(
            f"this model cannot be served with quantization: int8, as {reason}"
        ) from reason


def _load_draft_runner(
    config: ModelConfig, checkpoint: Checkpoint, served: Runner
) -> Runner | None:
    """Loads the draft model onto the served model's kernels, or returns None if there is none."""
    folder = checkpoint.draft_folder
    if folder is None:
        return None
    if not isinstance(served, FusedRunner):
        raise LoadError(
            f"draft_model needs the fused runner, and this model has the {served.name} one"
        )
    if _base_vocabulary(folder) != _base_vocabulary(checkpoint.folder):
        raise LoadError(f"the draft_model {config.draft_model} has a different vocabulary")
    try:
        model = load_weights(AutoModelForCausalLM, folder, dtype="auto")
        return fused_on_cpu(model, served.library, int8=config.quantization == "int8")
    except LoadError as error:
        raise LoadError(f"the draft_model {config.draft_model} does not load: {error}") from error
    except UnsupportedModelError as reason:
        raise LoadError(f"{config.draft_model} cannot be a draft_model, as {reason}") from reason


def _base_vocabulary(folder: Path) -> set[tuple[str, int]]:
    """Returns each token of a checkpoint with its id, leaving out the added tokens.

    The large and small models of one family often differ only in their added tokens.
    """
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return set(tokenizer.get_vocab().items() - tokenizer.get_added_vocab().items())


def _speculates(config: ModelConfig, runner: Runner) -> bool:
    """Tells whether the engine should use speculative decoding.

    `auto` speculates only on the fused runner, where speculation cannot change the output.
    """
    if config.speculation == "always":
        if isinstance(runner, PlainRunner):
            raise LoadError(
                "speculation: always needs a paged cache, and this model has the plain runner"
            )
        return True
    return config.speculation == "auto" and isinstance(runner, FusedRunner)


def _context_within_cache(config: ModelConfig, wanted: int, cache_tokens: int) -> int:
    """Shortens the context to what the KV cache holds, unless the operator set `max_context`."""
    if wanted <= cache_tokens:
        return wanted
    problem = (
        f"the KV cache holds {cache_tokens} tokens, fewer than a context of {wanted}; "
        "raise kv_cache_gb"
    )
    if config.max_context or not cache_tokens:
        raise LoadError(problem)
    logger.warning("%s is limited to a shorter context: %s", config.name, problem)
    return cache_tokens
