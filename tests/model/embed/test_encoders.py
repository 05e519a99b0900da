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


def test_inputs_of_several_requests_are_batched_by_length():
    shapes = []
    began = threading.Event()
    release = threading.Event()

    def forward(batch):
        began.set()
        release.wait()
        shapes.append(tuple(batch["input_ids"].shape))
        return batch["input_ids"].sum(1, keepdim=True)

    def submit(name, *lengths):
        return engine.submit(Tenant(name), [([1] * length, [0] * length) for length in lengths])

    engine = EncoderEngine(forward, pad_id=0, batch_tokens=200, workers=1)
    submit("first", 1)
    began.wait()
    one = submit("a", 5, 90)
    other = submit("b", 95, 6)
    dropped = submit("b", 7)
    dropped.cancel()
    release.set()
    assert (one.result().tolist(), other.result().tolist()) == ([[5], [90]], [[95], [6]])
    assert sorted(shapes) == [(1, 1), (2, 6), (2, 95)]
