"""A checkpoint that its format's library wrote gives the logits of its dequantized weights."""

from functools import partial
from typing import NamedTuple

import pytest
import torch
from safetensors.torch import load_file

from deployments.engine.runners.fused import fused_on_cpu
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.operations import MixExperts, Project
from deployments.kernels.weights import QuantizedWeight
from tests.kernels.cuda.decoders import unchecked
from tests.support import described, models, needs, quantized
from tests.support.quantized import SIZES, WRITTEN, compressed, fp8

# Backends round small groups' scales to float16. Quantizing itself moves these logits by 0.1 to 2.
TOLERANCE = {"atol": 0.01, "rtol": 0}


def scheme(*targets, **weights):
    return {"targets": list(targets), "weights": weights}


ASYMMETRIC = {"symmetric": False, "strategy": "group", "group_size": 32}
FP8_BLOCKS = {"type": "float", "strategy": "block", "block_structure": [64, 64]}
INT8_ACTIVATIONS = {"input_activations": {"strategy": "tensor", "symmetric": False}}
MADE_HERE = {
    "fp8-blocks": partial(fp8, block=(64, 64)),
    "fp8-oblong-blocks-ue8m0": partial(fp8, block=(40, 16), scale_fmt="ue8m0"),
    "fp8-by-tensor": partial(fp8, block=None),
    "compressed-fp8": partial(
        compressed,
        groups={
            "FP8": ["re:.*[qk]_proj"],
            "FP8_DYNAMIC": ["re:.*[vo]_proj"],
            "blocks": scheme("re:.*mlp", **FP8_BLOCKS),
        },
    ),
    "compressed-int8": partial(
        compressed,
        groups={
            "W8A8": ["re:.*self_attn"],
            "static": scheme("re:.*mlp", strategy="channel", symmetric=False) | INT8_ACTIVATIONS,
        },
    ),
    "compressed-packed": partial(
        compressed,
        groups={
            "four": scheme("Linear", num_bits=4, strategy="group", group_size=16),
            "four, asymmetric": scheme("re:.*(gate|up)_proj", num_bits=4, **ASYMMETRIC),
            "eight, asymmetric": scheme("re:.*down_proj", num_bits=8, **ASYMMETRIC),
            "eight": scheme("re:.*v_proj", num_bits=8, strategy="channel"),
        },
        ignore=["re:.*k_proj"],
    ),
}
NAMES = [*MADE_HERE, *sorted(folder.name for folder in WRITTEN.iterdir())]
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


class Case(NamedTuple):
    program: object
    logits: torch.Tensor


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    made = {}

    def make(name):
        if name not in MADE_HERE:
            logits = load_file(WRITTEN / name / "expected.safetensors")["logits"]
            return Case(quantized.program_in(WRITTEN / name), logits)
        model = models.tiny("llama", **SIZES)
        return case_of(model, tmp_path_factory.mktemp(name), MADE_HERE[name])

    return lambda name: made.get(name) or made.setdefault(name, make(name))


def case_of(model, folder, quantize, **options):
    dequantized = quantized.save_quantized(model, folder, quantize, **options)
    return Case(quantized.program_in(folder), quantized.plain_logits(model.config, dequantized))


def on_cpp(program):
    return fused_on_cpu(program, CpuKernels(needs.cpu_builds()[0], 1))


def assert_gives(runner, logits):
    torch.testing.assert_close(quantized.logits_of(runner), logits, **TOLERANCE)
    assert runner.fallbacks == []


def experts_of(program):
    mixtures = [each for each in program.operations if isinstance(each, MixExperts)]
    return [linear for each in mixtures for linear in (*each.ups, *each.downs)]


@pytest.mark.parametrize("name", NAMES)
def test_the_reference_and_the_cpp_kernels_give_its_logits(cases, name):
    program, logits = cases(name)
    assert_gives(fused_on_cpu(program, library=None), logits)
    assert_gives(on_cpp(program), logits)
    assert all(isinstance(each.weight, QuantizedWeight) for each in experts_of(program))


@pytest.mark.parametrize("name", ON_TRITON)
def test_triton_gives_its_logits(cases, device, name):
    program, logits = cases(name)
    assert_gives(unchecked(program, device), logits)


@pytest.mark.parametrize("name", described.FAMILIES)
def test_every_family_loads_quantized(tmp_path, name):
    program, logits = case_of(described.oracle(name), tmp_path, fp8)
    assert_gives(on_cpp(program), logits)
    projections = [each.linear for each in program.operations if isinstance(each, Project)]
    assert any(isinstance(each.weight, QuantizedWeight) for each in projections)
    assert all(isinstance(each.weight, QuantizedWeight) for each in experts_of(program))


def test_experts_may_be_stacked_in_a_family_that_publishes_them_one_by_one(tmp_path):
    model = described.oracle("qwen3_moe")
    program, logits = case_of(model, tmp_path, fp8, save_original_format=False)
    stored = load_file(tmp_path / "model.safetensors")
    assert stored["model.layers.1.mlp.experts.gate_up_proj_scale_inv"].shape == (5, 2, 2)
    assert_gives(on_cpp(program), logits)


def test_experts_may_each_have_their_own_scheme(tmp_path):
    groups = {
        "four": scheme("Linear", num_bits=4, strategy="group", group_size=16, symmetric=False),
        "eight": scheme(r"re:.*experts\.2\.", num_bits=8, strategy="channel"),
    }
    model = described.oracle("mixtral")
    program, logits = case_of(model, tmp_path, partial(compressed, groups=groups))
    assert_gives(on_cpp(program), logits)
    assert {each.weight.encoding.name for each in experts_of(program)} == {"int8"}
