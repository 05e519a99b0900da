"""Quantized matrices on the C++ kernels, against transformers on the same weights as floats."""

import pytest
import torch

from deployments.engine.runners.fused import fused_on_cpu
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes
from deployments.kernels.cpu import packing
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.cpu.packing import Packer
from deployments.kernels.operations import Embed, Logits
from deployments.kernels.program import Program
from deployments.kernels.quantized import Encoding, Quantized
from deployments.kernels.weights import Linear, QuantizedWeight, Weight
from tests.support import models, needs
from tests.support.encodings import ENCODINGS, quantized_model, random_matrix
from tests.support.engines import random_prompts

(PROMPT,) = random_prompts([30])


def logits_of(program, tokens, build=None, threads=1, chunk=100):
    runner = fused_on_cpu(program, CpuKernels(build or needs.cpu_builds()[0], threads))
    assert runner.fallbacks == []
    runner.allocate_cache(CacheSizes(blocks=2, window_blocks=2, state_slots=1))
    logits = []
    for start in range(0, len(tokens), chunk):
        some = tokens[start : start + chunk]
        placement = Placement([0, 1], [0, 1], read_slot=0 if start else -1, write_slot=0)
        batch = Batch()
        batch.add(some, start, placement, range(start, start + len(some)))
        logits.append(runner.prepare(batch)().clone())
    return torch.cat(logits)


def assert_right_and_invariant(model, program):
    logits = logits_of(program, PROMPT)
    expected = models.plain_logprobs(model, PROMPT)
    torch.testing.assert_close(logits.log_softmax(dim=1), expected, atol=0.01, rtol=0)
    # Chunks of different sizes take different tiles.
    for build in needs.cpu_builds():
        for chunk in (1, 4, 7):
            assert torch.equal(logits_of(program, PROMPT, build, 2, chunk), logits)


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_encoding_in_dense_layers_experts_and_embeddings(name):
    assert_right_and_invariant(*quantized_model("qwen3_moe", [ENCODINGS[name]]))


@pytest.mark.parametrize("family", ["qwen2", "qwen3_5_moe_text", "deepseek_v3"])
def test_matrices_that_share_an_input_may_differ_in_encoding(family):
    assert_right_and_invariant(*quantized_model(family, list(ENCODINGS.values())))


@pytest.mark.parametrize("name", ["int4", "fp8"])
def test_each_matrix_and_expert_may_have_its_own_order_of_inputs(name):
    assert_right_and_invariant(*quantized_model("qwen3_moe", [ENCODINGS[name]], reordered=True))


def product(table, head):
    """Each row of the float `table` times the matrix `head`."""
    embedding = Linear(Weight(tuple(table.shape), table.detach))
    program = Program(Logits(Embed(embedding).output, Linear(head)))
    return logits_of(program, list(range(len(table))))


@pytest.mark.parametrize("group", [16, 48, 384, 1040])
def test_groups_of_any_size_in_a_matrix_that_is_packed_in_pieces(monkeypatch, group):
    monkeypatch.setattr(packing, "_CODES_AT_ONCE", 1)
    generator = torch.Generator().manual_seed(0)
    head, floats = random_matrix((70, 1040), Encoding("int", 8, group, True), generator)
    table = torch.randn(3, 1040, generator=generator)
    torch.testing.assert_close(product(table, head), table @ floats.T, atol=0.002, rtol=0)


@pytest.mark.parametrize(("code", "value"), [(0, -128), (255, 127)])
def test_the_largest_sums_do_not_overflow(code, value):
    encoding = Encoding("int", 8, group=4096)
    rows = Quantized(encoding, torch.full((2, 4096), code, dtype=torch.uint8), torch.ones(2, 1))
    head = QuantizedWeight((2, 4096), encoding=encoding, read_rows=rows.__getitem__)
    table = torch.tensor([[1.0], [-1.0]]).repeat(1, 4096)
    torch.testing.assert_close(product(table, head), table[:, :2] * value * 4096)


@pytest.mark.parametrize(
    ("name", "bits"),
    [("int4", 4.5), ("int4, offsets, long groups", 4.5), ("int6", 7), ("fp4", 5), ("fp8", 8.5)],
)
def test_weights_stay_small(name, bits):
    weight, _ = random_matrix((64, 256), ENCODINGS[name], torch.Generator().manual_seed(0))
    packer = Packer(CpuKernels(needs.cpu_builds()[0], threads=1))
    packer.matrix(Linear(weight))
    assert packer.bytes_used == 64 * 256 * bits / 8
