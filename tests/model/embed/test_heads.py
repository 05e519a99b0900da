"""Pooling and Dense modules, as a checkpoint's sentence-transformers files describe them."""

import json

import pytest
import torch
from safetensors.torch import save_file

from deployments.model.checkpoint.errors import LoadError
from deployments.model.embed.heads import EmbeddingHead

STATES = torch.tensor([[[1.0, 6], [4, 0], [9, 9]]])
MASK = torch.tensor([[1, 1, 0]])
WEIGHT = torch.tensor([[3.0, 0], [4, 0]])
DENSE = {
    "in_features": 2,
    "out_features": 2,
    "bias": False,
    "activation_function": "torch.nn.modules.linear.Identity",
}


def head_with(folder, **settings_by_kind):
    """Writes the modules' files into `folder`, and loads the head that they describe."""
    modules = []
    for number, (kind, settings) in enumerate(settings_by_kind.items(), start=1):
        module_folder = folder / f"{number}_{kind}"
        module_folder.mkdir(exist_ok=True)
        (module_folder / "config.json").write_text(json.dumps(settings))
        modules.append({"path": module_folder.name, "type": f"models.{kind}"})
    (folder / "modules.json").write_text(json.dumps(modules))
    return EmbeddingHead(folder, torch.device("cpu"))


def dense_head(folder, tensors, **settings):
    (folder / "2_Dense").mkdir()
    save_file(tensors, folder / "2_Dense/model.safetensors")
    return head_with(folder, Pooling={"pooling_mode": "cls"}, Dense=DENSE | settings, Normalize={})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, [1, 6, 2.5, 3]),
        ({"pooling_mode_max_tokens": True}, [4, 6]),
        ({"pooling_mode": "lasttoken"}, [4, 0]),
        ({"pooling_mode": ["weightedmean"]}, [3, 2]),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, [5 / 2**0.5, 6 / 2**0.5]),
    ],
)
def test_pooling_ignores_padding(tmp_path, settings, expected):
    head = head_with(tmp_path, Pooling=settings)
    assert head(STATES, MASK)[0].tolist() == pytest.approx(expected)


def test_dense_and_normalize_follow_the_pooling(tmp_path):
    head = dense_head(tmp_path, {"linear.weight": WEIGHT})
    assert head(STATES, MASK)[0].tolist() == pytest.approx([0.6, 0.8])


def test_a_dense_module_adds_its_bias(tmp_path):
    tensors = {"linear.weight": WEIGHT.half(), "linear.bias": torch.tensor([1.0, -1])}
    head = dense_head(tmp_path, tensors, bias=True)
    assert head(STATES, MASK)[0].tolist() == pytest.approx([0.8, 0.6])


def test_other_modules_are_refused(tmp_path):
    with pytest.raises(LoadError, match="LSTM"):
        head_with(tmp_path, LSTM={})


@pytest.mark.parametrize(
    ("tensors", "settings", "words"),
    [
        ({"linear.weight": WEIGHT.to(torch.float8_e4m3fn)}, {}, "linear.weight (F8_E4M3)"),
        ({"linear.weight": WEIGHT.to(torch.int8)}, {}, "linear.weight (I8)"),
        ({"linear.weight_scale": torch.ones(1)}, {}, "linear.weight_scale"),
        ({"linear.bias": torch.ones(2)}, {}, "linear.bias"),
        ({}, {"bias": True}, "linear.bias"),
        ({"linear.bias": torch.ones(1)}, {"bias": True}, "linear.bias ([1], not [2])"),
        ({}, {"out_features": 3}, "linear.weight ([2, 2], not [3, 2])"),
        ({}, {"use_residual": True}, "use_residual"),
    ],
)
def test_a_dense_module_that_is_not_the_linear_layer_described_is_refused(
    tmp_path, tensors, settings, words
):
    with pytest.raises(LoadError, match="2_Dense") as caught:
        dense_head(tmp_path, {"linear.weight": WEIGHT} | tensors, **settings)
    assert words in str(caught.value)
