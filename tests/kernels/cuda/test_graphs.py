"""Pads steps to a captured size, and falls back to eager steps if capture fails."""

import itertools
import weakref

import pytest
import torch

from deployments.engine.runners.fused import FusedRunner
from deployments.kernels import device_tables
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import BLOCK_TOKENS, CacheSizes
from deployments.kernels.cuda import graphs
from deployments.kernels.cuda.decoder import CudaDecoder
from deployments.kernels.reference.decoder import TorchDecoder
from tests.kernels.cuda.decoders import Recorder, unchecked_runner, without_trials
from tests.kernels.cuda.idle import idle_decoder
from tests.kernels.sharding.threads import Ranks
from tests.support import described
from tests.support.engines import assert_matches, engine_for, random_prompts, run

pytestmark = pytest.mark.usefixtures("few_splits")

GREEDY = {"max_tokens": 3, "temperature": 0, "logprobs": 3}
SIZES = CacheSizes(blocks=3, window_blocks=2, state_slots=3)
DECODE_GRAPH = 0
MIXED_GRAPH = 1


def test_bucket_sizes():
    assert graphs.bucket_sizes(1) == [1]
    assert graphs.bucket_sizes(3) == [1, 2, 3]
    assert graphs.bucket_sizes(64) == [1, 2, 4, 8, 16, 24, 32, 48, 64]
    assert graphs.bucket_sizes(9999)[-3:] == [448, 480, 512]
    assert graphs.mixed_bucket_sizes(200) == [8, 16, 32, 64, 128, 192, 200]
    assert graphs.mixed_bucket_sizes(9999)[-3:] == [1536, 1792, 2048]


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


def decoder_with_one_graph(name, device, monkeypatch, size, step_tokens=0):
    """With `step_tokens`, it has one for mixed steps too."""
    monkeypatch.setattr(graphs, "bucket_sizes", lambda max_sequences: [size])
    monkeypatch.setattr(graphs, "mixed_bucket_sizes", lambda step_tokens: [step_tokens])
    recorder = Recorder(device)
    decoder = unchecked_runner(name, device, recorder, step_tokens=step_tokens).decoder
    decoder.allocate_cache(SIZES)
    decoder.warm_up(size)
    recorder.replayed.clear()
    return decoder, recorder


def batch_of(*chunks):
    batch = Batch()
    for chunk in chunks:
        batch.add(*chunk)
    return batch


@pytest.mark.parametrize("name", ["gpt_oss", "nemotron_h"])
def test_padding_rows_change_no_real_block_or_slot(device, monkeypatch, name):
    decoder, recorder = decoder_with_one_graph(name, device, monkeypatch, size=3, step_tokens=4)
    cache = decoder._cache

    def written(tensor):
        return tensor.flatten(1).isfinite().any(dim=1).nonzero()[:, 0].tolist()

    for rows in (1, 2):
        for tensor in (*cache.keys.values(), *cache.values.values(), *cache.states.values()):
            tensor.fill_(torch.nan)
        batch = batch_of(([5] * rows, 0, Placement([1], [1], write_slot=1), range(rows)))

        assert decoder.prepare(batch)().isfinite().all()

        own_slots = range(BLOCK_TOKENS, BLOCK_TOKENS + rows)
        for layer, tensor in (*cache.keys.items(), *cache.values.items()):
            spare_block = SIZES.window_blocks if layer.window else SIZES.blocks
            assert written(tensor) == [*own_slots, spare_block * BLOCK_TOKENS]
        for tensor in cache.states.values():
            assert written(tensor) == [1]
    assert recorder.replayed == [DECODE_GRAPH, MIXED_GRAPH]


@pytest.mark.parametrize("name", ["gemma3_text", "lfm2", "qwen3_5_text"])
def test_one_graph_serves_mixed_steps_of_any_make_up(device, monkeypatch, name):
    decoder, recorder = decoder_with_one_graph(name, device, monkeypatch, size=1, step_tokens=18)
    reference = TorchDecoder(decoder.program, device, torch.float32)
    reference.allocate_cache(SIZES)
    fresh = Placement([2, 0], [1, 0], write_slot=1, snapshots=((16, 2),))
    resumed = fresh._replace(read_slot=2, snapshots=())
    for batch in (
        batch_of((range(3, 21), 0, fresh, range(0))),  # No spare row, and no logits.
        batch_of(([9, 8, 7], 16, resumed, range(16, 19))),  # As with two speculated tokens.
    ):
        expected = reference.prepare(batch)()
        torch.testing.assert_close(decoder.prepare(batch)(), expected, atol=2e-4, rtol=2e-4)
    assert recorder.replayed == [MIXED_GRAPH] * 2


def test_an_engine_prefills_beside_decoding_under_graphs(device, monkeypatch):
    monkeypatch.setattr(graphs, "bucket_sizes", lambda max_sequences: [2])
    # The smaller mixed graph splits its attention, and the larger does not.
    monkeypatch.setattr("deployments.kernels.cuda.triton_attention_tiles._FEW_ROWS", 8)
    recorder = Recorder(device)
    runner = unchecked_runner("lfm2", device, recorder, step_tokens=12)
    engine = engine_for(runner, blocks=16, sequences=2, step_tokens=12, plans_ahead=True)
    # The graphs are for decode steps, for 12 rows and for 8.
    assert (recorder.replayed, runner.fallbacks) == ([0, 1, 2], [])
    results = run(engine, random_prompts([3, 14]), **GREEDY)
    assert recorder.replayed[3:] == [1, 2, 0, 0]
    assert_matches(described.oracle("lfm2"), results)


def test_a_graph_gives_only_the_logits_asked_for_and_takes_late_tokens(device, monkeypatch):
    decoder, recorder = decoder_with_one_graph("llama", device, monkeypatch, size=3)
    batch = batch_of(([5], 0, Placement([0]), range(0)), ([0], 0, Placement([1]), range(1)))
    replay = decoder.prepare(batch)
    batch.tokens[1] = 9
    expected = described.oracle("llama")(torch.tensor([[9]])).logits[0]
    torch.testing.assert_close(replay().cpu(), expected, atol=1e-4, rtol=1e-4)
    assert recorder.replayed == [0]


def test_a_step_too_large_for_the_graphs_runs_eagerly(device, monkeypatch):
    monkeypatch.setattr(device_tables, "CAPACITY", 128)
    decoder, recorder = decoder_with_one_graph("llama", device, monkeypatch, size=1, step_tokens=3)
    for chunks in (
        [([9], [0]), ([9], [1])],  # Too many sequences.
        [([9, 8], [0]), ([9], [1])],
        [([9, 8, 7, 6], [0])],  # Too many rows.
        [([9], [0] * 100)],  # Too many blocks.
    ):
        batch = batch_of(*((tokens, 0, Placement(table), range(1)) for tokens, table in chunks))
        expected = described.oracle("llama")(torch.tensor([[9]] * len(chunks))).logits[:, 0]
        torch.testing.assert_close(decoder.prepare(batch)().cpu(), expected, atol=1e-4, rtol=1e-4)
    assert recorder.replayed == []


@pytest.mark.parametrize(
    "capture", [lambda step: 1 / 0, lambda step: lambda: None], ids=["raises", "replays nothing"]
)
def test_a_bad_capture_falls_back_to_eager_steps(device, caplog, capture):
    runner = unchecked_runner("lfm2", device, capture, step_tokens=8)
    results = run(engine_for(runner, blocks=16, sequences=1), [[5, 6]], **GREEDY)
    assert_matches(described.oracle("lfm2"), results)
    runner.warm_up(1)
    assert [reason.partition(":")[0] for reason in runner.fallbacks] == ["CUDA graphs"]
    assert "eager steps" in caplog.text


def test_a_dropped_decoders_graphs_are_gone_before_others_are_captured(monkeypatch):
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: (0, 0))
    decoder = idle_decoder(8, capture=Recorder(torch.device("cpu")))
    decoder.allocate_cache(SIZES)
    decoder.warm_up(1)
    old_graphs = weakref.ref(decoder._decode_graphs)
    del decoder
    graphs.CudaCapture()
    assert old_graphs() is None


def replays_of_each_kind(decoder, recorder):
    """The graphs that a decode step and a mixed step replay."""
    recorder.replayed.clear()
    for tokens in ([5], [5, 6]):
        decoder.prepare(batch_of((tokens, 0, Placement([0]), range(1))))()
    return recorder.replayed


def test_decode_graphs_outlive_a_bad_capture_of_mixed_steps():
    recorder = Recorder(torch.device("cpu"))
    decoder = idle_decoder(8, capture=lambda step: 1 / 0 if recorder.captured else recorder(step))
    decoder.allocate_cache(SIZES)
    decoder.warm_up(1)
    assert decoder.fallbacks == ["CUDA graphs of mixed steps: ZeroDivisionError: division by zero"]
    assert replays_of_each_kind(decoder, recorder) == [DECODE_GRAPH]


@pytest.mark.parametrize(
    ("objection", "fallbacks", "replays"),
    [
        (0, ["CUDA graphs"], []),  # Its kernels.
        (2, ["CUDA graphs"], []),  # Its capture.
        (3, ["CUDA graphs"], []),  # Its check.
        (5, ["CUDA graphs of mixed steps"], [DECODE_GRAPH]),
        (None, [], [DECODE_GRAPH, MIXED_GRAPH]),
    ],
)
def test_graphs_that_another_rank_lacks_are_dropped(objection, fallbacks, replays):
    class OtherRank:
        questions = itertools.count()

        def all_reduce(self, objections):
            objections += next(self.questions) == objection

    recorder = Recorder(torch.device("cpu"))
    decoder = idle_decoder(8, capture=recorder)
    decoder.program.group = OtherRank()
    decoder.allocate_cache(SIZES)
    decoder.warm_up(1)
    # A graph that the other rank could not capture is never replayed, not even to check it.
    assert bool(recorder.replayed) == (objection not in (0, 2))
    assert [reason.partition(":")[0] for reason in decoder.fallbacks] == fallbacks
    assert replays_of_each_kind(decoder, recorder) == replays


def test_two_ranks_measure_scales_and_capture_mixed_steps_in_step(device, monkeypatch):
    if device.type == "cuda":
        pytest.skip("a real graph cannot capture the collectives of threads")
    monkeypatch.setattr("deployments.kernels.reference.fp8_cache._SAMPLE_TOKENS", BLOCK_TOKENS)
    program = described.program_of(described.oracle("lfm2"))
    recorder = Recorder(device)

    def on_triton(part):
        options = {"fp8_cache": True, "step_tokens": 4}
        return FusedRunner(CudaDecoder(part, device, torch.float32, recorder, **options))

    with without_trials():
        ranks = Ranks(program, 2, on_triton)
    whole = TorchDecoder(program, device, torch.float32, fp8_cache=True)
    logits = []
    for runner in (ranks, whole):
        runner.allocate_cache(SIZES)
        runner.warm_up(1)
        batch = batch_of(([5, 6, 7], 0, Placement([1], write_slot=1), range(3)))
        logits.append(runner.prepare(batch)())
    # Each rank checked two graphs, and then replayed one.
    assert len(recorder.replayed) == 2 * 3
    torch.testing.assert_close(*logits, atol=1e-2, rtol=1e-2)
