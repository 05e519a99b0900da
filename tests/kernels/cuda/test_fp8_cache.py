"""The FP8 KV cache, on the reference and in Triton."""

from itertools import pairwise

import pytest
import torch

from deployments.kernels import operations
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes, KeyValueCache
from deployments.kernels.cuda import attention_check, graphs, trials
from deployments.kernels.cuda.trials import Chunk
from deployments.kernels.reference.attention import AttentionOptions, paged_attention
from deployments.kernels.reference.decoder import REFERENCE_KERNELS, TorchDecoder
from deployments.kernels.reference.fp8_cache import FP8
from tests.kernels.cuda.decoders import Recorder, checked_runner
from tests.kernels.cuda.parts import inputs, kernel_and_weights
from tests.support import described

pytestmark = pytest.mark.usefixtures("few_splits")

CPU = torch.device("cpu")
SIZES = [
    (code & 7) * 2.0**-9 if code < 8 else (8 + (code & 7)) * 2.0 ** ((code >> 3) - 10)
    for code in range(127)
]
"""What each code without a sign is worth, from the definition of E4M3."""


@pytest.fixture(params=["as bytes", "as FP8"])
def either_gpu(request, monkeypatch, device):
    """A GPU before compute capability 8.9 has no FP8 type."""
    if request.param == "as FP8":
        request.getfixturevalue("fp8_units")
    else:
        monkeypatch.setattr("deployments.kernels.cuda.triton_packed.has_fp8_units", lambda _: False)


@pytest.mark.parametrize("in_triton", [False, True])
def test_a_write_rounds_to_nearest_even_and_saturates(device, in_triton):
    codes = {448.1: 126, 470: 126, 1e30: 126, torch.inf: 126, 1e-30: 0}
    for code, (low, high) in enumerate(pairwise(SIZES)):
        middle = (low + high) / 2
        codes |= {high: code + 1, middle: code + code % 2}
        codes |= {0.9999 * middle: code, 1.0001 * middle: code + 1}
    numbers = torch.tensor([*codes, *(-number for number in codes)])
    expected = [*codes.values(), *(128 + code for code in codes.values())]

    cache = KeyValueCache(1, len(numbers), len(numbers))
    operation = operations.PrepareHeads(cache, *inputs(*[len(numbers)] * 3))
    kernel, weights = kernel_and_weights(operation, device)
    forward = trials.random_forward(operation, weights, [Chunk(0, 1)], fp8_cache=True)
    forward[operation.keys][0] = numbers * trials.FP8_SCALES.keys
    forward[operation.values][0] = numbers * trials.FP8_SCALES.values
    (kernel if in_triton else REFERENCE_KERNELS[type(operation)])(operation, forward)
    (slot,) = forward.batch.host.token_slots(windowed=False)
    for stored in (forward.cache.keys[cache], forward.cache.values[cache]):
        assert stored[slot, 0].view(torch.uint8).tolist() == expected


@pytest.mark.usefixtures("either_gpu")
def test_triton_reads_every_code_exactly(device):
    """With one key to attend to, the result is that key's value."""
    options = AttentionOptions(1, cache_scales=trials.FP8_SCALES)
    kind = attention_check.AttentionKind(1, 1, 16, 254, options, fp8_cache=True)
    arguments = attention_check.random_inputs(kind, [Chunk(0, 1)], device, torch.float16)
    arguments.values.view(torch.uint8)[:] = torch.tensor([*range(127), *range(128, 255)])
    values = attention_check.triton_attention()(*arguments) / trials.FP8_SCALES.values
    assert values.flatten().tolist() == SIZES + [-size for size in SIZES]


@pytest.mark.usefixtures("either_gpu")
@pytest.mark.parametrize(("kv_heads", "window", "latent"), [(2, 20, False), (1, None, True)])
def test_triton_attends_as_to_the_same_numbers_in_floats(device, kv_heads, window, latent):
    scales = trials.FP8_SCALES
    options = AttentionOptions(0.2, window, cache_scales=scales)
    kind = attention_check.AttentionKind(2, kv_heads, 40, 24, options, latent, fp8_cache=True)
    chunks = [Chunk(70, 1), Chunk(45, 19)]
    batch, queries, keys, values, _ = attention_check.random_inputs(
        kind, chunks, device, torch.float32
    )
    floats = (keys.float() * scales.keys, values.float() * scales.values)
    expected = paged_attention(batch, queries, *floats, AttentionOptions(0.2, window))
    for attention in (attention_check.triton_attention(), paged_attention):
        actual = attention(batch, queries, keys, values, options)
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-5)


def logits_of(decoder, prompt_length):
    """Those of a prompt, and of one more token."""
    decoder.allocate_cache(CacheSizes(3, 3, 1))
    decoder.warm_up(1)
    placement = Placement([2, 0, 1], [1, 2, 0], write_slot=0)
    prompt = Batch()
    prompt.add(range(3, 3 + prompt_length), 0, placement, range(prompt_length))
    decode = Batch()
    decode.add([9], prompt_length, placement._replace(read_slot=0), [prompt_length])
    return torch.cat([decoder.prepare(batch)().cpu().clone() for batch in (prompt, decode)])


def error_of(actual, expected):
    """The middle one of the rows' errors, since a few rows choose other experts."""
    return ((actual - expected).norm(dim=1) / expected.norm(dim=1)).median()


@pytest.mark.parametrize("name", ["llama", "gemma4_text", "deepseek_v3", "qwen3_5_text"])
def test_a_model_stays_near_its_floats_in_half_the_bytes(name):
    program = described.program_of(described.oracle(name))
    decoder = TorchDecoder(program, CPU, torch.float32, fp8_cache=True)
    expected = described.oracle(name)(torch.tensor([[*range(3, 43), 9]])).logits[0]
    assert 1e-3 < error_of(logits_of(decoder, 40), expected) < 0.15

    needs = decoder.cache_needs
    in_16_bits = TorchDecoder(program, CPU, torch.bfloat16).cache_needs
    doubled = (2 * needs.block_bytes, 2 * needs.window_block_bytes)
    assert (*doubled, needs.window, needs.state_bytes) == in_16_bits
    tensors = [*decoder._cache.keys.values(), *decoder._cache.values.values()]
    held = {each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}
    assert sum(held.values()) == CacheSizes(3, 3).bytes_for(needs)


@pytest.mark.parametrize("factor", [2.0**-14, 2.0**14])
def test_the_scales_suit_keys_and_values_far_outside_the_range_of_fp8(factor):
    model = described.tiny_model("mistral")
    usual = logits_of(
        TorchDecoder(described.program_of(model), CPU, torch.float32, fp8_cache=True), 20
    )
    for layer in model.model.layers:
        attention = layer.self_attn
        attention.k_proj.weight.data *= factor
        attention.q_proj.weight.data /= factor
        attention.v_proj.weight.data /= factor
        attention.o_proj.weight.data *= factor
    decoder = TorchDecoder(described.program_of(model), CPU, torch.float32, fp8_cache=True)
    torch.testing.assert_close(logits_of(decoder, 20), usual)


def test_triton_passes_its_trials_and_runs_a_model_under_graphs(device, monkeypatch):
    monkeypatch.setattr(graphs, "mixed_bucket_sizes", lambda step_tokens: [5])
    recorder = Recorder(device)
    ours = checked_runner("lfm2", device, recorder, fp8_cache=True, step_tokens=5).decoder
    reference = TorchDecoder(ours.program, CPU, torch.float32, fp8_cache=True)
    assert error_of(logits_of(ours, 4), logits_of(reference, 4)) < 1e-3
    assert (recorder.replayed, ours.fallbacks) == ([0, 1, 1, 0], [])
    assert {keys.dtype for keys in ours._cache.keys.values()} == {FP8}
