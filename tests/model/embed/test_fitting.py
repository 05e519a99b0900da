"""An encoder keeps within its share of a GPU. It runs on the CPU, and its tensors are counted."""

import pytest
import torch
from transformers import AutoConfig, AutoModel

from deployments.config import ModelConfig
from deployments.contracts.requests import Tenant
from deployments.model.checkpoint.errors import LoadError
from deployments.model.embed import loading
from deployments.model.embed.fitting import EncoderLimits, fit_limits
from tests.support import models
from tests.support.metered_gpu import MeteredGpu

MIB = 2**20
WANTED = EncoderLimits(context=1024, batch_tokens=8192)


def forward(batch):
    """Takes 4 bytes for each pair of tokens in an input, so 4 MiB for the longest input."""
    inputs, length = batch["input_ids"].shape
    return torch.empty(inputs, length, length)[:, 0, :1]


def limits_within(monkeypatch, mebibytes, **settings):
    with MeteredGpu(monkeypatch, total=mebibytes * MIB) as gpu:
        return fit_limits(ModelConfig(name="m", **settings), gpu.memory(), forward, WANTED, 1)


@pytest.mark.parametrize(
    ("mebibytes", "expected"),
    [(40, WANTED), (20, (1024, 4096)), (5, (1024, 1024)), (3, (512, 1024))],
)
def test_the_limits_shrink_until_the_costliest_batch_fits(monkeypatch, mebibytes, expected):
    assert limits_within(monkeypatch, mebibytes) == expected


def test_a_limit_that_the_operator_set_is_not_cut(monkeypatch):
    with pytest.raises(LoadError, match=r"an input of 1024 tokens .* lower max_context"):
        limits_within(monkeypatch, 3, max_context=1024)
    with pytest.raises(LoadError, match=r"a batch of 8192 tokens .* lower max_step_tokens"):
        limits_within(monkeypatch, 20, max_step_tokens=8192)


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    """Its tokenizer states no limit, and two of its 130 positions belong to no token."""
    folder = tmp_path_factory.mktemp("roberta")
    tokenizer = models.small_tokenizer()
    tokenizer.save_pretrained(folder)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 130, "pad_token_id": 1}
    config = AutoConfig.for_model("roberta", **models.TINY_SIZES | sizes)
    AutoModel.from_config(config).save_pretrained(folder)
    return folder


def load_on(gpu, monkeypatch, folder):
    monkeypatch.setattr(loading, "_share_of_gpu", lambda *_: gpu.memory())
    # With another type the weights are copied from their file, as they are to a GPU.
    monkeypatch.setattr(loading, "gpu_dtype", lambda _: torch.float64)
    with gpu:
        return loading.load_encoder(ModelConfig(name="m"), folder, "embed")


def test_a_small_share_gives_smaller_batches_and_the_same_embeddings(roberta, monkeypatch):
    inputs = [([5 + index] * 128, [0] * 128) for index in range(8)]

    def embed(encoder):
        batches = []
        encoder.engine.on_batch = batches.append
        return encoder.engine.submit(Tenant(), inputs).result(), max(batches)

    on_cpu = loading.load_encoder(ModelConfig(name="m"), roberta, "embed")
    on_gpu = load_on(MeteredGpu(monkeypatch, 2 * (on_cpu.weight_bytes + MIB)), monkeypatch, roberta)
    expected, roomy_batch = embed(on_cpu)
    rows, tight_batch = embed(on_gpu)
    torch.testing.assert_close(rows, expected)
    assert on_gpu.context == on_cpu.context == 128
    assert tight_batch < roomy_batch == 8


def test_weights_that_do_not_fit_fail_the_load(roberta, monkeypatch):
    with pytest.raises(LoadError, match=r"^out of memory: the weights need"):
        load_on(MeteredGpu(monkeypatch, total=10_000), monkeypatch, roberta)
