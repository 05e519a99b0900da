"""A checkpoint that its format's library wrote gives the logits of its dequantized weights."""

from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from deployments.engine.runners.fused import fused_on_cpu, fused_on_gpu
from deployments.kernels.operations import MixExperts, Project
from deployments.kernels.weights import QuantizedWeight
from deployments.model.checkpoint.inspection import read_model_config
from deployments.model.checkpoint.quantized.reading import holds_codes, read_weights
from deployments.model.checkpoint.quantized.variants import read_format
from deployments.model.checkpoint.tensors import stored_tensors
from tests.kernels.cuda.decoders import without_trials
from tests.model.checkpoint.quantized.checkpoints import (
    NAMES,
    assert_gives,
    expected_in,
    on_cpp,
    scheme,
)
from tests.support import described, models, quantized
from tests.support.architectures import load_saved
from tests.support.quantized import SIZES, WRITTEN, compressed, exact_fp8, fp8

# With `exact_fp8`, only float32's rounding remains.
EXACT = 2e-4
# The interpreter is slow, so it runs one checkpoint of each format.
ON_TRITON = [
    "fp8-blocks",
    "compressed-packed",
    "awq",
    "gptq",
    "gptq-desc-act",
    "mxfp4",
    "modelopt-fp8",
    "modelopt-nvfp4",
]


def program_and_logits(model, folder, quantize, **options):
    dequantized = quantized.save_quantized(model, folder, quantize, **options)
    return quantized.program_in(folder), quantized.plain_logits(model.config, dequantized)


def experts_of(program):
    mixtures = [each for each in program.operations if isinstance(each, MixExperts)]
    return [linear for each in mixtures for linear in (*each.ups, *each.downs)]


@pytest.mark.parametrize("name", NAMES)
def test_the_reference_and_the_cpp_kernels_give_its_logits(folder_of, name):
    program = quantized.program_in(folder_of(name))
    logits = expected_in(folder_of(name))
    assert_gives(fused_on_cpu(program, library=None), logits)
    assert_gives(on_cpp(program), logits)
    assert all(isinstance(each.weight, QuantizedWeight) for each in experts_of(program))


@pytest.mark.parametrize("name", NAMES)
def test_any_rows_can_be_read_alone(folder_of, name):
    # Backends read a large matrix in pieces, which may start inside a word or a block.
    folder = folder_of(name)
    family = read_model_config(folder).model_type
    weights = read_weights(stored_tensors(folder), read_format(folder), family).values()
    matrices = [each.item(1) if each.items else each for each in weights if holds_codes(each)]
    assert matrices
    rows = torch.tensor([29, 3, 4, 17])
    for matrix in matrices:
        assert torch.equal(matrix.rows(rows).read(), matrix.read()[rows])


@pytest.mark.parametrize("name", ON_TRITON)
def test_triton_gives_its_logits(folder_of, device, name):
    program = quantized.program_in(folder_of(name))
    logits = expected_in(folder_of(name))
    with without_trials():
        runner = fused_on_gpu(program, device, torch.float32)
    assert_gives(runner, logits)


def test_a_replica_loads_it_with_no_flag():
    runner, _ = load_saved(WRITTEN / "mxfp4")
    assert runner.name == "fused"
    assert_gives(runner, expected_in(WRITTEN / "mxfp4"))


@pytest.mark.parametrize("name", described.FAMILIES)
def test_every_family_loads_quantized(tmp_path, name):
    program, logits = program_and_logits(described.oracle(name), tmp_path, exact_fp8)
    assert_gives(on_cpp(program), logits, EXACT)
    projections = [each.linear for each in program.operations if isinstance(each, Project)]
    assert any(isinstance(each.weight, QuantizedWeight) for each in projections)
    assert all(isinstance(each.weight, QuantizedWeight) for each in experts_of(program))


@pytest.mark.parametrize(
    ("name", "largest_share"), [("fp8-blocks", 0.55), ("compressed-4-bits", 0.33)]
)
def test_weights_stay_small(tmp_path, name, largest_share):
    sizes = SIZES | {"hidden_size": 256, "intermediate_size": 384, "head_dim": 64}
    model = models.tiny("llama", torch.bfloat16, **sizes)
    quantize = partial(compressed, groups={"W4A16_ASYM": ["Linear"]})
    if name == "fp8-blocks":
        quantize = partial(fp8, block=(128, 128))
    quantized.save_quantized(model, tmp_path, quantize)
    program = quantized.program_in(tmp_path)
    unquantized = on_cpp(described.program_of(model)).weight_bytes
    assert on_cpp(program).weight_bytes < largest_share * unquantized


def test_a_gate_stays_quantized_beside_an_up_matrix_that_is_not(tmp_path):
    quantize = partial(compressed, groups={"W8A8": ["Linear"]}, ignore=["re:.*up_proj"])
    program, logits = program_and_logits(models.tiny("llama", **SIZES), tmp_path, quantize)
    assert_gives(on_cpp(program), logits)
    weights = [each.linear.weight for each in program.operations if isinstance(each, Project)]
    assert [each.shape for each in weights if not isinstance(each, QuantizedWeight)] == [(96, 64)]


def test_experts_may_be_stacked_in_a_family_that_publishes_them_one_by_one(tmp_path):
    model = described.oracle("qwen3_moe")
    program, logits = program_and_logits(model, tmp_path, fp8, save_original_format=False)
    stored = load_file(tmp_path / "model.safetensors")
    assert stored["model.layers.1.mlp.experts.gate_up_proj_scale_inv"].shape == (5, 2, 2)
    assert_gives(on_cpp(program), logits)


def test_experts_may_each_have_their_own_scheme(tmp_path):
    groups = {
        "four": scheme("Linear", num_bits=4, strategy="group", group_size=16, symmetric=False),
        "eight": scheme(r"re:.*experts\.2\.", num_bits=8, strategy="channel"),
    }
    model = described.oracle("mixtral")
    program, logits = program_and_logits(model, tmp_path, partial(compressed, groups=groups))
    assert_gives(on_cpp(program), logits)
    assert {each.weight.encoding.name for each in experts_of(program)} == {"int8"}
