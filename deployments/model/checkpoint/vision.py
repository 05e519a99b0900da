"""Loads only the vision part of a checkpoint whose decoder runs on our own description."""

import copy
from pathlib import Path
from typing import Any

import torch
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoModelForImageTextToText

from deployments.engine.gpu_memory import GpuMemory
from deployments.engine.images.tower import TOWERS, VisionTower
from deployments.engine.models.quiet import transformers_silenced
from deployments.engine.models.tensors import plain_name
from deployments.kernels.mapped import MappedFiles
from deployments.kernels.weights import QuantizedWeight
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.quantized.reading import read_weights
from deployments.model.checkpoint.quantized.schemes import Format
from deployments.model.checkpoint.quantized.variants import read_format
from deployments.model.checkpoint.tensors import stored_tensors
from deployments.model.checkpoint.unused import reads_images_or_audio
from deployments.model.checkpoint.weights import load_state, load_weights


def load_tower(
    folder: Path,
    model_config: Any,
    device: torch.device,
    dtype: torch.dtype,
    gpu: GpuMemory | None = None,
) -> VisionTower:
    """Raises LoadError if the vision part's tensors do not match the model."""
    config = copy.deepcopy(model_config)
    text_config = config.get_text_config()
    text_config.num_hidden_layers = 0
    if getattr(text_config, "layer_types", None):
        text_config.layer_types = []

    stored_format = read_format(folder)
    # transformers would report every tensor of the decoder's layers as unexpected.
    with transformers_silenced():
        if stored_format is not None:
            whole = _load_dequantized(folder, stored_format, config, dtype)
        else:
            whole = load_weights(
                AutoModelForImageTextToText,
                folder,
                dtype="auto",
                attention=None,
                config=config,
                left_out=_is_in_decoder_layer,
            )

    # What remains of the decoder is still mapped from its files, and has never been read.
    model = whole.base_model
    decoder = model.get_decoder()
    for name, child in list(model.named_children()):
        if child is decoder:
            delattr(model, name)
    if gpu:
        size = sum(parameter.numel() for parameter in model.parameters()) * dtype.itemsize
        gpu.require_more(size, "the vision tower's weights")
    sources = MappedFiles(model.parameters())
    # Buffers keep their type, because 16 bits are too few for RoPE's frequencies.
    for parameter in model.parameters():
        parameter.data = parameter.data.to(device, dtype)
        sources.forget()
    return TOWERS[config.model_type](model.to(device))


def _load_dequantized(folder: Path, stored_format: Format, config: Any, dtype: torch.dtype) -> Any:
    """The tower runs in transformers, so any of its matrices that are quantized become floats."""
    state = {}
    weights = read_weights(stored_tensors(folder), stored_format, config.model_type)
    for name, weight in weights.items():
        if reads_images_or_audio(name):
            tensor = weight.read()
            if name.endswith(".weight") and (
                tensor.itemsize == 1 or not tensor.is_floating_point()
            ):
                raise LoadError(f"the dtype is not supported for {name} ({tensor.dtype})")
            # A dequantized matrix is in float32, which is twice what the host needs to hold.
            is_dequantized = isinstance(weight, QuantizedWeight)
            state[name] = tensor.to(dtype) if is_dequantized else tensor
        elif not _is_in_decoder_layer(name):
            # The rest of the decoder is dropped after the load, so one number can stand in for it.
            state[name] = torch.zeros((), dtype=dtype).expand(weight.shape)
    # With these settings, transformers would look for a library to run the quantized matrices.
    for section in (config, config.get_text_config()):
        vars(section).pop("quantization_config", None)
    return load_state(MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)], config, state, dtype)


def _is_in_decoder_layer(name: str) -> bool:
    return plain_name(name).startswith("layers.")
