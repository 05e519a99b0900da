"""Pads decode steps to a captured size, and falls back to eager steps if capture fails."""

import pytest
import torch

from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import BLOCK_TOKENS, CacheSizes
from deployments.kernels.cuda import graphs
from tests.kernels.cuda.decoders import Recorder, unchecked_runner
from tests.support import described
from tests.support.engines import assert_matches, engine_for, random_prompts, run

pytestmark = pytest.mark.usefixtures("few_splits")

GREEDY = {"max_tokens": 3, "temperature": 0, "logprobs": 3}
SIZES = CacheSizes(blocks=3, window_blocks=2, state_slots=3)


def test_bucket_sizes():
    assert graphs.bucket_sizes(1) == [1]
    assert graphs.bucket_sizes(3) == [1, 2, 3]
    assert graphs.bucket_sizes(64) == [1, 2, 4, 8, 16, 24, 32, 48, 64]
    assert graphs.bucket_sizes(9999)[-3:] == [448, 480, 512]


def test_a_decode_step_replays_the_smallest_graph_that_fits(device):
    recorder = Recorder(device)
    runner = unchecked_runner("lfm2", device, recorder)
    engine = engine_for(runner, blocks=16, sequences=4, plans_ahead=True)
    # The graphs of sizes 4, 2 and 1 have each been checked once.
    assert (recorder.replayed, runner.fallbacks) == ([0, 1, 2], [])
    results = run(engine, random_prompts([2, 15, 9]), **GREEDY)
    results += run(engine, [[5, 6]], **GREEDY)
    assert recorder.replayed[3:] == [0, 0, 2, 2]
    assert_matches(described.oracle("lfm2"), results)


def decoder_with_one_graph(name, device, monkeypatch, size):
    monkeypatch.setattr(graphs, "bucket_sizes", lambda max_sequences: [size])
    recorder = Recorder(device)
    decoder = unchecked_runner(name, device, recorder).decoder
    decoder.allocate_cache(SIZES)
    decoder.warm_up(size)
    recorder.replayed.clear()
    return decoder, recorder


@pytest.mark.parametrize("name", ["gpt_oss", "nemotron_h"])
def test_padding_rows_change_no_real_block_or_slot(device, monkeypatch, name):
    decoder, recorder = decoder_with_one_graph(name, device, monkeypatch, size=3)
    cache = decoder._cache
    for tensor in (*cache.keys.values(), *cache.values.values(), *cache.states.values()):
        tensor.fill_(torch.nan)
    batch = Batch()
    batch.add([5], 0, Placement([1], [1], write_slot=1), range(1))

    assert decoder.prepare(batch)().isfinite().all()

    def written(tensor):
        return tensor.flatten(1).isfinite().any(dim=1).nonzero()[:, 0].tolist()

    assert recorder.replayed == [0]
    for layer, tensor in (*cache.keys.items(), *cache.values.items()):
        spare_block = SIZES.window_blocks if layer.window else SIZES.blocks
        assert written(tensor) == [BLOCK_TOKENS, spare_block * BLOCK_TOKENS]
    for tensor in cache.states.values():
        assert written(tensor) == [1]


def test_a_graph_gives_only_the_logits_asked_for_and_takes_late_tokens(device, monkeypatch):
    decoder, recorder = decoder_with_one_graph("llama", device, monkeypatch, size=3)
    batch = Batch()
    batch.add([5], 0, Placement([0]), range(0))
    batch.add([0], 0, Placement([1]), range(1))
    replay = decoder.prepare(batch)
    batch.tokens[1] = 9
    expected = described.oracle("llama")(torch.tensor([[9]])).logits[0]
    torch.testing.assert_close(replay().cpu(), expected, atol=1e-4, rtol=1e-4)
    assert recorder.replayed == [0]


@pytest.mark.parametrize(("rows", "table_length"), [(2, 1), (1, 100)], ids=["rows", "blocks"])
def test_a_step_too_large_for_the_graphs_runs_eagerly(device, monkeypatch, rows, table_length):
    monkeypatch.setattr(graphs, "_INDEX_CAPACITY", 64)
    decoder, recorder = decoder_with_one_graph("llama", device, monkeypatch, size=1)
    batch = Batch()
    for block in range(rows):
        batch.add([9], 0, Placement([block] * table_length), range(1))
    expected = described.oracle("llama")(torch.tensor([[9]] * rows)).logits[:, 0]
    torch.testing.assert_close(decoder.prepare(batch)().cpu(), expected, atol=1e-4, rtol=1e-4)
    assert recorder.replayed == []


@pytest.mark.parametrize(
    "capture", [lambda step: 1 / 0, lambda step: lambda: None], ids=["raises", "replays nothing"]
)
def test_a_bad_capture_falls_back_to_eager_steps(device, caplog, capture):
    runner = unchecked_runner("lfm2", device, capture)
    results = run(engine_for(runner, blocks=16, sequences=1), [[5, 6]], **GREEDY)
    assert_matches(described.oracle("lfm2"), results)
    runner.warm_up(1)
    assert [reason.partition(":")[0] for reason in runner.fallbacks] == ["CUDA graphs"]
    assert "eager steps" in caplog.text
