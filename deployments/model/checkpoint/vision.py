"""Loads only the vision part of a checkpoint whose decoder runs on our own description."""

import copy
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from deployments.engine.images.tower import TOWERS, VisionTower
from deployments.engine.models.quiet import transformers_silenced
from deployments.engine.models.tensors import plain_name
from deployments.model.checkpoint.weights import load_weights


def load_tower(
    folder: Path, model_config: Any, device: torch.device, dtype: torch.dtype
) -> VisionTower:
    """Raises LoadError if the vision part's tensors do not match the model."""
    config = copy.deepcopy(model_config)
    text_config = config.get_text_config()
    text_config.num_hidden_layers = 0
    if getattr(text_config, "layer_types", None):
        text_config.layer_types = []

    # transformers would report every tensor of the decoder's layers as unexpected.
    with transformers_silenced():
        whole = load_weights(
            AutoModelForImageTextToText,
            folder,
            dtype="auto",
            attention=None,
            config=config,
            left_out=lambda name: plain_name(name).startswith("layers."),
        )

    # What remains of the decoder is still mapped from its files, and has never been read.
    model = whole.base_model
    decoder = model.get_decoder()
    for name, child in list(model.named_children()):
        if child is decoder:
            delattr(model, name)
    # Buffers keep their type, because 16 bits are too few for RoPE's frequencies.
    for parameter in model.parameters():
        parameter.data = parameter.data.to(device, dtype)
    return TOWERS[config.model_type](model.to(device))
