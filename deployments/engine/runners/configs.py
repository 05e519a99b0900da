"""Reads what the runners need to know from a transformers model and its config."""

import inspect
from typing import Any

from deployments.engine.models.errors import UnsupportedModelError

_PAGED_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}
CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
"""The names that different models give the cache in their forward's arguments and output."""


def cache_argument(model: Any) -> str:
    """The name of the argument by which the model's forward takes a cache."""
    parameters = inspect.signature(model.forward).parameters
    for name in CACHE_NAMES:
        if name in parameters:
            return name
    raise UnsupportedModelError("its forward takes no cache")


def require_attention_only(config: Any) -> None:
    if others := set(getattr(config, "layer_types", None) or ()) - _PAGED_LAYER_TYPES:
        raise UnsupportedModelError(
            f"it has layers other than attention: {', '.join(sorted(others))}"
        )


def sliding_window(config: Any, layer: int) -> int | None:
    if layer_types := getattr(config, "layer_types", None):
        sliding = layer_types[layer] == "sliding_attention"
    else:
        # A checkpoint may carry the key although its architecture never reads it.
        sliding = hasattr(type(config), "sliding_window")
    return (getattr(config, "sliding_window", None) or None) if sliding else None


def window_sizes(config: Any) -> set[int]:
    """Every size in the config that may be an attention window, whether or not a layer uses it.

    The load check must not rely on `sliding_window`, since that function is part of what it checks.
    """
    return {
        value
        for key, value in config.to_dict().items()
        if key.endswith(("window", "window_size")) and isinstance(value, int)
    }


def stated_context(config: Any) -> int | None:
    """The positions that the model is meant for, if the config says.

    YaRN stretches the original context by its factor. Some configs count that into
    `max_position_embeddings`, as gpt-oss's and DeepSeek's do, and Qwen's do not.
    """
    lengths = [getattr(config, "max_position_embeddings", None)]
    for rope in _ropes(config):
        if rope.get("rope_type") == "yarn" and rope.get("factor"):
            lengths.append(int(rope["factor"] * rope["original_max_position_embeddings"]))
    return max((length for length in lengths if length and length > 0), default=None)


def longest_context(config: Any) -> int | None:
    """The most tokens that the paged runners compute exactly, if the config says."""
    limits = [_stretched_context(config), getattr(config, "attention_chunk_size", None)]
    for rope in _ropes(config):
        # Past this length LongRoPE changes every position's frequencies, and so the cached keys.
        if rope.get("rope_type") == "longrope":
            limits.append(rope["original_max_position_embeddings"])
    return min((limit for limit in limits if limit and limit > 0), default=None)


def default_context(config: Any) -> int | None:
    """The context of a model for which the operator has set none."""
    return min(filter(None, [stated_context(config), longest_context(config)]), default=None)


def _stretched_context(config: Any) -> int | None:
    """Linear scaling names no original context, so its factor may or may not be counted already."""
    stated = stated_context(config)
    rope = getattr(config, "rope_parameters", None) or {}
    if stated and rope.get("rope_type") == "linear":
        return int(stated * max(1, rope["factor"]))
    return stated


def _ropes(config: Any) -> list[dict[str, Any]]:
    """The model's RoPE parameters, and those of each layer type that has its own."""
    rope = getattr(config, "rope_parameters", None) or {}
    return [rope, *(value for value in rope.values() if isinstance(value, dict))]
