"""Sizes a GPU replica's cache. The steps run on a CPU, and the device's figures are made up."""

import gc

import pytest
import torch
from transformers import AutoConfig, AutoModel

from deployments.engine.cache.sizing import StepLimits
from deployments.engine.gpu_memory import DoesNotFitError, GpuMemory
from deployments.engine.images.encoder import ImageEncoder
from deployments.engine.images.tower import TOWERS
from deployments.engine.runners.fused import fused_on_cpu
from deployments.engine.runners.select import transformers_runner
from tests.support import described, models

GIB = 2**30
LIMITS = StepLimits(sequences=4, tokens=64, context=256)

_TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 4,
}
_QWEN_TOWER = {"depth": 1, "num_heads": 2, "hidden_size": 16, "intermediate_size": 16}
_QWEN = {
    "text_config": models.TINY_SIZES | described.QWEN3_5,
    "vision_config": _QWEN_TOWER | {"patch_size": 2, "out_hidden_size": 48},
}
_QWEN_EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1}
_TILED = {"text_config": models.TINY_SIZES, "vision_config": _TOWER, "scale_factor": 2}
# Each tower's settings, and the tokens of its largest piece in a context of 256.
VISION_MODELS = {
    "gemma3": (
        {"text_config": models.TINY_SIZES, "vision_config": _TOWER, "mm_tokens_per_image": 4},
        4,
    ),
    "idefics3": (_TILED, 16),
    "smolvlm": (_TILED, 16),
    "mistral3": ({"text_config": models.TINY_SIZES, "vision_config": _TOWER}, 16),
    "qwen3_5": (_QWEN, 256),
    "qwen3_5_moe": (_QWEN | {"text_config": _QWEN["text_config"] | _QWEN_EXPERTS}, 256),
}


def tiny_tower(model_type):
    settings, _ = VISION_MODELS[model_type]
    copies = {key: dict(each) if isinstance(each, dict) else each for key, each in settings.items()}
    config = AutoConfig.for_model(model_type, **copies)
    return TOWERS[model_type](AutoModel.from_config(config).eval())


def tiny_runner(name="llama"):
    return fused_on_cpu(described.program_of(described.oracle(name)), library=None)


@pytest.fixture
def gpu(monkeypatch):
    """Makes an 80 GiB device on which a step peaks at 20 GiB."""

    def make(fraction=1, free=80):
        for name in (
            "set_per_process_memory_fraction",
            "reset_peak_memory_stats",
            "empty_cache",
            "memory_reserved",
            "memory_allocated",
            "max_memory_allocated",
        ):
            monkeypatch.setattr(torch.cuda, name, lambda *_: 0)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free * GIB, 80 * GIB))
        monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda _: 20 * GIB)
        monkeypatch.setattr(gc, "collect", lambda: 0)
        return GpuMemory(torch.device("cpu"), fraction)

    return make


def record_batches(runner):
    batches = []
    prepare = runner.prepare
    runner.prepare = lambda batch: batches.append(batch) or prepare(batch)
    return batches


@pytest.mark.parametrize(
    ("fraction", "free", "cache"), [(1, 80, 55.29), (0.5, 80, 17.29), (1, 30, 8.5)]
)
def test_the_cache_takes_what_a_worst_case_step_leaves_of_the_share(gpu, fraction, free, cache):
    memory = gpu(fraction, free)
    assert memory.cache_bytes(tiny_runner(), LIMITS) / GIB == pytest.approx(cache, abs=0.01)
    assert memory.cache_bytes(tiny_runner(), LIMITS, 2 * GIB) == 2 * GIB


def test_adapters_get_room_that_the_cache_leaves(gpu):
    memory = gpu()
    runner = tiny_runner()
    left = memory.cache_bytes(runner, LIMITS)

    def room_of(slots, wanted_bytes=None):
        runner.decoder.reserve_adapter_slots(slots)
        cache_bytes = memory.cache_bytes(runner, LIMITS, wanted_bytes)
        assert cache_bytes + runner.decoder.adapter_slots.room == left
        return left - cache_bytes

    layers = described.oracle("llama").model.layers.modules()
    sides = sum(sum(each.weight.shape) for each in layers if isinstance(each, torch.nn.Linear))
    assert room_of(2) == 2 * 64 * sides * torch.float32.itemsize
    assert room_of(50_000) == left // 10
    assert room_of(2, wanted_bytes=GIB) == left - GIB


def test_the_cache_that_the_measurement_used_is_not_counted(gpu, monkeypatch):
    memory = gpu()
    runner = tiny_runner()
    allocated = []
    allocate = runner.allocate_cache
    runner.allocate_cache = lambda sizes: allocated.append(sizes) or allocate(sizes)
    for name in ("memory_allocated", "max_memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda _: GIB * bool(allocated[-1].blocks))
    assert memory.cache_bytes(runner, LIMITS) / GIB == pytest.approx(56.29, abs=0.01)
    assert allocated[-1].blocks == 0


@pytest.mark.parametrize("name", ["mistral", "gemma4_text", "deepseek_v3", "qwen3_5_text"])
def test_the_worst_case_is_a_full_batch_and_the_end_of_the_context(gpu, name):
    runner = tiny_runner(name)
    batches = record_batches(runner)
    gpu().cache_bytes(runner, LIMITS)
    assert batches[0].positions == list(range(192, 256))
    assert len(batches[1].placements) == LIMITS.sequences


def test_a_step_without_a_graph_is_counted_beside_the_graphs(gpu, monkeypatch):
    memory = gpu()
    runner = tiny_runner()
    warm_ups = []
    runner.warm_up = warm_ups.append
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: 0 if warm_ups else 2 * GIB)
    assert memory.cache_bytes(runner, LIMITS) / GIB == pytest.approx(53.29, abs=0.01)
    assert warm_ups == [LIMITS.sequences]


@pytest.mark.parametrize(("fraction", "limit"), [(1, 79.25), (0.25, 19.25), (0.001, 0)])
def test_torch_is_held_to_the_share_less_cudas_own_memory(gpu, monkeypatch, fraction, limit):
    gpu()
    limits = []
    monkeypatch.setattr(
        torch.cuda, "set_per_process_memory_fraction", lambda part, _: limits.append(80 * part)
    )
    GpuMemory(torch.device("cpu"), fraction)
    assert limits == [pytest.approx(limit)]


def test_the_worst_case_has_no_more_sequences_than_there_is_room_for_states(gpu):
    runner = tiny_runner("qwen3_5_text")
    batches = record_batches(runner)
    gpu().cache_bytes(runner, LIMITS, wanted_bytes=4 * runner.cache_needs.state_bytes)
    assert max(len(batch.placements) for batch in batches) == 2


def test_the_plain_runner_is_measured_from_the_start_of_a_sequence(gpu):
    runner = transformers_runner(described.tiny_model("lfm2"))
    batches = record_batches(runner)
    gpu().cache_bytes(runner, LIMITS)
    positions = [position for batch in batches[-5:] for position in batch.positions]
    assert (runner.name, positions) == ("plain", [*range(256)])


@pytest.mark.parametrize("model_type", TOWERS)
def test_every_tower_encodes_its_largest_piece(model_type):
    tower = tiny_tower(model_type)
    assert len(tower.encode(tower.largest_piece(context=256))) == VISION_MODELS[model_type][1]


def test_a_vision_towers_encoding_and_its_cache_of_features_are_counted(gpu, monkeypatch):
    memory = gpu()
    tower = tiny_tower("gemma3")
    tower.weight_bytes = GIB
    peaks = [20 * GIB]
    tower.encode = lambda inputs: peaks.append(23 * GIB)
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda _: max(peaks))
    cache_bytes = memory.cache_bytes(tiny_runner(), LIMITS, None, ImageEncoder(tower))
    assert cache_bytes / GIB == pytest.approx(55.29 - 3 - 0.25, abs=0.01)
    sizes = r"weights \(1.00 GiB\), a step \(22.00 GiB\), encoded images \(0.25 GiB\)"
    with pytest.raises(DoesNotFitError, match=sizes):
        memory.cache_bytes(tiny_runner(), LIMITS, 53 * GIB, ImageEncoder(tower))


def test_what_does_not_fit_fails_with_the_sizes(gpu):
    sizes = r"a step \(20.00 GiB\).* can use 18.29 GiB of the GPU's 80.00 GiB"
    with pytest.raises(DoesNotFitError, match=sizes):
        gpu(0.25).cache_bytes(tiny_runner(), LIMITS)
    with pytest.raises(DoesNotFitError, match=r"KV cache \(70.00 GiB\)"):
        gpu().cache_bytes(tiny_runner(), LIMITS, 70 * GIB)


def test_a_step_that_runs_out_of_memory_says_what_to_lower(gpu):
    def run_out(batch):
        raise torch.OutOfMemoryError("no room")

    runner = tiny_runner()
    runner.prepare = run_out
    with pytest.raises(DoesNotFitError, match="a step of 64 tokens; lower max_step_tokens"):
        gpu().cache_bytes(runner, LIMITS)
