"""A variant that is not served is refused by name, from the settings alone."""

import json
import subprocess
import sys

import pytest

from deployments.engine.models.families import FAMILIES
from deployments.kernels.quantized import GROUP_MULTIPLE
from deployments.model.checkpoint import described
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.quantized import schemes, variants

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
GPTQ = AWQ | {"quant_method": "gptq"}
AUTO_ROUND = AWQ | {"quant_method": "auto-round"}


def compressed(weights=None, **settings):
    weights = {"num_bits": 4, "type": "int", "group_size": 128} | (weights or {})
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups} | settings


def write_config(folder, quantization, **config):
    config = {"model_type": "llama", "quantization_config": quantization} | config
    (folder / "config.json").write_text(json.dumps(config))


def refusal(folder):
    with pytest.raises(LoadError) as caught:
        variants.refuse_unserved_variant(folder)
    return str(caught.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_method": "bitsandbytes"}, "the quant_method 'bitsandbytes'"),
        ({"load_in_4bit": True}, "the quant_method 'bitsandbytes'"),
        ({"quant_method": "exl2"}, "the quant_method 'exl2'"),
        ({"bits": 4}, "names no quant_method"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "the fmt 'e5m2'"),
        ({"quant_method": "fp8", "weight_block_size": [128, 24]}, "groups of 24"),
        ({"quant_method": "fp8", "weight_block_size": [0, 128]}, "0 is not a size"),
        ({"quant_method": "fp8", "weight_block_size": 128}, "fp8 settings are not valid"),
        (AWQ | {"version": "GEMV"}, "the AWQ version 'GEMV'"),
        (AWQ | {"version": "marlin"}, "the AWQ version 'marlin'"),
        (AWQ | {"quant_method": "awq_marlin", "version": "marlin"}, "the AWQ version 'marlin'"),
        (AWQ | {"backend": "llm-awq"}, "llm-awq"),
        (AWQ | {"bits": 8}, "AWQ with 8 bits"),
        (GPTQ | {"bits": "4"}, "'4' is not a size"),
        (GPTQ | {"bits": 3}, "3-bit integers"),
        (GPTQ | {"dynamic": {"+:.*mlp.*": {"bits": 2}}}, "2-bit integers"),
        (GPTQ | {"group_size": 8}, "groups of 8"),
        (GPTQ | {"checkpoint_format": "bitblas"}, "the GPTQ format 'bitblas'"),
        (GPTQ | {"is_marlin_format": True}, "the GPTQ format 'marlin'"),
        (GPTQ | {"pack_dtype": "int16"}, "the pack_dtype 'int16'"),
        (GPTQ | {"rotation": "hadamard"}, "'rotation'"),
        ({"quant_method": "gptq"}, "gptq settings lack 'bits'"),
        (AUTO_ROUND | {"data_type": "mx_fp"}, "the data_type 'mx_fp'"),
        (AUTO_ROUND | {"extra_config": {"lm_head": {"data_type": "nv_fp"}}}, "'nv_fp'"),
        (AUTO_ROUND | {"packing_format": "auto_round:fake"}, "'auto_round:fake'"),
        (compressed({"num_bits": 3}), "3-bit integers"),
        (compressed({"num_bits": 6, "type": "float"}), "6-bit floats"),
        (compressed({"type": "codebook"}), "the type 'codebook'"),
        (compressed(format="marlin-24"), "the compressed-tensors format 'marlin-24'"),
        (compressed(format="dense"), "the compressed-tensors format 'dense'"),
        (compressed(sparsity_config={"format": "sparse-24-bitmask"}), "'sparse-24-bitmask'"),
        (compressed(transform_config={"config_groups": {"R1": {}}}), "rotations"),
        ({"quant_method": "modelopt", "quant_algo": "W4A16_AWQ"}, "algorithm 'W4A16_AWQ'"),
        ("awq", "quantization_config in config.json is not a JSON object"),
    ],
)
def test_a_variant_is_refused_by_name(tmp_path, settings, words):
    write_config(tmp_path, settings)
    assert words in refusal(tmp_path)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "gpt2"}, "checkpoint of the gpt2 family"),
        ({"model_type": "bert"}, "checkpoint of the bert family"),
        ({"model_type": "mistral3", "text_config": {"model_type": "mistral4"}}, "mistral4 family"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "embedding model or reranker"),
    ],
)
def test_a_model_that_the_fused_runner_does_not_serve_is_refused(tmp_path, config, words):
    write_config(tmp_path, AWQ, **config)
    assert words in refusal(tmp_path)


@pytest.mark.parametrize(
    ("file", "contents", "words"),
    [
        ("modules.json", "[]", "embedding model or reranker"),
        ("quantize_config.json", '{"bits": 4, "checkpoint_format": "marlin"}', "'marlin'"),
        ("quantize_config.json", '{"bits": 4', "quantize_config.json cannot be read"),
        ("config.json", '{"quantization": {"bits": 4, "group_size": 64}}', "'mlx'"),
    ],
)
def test_other_files_can_rule_a_checkpoint_out(tmp_path, file, contents, words):
    write_config(tmp_path, GPTQ)
    (tmp_path / file).write_text(contents)
    assert words in refusal(tmp_path)


@pytest.mark.parametrize(
    ("settings", "kinds"),
    [
        (compressed(sparsity_config={"format": "dense"}, transform_config={}), ["int"]),
        (compressed(config_groups={}, format="dense", kv_cache_scheme={"num_bits": 8}), []),
        (AUTO_ROUND | {"extra_config": {"mlp.gate": {"bits": 16, "data_type": "fp"}}}, ["int"]),
        (
            {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {"a": {"quant_algo": "FP8"}, "b": {"quant_algo": "NVFP4"}},
            },
            ["fp8", "fp4"],
        ),
    ],
)
def test_settings_that_change_no_weight_are_accepted(tmp_path, settings, kinds):
    text_config = {"quantization_config": settings}
    write_config(tmp_path, None, model_type="gemma3", text_config=text_config)
    assert [scheme.kind for scheme in variants.read_format(tmp_path).schemes] == kinds


def test_the_settings_of_an_onnx_copy_do_not_make_a_model_quantized(tmp_path):
    write_config(tmp_path, None, model_type="bert")
    for name in ("quantize_config.json", "quant_config.json"):
        (tmp_path / name).write_text('{"per_channel": true, "reduce_range": true}')
    assert variants.read_format(tmp_path) is None


def test_what_is_copied_to_do_without_torch_is_up_to_date():
    assert FAMILIES.keys() == variants.FUSED_FAMILIES
    assert variants.FUSED_WRAPPERS == described._WRAPPERS
    assert schemes.GROUP_MULTIPLE == GROUP_MULTIPLE


def test_refusing_needs_no_torch():
    script = f"import sys, {variants.__name__}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
