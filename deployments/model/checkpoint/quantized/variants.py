"""Tells from a checkpoint's settings whether its quantization is served.

This module imports no torch, so that a download can stop before it reaches the weights.
"""

from pathlib import Path

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import read_json_object
from deployments.model.checkpoint.quantized.schemes import FORMATS, Format, UnservedVariantError
from deployments.model.checkpoint.quantized.settings import quantization_settings

# Only the fused runner reads quantized weights. Its own lists cannot be imported without torch, so
# a test keeps these two equal to them.
FUSED_FAMILIES = {
    "deepseek_v3",
    "gemma3_text",
    "gemma4_text",
    "glm4_moe",
    "gpt_oss",
    "lfm2",
    "llama",
    "ministral3",
    "mistral",
    "mixtral",
    "nemotron_h",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_5_moe_text",
    "qwen3_5_text",
    "qwen3_moe",
    "smollm3",
}
FUSED_WRAPPERS = {"gemma3", "gemma4", "idefics3", "mistral3", "qwen3_5", "qwen3_5_moe", "smolvlm"}


def refuse_unserved_variant(folder: Path) -> None:
    """Raises LoadError if the JSON files in the folder state a quantization that is not served."""
    read_format(folder)


def read_format(folder: Path) -> Format | None:
    """Returns None if the checkpoint is not quantized, and raises LoadError if it is not served."""
    settings = quantization_settings(folder)
    if settings is None:
        return None
    method = settings["quant_method"]
    if method is None:
        raise UnservedVariantError("a quantization_config that names no quant_method")
    read = FORMATS.get(str(method).lower())
    if read is None:
        raise UnservedVariantError(
            f"the quant_method {method!r}. Use a checkpoint in FP8, compressed-tensors, AWQ, GPTQ, "
            "MXFP4, ModelOpt or GGUF, or one that is not quantized"
        )
    try:
        stored_format = read(settings)
    except KeyError as error:
        raise LoadError(f"the checkpoint's {method} settings lack {error}") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise LoadError(f"the checkpoint's {method} settings are not valid: {error}") from error
    _require_fused_decoder(folder, method)
    return stored_format


def _require_fused_decoder(folder: Path, method: str) -> None:
    config = read_json_object(folder / "config.json")
    class_names = config.get("architectures") or []
    reranks = any(str(name).endswith("ForSequenceClassification") for name in class_names)
    if reranks or (folder / "modules.json").is_file():
        raise LoadError(
            f"a quantized ({method}) embedding model or reranker is not supported, so use a "
            "checkpoint that is not quantized"
        )
    family = config.get("model_type")
    if family in FUSED_WRAPPERS:
        # A wrapper that does not name its decoder has its usual one.
        family = (config.get("text_config") or {}).get("model_type")
    if family is not None and family not in FUSED_FAMILIES:
        raise LoadError(
            f"a quantized ({method}) checkpoint of the {family} family is not supported: only the "
            "fused runner reads quantized weights, and it has no description of that family"
        )
