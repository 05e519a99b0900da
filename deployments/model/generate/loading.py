"""Loads a checkpoint into an engine, and works out its limits and defaults."""

import hashlib
import logging
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoProcessor,
    AutoTokenizer,
)

from deployments.config import ModelConfig
from deployments.engine.cores import CoreShare
from deployments.engine.engine import Engine
from deployments.engine.gpu_memory import DoesNotFitError
from deployments.engine.runners.base import UnsupportedModelError
from deployments.kernels.types import BLOCK_TOKENS
from deployments.model.checkpoint.download import Checkpoint, LoadError
from deployments.model.checkpoint.weights import read_json
from deployments.model.generate.building import build_engine
from deployments.model.output.reply import Replies
from deployments.model.prompt.admission import DEFAULTED_SAMPLING, Admission, Defaults, Limits
from deployments.model.prompt.encoder import PromptEncoder
from deployments.model.resources import core_share, usable_cores
from deployments.model.tokens.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedModel:
    engine: Engine
    vocabulary: Vocabulary
    admission: Admission
    revision: str
    fingerprint: str
    cores: CoreShare | None = None


def load_model(
    config: ModelConfig, checkpoint: Checkpoint, device_name: str = "cpu", cache_sharers: int = 1
) -> LoadedModel:
    device, threads = torch.device(device_name), config.num_threads or usable_cores()
    folder, revision = checkpoint.folder, checkpoint.revision
    model_config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    vocabulary = Vocabulary(tokenizer)
    processor = _load_processor(config, folder, model_config)
    encoder = PromptEncoder(tokenizer, vocabulary, config.chat_template, processor)

    torch.set_num_threads(threads)
    try:
        engine, context = build_engine(
            config, checkpoint, model_config, device, cache_sharers, processor is not None
        )
    except UnsupportedModelError as reason:
        raise LoadError(
            f"this {model_config.model_type} model is not supported: {reason}"
        ) from reason
    except DoesNotFitError as error:
        raise LoadError(str(error)) from error
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise LoadError(f"out of memory on {device}: {error}") from error
    runner, blocks = engine.runner, engine.scheduler.pool.size
    if runner.name == "fused":
        torch.set_num_threads(1)  # torch's idle threads would spin on the kernels' cores
    limits = Limits(
        context, config.max_prompt_tokens, config.max_generation_tokens, runner.vocab_size
    )
    defaults = _read_defaults(folder, model_config.get_text_config(), tokenizer, config)
    build = f"{version('rayloom')} {revision} {runner.name} {runner.kernels} {device.type}"
    logger.info(
        "Loaded %s on %s: %s runner, %s kernels, a context of %d tokens, a KV cache of %d",
        *(config.name, device, runner.name, runner.kernels, context, blocks * BLOCK_TOKENS),
    )
    fingerprint = "fp_" + hashlib.sha256(build.encode()).hexdigest()[:10]
    replies = Replies(
        vocabulary, encoder.template.markup, runner.vocab_size, defaults.eos_token_ids
    )
    admission = Admission(encoder, replies, limits, defaults)
    return LoadedModel(
        engine, vocabulary, admission, revision, fingerprint, core_share(config, device.type)
    )


def _load_processor(config: ModelConfig, folder: Path, model_config: Any) -> Any:
    """None for a model that is served without images."""
    if type(model_config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING or not config.images:
        return None
    try:
        processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        logger.warning(
            "%s is served without images, as its processor does not load: %s", config.name, error
        )
        return None
    return processor if hasattr(processor, "image_processor") else None


def _read_defaults(
    folder: Path, model_config: Any, tokenizer: Any, config: ModelConfig
) -> Defaults:
    # Read as JSON, because only values that the model's authors wrote should count as its defaults.
    written = read_json(folder / "generation_config.json")
    sampling = {name: written[name] for name in DEFAULTED_SAMPLING if written.get(name) is not None}
    if written.get("do_sample") is False:
        sampling["temperature"] = 0.0
    sampling |= config.sampling.model_dump(exclude_none=True)
    eos_ids: set[int] = set()
    for ids in (
        written.get("eos_token_id"),
        getattr(model_config, "eos_token_id", None),
        tokenizer.eos_token_id,
    ):
        eos_ids.update(ids if isinstance(ids, list) else [] if ids is None else [ids])
    return Defaults(
        sampling, written.get("max_new_tokens"), frozenset(eos_ids), config.truncation == "auto"
    )
