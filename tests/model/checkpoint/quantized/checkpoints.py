"""The checkpoints under test, and the check of their logits."""

from functools import partial

import torch
from safetensors.torch import load_file

from deployments.engine.runners.fused import fused_on_cpu
from deployments.kernels.cpu.library import CpuKernels
from tests.support import needs, quantized
from tests.support.quantized import WRITTEN, compressed, fp8

# Backends round small groups' scales to float16.
TOLERANCE = 0.01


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
            "FP8_DYNAMIC": ["re:.*v_proj"],
            "MXFP8": ["re:.*o_proj"],
            "blocks": scheme("re:.*mlp", **FP8_BLOCKS),
        },
    ),
    "compressed-int8": partial(
        compressed,
        groups={
            "W8A8": ["re:.*[qkv]_proj"],
            "four": scheme("re:.*o_proj", num_bits=4, group_size=32) | INT8_ACTIVATIONS,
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


def on_cpp(program):
    return fused_on_cpu(program, CpuKernels(needs.cpu_builds()[0], 1))


def expected_in(folder):
    return load_file(folder / quantized.EXPECTED_FILE)["logits"]


def assert_gives(runner, logits, tolerance=TOLERANCE):
    torch.testing.assert_close(quantized.logits_of(runner), logits, atol=tolerance, rtol=0)
    assert runner.fallbacks == []
