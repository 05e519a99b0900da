"""Compares each Triton kernel with the reference.

Without a GPU the kernels run in Triton's interpreter, which lacks bfloat16.
"""

import subprocess
import sys

import pytest
import torch

from deployments.kernels.cuda.ops import Ops, Trials, triton_ops
from deployments.kernels.reference import AttentionOptions
from tests.support import needs

BATCHES = {
    "ragged": [(0, 1), (0, 37), (90, 1), (50, 23), (5, 2)],
    "block edges": [(0, 16), (16, 16), (15, 2), (63, 1), (64, 1), (127, 2)],
    "split decode": [(0, 1), (63, 1), (64, 1), (1100, 1)],
}
LAYOUTS = {
    "one query a head": (2, 2, 16, 16),
    "groups of three": (6, 2, 64, 64),
    "a group wider than a tile": (20, 1, 32, 32),
    "odd and unequal dims": (4, 2, 80, 24),
    "wide heads": (2, 1, 256, 256),
}


@pytest.fixture(params=[torch.float32, torch.float16], ids=str)
def trials(request, device):
    return Trials(request.param, device)


def assert_agrees(name, trial):
    for actual, expected in zip(
        trial(getattr(triton_ops(), name)), trial(getattr(Ops(), name)), strict=True
    ):
        tolerance = 1e-5 if expected.dtype == torch.float32 else 5e-3
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_attention(trials, batch, layout):
    shape = LAYOUTS[layout]
    assert_agrees(
        "attend", trials.attention_on(BATCHES[batch], shape, AttentionOptions(shape[2] ** -0.5))
    )


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize(
    ("window", "softcap", "sinks"), [(1, None, False), (16, 1.5, False), (70, None, True)]
)
def test_attention_with_windows_caps_and_sinks(trials, batch, window, softcap, sinks):
    options = AttentionOptions(0.3, window, softcap, trials.random(4) if sinks else None)
    assert_agrees("attend", trials.attention_on(BATCHES[batch], (4, 2, 16, 16), options))


def test_a_decode_batch_too_large_to_split(device):
    chunks = [(start, 1) for start in range(0, 96, 3)]
    assert_agrees(
        "attend",
        Trials(torch.float32, device).attention_on(chunks, (8, 8, 16, 16), AttentionOptions(0.25)),
    )


@pytest.mark.parametrize("shape", [(2, 2, 16), (6, 2, 80), (4, 1, 128)])
@pytest.mark.parametrize(("normed", "rotated"), [(False, True), (True, True), (False, False)])
def test_rotation_and_cache_write(trials, shape, normed, rotated):
    assert_agrees("rotate_and_cache", trials.rotation(*shape, normed, rotated))


@pytest.mark.parametrize("size", [48, 576, 1024, 2500])
def test_norm_and_swiglu(trials, size):
    assert_agrees("add_and_normalise", trials.norm(size))
    assert_agrees("swiglu", trials.swiglu(size))


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_for_gpus_in_bfloat16(device, capability, monkeypatch):
    """Triton caches by a hash of source, options and compiler, so a second run is quick."""
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    module = "tests.kernels.cuda.compile_kernels"
    compiled = subprocess.check_output(
        [sys.executable, "-m", module, str(capability)], cwd=needs.ROOT, text=True
    )
    kernels = {"attention_kernel", "merge_kernel", "rotate_kernel", "norm_kernel", "swiglu_kernel"}
    assert {line.split()[0] for line in compiled.splitlines()} == kernels
    # The least shared memory that a block gets on any Ampere or later GPU.
    assert max(int(line.split()[1]) for line in compiled.splitlines()) <= 99 * 1024
