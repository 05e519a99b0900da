"""Writes the tiny checkpoints that need a heavy library: `scripts/drill quantized [NAME ...]`.

Each goes to tests/support/data/quantized, with the logits that transformers computes from the
library's own dequantization. Commit what changes there.
"""

import copy
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from tests.support import models, quantized
from tests.support.quantized import SIZES, WRITTEN, Quantization

KEPT_FILES = ("config.json", "hf_quant_config.json", "model.safetensors")
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
FAMILIES = {
    "llama": {},
    "qwen3_moe": EXPERTS | {"moe_intermediate_size": 32},
    # Square matrices have the right shape even if they are read the wrong way round.
    "gpt_oss": EXPERTS | {"intermediate_size": 64, "max_position_embeddings": 131072},
}
# Rounding to four bits moves a matrix by about a tenth. A misread one is off by more than itself.
LARGEST_ERROR = 0.2


def auto_round(model, folder, export, scheme="W4A16", **options):
    from auto_round import AutoRound

    rounder = AutoRound(
        model.half(),
        models.small_tokenizer(),
        scheme=scheme,
        iters=0,
        disable_opt_rtn=True,
        enable_torch_compile=False,
        device_map="cpu",
        **options,
    )
    rounder.quantize_and_save(str(folder / "export"), format=export)
    (saved,) = folder.rglob("model.safetensors")
    shutil.copytree(saved.parent, folder, dirs_exist_ok=True)
    return dequantized_by_auto_round(folder)


def dequantized_by_auto_round(folder):
    from auto_round.export.export_to_awq.utils import dequantize_gemm
    from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp

    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    packing = settings.get("packing_format", settings["quant_method"])
    tensors = load_file(folder / "model.safetensors")
    for module in modules_with(tensors, ".qweight"):
        roles = ("qweight", "qzeros", "scales", "g_idx")
        parts = {
            role: tensors.pop(f"{module}.{role}") for role in roles if f"{module}.{role}" in tensors
        }
        parts["scales"] = parts["scales"].float()
        own = settings | settings.get("extra_config", {}).get(module, {})
        bits, group = own["bits"], own["group_size"]
        if "awq" in packing:
            weights = dequantize_gemm(**parts, bits=bits, group_size=group)
        else:
            library = qlinear_torch_zp if packing.endswith("gptq") else qlinear_torch
            words, outputs = parts["qweight"].shape
            inputs = words * 32 // bits
            # The library's layer fails on a short last group, and on g_idx unless it is square.
            # So each input is given to it as a group of its own.
            groups = parts["g_idx"] if "g_idx" in parts else torch.arange(inputs) // group
            layer = library.QuantLinear(bits, 1, inputs, outputs, bias=False)
            layer.qweight = parts["qweight"]
            layer.qzeros = parts["qzeros"][groups]
            layer.scales = parts["scales"][groups]
            weights = layer(torch.eye(inputs))
        tensors[f"{module}.weight"] = weights.T.contiguous()
    return tensors


def reordered_gptq(model, folder):
    """auto-round reads desc_act but does not write it, so the inputs are regrouped here."""
    down = model.model.layers[0].mlp.down_proj
    orders = {
        inputs: torch.randperm(inputs, generator=torch.Generator().manual_seed(0))
        for inputs in (down.in_features, down.out_features)
    }
    for layer in model.model.layers.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.data = layer.weight.data[:, orders[layer.in_features]]
    auto_round(model, folder, "auto_gptq", group_size=32, sym=False)

    shifts = torch.arange(0, 32, 4)[:, None]
    with quantized.edited_tensors(folder) as tensors:
        for module in modules_with(tensors, ".qweight"):
            groups = tensors[f"{module}.g_idx"]
            back = orders[len(groups)].argsort()
            codes = (tensors[f"{module}.qweight"][:, None] >> shifts & 0xF).flatten(0, 1)[back]
            tensors[f"{module}.qweight"] = (codes.unflatten(0, (-1, 8)) << shifts).sum(dim=1).int()
            tensors[f"{module}.g_idx"] = groups[back]
    quantized.update_settings(folder, desc_act=True)
    return dequantized_by_auto_round(folder)


def modelopt(model, folder, preset):
    import modelopt.torch.quantization as quantization
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.export.quant_utils import from_quantized_weight
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    model.config.architectures = [type(model).__name__]
    settings = copy.deepcopy(getattr(quantization, preset))
    settings["quant_cfg"] += quantization.FP8_KV_CFG["quant_cfg"]
    quantization.quantize(model, settings, lambda model: model(torch.arange(32)[None]))
    export_hf_checkpoint(model, export_dir=folder)

    stored = load_file(folder / "model.safetensors")
    tensors = {name: each for name, each in stored.items() if "_scale" not in name}
    for name, codes in tensors.items():
        is_stacked = codes.ndim == 3
        scale_name = f"{name}_weight_scale" if is_stacked else f"{name}_scale"
        if codes.dtype == torch.float8_e4m3fn:
            tensors[name] = from_quantized_weight(codes, stored[scale_name], "fp8", torch.float32)
        elif codes.dtype == torch.uint8:
            turn = (lambda each: each.mT.contiguous()) if is_stacked else (lambda each: each)
            codes = turn(codes)
            shape = (*codes.shape[:-1], 2 * codes.shape[-1])
            weights = NVFP4QTensor(shape, torch.float32, codes).dequantize(
                scale=turn(stored[scale_name]),
                double_scale=stored[f"{scale_name}_2"],
                block_sizes={-1: 16},
            )
            tensors[name] = turn(weights)
    return tensors


def mxfp4(matrices):
    """transformers dequantizes, but needs a GPU kernel to quantize. ModelOpt's does not."""
    from modelopt.torch.quantization.qtensor import MXFP4QTensor
    from transformers import Mxfp4Config
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    stored = dict(matrices)
    dequantized = dict(matrices)
    for name in [name for name in matrices if ".experts." in name]:
        matrix = stored.pop(name).mT.contiguous()
        packed, scales = MXFP4QTensor.quantize(matrix, block_size=32)
        blocks = packed._quantized_data.view(*matrix.shape[:2], -1, 16)
        scales = scales.view(blocks.shape[:-1])
        stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        dequantized[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return Quantization(stored, dequantized, Mxfp4Config().to_dict())


def compressed_fp4(matrices):
    """The library compiles its rounding to FP4, which takes too long for a test."""
    groups = {"NVFP4A16": ["re:.*mlp.*"], "MXFP4A16": ["re:.*self_attn.*"]}
    with torch.compiler.set_stance("force_eager"):
        return quantized.compressed({name: each.float() for name, each in matrices.items()}, groups)


def modules_with(tensors, suffix):
    return [name.removesuffix(suffix) for name in tensors if name.endswith(suffix)]


def with_stacked_experts(tensors):
    """transformers' gpt-oss has its experts stacked, with gate and up outputs alternating."""
    experts = "model.layers.0.mlp.experts"
    if f"{experts}.0.gate_proj.weight" not in tensors:
        return tensors

    def stacked(name):
        count = EXPERTS["num_local_experts"]
        return torch.stack([tensors.pop(f"{experts}.{index}.{name}").t() for index in range(count)])

    for role, suffix in (("weight", ""), ("bias", "_bias")):
        halves = [stacked(f"gate_proj.{role}"), stacked(f"up_proj.{role}")]
        tensors[f"{experts}.gate_up_proj{suffix}"] = torch.stack(halves, dim=-1).flatten(-2)
        tensors[f"{experts}.down_proj{suffix}"] = stacked(f"down_proj.{role}")
    return tensors


MIXED_BITS = {"model.layers.0.self_attn.v_proj": {"bits": 8, "group_size": 32}}
# auto-round patches transformers' experts in a way that ModelOpt cannot read, so it comes later.
CHECKPOINTS = {
    "modelopt-fp8": ("llama", partial(modelopt, preset="FP8_DEFAULT_CFG")),
    "modelopt-nvfp4": ("qwen3_moe", partial(modelopt, preset="NVFP4_DEFAULT_CFG")),
    "modelopt-nvfp4-gpt-oss": ("gpt_oss", partial(modelopt, preset="NVFP4_DEFAULT_CFG")),
    "awq": ("llama", partial(auto_round, export="auto_awq", group_size=32, sym=False)),
    "awq-experts": ("qwen3_moe", partial(auto_round, export="auto_awq", group_size=32)),
    "gptq": ("llama", partial(auto_round, export="auto_gptq", group_size=64, sym=False)),
    "gptq-8-bits-by-row": (
        "llama",
        partial(auto_round, export="auto_gptq", scheme="W8A16", group_size=-1),
    ),
    "gptq-desc-act": ("llama", reordered_gptq),
    "auto-round-mixed": (
        "llama",
        partial(auto_round, export="auto_round", group_size=64, sym=False, layer_config=MIXED_BITS),
    ),
    "auto-round-gpt-oss": ("gpt_oss", partial(auto_round, export="auto_round", group_size=32)),
    "mxfp4": ("gpt_oss", partial(quantized.save_quantized, quantize=mxfp4)),
    "compressed-fp4": ("llama", partial(quantized.save_quantized, quantize=compressed_fp4)),
}


def write(name):
    family, quantize = CHECKPOINTS[name]
    new_model = partial(models.tiny, family, torch.bfloat16, **SIZES | FAMILIES[family])
    original = new_model()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        tensors = quantize(new_model(), folder)
        shutil.rmtree(WRITTEN / name, ignore_errors=True)
        (WRITTEN / name).mkdir(parents=True)
        for file in KEPT_FILES:
            if (folder / file).exists():
                shutil.copyfile(folder / file, WRITTEN / name / file)

    if family == "gpt_oss":
        tensors = with_stacked_experts(tensors)
    twin = quantized.float_twin(original.config, tensors).state_dict()
    errors = [
        (twin[key] - each).norm() / each.norm() for key, each in original.state_dict().items()
    ]
    assert 0 < max(errors) < LARGEST_ERROR, f"{name} is not the model that was quantized"
    logits = quantized.plain_logits(original.config, tensors)
    save_file({"logits": logits}, WRITTEN / name / quantized.EXPECTED_FILE)
    print(f"{name}: written, and its weights moved by up to {max(errors):.1%}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKPOINTS:
        write(name)
