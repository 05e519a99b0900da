"""Rotary position embeddings (RoPE)."""

from typing import Any

import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from deployments.engine.models.errors import UnsupportedModelError
from deployments.kernels.operations import Rotations, Value

# The frequencies of these types are constant within the context that a model is served with.
_SCALED_TYPES = {"linear", "llama3", "yarn", "dynamic", "longrope", "proportional"}


def head_dim_of(config: Any) -> int:
    stated: int | None = getattr(config, "head_dim", None)
    return stated or int(config.hidden_size // config.num_attention_heads)


def rope(
    config: Any,
    layer_type: str | None = None,
    partial: bool = False,
    axis_sections: list[int] | None = None,
) -> Value:
    """The rotations of all the layers, or of those of one type.

    With `partial`, the family obeys `partial_rotary_factor`. `axis_sections` says how many
    frequencies turn with an image token's time, height and width, which take turns.
    """
    parameters = config.rope_parameters[layer_type] if layer_type else config.rope_parameters
    rope_type = parameters["rope_type"]
    if rope_type == "default":
        share = parameters.get("partial_rotary_factor", 1) if partial else 1
        dim = int(head_dim_of(config) * share)
        frequencies = 1 / parameters["rope_theta"] ** (torch.arange(0, dim, 2).float() / dim)
        scale = 1.0
    elif rope_type in _SCALED_TYPES:
        frequencies, scale = ROPE_INIT_FUNCTIONS[rope_type](config, layer_type=layer_type)
    else:
        raise UnsupportedModelError(f"its RoPE is of the type {rope_type}")

    axes = None
    if axis_sections:
        axes = torch.zeros(len(frequencies), dtype=torch.long)
        for axis in (1, 2):
            axes[axis : 3 * axis_sections[axis] : 3] = axis
    return Rotations(frequencies.float(), float(scale), axes).output
