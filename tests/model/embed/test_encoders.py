"""Loading an encoder, and batching across requests."""

import threading

import pytest

from deployments.config import ModelConfig
from deployments.contracts.requests import Tenant
from deployments.engine.encoder import EncoderEngine
from deployments.model.checkpoint.errors import LoadError
from deployments.model.embed.loading import load_encoder


@pytest.mark.parametrize("task", ["embed", "rerank"])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("quantization", "int8"),
        ("draft_model", "org/draft"),
        ("sampling", {"temperature": 0}),
        ("kv_cache_dtype", "fp8"),
    ],
)
def test_a_setting_for_generation_is_refused_by_name(tmp_path, task, key, value):
    config = ModelConfig(name="m", **{key: value})
    with pytest.raises(LoadError, match=f"^{key} is only for models that generate text"):
        load_encoder(config, tmp_path, task)


@pytest.mark.parametrize("key", ["tensor_parallel", "num_gpus"])
def test_an_encoder_is_not_divided_between_ranks(tmp_path, key):
    with pytest.raises(LoadError, match=r"only for models that generate text; .* max_replicas"):
        load_encoder(ModelConfig(name="m", **{key: 2}), tmp_path, "embed")


def batch_shapes(requests, cancelled=(), **limits):
    """Queues requests of inputs with these lengths while the engine is busy, and lets them run."""
    shapes = []
    began = threading.Event()
    release = threading.Event()

    def forward(batch):
        began.set()
        release.wait()
        shapes.append(tuple(batch["input_ids"].shape))
        return batch["input_ids"].sum(1, keepdim=True)

    def submit(name, lengths):
        return engine.submit(Tenant(name), [([1] * length, [0] * length) for length in lengths])

    engine = EncoderEngine(forward, pad_id=0, workers=1, **limits)
    submit("first", [1])
    began.wait()
    results = [submit(str(number), lengths) for number, lengths in enumerate(requests)]
    for lengths in cancelled:
        submit("0", lengths).cancel()
    release.set()
    assert [result.result().flatten().tolist() for result in results] == requests
    return sorted(shapes[1:])


def test_inputs_of_several_requests_are_batched_by_length():
    shapes = batch_shapes([[5, 90], [95, 6]], cancelled=[[7]], batch_tokens=200)
    assert shapes == [(2, 6), (2, 95)]


@pytest.mark.parametrize(("free_padding", "expected"), [(32, [(1, 80), (2, 30)]), (256, [(3, 80)])])
def test_unlike_lengths_share_a_batch_only_while_the_padding_is_cheap(free_padding, expected):
    shapes = batch_shapes([[10], [80], [30]], batch_tokens=1024, free_padding=free_padding)
    assert shapes == expected


def test_live_inputs_go_first_and_share_no_batch_with_those_of_low_priority():
    batches = []
    began = threading.Event()
    release = threading.Event()

    def forward(batch):
        began.set()
        release.wait()
        batches.append(batch["input_ids"].flatten().tolist())
        return batch["input_ids"]

    engine = EncoderEngine(forward, pad_id=0, workers=1, batch_tokens=4)
    low = engine.submit(Tenant("key", is_low_priority=True), [([1], [0])] * 6)
    began.wait()
    engine.submit(Tenant("key"), [([2], [0])] * 5)
    release.set()
    low.result()
    assert batches == [[1] * 4, [2] * 4, [2], [1] * 2]
