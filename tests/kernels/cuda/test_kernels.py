"""Compares each Triton kernel with the reference, at shapes that the tiny models do not reach.

Without a GPU the kernels run in Triton's interpreter, which is wrong for bfloat16.
"""

import subprocess
import sys
from itertools import product

import pytest
import torch

from deployments.kernels import operations
from deployments.kernels.cache import KeyValueCache
from deployments.kernels.cuda import attention_check, trials
from deployments.kernels.cuda.attention_check import AttentionKind
from deployments.kernels.cuda.trials import DECODE_STEP, MIXED_STEP, Chunk
from deployments.kernels.operations import Activation, Norm, Routing
from deployments.kernels.reference.attention import AttentionOptions, paged_attention
from deployments.kernels.reference.decoder import REFERENCE_KERNELS
from tests.kernels.cuda.launches import every_kernel, recorded_launches
from tests.kernels.cuda.parts import inputs, kernel_and_weights, linear
from tests.support import needs

BATCHES = {
    "ragged": [(0, 1), (0, 37), (90, 1), (50, 23), (5, 2)],
    "block edges": [(0, 16), (16, 16), (15, 2), (63, 1), (64, 1), (127, 2)],
    "decode": [(0, 1), (63, 1), (64, 1), (300, 1)],
}
LAYOUTS = {
    "groups of three": (6, 2, 64, 64, False),
    "a group wider than a tile": (20, 1, 32, 32, False),
    "odd and unequal dims": (4, 2, 80, 24, False),
    "wide heads": (2, 1, 256, 256, False),
    "the widest heads": (2, 1, 512, 512, False),
    "a latent cache": (3, 1, 576, 512, True),
}


@pytest.fixture(autouse=True)
def strict_and_seeded(monkeypatch):
    """Holds the kernels to far less error than the trials at start-up allow."""
    monkeypatch.setattr(trials, "_TOLERANCES", {torch.float32: 2e-5, torch.float16: 4e-3})
    torch.manual_seed(0)


def assert_attends(kind, spans, device, dtype=torch.float32):
    chunks = [Chunk(*span) for span in spans]
    inputs = attention_check.random_inputs(kind, chunks, device, dtype)
    actual = attention_check.triton_attention()(*inputs)
    trials.require_close(actual, paged_attention(*inputs), dtype)


@pytest.mark.usefixtures("few_splits")
@pytest.mark.parametrize(("batch", "dtype"), [("ragged", torch.float32), ("decode", torch.float16)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_attention(device, layout, batch, dtype):
    *shape, latent = LAYOUTS[layout]
    kind = AttentionKind(*shape, AttentionOptions(0.2), latent)
    assert_attends(kind, BATCHES[batch], device, dtype)


@pytest.mark.usefixtures("few_splits")
@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize(
    ("window", "softcap", "has_sinks"), [(1, None, False), (16, 1.5, False), (70, None, True)]
)
def test_attention_with_windows_caps_and_sinks(device, batch, window, softcap, has_sinks):
    sinks = torch.randn(2).to(device) if has_sinks else None
    options = AttentionOptions(0.3, window, softcap, sinks, window_tables=True)
    assert_attends(AttentionKind(2, 1, 16, 16, options), BATCHES[batch], device)


@pytest.mark.parametrize("chunk_tile", [2, 256])
def test_a_few_speculated_tokens_are_split_like_a_decode(device, monkeypatch, chunk_tile):
    from deployments.kernels.cuda import triton_attention_tiles as tiles

    monkeypatch.setattr(tiles, "_FEW_ROWS", 11)
    monkeypatch.setattr(tiles, "MOST_SPLITS", 2)
    monkeypatch.setattr(tiles, "_CHUNK_TILE", tiles.tl.constexpr(chunk_tile))
    kind = AttentionKind(3, 1, 16, 16, AttentionOptions(0.25))
    with recorded_launches(run=True) as launches:
        assert_attends(kind, [(150, 7), (9, 1), (62, 3)], device)
    assert [launch.name for launch in launches] == ["attention_kernel", "merge_kernel"]


@pytest.mark.parametrize("programs", [2, 6, 512], ids=["unsplit", "in three", "in most parts"])
def test_a_long_decode_is_split_to_fill_the_gpu(device, monkeypatch, programs):
    monkeypatch.setattr(
        "deployments.kernels.cuda.triton_attention_tiles._PROGRAMS_TO_FILL_A_GPU", programs
    )
    options = AttentionOptions(0.25, sinks=torch.randn(2).to(device))
    assert_attends(AttentionKind(2, 1, 16, 16, options), [(2200, 1), (3, 1)], device)


def assert_agrees(operation, device, steps=(MIXED_STEP,), last=None):
    kernel, weights = kernel_and_weights(operation, device, last)
    for chunks in steps:
        trials.try_operation(kernel, operation, weights, chunks)


@pytest.mark.parametrize(("width", "group"), [(48, 48), (2500, 2500), (240, 80)])
def test_a_norm_alone_and_fused_with_a_sum(device, width, group):
    first, second = inputs(width, width)
    weight = torch.randn(width)
    assert_agrees(operations.Normalise(first, weight, 0.1, group), device, [DECODE_STEP])

    total = operations.Add(first, second, scale=0.7)
    norm = operations.Normalise(total.output, weight, 0.1, group)
    assert_agrees(total, device, [DECODE_STEP], last=norm)
    kernel, weights = kernel_and_weights(total, device, last=norm)
    forward = trials.random_forward(total, weights, DECODE_STEP)
    kernel(total, forward)
    assert norm in forward.results


def test_a_sum_of_one_value_only_scales_it(device):
    assert_agrees(operations.Add(*inputs(100), None, scale=3), device)


@pytest.mark.parametrize(
    "kind", ["identity", "silu", "gelu_tanh", "relu2", "sigmoid", "clamped_silu"]
)
def test_activations(device, kind):
    activation = Activation(kind, alpha=1.7, limit=0.8)
    gate, one_gate, up = inputs(1100, 1, 1100)
    for operation in (
        operations.Activate(activation, gate, up),
        operations.Activate(activation, one_gate, up),
        operations.Project(up, linear(40, 1100), activation, gated=True),
        operations.Project(up, linear(40, 1100), activation, gated=False),
    ):
        assert_agrees(operation, device, [DECODE_STEP])


@pytest.mark.parametrize(
    ("key_dim", "value_dim", "turned", "latent"),
    [(80, 80, 80, False), (96, 40, 24, False), (576, 512, 64, True)],
)
def test_preparing_heads(device, key_dim, value_dim, turned, latent):
    kv_heads = 1 if latent else 2
    queries, keys, values = inputs(6 * key_dim, kv_heads * key_dim, kv_heads * value_dim)
    operation = operations.PrepareHeads(
        KeyValueCache(kv_heads, key_dim, value_dim, window=8, latent=latent),
        queries,
        keys,
        None if latent else values,
        operations.Rotations(torch.ones(turned // 2)).output,
        query_norm=Norm(torch.randn(key_dim), 0.1),
        key_norm=Norm(torch.randn(key_dim), 0.2),
        value_norm=None if latent else Norm(torch.randn(value_dim), 0.3),
        query_growth=0.3,
        growth_period=20,
    )
    assert_agrees(operation, device, [DECODE_STEP])


def mixture(experts, routing, width=24, hidden=20):
    source, router_logits = inputs(width, experts)
    ups = tuple(linear(2 * hidden, width, has_bias=True) for _ in range(experts))
    downs = tuple(linear(width, hidden, has_bias=True) for _ in range(experts))
    return operations.MixExperts(source, router_logits, routing, ups, downs, Activation("silu"))


def grouped_routing():
    return Routing(
        "sigmoid", 3, bias=torch.randn(15), groups=5, top_groups=2, scales=torch.rand(15)
    )


def test_experts_in_groups_of_odd_sizes(device):
    assert_agrees(mixture(15, grouped_routing()), device, [[Chunk(0, 20)]])


def test_experts_whose_rows_and_matrices_take_several_tiles(device, monkeypatch):
    monkeypatch.setattr("deployments.kernels.cuda.triton_routing._TILE_CHOICES", 128)
    monkeypatch.setattr("deployments.kernels.cuda.triton_experts._BAND_TILES", 2)
    operation = mixture(3, Routing("softmax", 2, normalise=False), width=136, hidden=72)
    assert_agrees(operation, device, [[Chunk(0, 110)], [Chunk(0, 1)]])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_row_of_nans_does_not_disturb_the_other_rows_experts(device):
    operation = mixture(15, grouped_routing())
    kernel, weights = kernel_and_weights(operation, device)
    forward = trials.random_forward(operation, weights, DECODE_STEP)
    expected = REFERENCE_KERNELS[operations.MixExperts](operation, forward)
    forward[operation.router_logits][0] = torch.nan
    actual = kernel(operation, forward)
    assert actual[0].isnan().all()
    trials.require_close(actual[1:], expected[1:], torch.float32)


@pytest.mark.parametrize(("taps", "extras"), [(2, False), (4, True)])
def test_convolution(device, taps, extras):
    bias = torch.randn(70) if extras else None
    operation = operations.Convolve(*inputs(70), torch.randn(taps, 70), bias, silu=extras)
    # The last step has chunks that are shorter than the state.
    assert_agrees(operation, device, [MIXED_STEP, DECODE_STEP, [Chunk(15, 2), Chunk(0, 2)]])


def recurrence(is_delta_rule, key_dim=24, value_dim=20, rate=-0.3):
    queries, keys, values, steps, strengths = inputs(key_dim, key_dim, 2 * value_dim, 2, 2)
    return operations.Scan(
        *(queries, keys, values, 1, steps),
        step_bias=torch.randn(2),
        rates=torch.tensor([rate, 4 * rate]),
        strengths=strengths if is_delta_rule else None,
        skip=None if is_delta_rule else torch.randn(2),
        step_limits=(0.2, 1.5),
    )


@pytest.mark.parametrize("is_delta_rule", [True, False])
def test_scan(device, is_delta_rule):
    assert_agrees(recurrence(is_delta_rule), device, [MIXED_STEP, DECODE_STEP])
    assert_agrees(recurrence(is_delta_rule, 128, 40), device, [[Chunk(14, 5)], [Chunk(15, 1)]])


def test_the_delta_rule_stays_exact_when_a_prompt_repeats_one_token(device):
    operation = recurrence(is_delta_rule=True, rate=-1e-4)
    kernel, weights = kernel_and_weights(operation, device)
    forward = trials.random_forward(operation, weights, [Chunk(0, 32)])
    forward[operation.keys].fill_(operation.key_dim**-0.5)
    forward[operation.queries].fill_(1)
    forward[operation.strengths].fill_(8)
    expected = REFERENCE_KERNELS[operations.Scan](operation, forward)
    trials.require_close(kernel(operation, forward), expected, torch.float32)


def test_every_kernel_compiles_for_gpus_at_real_shapes(device, monkeypatch):
    """Triton caches by a hash of source, options and compiler, so a second run is quick."""
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")  # It changes no instruction.
    gpus = ["80", "90", "100"]
    command = [sys.executable, "-m", "tests.kernels.cuda.compile_kernels", *gpus]
    output = subprocess.check_output(command, cwd=needs.ROOT, text=True)
    compiled = [line.split() for line in output.splitlines()]
    assert {(gpu, name) for gpu, name, _ in compiled} == set(product(gpus, every_kernel()))
    # The least shared memory that a block gets on any Ampere or later GPU.
    assert max(int(shared) for *_, shared in compiled) <= 99 * 1024
