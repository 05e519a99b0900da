"""Finds what a checkpoint's JSON files say about its quantization."""

from pathlib import Path
from typing import Any

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import read_json_object

# Some tools write their settings to a file of their own, which seldom names the method. Files of
# these names also describe a model's ONNX copies, so each is recognized by one of its keys.
_OWN_FILES = (
    ("modelopt", "hf_quant_config.json", "quantization"),
    ("gptq", "quantize_config.json", "bits"),
    ("awq", "quant_config.json", "w_bit"),
)
# Early releases of compressed-tensors used the second key.
_CONFIG_KEYS = ("quantization_config", "compression_config")


def quantization_settings(folder: Path) -> dict[str, Any] | None:
    """Returns the settings with their `quant_method`, or None if the files state no quantization.

    The method is None if the settings give no hint of it.
    """
    config = read_json_object(folder / "config.json")
    stated = _in_config(config)
    method = stated.get("quant_method") or _implied_method(config, stated)
    for method_of_file, name, key in _OWN_FILES:
        # A method's name may have a suffix, as in modelopt_fp4.
        may_be_its_file = method is None or str(method).lower().startswith(method_of_file)
        if may_be_its_file and key in (in_file := read_json_object(folder / name)):
            stated = in_file | stated
            method = method or in_file.get("quant_method") or method_of_file
    if not stated and method is None:
        return None
    return stated | {"quant_method": method}


def is_quantized(folder: Path) -> bool:
    """Whether the checkpoint's settings say that it is quantized."""
    return quantization_settings(folder) is not None


def _in_config(config: dict[str, Any]) -> dict[str, Any]:
    """A model that takes images may have the settings in its text part."""
    for section in (config, config.get("text_config")):
        for key in _CONFIG_KEYS:
            stated = section.get(key) if isinstance(section, dict) else None
            if isinstance(stated, dict):
                return stated
            if stated is not None:
                raise LoadError(f"the {key} in config.json is not a JSON object")
    return {}


def _implied_method(config: dict[str, Any], stated: dict[str, Any]) -> str | None:
    """Recognizes the tools that leave `quant_method` out."""
    if isinstance(config.get("quantization"), dict) and "bits" in config["quantization"]:
        return "mlx"
    if stated.get("load_in_4bit") or stated.get("load_in_8bit"):
        return "bitsandbytes"
    if "quant_algo" in stated or "quantization" in stated:
        return "modelopt"
    return None
