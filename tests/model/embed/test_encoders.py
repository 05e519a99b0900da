"""Pooling as the checkpoint's files describe it, and batching across requests."""

import json
import threading

import pytest
import torch
from safetensors.torch import save_file
from transformers import T5Config

from deployments.contracts.requests import Tenant
from deployments.engine.encoder import EncoderEngine
from deployments.model.checkpoint.download import LoadError
from deployments.model.checkpoint.weights import task_of
from deployments.model.embed.heads import EmbeddingHead

STATES, MASK = torch.tensor([[[1.0, 6], [4, 0], [9, 9]]]), torch.tensor([[1, 1, 0]])


def head_with(folder, **modules):
    listed = [
        {"path": f"{at}_{kind}", "type": f"models.{kind}"} for at, kind in enumerate(modules, 1)
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    for module, config in zip(listed, modules.values(), strict=True):
        (folder / module["path"]).mkdir(exist_ok=True)
        (folder / module["path"] / "config.json").write_text(json.dumps(config))
    return EmbeddingHead(folder, torch.device("cpu"))


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, [1, 6, 2.5, 3]),
        ({"pooling_mode_max_tokens": True}, [4, 6]),
        ({"pooling_mode": "lasttoken"}, [4, 0]),
        ({"pooling_mode": ["weightedmean"]}, [3, 2]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, [5 / 2**0.5, 6 / 2**0.5]),
    ],
)
def test_pooling_ignores_padding(tmp_path, config, expected):
    assert head_with(tmp_path, Pooling=config)(STATES, MASK)[0].tolist() == pytest.approx(expected)


def test_dense_and_normalize_follow_and_other_modules_are_refused(tmp_path):
    (tmp_path / "2_Dense").mkdir()
    save_file(
        {"linear.weight": torch.tensor([[3.0, 0], [4, 0]])}, tmp_path / "2_Dense/model.safetensors"
    )
    dense = {"activation_function": "torch.nn.modules.linear.Identity"}
    head = head_with(tmp_path, Pooling={"pooling_mode": "cls"}, Dense=dense, Normalize={})
    assert head(STATES, MASK)[0].tolist() == pytest.approx([0.6, 0.8])
    with pytest.raises(LoadError, match="LSTM"):
        head_with(tmp_path, LSTM={})


def test_an_encoder_decoder_is_refused(tmp_path):
    T5Config().save_pretrained(tmp_path)
    with pytest.raises(LoadError, match="encoder-decoder"):
        task_of(tmp_path)


def test_inputs_of_several_requests_are_batched_by_length():
    shapes, began, release = [], threading.Event(), threading.Event()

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
    one, other, dropped = submit("a", 5, 90), submit("b", 95, 6), submit("b", 7)
    dropped.cancel()
    release.set()
    assert (one.result().tolist(), other.result().tolist()) == ([[5], [90]], [[95], [6]])
    assert sorted(shapes) == [(1, 1), (2, 6), (2, 95)]
