"""Every family that has a description. To add one, write its file and list it here."""

from collections.abc import Callable
from typing import Any

from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.models.families import (
    deepseek_v3,
    gemma3,
    gemma4,
    glm4_moe,
    gpt_oss,
    lfm2,
    llama,
    mixtral,
    nemotron_h,
    phi3,
    qwen3,
    qwen3_5,
)
from deployments.engine.models.tensors import Tensors
from deployments.kernels.operations import Logits
from deployments.kernels.program import Program
from deployments.kernels.weights import ShapeError

FAMILIES: dict[str, Callable[[Any, Tensors], Logits]] = {
    "deepseek_v3": deepseek_v3.describe,
    "gemma3_text": gemma3.describe,
    "gemma4_text": gemma4.describe,
    "glm4_moe": glm4_moe.describe,
    "gpt_oss": gpt_oss.describe,
    "lfm2": lfm2.describe,
    "llama": llama.describe,
    "ministral3": llama.describe,
    "mistral": llama.describe,
    "mixtral": mixtral.describe,
    "nemotron_h": nemotron_h.describe,
    "phi3": phi3.describe,
    "qwen2": llama.describe,
    "qwen3": qwen3.describe,
    "qwen3_5_moe_text": qwen3_5.describe,
    "qwen3_5_text": qwen3_5.describe,
    "qwen3_moe": qwen3.describe,
    "smollm3": llama.describe,
}
"""By the `model_type` of a model's text config."""


def describe(config: Any, tensors: Tensors) -> Program:
    """The program of a model with this text config, or an UnsupportedModelError that says why."""
    if config.model_type not in FAMILIES:
        raise UnsupportedModelError(f"the {config.model_type} family has no description")
    if not getattr(config, "is_causal", True):
        raise UnsupportedModelError("its attention is not causal")
    try:
        return Program(FAMILIES[config.model_type](config, tensors))
    except ShapeError as error:
        raise UnsupportedModelError(str(error)) from error
