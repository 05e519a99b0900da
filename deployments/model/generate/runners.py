"""Loads a model's weights into the fastest runner that serves the model correctly."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)

from deployments.engine.images.tower import VisionTower
from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.runners.base import Runner
from deployments.engine.runners.fused import FusedRunner, fused_on_cpu, fused_on_gpu
from deployments.engine.runners.miniature import verify_description
from deployments.engine.runners.select import transformers_runner
from deployments.kernels.program import Program
from deployments.kernels.reference.weights import program_bytes
from deployments.model.checkpoint.described import (
    decoder_config,
    has_description,
)
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.stored import StoredModel
from deployments.model.checkpoint.vision import load_tower
from deployments.model.checkpoint.weights import load_weights, stream_weights
from deployments.model.generate.target import Target

logger = logging.getLogger(__name__)


def load_runner(
    stored: StoredModel, target: Target, with_images: bool
) -> tuple[Runner, VisionTower | None]:
    """The tower encodes images for the fused runner. The plain runner encodes its own."""
    model_config = stored.config
    try:
        fused = load_fused(stored, target, with_images)
    except UnsupportedModelError as reason:
        obstacle = str(reason)
    else:
        return fused, tower_for(stored, target, with_images)

    folder = folder_for_transformers(stored, target, obstacle)
    runner = _load_in_transformers(folder, model_config, target, with_images)
    if has_description(model_config, with_images):
        logger.warning("Not using the fused runner: %s", obstacle)
        runner.fallbacks.insert(0, f"fused runner: {obstacle}")
    else:
        logger.info("Not using the fused runner: %s", obstacle)
    return runner, None


def folder_for_transformers(stored: StoredModel, target: Target, obstacle: str) -> Path:
    """Raises LoadError if the model needs the fused runner, which `obstacle` rules out."""
    if stored.needs_fused_runner or stored.folder is None:
        raise LoadError(
            "a quantized or GGUF checkpoint needs the fused runner, which cannot serve this one, "
            f"as {obstacle}"
        )
    if target.quantization != "none":
        raise LoadError(
            f"this model cannot be served with quantization: {target.quantization}, as {obstacle}"
        )
    if target.fp8_cache:
        raise LoadError(
            "kv_cache_dtype: fp8 needs the fused runner, which cannot serve this model, "
            f"as {obstacle}"
        )
    return stored.folder


def tower_for(stored: StoredModel, target: Target, with_images: bool) -> VisionTower | None:
    if not with_images or stored.folder is None:
        return None
    return load_tower(stored.folder, stored.config, target.device, target.dtype, target.gpu)


def load_fused(stored: StoredModel, target: Target, with_images: bool = False) -> FusedRunner:
    """Raises UnsupportedModelError, before any weight is read, if no description fits."""
    program = describe_model(stored, with_images)
    verify_model(stored, target)
    return place_program(program, target)


def describe_model(stored: StoredModel, with_images: bool) -> Program:
    if not has_description(stored.config, with_images):
        manner = " with images" if with_images else ""
        raise UnsupportedModelError(
            f"the {stored.config.model_type} family has no description{manner}"
        )
    with _blame_the_config():
        return stored.describe()


def verify_model(stored: StoredModel, target: Target) -> None:
    """Raises UnsupportedModelError unless the model's description agrees with transformers."""
    with _blame_the_config():
        verify_description(decoder_config(stored.config), target.library)


def place_program(program: Program, target: Target) -> FusedRunner:
    """Reads the weights of a whole program, or of one rank's part, into the target's memory."""
    if target.gpu is None:
        return fused_on_cpu(program, target.library, target.quantization, target.fp8_cache)
    floats_to_int8 = target.quantization == "int8"
    target.gpu.require(program_bytes(program, target.dtype, floats_to_int8), "the weights")
    return fused_on_gpu(
        program,
        target.device,
        target.dtype,
        target.quantization,
        target.fp8_cache,
        target.step_tokens,
    )


@contextmanager
def _blame_the_config() -> Iterator[None]:
    try:
        yield
    except (UnsupportedModelError, LoadError, MemoryError):
        raise
    except Exception as error:  # A config may lack a setting, or give it a form that is new to us.
        raise UnsupportedModelError(
            f"the description does not understand its config ({type(error).__name__}: {error})"
        ) from error


def _load_in_transformers(
    folder: Path, model_config: Any, target: Target, with_images: bool
) -> Runner:
    auto_class = auto_class_for(model_config, with_images)
    if target.gpu is None:
        model = load_weights(auto_class, folder, dtype="auto")
        return transformers_runner(model, target.library, paged=not with_images)
    model = stream_weights(auto_class, folder, target.dtype, target.gpu)
    return transformers_runner(model, use_triton=True, paged=not with_images)


def auto_class_for(model_config: Any, with_images: bool) -> Any:
    """Returns the transformers class that loads the model, without its vision part if possible."""
    if not with_images and type(model_config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    if type(model_config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForImageTextToText
    raise UnsupportedModelError("it is not a causal language model")
