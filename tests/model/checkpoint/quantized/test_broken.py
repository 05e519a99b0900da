"""A damaged quantized checkpoint fails its load with the cause, and reaches no other runner."""

import pytest
import torch

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.stored import open_model
from deployments.model.generate.runners import Target, load_runner
from tests.support.quantized import edited_tensors, update_json, update_settings

DOWN = "model.layers.0.mlp.down_proj"
STACKED = "model.layers.0.mlp.experts.down_proj"
ONE_EXPERT = "model.layers.0.mlp.experts.1.down_proj"
# For a checkpoint of each format: a matrix, and the tensors that hold its codes and its scales.
MATRICES = {
    "fp8-blocks": (DOWN, ".weight", ".weight_scale_inv"),
    "compressed-packed": (DOWN, ".weight_packed", ".weight_scale"),
    "compressed-fp4": (DOWN, ".weight_packed", ".weight_scale"),
    "awq": (DOWN, ".qweight", ".scales"),
    "gptq": (DOWN, ".qweight", ".scales"),
    "mxfp4": (STACKED, "_blocks", "_scales"),
    "modelopt-fp8": (DOWN, ".weight", ".weight_scale"),
    "modelopt-nvfp4": (ONE_EXPERT, ".weight", ".weight_scale"),
}


def refusal(folder):
    with pytest.raises(LoadError) as caught:
        load_runner(open_model(folder), Target(torch.device("cpu")), with_images=False)
    return str(caught.value)


@pytest.mark.parametrize("name", MATRICES)
def test_a_truncated_file(copy_of, name):
    path = copy_of(name) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    assert f"{path} cannot be read" in refusal(path.parent)


@pytest.mark.parametrize("name", MATRICES)
def test_a_missing_scale(copy_of, name):
    folder = copy_of(name)
    module, _, scales = MATRICES[name]
    with edited_tensors(folder) as tensors:
        del tensors[module + scales]
    message = refusal(folder)
    assert module in message
    assert scales[1:] in message.partition("it lacks its")[2]


@pytest.mark.parametrize("name", MATRICES)
def test_scales_of_the_wrong_shape(copy_of, name):
    folder = copy_of(name)
    module, _, scales = MATRICES[name]
    with edited_tensors(folder) as tensors:
        tensors[module + scales] = torch.hstack([tensors[module + scales]] * 5)
    assert f"the shape is wrong for {module}{scales}" in refusal(folder)


@pytest.mark.parametrize("name", MATRICES)
def test_codes_of_the_wrong_shape(copy_of, name):
    folder = copy_of(name)
    module, codes, _ = MATRICES[name]
    with edited_tensors(folder) as tensors:
        tensors[module + codes] = tensors[module + codes][:, :-1]
    message = refusal(folder)
    assert module.removeprefix("model.") in message.partition("the shape is wrong for")[2]


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("awq", f"{DOWN}.qzeros", "it lacks its qzeros"),
        ("gptq", f"{DOWN}.qweight", "it lacks its qweight"),
        ("compressed-packed", f"{DOWN}.weight_zero_point", "it lacks its weight_zero_point"),
        ("compressed-packed", f"{DOWN}.weight_shape", "it lacks its weight_shape"),
        ("compressed-fp4", f"{DOWN}.weight_global_scale", "or weight_global_scale"),
        ("modelopt-nvfp4", f"{ONE_EXPERT}.weight_scale_2", "it lacks its weight_scale_2"),
        ("gptq-desc-act", f"{DOWN}.g_idx", "it lacks its g_idx"),
        ("mxfp4", f"{STACKED}_bias", "lacks layers.0.mlp.experts.down_proj_bias"),
    ],
)
def test_another_missing_tensor(copy_of, name, tensor, words):
    folder = copy_of(name)
    with edited_tensors(folder) as tensors:
        del tensors[tensor]
    assert words in refusal(folder)


@pytest.mark.parametrize(
    ("name", "role", "value", "words"),
    [
        ("gptq", "g_idx", torch.zeros(96).int(), "does not make groups of 64 inputs"),
        ("gptq", "weight", torch.zeros(64, 96), "also has it unquantized"),
        ("awq", "scales", torch.ones(3, 64).int(), f"not supported for {DOWN}.scales (I32)"),
        ("modelopt-fp8", "pre_quant_scale", torch.ones(96), "no place for layers.0.mlp.down_proj"),
        ("modelopt-fp8", "weight", torch.zeros(64, 96).bfloat16(), f"{DOWN}.weight (BF16)"),
        ("modelopt-fp8", "weight", torch.zeros(64, 96).to(torch.int8), "have no scheme for"),
        ("modelopt-fp8", "weight", torch.zeros(64, 96).to(torch.float8_e5m2), "(F8_E5M2)"),
        ("modelopt-fp8", "weight_zero_point", torch.ones(1), "floats with zero points"),
        ("awq", "bias", torch.ones(64), "does not match the tensors layers.0.mlp.down_proj.bias"),
    ],
)
def test_a_tensor_that_does_not_belong(copy_of, name, role, value, words):
    folder = copy_of(name)
    with edited_tensors(folder) as tensors:
        tensors[f"{DOWN}.{role}"] = value
    assert words in refusal(folder)


def test_a_group_size_that_is_not_the_tensors(copy_of):
    folder = copy_of("awq")
    update_settings(folder, group_size=16)
    assert "scales ([3, 64], not [6, 64])" in refusal(folder)


@pytest.mark.parametrize("settings", [None, {"quant_method": "awq"}])
def test_fp8_tensors_under_no_method_or_another_one(copy_of, settings):
    folder = copy_of("fp8-blocks")
    update_json(folder / "config.json", quantization_config=settings)
    assert "down_proj.weight_scale_inv" in refusal(folder)
