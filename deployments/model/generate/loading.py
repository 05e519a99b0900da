"""Loads a model that generates text, and works out its limits and defaults."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

from deployments.config import ModelConfig
from deployments.engine.cores import CoreShare
from deployments.engine.engine import Engine
from deployments.engine.gpu_memory import DoesNotFitError
from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.runners.base import Runner
from deployments.kernels.cache import BLOCK_TOKENS
from deployments.model.adapters.loader import AdapterLoader
from deployments.model.adapters.pool import Loader
from deployments.model.checkpoint.described import has_description
from deployments.model.checkpoint.download import Checkpoint
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.processors import load_processor
from deployments.model.checkpoint.stored import StoredModel, open_model
from deployments.model.generate.building import build_engine
from deployments.model.generate.target import rest_torch_threads
from deployments.model.output.planning import ReplyPlanner
from deployments.model.prompt.admission import DEFAULTED_SAMPLING, Admission, Defaults, Limits
from deployments.model.prompt.encoder import PromptEncoder
from deployments.model.ranks.adapters import RankedAdapterLoader
from deployments.model.ranks.processes import RankProcesses
from deployments.model.resources import core_share
from deployments.model.tokens.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedModel:
    """A model that generates text and is ready to serve."""

    config: ModelConfig
    engine: Engine
    vocabulary: Vocabulary
    admission: Admission
    adapter_loader: Loader
    revision: str
    """The checkpoint's commit, or a digest of its files if they are in a local folder."""
    fingerprint: str
    """The `system_fingerprint` of the model's replies."""
    cores: CoreShare | None = None
    """The replica's share of the node's cores, or None on a GPU."""


def load_model(
    config: ModelConfig,
    checkpoint: Checkpoint,
    device_name: str = "cpu",
    cache_sharers: int = 1,
    ranks: RankProcesses | None = None,
) -> LoadedModel:
    """Loads a checkpoint, or raises a LoadError that says why the checkpoint cannot be served.

    `cache_sharers` is the number of replicas whose KV caches might share this node's memory.
    A model with several ranks needs `ranks`, which the caller has started and must close.
    """
    if config.ranks != (ranks.size if ranks else 1):
        raise ValueError(f"this model needs the processes of {config.ranks} ranks")
    device = torch.device(device_name)
    stored = open_model(checkpoint.folder)
    tokenizer = stored.load_tokenizer()
    vocabulary = Vocabulary(tokenizer)
    processor = load_image_processor(config, stored)
    encoder = PromptEncoder(tokenizer, vocabulary, config.chat_template, processor)

    with_images = processor is not None

    def build() -> tuple[Engine, int]:
        with explain_engine_errors(stored.config, device):
            return build_engine(
                config, checkpoint, stored, device, cache_sharers, with_images, ranks
            )

    engine, context = ranks.load(build) if ranks else build()
    runner = engine.runner
    rest_torch_threads(runner)
    logger.info(
        "Loaded %s on %s: %s runner, %s kernels, a context of %d tokens, a KV cache of %d",
        config.name,
        device,
        runner.name,
        runner.kernels,
        context,
        engine.scheduler.cache.sizes.blocks * BLOCK_TOKENS,
    )

    vocab_size = runner.vocab_size
    limits = Limits(context, config.max_prompt_tokens, config.max_generation_tokens, vocab_size)
    defaults = _read_defaults(config, stored, tokenizer, encoder.template.end_ids)
    replies = ReplyPlanner(vocabulary, encoder.template.markup, vocab_size, defaults.eos_token_ids)
    return LoadedModel(
        config=config,
        engine=engine,
        vocabulary=vocabulary,
        admission=Admission(encoder, replies, limits, defaults),
        adapter_loader=_adapter_loader(config, runner, ranks),
        revision=checkpoint.revision,
        fingerprint=_fingerprint(checkpoint.revision, runner, config),
        cores=core_share(config, device.type),
    )


@contextmanager
def explain_engine_errors(model_config: Any, device: torch.device) -> Iterator[None]:
    """Turns the errors of building an engine into LoadErrors for the operator."""
    try:
        yield
    except UnsupportedModelError as reason:
        family = model_config.model_type
        raise LoadError(f"this {family} model is not supported: {reason}") from reason
    except DoesNotFitError as error:
        raise LoadError(str(error)) from error
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise LoadError(f"out of memory on {device}: {error}") from error


def load_image_processor(config: ModelConfig, stored: StoredModel) -> Any:
    """Returns the processor that prepares images, or None if the model is served without them."""
    reads_images = type(stored.config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if not reads_images or not config.images or stored.folder is None:
        return None
    obstacle = _obstacle_to_plain_runner(config, stored)
    if obstacle and not has_description(stored.config, with_images=True):
        logger.warning(
            "%s is served without images, as they need the plain runner, which cannot %s",
            config.name,
            obstacle,
        )
        return None
    try:
        processor = load_processor(stored.folder, stored.config.model_type)
    except Exception as error:
        logger.warning(
            "%s is served without images, as its processor does not load: %s", config.name, error
        )
        return None
    if not hasattr(processor, "image_processor"):
        return None
    return processor


def _obstacle_to_plain_runner(config: ModelConfig, stored: StoredModel) -> str | None:
    if stored.needs_fused_runner:
        return "read quantized weights"
    if config.ranks > 1:
        return "use several ranks"
    return None


def _adapter_loader(config: ModelConfig, runner: Runner, ranks: RankProcesses | None) -> Loader:
    base_source = config.source or config.name
    loader = AdapterLoader(runner, base_source)
    return RankedAdapterLoader(loader, ranks, base_source) if ranks else loader


def _fingerprint(revision: str, runner: Runner, config: ModelConfig) -> str:
    """Returns a digest of the release, the weights and the code path that compute a reply."""
    build = f"{version('rayloom')} {revision} {runner.name} {runner.kernels} {runner.device.type}"
    if config.kv_cache_dtype != "auto":
        build += f" {config.kv_cache_dtype} cache"
    if config.ranks > 1:
        build += f" {config.ranks} ranks"
    return "fp_" + hashlib.sha256(build.encode()).hexdigest()[:10]


def _read_defaults(
    config: ModelConfig, stored: StoredModel, tokenizer: Any, template_end_ids: frozenset[int]
) -> Defaults:
    """Returns the values that apply to a request that does not give its own."""
    generation_config = stored.generation_config()
    return Defaults(
        _default_sampling(config, generation_config),
        generation_config.get("max_new_tokens"),
        _eos_token_ids(generation_config, stored.config.get_text_config(), tokenizer)
        | template_end_ids,
        config.truncation == "auto",
    )


def _default_sampling(config: ModelConfig, generation_config: dict[str, Any]) -> dict[str, Any]:
    """Returns the checkpoint's sampling values, overridden by the model's `sampling` setting."""
    from_checkpoint = {
        name: generation_config[name]
        for name in DEFAULTED_SAMPLING
        if generation_config.get(name) is not None
    }
    if generation_config.get("do_sample") is False:
        from_checkpoint["temperature"] = 0.0
    from_operator = config.sampling.model_dump(exclude_none=True)
    return from_checkpoint | from_operator


def _eos_token_ids(
    generation_config: dict[str, Any], text_config: Any, tokenizer: Any
) -> frozenset[int]:
    """Returns every token that any of the checkpoint's files names as the end of a reply."""
    token_ids: set[int] = set()
    for stated in (
        generation_config.get("eos_token_id"),
        getattr(text_config, "eos_token_id", None),
        tokenizer.eos_token_id,
    ):
        if isinstance(stated, list):
            token_ids.update(stated)
        elif stated is not None:
            token_ids.add(stated)
    return frozenset(token_ids)
