"""Reads what the paged runners need to know from a transformers config."""

from typing import Any

from deployments.engine.runners.base import UnsupportedModelError

_PAGED_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}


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


def longest_context(config: Any) -> int | None:
    """The most tokens that the paged runners compute exactly, if the config says."""
    limits = [
        getattr(config, "max_position_embeddings", None),
        getattr(config, "attention_chunk_size", None),
    ]
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        # Past this length LongRoPE changes every position's frequencies, and so the cached keys.
        if parameters.get("rope_type") == "longrope":
            limits.append(parameters["original_max_position_embeddings"])
    return min((limit for limit in limits if limit and limit > 0), default=None)
