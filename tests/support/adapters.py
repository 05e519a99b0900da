"""Random LoRA adapters that PEFT writes, and PEFT as their oracle."""

import copy
import warnings
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from tests.support import models

SEVEN_MATRICES = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def with_adapter(model, folder, seed, dtype=torch.float32, strength=0.3, **lora_config):
    """Saves an adapter for the model, and returns PEFT's copy of the model with that adapter.

    Each change to a matrix is about `strength` times the size of the matrix.
    """
    import peft

    settings = {"r": 4, "target_modules": SEVEN_MATRICES, "task_type": "CAUSAL_LM"} | lora_config
    with warnings.catch_warnings(action="ignore"):
        adapted = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(**settings))
        generator = torch.Generator().manual_seed(seed)
        for layer in adapted.modules():
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                _randomise(layer, generator, dtype, strength)
        adapted.save_pretrained(folder)
    return adapted.float().eval().requires_grad_(False)


def _randomise(layer, generator, dtype, strength):
    change = strength * next(layer.get_base_layer().parameters()).float().std()
    size = (change / layer.scaling["default"] / layer.r["default"] ** 0.5).sqrt()
    for name, factor in layer.named_parameters():
        if name.startswith("lora_"):
            factor.data = (torch.randn(factor.shape, generator=generator) * size).to(dtype)


def save_adapter(base, folder, seed, **settings):
    """Saves an adapter for a model on the Hub or in a folder, and returns the adapter's folder."""
    source = base if Path(base).is_dir() else models.folder(base)
    model = AutoModelForCausalLM.from_pretrained(source)
    model.name_or_path = str(base)
    with_adapter(model, folder, seed, **settings)
    return Path(folder)
