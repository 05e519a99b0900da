"""Which GGUF files are served. This is known without torch, so that a download can stop early."""

from collections.abc import Mapping
from typing import Any

from deployments.model.checkpoint.errors import LoadError

ARCHITECTURES = ("gemma3", "llama", "mistral3", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe")
TYPES = ("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K")


def refuse_unserved_model(place: object, metadata: Mapping[str, Any]) -> None:
    """Raises LoadError unless the file holds a language model of a supported architecture."""
    architecture = metadata.get("general.architecture")
    if architecture == "clip":
        raise LoadError(f"{place} is a model's image encoder (mmproj), and not the model itself")
    if metadata.get("general.type") == "adapter":
        raise LoadError(f"{place} is a LoRA adapter, and adapters are read only as PEFT saves them")
    if architecture not in ARCHITECTURES:
        raise LoadError(
            f"{place} has the architecture {architecture}, which is not supported in GGUF. "
            f"The supported ones are {', '.join(ARCHITECTURES)}"
        )
    is_causal = metadata.get(f"{architecture}.attention.causal", True)
    if metadata.get(f"{architecture}.pooling_type") or not is_causal:
        raise LoadError(f"{place} embeds or reranks, but GGUF is supported only for generating")
    if any(".hadamard." in key for key in metadata):
        raise LoadError(f"{place} needs a Hadamard transform, which is not supported")


def refuse_unserved_type(place: object, tensor: str, type_name: str) -> None:
    if type_name not in TYPES:
        raise LoadError(
            f"{place} holds {tensor} in the type {type_name}, which is not supported. "
            f"The supported ones are {', '.join(TYPES)}"
        )
