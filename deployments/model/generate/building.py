"""Builds a model's engine: its runner, the size of its KV cache, and its drafter."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from deployments.config import ModelConfig
from deployments.engine.cache.sizing import StepLimits, divide_memory, most_sequences
from deployments.engine.engine import Engine, longest_chunk
from deployments.engine.gpu_memory import GpuMemory
from deployments.engine.images.encoder import ImageEncoder
from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.runners.base import Runner
from deployments.engine.runners.configs import default_context, longest_context
from deployments.engine.speculation.draft_model import DraftModel
from deployments.engine.speculation.drafter import Drafter
from deployments.kernels.cache import BLOCK_TOKENS
from deployments.model.checkpoint.download import Checkpoint
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.stored import StoredModel, open_model
from deployments.model.generate.parts import load_on_ranks
from deployments.model.generate.runners import load_fused, load_runner, tower_for
from deployments.model.generate.target import Target, target_for
from deployments.model.ranks.memory import LeastGpuMemory
from deployments.model.ranks.processes import RankProcesses
from deployments.model.resources import GIB, default_cache_bytes

logger = logging.getLogger(__name__)

_CONTEXT_IF_UNSTATED = 2048


def build_engine(
    config: ModelConfig,
    checkpoint: Checkpoint,
    stored: StoredModel,
    device: torch.device,
    cache_sharers: int,
    with_images: bool,
    ranks: RankProcesses | None,
) -> tuple[Engine, int]:
    """Loads the weights, and returns the engine and the context length that it can serve."""
    context = wanted_context(config, stored.config.get_text_config())
    target = target_for(config, stored, device)
    gpu = target.gpu
    runner: Runner
    if ranks is None:
        runner, tower = load_runner(stored, target, with_images)
    else:
        runner = load_on_ranks(config, checkpoint.folder, stored, target, with_images, ranks)
        tower = tower_for(stored, target, with_images)
        gpu = gpu and LeastGpuMemory(device, ranks, runner.weight_bytes)
    if runner.adapter_slots:
        runner.adapter_slots.reserve_adapter_slots(config.max_loaded_adapters)
    image_encoder = ImageEncoder(tower) if tower else None
    draft_runner = None
    if checkpoint.draft_folder:
        # It is small, so rank 0 runs the whole of it.
        draft_runner = _load_draft_runner(config, checkpoint.draft_folder, stored, target, runner)

    step_tokens = target.step_tokens
    limits = StepLimits(config.max_batch_size, longest_chunk(step_tokens, image_encoder), context)
    cache_bytes = _cache_bytes(config, runner, gpu, limits, image_encoder, cache_sharers)
    needs = runner.cache_needs
    if draft_runner:
        # A draft model keeps a cache of its own, with as many blocks as the served model's.
        draft_needs = draft_runner.cache_needs
        draft_bytes = draft_needs.block_bytes + draft_needs.window_block_bytes
        needs = needs._replace(block_bytes=needs.block_bytes + draft_bytes)
    sizes = divide_memory(cache_bytes, needs, limits, runner.abilities.shares_prefixes)
    context = _context_within_cache(config, context, sizes.blocks * BLOCK_TOKENS)

    drafter = None
    if _speculates(config, runner):
        draft_model = None
        if draft_runner:
            draft_model = DraftModel(draft_runner, runner, sizes.blocks, step_tokens)
        drafter = Drafter(device.type, draft_model)
    max_sequences = most_sequences(sizes, config.max_batch_size, runner.abilities.shares_prefixes)
    if max_sequences < config.max_batch_size:
        logger.warning(
            "%s runs at most %d requests at once, as its cache has no room for more recurrent "
            "states. A larger kv_cache_gb raises that.",
            config.name,
            max_sequences,
        )
    return Engine(runner, sizes, max_sequences, step_tokens, drafter, image_encoder), context


def _cache_bytes(
    config: ModelConfig,
    runner: Runner,
    gpu: GpuMemory | None,
    limits: StepLimits,
    image_encoder: ImageEncoder | None,
    cache_sharers: int,
) -> int:
    """The memory for one rank's cache."""
    wanted = int(config.kv_cache_gb * GIB) if config.kv_cache_gb else None
    if gpu:
        return gpu.cache_bytes(runner, limits, wanted, image_encoder)
    if wanted is None:
        return default_cache_bytes(cache_sharers) // config.ranks
    return wanted


def wanted_context(config: ModelConfig, text_config: Any) -> int:
    """Returns the context length that the operator set, or else the model's own."""
    longest = longest_context(text_config)
    if config.max_context and longest and config.max_context > longest:
        raise LoadError(
            f"max_context is {config.max_context}, "
            f"but the model can be served up to {longest} tokens"
        )
    return config.max_context or default_context(text_config) or _CONTEXT_IF_UNSTATED


def _load_draft_runner(
    config: ModelConfig, path: Path, stored: StoredModel, target: Target, served: Runner
) -> Runner:
    """Loads the draft model at `path` onto the served model's kernels."""
    if not served.abilities.batch_invariant:
        raise LoadError(
            "draft_model needs the fused runner on the C++ kernels, and this model has "
            f"the {served.name} one, on {served.kernels} kernels"
        )
    require_speculation(served.abilities.takes_back_tokens, "draft_model")
    draft = open_model(path)
    require_same_vocabulary(config, draft, stored)
    with explain_draft_errors(config):
        runner = load_fused(draft, target)
        require_no_recurrence(runner.abilities.takes_back_tokens)
    return runner


def require_same_vocabulary(config: ModelConfig, draft: StoredModel, served: StoredModel) -> None:
    if _base_vocabulary(draft) != _base_vocabulary(served):
        raise LoadError(f"the draft_model {config.draft_model} has a different vocabulary")


def require_no_recurrence(draft_takes_back_tokens: bool) -> None:
    if not draft_takes_back_tokens:
        raise UnsupportedModelError("it has recurrent layers")


@contextmanager
def explain_draft_errors(config: ModelConfig) -> Iterator[None]:
    """Makes it plain that an error is the draft model's, and not the served model's."""
    try:
        yield
    except LoadError as error:
        raise LoadError(f"the draft_model {config.draft_model} does not load: {error}") from error
    except UnsupportedModelError as reason:
        raise LoadError(f"{config.draft_model} cannot be a draft_model, as {reason}") from reason


def _base_vocabulary(stored: StoredModel) -> set[tuple[str, int]]:
    """Returns each token of a checkpoint with its id, leaving out the added tokens.

    The large and small models of one family often differ only in their added tokens.
    """
    tokenizer = stored.load_tokenizer()
    return set(tokenizer.get_vocab().items() - tokenizer.get_added_vocab().items())


def _speculates(config: ModelConfig, runner: Runner) -> bool:
    """Tells whether the engine should use speculative decoding.

    `auto` speculates only where speculation cannot change the output.
    """
    if config.speculation == "always":
        require_speculation(runner.abilities.takes_back_tokens, "speculation: always")
        return True
    abilities = runner.abilities
    is_safe = abilities.takes_back_tokens and abilities.batch_invariant
    return config.speculation == "auto" and is_safe


def require_speculation(takes_back_tokens: bool, setting: str) -> None:
    if not takes_back_tokens:
        raise LoadError(
            f"{setting} needs a paged cache in every layer, and this model has "
            "recurrent layers or the plain runner"
        )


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
