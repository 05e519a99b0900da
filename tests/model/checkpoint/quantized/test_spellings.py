"""Other tools and older releases save the same weights in other ways, with the same logits."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.model.checkpoint.quantized.checkpoints import assert_gives, expected_in, on_cpp
from tests.support.quantized import edited_tensors, program_in, update_json, update_settings

LAYER = "model.layers.0"
DOWN = f"{LAYER}.mlp.down_proj"


def assert_unchanged(folder):
    assert_gives(on_cpp(program_in(folder)), expected_in(folder))


def renamed(tensors, old, new):
    for name in [name for name in tensors if name.endswith(old)]:
        tensors[name.removesuffix(old) + new] = tensors.pop(name)


@pytest.mark.parametrize(
    ("name", "file", "settings"),
    [
        ("gptq", "quantize_config.json", {"bits": 4, "group_size": 64, "sym": False}),
        ("awq", "quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}),
        ("modelopt-nvfp4", None, None),
    ],
)
def test_settings_in_a_file_of_their_own(copy_of, name, file, settings):
    folder = copy_of(name)
    update_json(folder / "config.json", quantization_config=None)
    if file:
        (folder / file).write_text(json.dumps(settings), encoding="utf-8-sig")
    assert_unchanged(folder)


@pytest.mark.parametrize("name", ["awq", "gptq"])
def test_a_method_that_is_named_after_a_kernel(copy_of, name):
    folder = copy_of(name)
    update_settings(folder, quant_method=f"{name}_marlin")
    assert_unchanged(folder)


def test_the_first_key_of_compressed_tensors(copy_of):
    folder = copy_of("compressed-int8")
    path = folder / "config.json"
    path.write_text(path.read_text().replace('"quantization_config"', '"compression_config"'))
    assert_unchanged(folder)


def test_the_second_version_of_gptq(copy_of):
    # auto-round's own packing is the same layout, and GPTQModel gives single modules other bits.
    folder = copy_of("auto-round-mixed")
    dynamic = {r"+:.*\.v_proj": {"bits": 8, "group_size": 32}, "-:lm_head": {}}
    settings = {"quant_method": "gptq", "checkpoint_format": "gptq_v2", "dynamic": dynamic}
    update_json(
        folder / "config.json", quantization_config=settings | {"bits": 4, "group_size": 64}
    )
    assert_unchanged(folder)


def test_zero_points_of_zero_in_the_first_version_of_gptq(copy_of):
    folder = copy_of("gptq")
    with edited_tensors(folder) as tensors:
        # The zero points 0, 3, 0, 0, 15, 1, 0 and 8, less one each, as GPTQModel subtracts it.
        tensors[f"{DOWN}.qzeros"].fill_(0x801F0030 - 0x11111111)
        tensors[f"{DOWN}.qweight"].zero_()
        tensors[f"{DOWN}.scales"].fill_(1)
    weights = [each.weight for each in program_in(folder).parameters() if hasattr(each, "weight")]
    (down,) = [each for each in weights if each.shape == (64, 96)]
    assert down.read()[:8, 0].tolist() == [0, -3, 0, 0, -15, -1, 0, -8]


def test_biases_of_zeros_that_the_model_does_not_have(copy_of):
    folder = copy_of("gptq")
    with edited_tensors(folder) as tensors:
        for name in [name for name in tensors if name.endswith(".scales")]:
            tensors[name.removesuffix("scales") + "bias"] = torch.zeros(tensors[name].shape[1])
    assert_unchanged(folder)


def test_fp8_as_red_hat_and_mistral_saved_it(copy_of):
    folder = copy_of("fp8-by-tensor")
    with edited_tensors(folder) as tensors:
        renamed(tensors, "down_proj.weight_scale_inv", "down_proj.weight_scale")
        tensors[f"{DOWN}.weight_scale"] = tensors[f"{DOWN}.weight_scale"].reshape(())
        for name in (
            "mlp.down_proj.input_scale",
            "mlp.up_proj.activation_scale",
            "self_attn.kv_scale",
        ):
            tensors[f"{LAYER}.{name}"] = torch.tensor(0.5)
    assert_unchanged(folder)


def test_fp8_by_channel_as_fbgemm_saves_it(copy_of):
    folder = copy_of("fp8-by-tensor")
    with edited_tensors(folder) as tensors:
        tensors[f"{DOWN}.weight_scale"] = tensors.pop(f"{DOWN}.weight_scale_inv").expand(64, 1)
    update_json(folder / "config.json", quantization_config={"quant_method": "fbgemm_fp8"})
    assert_unchanged(folder)


def test_mixed_precision_as_modelopt_states_it(copy_of):
    folder = copy_of("compressed-fp8")
    algorithms = ("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "MXFP8", "FP8_PB_WO")
    layers = {name: {"quant_algo": name} for name in algorithms}
    layers["FP8_PB_WO"]["group_size"] = 64
    settings = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}
    (folder / "hf_quant_config.json").write_text(json.dumps(settings))
    update_json(folder / "config.json", quantization_config={"quant_method": "modelopt_mixed"})
    assert_unchanged(folder)


def test_the_state_that_modelopt_leaves_behind(copy_of):
    folder = copy_of("modelopt-nvfp4")
    with edited_tensors(folder) as tensors:
        module = f"{LAYER}.mlp.experts.0.down_proj"
        scale = tensors[f"{module}.weight_scale_2"]
        tensors[f"{module}.weight_quantizer._double_scale"] = scale.clone()
        tensors[f"{module}.input_quantizer._amax"] = torch.tensor(3.0)
    assert_unchanged(folder)


def test_exponents_as_plain_bytes(copy_of):
    folder = copy_of("fp8-oblong-blocks-ue8m0")
    with edited_tensors(folder) as tensors:
        tensors[f"{DOWN}.weight_scale_inv"] = tensors[f"{DOWN}.weight_scale_inv"].view(torch.uint8)
    assert_unchanged(folder)


def test_groups_by_activation_order_in_compressed_tensors(copy_of):
    """The library no longer writes them, so its packing is given GPTQ's reordered codes."""
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32

    def signed(words):
        return (words[..., None] >> torch.arange(0, 32, 4) & 0xF).flatten(1).to(torch.int8) - 8

    folder = copy_of("gptq-desc-act")
    with edited_tensors(folder) as tensors:
        for module in [name.removesuffix(".qweight") for name in tensors if "qweight" in name]:
            codes = signed(tensors.pop(f"{module}.qweight").T)
            tensors[f"{module}.weight_packed"] = pack_to_int32(codes, 4)
            tensors[f"{module}.weight_shape"] = torch.tensor(codes.shape)
            tensors[f"{module}.weight_scale"] = tensors.pop(f"{module}.scales").T
            # Releases of that time did not pack their zero points.
            tensors[f"{module}.weight_zero_point"] = signed(tensors.pop(f"{module}.qzeros")).T + 1
        renamed(tensors, ".g_idx", ".weight_g_idx")
    weights = {"num_bits": 4, "group_size": 32, "symmetric": False, "actorder": "group"}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    update_settings(folder, quant_method="compressed-tensors", config_groups=groups)
    assert_unchanged(folder)


def test_a_matrix_whose_tensors_are_in_different_shards(copy_of):
    folder = copy_of("awq")
    tensors = load_file(folder / "model.safetensors")
    shards = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(sorted(tensors))}
    for shard in set(shards.values()):
        save_file(
            {name: tensors[name] for name in tensors if shards[name] == shard}, folder / shard
        )
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_unchanged(folder)


def test_a_pytorch_file(copy_of):
    folder = copy_of("awq")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert_unchanged(folder)
