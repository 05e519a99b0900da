"""Tiny checkpoints that a format's own library quantizes, and dequantizes for the oracle.

The libraries that are slow to install or to import have written theirs once, into `WRITTEN`:
`scripts/drill quantized` does that again.
"""

import json
import re
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import pad
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

from deployments.kernels.batch import NO_SLOT, Batch, Placement
from deployments.kernels.cache import CacheSizes
from deployments.model.checkpoint.described import describe_checkpoint
from deployments.model.checkpoint.inspection import read_model_config

WRITTEN = Path(__file__).parent / "data" / "quantized"
EXPECTED_FILE = "expected.safetensors"
# Groups of 64 leave the MLP's second matrix a short last group.
SIZES = {"vocab_size": 32, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1}
TOKENS = [3, 17, 29, 8, 21]
_QUANTIZED_MATRIX = re.compile(r"layers\..*(_proj\w*|\.w[123]|\.fc[12])(\.weight)?")


class Quantization(NamedTuple):
    """What a library made of some float tensors."""

    stored: dict[str, torch.Tensor]
    dequantized: dict[str, torch.Tensor]
    settings: dict
    """The checkpoint's quantization_config."""


def save_quantized(model, folder, quantize, **options):
    """Saves the model with the names that it is published with. Returns the dequantized tensors."""
    model.save_pretrained(folder, **options)
    with edited_tensors(folder) as tensors:
        names = [name for name, tensor in tensors.items() if is_quantizable(name, tensor)]
        result = quantize({name: tensors.pop(name) for name in names})
        dequantized = tensors | result.dequantized
        tensors |= result.stored
    update_json(folder / "config.json", quantization_config=result.settings)
    return dequantized


def is_quantizable(name, tensor):
    is_matrix = tensor.ndim > 1 and not name.endswith("bias")
    return is_matrix and _QUANTIZED_MATRIX.search(name) is not None


def update_json(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def update_settings(folder, **settings):
    """Changes some keys of the checkpoint's quantization_config."""
    path = folder / "config.json"
    stated = json.loads(path.read_text())["quantization_config"]
    update_json(path, quantization_config=stated | settings)


@contextmanager
def edited_tensors(folder):
    """Gives the checkpoint's tensors by name, and saves them again afterwards."""
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    yield tensors
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path)


def float_twin(config, tensors, mapping=MODEL_FOR_CAUSAL_LM_MAPPING):
    """transformers' own model, with exactly these weights."""
    model, report = mapping[type(config)].from_pretrained(
        None,
        config=config,
        state_dict=dict(tensors),
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model.eval()


@torch.no_grad()
def plain_logits(config, tensors):
    return float_twin(config, tensors)(torch.tensor([TOKENS]), use_cache=False).logits[0]


def program_in(folder):
    return describe_checkpoint(folder, read_model_config(folder))


@torch.inference_mode()
def logits_of(runner):
    """One step over all of `TOKENS`."""
    runner.allocate_cache(CacheSizes(blocks=1, window_blocks=1, state_slots=1))
    batch = Batch()
    batch.add(TOKENS, 0, Placement([0], [0], NO_SLOT, write_slot=0), range(len(TOKENS)))
    return runner.prepare(batch)().cpu()


def fp8(matrices, block=(32, 32), scale_fmt="float"):
    """transformers' FP8. Without a block, each matrix has one scale."""
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=block, scale_fmt=scale_fmt)
    quantizer = SimpleNamespace(quantization_config=config)
    stored = {}
    dequantized = {}
    for name, matrix in matrices.items():
        # transformers takes only whole blocks. Zeros fill the last ones up, and change no scale.
        outputs, inputs = matrix.shape[-2:]
        rows, group = block or (1, 1)
        padded = pad(matrix, (0, -inputs % group, 0, -outputs % rows))
        tensors = Fp8Quantize(quantizer).convert({name: padded})
        codes, scales = tensors.values()
        weights = Fp8Dequantize(quantizer).convert(
            {"weight": codes, "weight_scale_inv": scales.float()}
        )["weight"]
        stored |= tensors | {name: codes[..., :outputs, :inputs]}
        dequantized[name] = weights[..., :outputs, :inputs].contiguous()
    return Quantization(stored, dequantized, json.loads(config.to_json_string(use_diff=False)))


def exact_fp8(matrices):
    """Its scales are powers of two, which backends keep in float16 without rounding them."""
    return fp8(matrices, scale_fmt="ue8m0")


def compressed(matrices, groups, ignore=()):
    """compressed-tensors, with its own `config_groups`: targets by preset, or whole schemes."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
    from compressed_tensors.quantization.lifecycle.forward import fake_quantize

    model = _linear_layers(matrices)
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=list(ignore)))
    dequantized = dict(matrices)
    for name, layer in model.named_modules():
        if hasattr(layer, "quantization_scheme"):
            arguments = layer.quantization_scheme.weights
            scales, zero_points, global_scale = _calibrate(layer, arguments)
            dequantized[f"{name}.weight"] = fake_quantize(
                layer.weight.data, scales, zero_points, arguments, global_scale=global_scale
            )
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    settings = compressor.quantization_config.model_dump(mode="json")
    return Quantization(model.state_dict(), dequantized, settings)


def _linear_layers(matrices):
    """The library quantizes only modules, and transformers' experts are none."""
    model = torch.nn.Module()
    for name, matrix in matrices.items():
        *path, last, _ = name.split(".")
        parent = model
        for step in path:
            if not hasattr(parent, step):
                parent.add_module(step, torch.nn.Module())
            parent = getattr(parent, step)
        layer = torch.nn.Linear(*matrix.shape[::-1], bias=False)
        layer.weight.data = matrix.clone()
        parent.add_module(last, layer)
    return model


def _calibrate(layer, arguments):
    """Sets a layer's scales from the extremes of each block, as llm-compressor's observer does."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    weight = layer.weight.data
    outputs, inputs = weight.shape
    rows, group = arguments.block_structure or (1, arguments.group_size or inputs)
    if arguments.strategy == "tensor":
        rows = outputs
    padded = pad(weight, (0, -inputs % group, 0, -outputs % rows))
    blocks = padded.unflatten(1, (-1, group)).unflatten(0, (-1, rows))
    global_scale = None
    if hasattr(layer, "weight_global_scale"):
        global_scale = generate_gparam(weight.min(), weight.max())
        layer.weight_global_scale.data = global_scale
    extremes = (blocks.amin(dim=(1, 3)), blocks.amax(dim=(1, 3)))
    scales, zero_points = calculate_qparams(*extremes, arguments, global_scale)
    layer.weight_scale.data = scales.reshape(layer.weight_scale.shape)
    zero_points = zero_points.reshape(layer.weight_scale.shape)
    if hasattr(layer, "weight_zero_point"):
        layer.weight_zero_point.data = zero_points
    return layer.weight_scale.data, zero_points, global_scale
