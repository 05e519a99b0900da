"""Loads a checkpoint into an engine, and works out its limits and defaults."""

import hashlib
import json
import logging
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
)

from deployments.config import ModelConfig
from deployments.engine.engine import Engine
from deployments.engine.memory import DoesNotFitError, GpuMemory, StepLimits
from deployments.engine.runners.base import UnsupportedModelError
from deployments.engine.runners.configs import longest_context
from deployments.engine.runners.plain import PlainRunner
from deployments.engine.runners.select import select_runner
from deployments.kernels.types import BLOCK_TOKENS
from deployments.model.admission import Admission, Defaults, Limits
from deployments.model.download import Checkpoint, LoadError
from deployments.model.prompts import PromptEncoder
from deployments.model.reply import Replies
from deployments.model.resources import GIB, default_cache_bytes, usable_cores
from deployments.model.vocabulary import Vocabulary
from deployments.model.weights import gpu_dtype, load_weights

logger = logging.getLogger(__name__)

_CONTEXT_IF_UNSTATED = 2048
# On a CPU, a larger step gains no speed and makes running streams stutter.
_STEP_TOKENS = {"cpu": 256, "cuda": 2048}


@dataclass(frozen=True)
class LoadedModel:
    engine: Engine
    vocabulary: Vocabulary
    admission: Admission
    revision: str
    fingerprint: str


def load_model(
    config: ModelConfig, checkpoint: Checkpoint, device_name: str = "cpu", cache_sharers: int = 1
) -> LoadedModel:
    device, threads = torch.device(device_name), config.num_threads or usable_cores()
    folder, revision = checkpoint
    model_config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    vocabulary = Vocabulary(tokenizer)
    processor = _load_processor(config, folder, model_config)
    encoder = PromptEncoder(tokenizer, vocabulary, config.chat_template, processor)

    torch.set_num_threads(threads)
    try:
        engine, context = _build_engine(config, folder, model_config, device, cache_sharers, processor is not None)
    except UnsupportedModelError as reason:
        raise LoadError(f"this {model_config.model_type} model is not supported: {reason}") from reason
    except DoesNotFitError as error:
        raise LoadError(str(error)) from error
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise LoadError(f"out of memory on {device}: {error}") from error
    runner, blocks = engine.runner, engine.scheduler.pool.size
    if runner.name == "fused":
        torch.set_num_threads(1)  # torch's idle threads would spin on the kernels' cores
    limits = Limits(context, config.max_prompt_tokens, config.max_generation_tokens, runner.vocab_size)
    defaults = _read_defaults(folder, model_config.get_text_config(), tokenizer, config)
    build = f"{version('rayloom')} {revision} {runner.name} {runner.kernels} {device.type}"
    logger.info(
        "Loaded %s on %s: %s runner, %s kernels, a context of %d tokens, a KV cache of %d",
        *(config.name, device, runner.name, runner.kernels, context, blocks * BLOCK_TOKENS),
    )
    fingerprint = "fp_" + hashlib.sha256(build.encode()).hexdigest()[:10]
    replies = Replies(vocabulary, encoder.template.markup, runner.vocab_size, defaults.eos_token_ids)
    return LoadedModel(engine, vocabulary, Admission(encoder, replies, limits, defaults), revision, fingerprint)


def _build_engine(
    config: ModelConfig, folder: Path, whole_config: Any, device: torch.device, cache_sharers: int, with_images: bool
) -> tuple[Engine, int]:
    """The engine and its context length."""
    kind, model_config = _model_class(whole_config, with_images), whole_config.get_text_config()
    longest = longest_context(model_config)
    if config.max_context and longest and config.max_context > longest:
        raise LoadError(f"max_context is {config.max_context}, but the model can be served up to {longest} tokens")
    context, sequences = config.max_context or longest or _CONTEXT_IF_UNSTATED, config.max_batch_size
    step_tokens = config.max_step_tokens or _STEP_TOKENS[device.type]
    cache_bytes = int(config.kv_cache_gb * GIB) if config.kv_cache_gb else None
    if device.type == "cuda":
        gpu, model = GpuMemory(device, config.num_gpus or 1), load_weights(kind, folder, gpu_dtype(model_config))
        gpu.require(sum(parameter.nbytes for parameter in model.parameters()), "the weights")
        runner = select_runner(model.to(device), torch.get_num_threads(), paged=not with_images)
        blocks = gpu.cache_blocks(runner, StepLimits(sequences, step_tokens, context), cache_bytes)
    else:
        runner = select_runner(load_weights(kind, folder, "auto"), torch.get_num_threads(), paged=not with_images)
        blocks = (cache_bytes or default_cache_bytes(cache_sharers)) // runner.block_bytes
    if isinstance(runner, PlainRunner):
        sequences, blocks = runner.divide(blocks * runner.block_bytes, sequences, context)
    context = _context_within_cache(config, context, blocks * BLOCK_TOKENS)
    return Engine(runner, blocks, sequences, step_tokens), context


def _load_processor(config: ModelConfig, folder: Path, model_config: Any) -> Any:
    """None for a model that is served without images."""
    if type(model_config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING or not config.images:
        return None
    try:
        processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        logger.warning("%s is served without images, as its processor does not load: %s", config.name, error)
        return None
    return processor if hasattr(processor, "image_processor") else None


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


def _read_defaults(folder: Path, model_config: Any, tokenizer: Any, config: ModelConfig) -> Defaults:
    # Read as JSON, because only values that the model's authors wrote should count as its defaults.
    path = folder / "generation_config.json"
    written = json.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    sampling = {
        name: written[name]
        for name in ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
        if written.get(name) is not None
    }
    if written.get("do_sample") is False:
        sampling["temperature"] = 0.0
    eos_ids: set[int] = set()
    for ids in (written.get("eos_token_id"), getattr(model_config, "eos_token_id", None), tokenizer.eos_token_id):
        eos_ids.update(ids if isinstance(ids, list) else [] if ids is None else [ids])
    return Defaults(sampling, written.get("max_new_tokens"), frozenset(eos_ids), config.truncation == "auto")
