"""Turns a transformer's token states into one vector, as sentence-transformers' files describe."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_utils import load_state_dict

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.files import read_json, weight_files
from deployments.model.checkpoint.tensors import describe_wrong_shape, name_some, stored_tensors

Stage = Callable[[Tensor], Tensor]
"""A step that maps a batch of vectors to another batch of vectors."""

Pooling = Callable[[Tensor, Tensor], Tensor]
"""Maps token states [batch, tokens, width] and a mask [batch, tokens, 1] to [batch, width].

The mask is 1 for a token and 0 for the padding that follows an input's tokens.
"""


def _first_token(states: Tensor, mask: Tensor) -> Tensor:
    return states[:, 0]


def _last_token(states: Tensor, mask: Tensor) -> Tensor:
    lengths = mask.sum(dim=(1, 2)).long()
    return states[range(len(states)), lengths - 1]


def _maximum(states: Tensor, mask: Tensor) -> Tensor:
    return states.masked_fill(mask == 0, -torch.inf).amax(dim=1)


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(dim=1) / weights.sum(dim=1)


def _mean_weighted_by_position(states: Tensor, mask: Tensor) -> Tensor:
    positions = mask.cumsum(dim=1)
    return _mean(states, mask * positions)


def _sum_over_root_of_length(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask).sum(dim=1) / mask.sum(dim=1).sqrt()


_POOLINGS: dict[str, Pooling] = {
    "cls": _first_token,
    "max": _maximum,
    "mean": _mean,
    "mean_sqrt_len_tokens": _sum_over_root_of_length,
    "weightedmean": _mean_weighted_by_position,
    "lasttoken": _last_token,
}
# Older checkpoints choose their poolings with these flags. When several flags are set,
# sentence-transformers joins the pooled vectors in this order.
_POOLING_OF_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "Sigmoid", "ReLU", "GELU", "SiLU")
_DENSE_WEIGHT = "linear.weight"
_DENSE_BIAS = "linear.bias"


def activation(import_path: str) -> Stage:
    """Returns the torch activation that a checkpoint names, as in "torch.nn.Tanh".

    Only the last part of the path is read. Importing the path would let a checkpoint run code.
    """
    name = _class_name(import_path)
    if name not in _ACTIVATIONS:
        raise LoadError(f"the activation {import_path} is not supported")
    stage: Stage = getattr(torch.nn, name)()
    return stage


class EmbeddingHead:
    """The pooling, Dense and Normalize modules that a checkpoint lists in its modules.json.

    A checkpoint without that file gets mean pooling, as it does in sentence-transformers.

    Attributes:
        normalizes: Whether the last module scales each vector to a length of 1.
        pools_prompt: Whether the tokens of a default prompt count in the pooling.
    """

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.normalizes = False
        self.pools_prompt = True
        self._poolings: list[Pooling] = [_mean]
        self._stages: list[Stage] = []
        for module in read_json(folder / "modules.json"):
            self._add_module(module, folder, device)

    def __call__(self, states: Tensor, mask: Tensor) -> Tensor:
        """Maps token states [batch, tokens, width] and their mask [batch, tokens] to vectors."""
        states = states.float()
        mask = mask.unsqueeze(-1).float()
        vectors = torch.cat([pooling(states, mask) for pooling in self._poolings], dim=1)
        for stage in self._stages:
            vectors = stage(vectors)
        return vectors

    def _add_module(self, module: dict[str, Any], folder: Path, device: torch.device) -> None:
        """Adds one entry of modules.json to the head."""
        kind = _class_name(module["type"])
        module_folder = folder / module["path"]
        is_the_transformer = kind == "Transformer" and module_folder == folder
        if kind == "Pooling":
            settings = read_json(module_folder / "config.json")
            self._poolings = _chosen_poolings(settings)
            self.pools_prompt = settings.get("include_prompt", True)
        elif kind == "Dense":
            self._stages.append(_load_dense(module_folder, device))
        elif kind == "Normalize":
            self._stages.append(torch.nn.functional.normalize)
        elif not is_the_transformer:
            raise LoadError(
                f"the sentence-transformers module {module['type']} at {module['path']!r} "
                "is not supported"
            )
        self.normalizes = kind == "Normalize"


def _class_name(import_path: str) -> str:
    return import_path.rpartition(".")[2]


def _chosen_poolings(settings: dict[str, Any]) -> list[Pooling]:
    """Returns the poolings that a Pooling module's settings choose, by name or by flags."""
    flagged = [name for flag, name in _POOLING_OF_FLAG.items() if settings.get(flag)]
    names = settings.get("pooling_mode") or flagged
    if isinstance(names, str):
        names = [names]
    if not names or any(name not in _POOLINGS for name in names):
        raise LoadError(f"the pooling {names} is missing or not supported")
    return [_POOLINGS[name] for name in names]


def _load_dense(folder: Path, device: torch.device) -> Stage:
    """Loads a Dense module, which is a linear layer followed by an activation."""
    settings = read_json(folder / "config.json")
    if problem := _dense_problem(folder, settings):
        raise LoadError(f"{folder.name} is not a plain linear layer: {problem}")
    activate = activation(settings.get("activation_function", "Tanh"))
    tensors = {
        name: tensor.to(device).float()
        for path in weight_files(folder)
        for name, tensor in load_state_dict(path).items()
    }
    weight = tensors[_DENSE_WEIGHT]
    bias = tensors.get(_DENSE_BIAS)

    def dense(vectors: Tensor) -> Tensor:
        return activate(torch.nn.functional.linear(vectors, weight, bias))

    return dense


def _dense_problem(folder: Path, settings: dict[str, Any]) -> str | None:
    """Says how a Dense module's files differ from the linear layer that its settings describe."""
    if settings.get("use_residual"):
        return "it sets use_residual"
    stored = {tensor.name: tensor for tensor in stored_tensors(folder)}
    expected_names = {_DENSE_WEIGHT}
    if settings.get("bias", _DENSE_BIAS in stored):
        expected_names.add(_DENSE_BIAS)
    if unexpected := stored.keys() - expected_names:
        return f"it also has {name_some(unexpected)}"
    if missing := expected_names - stored.keys():
        return f"it lacks {name_some(missing)}"

    weight_shape = stored[_DENSE_WEIGHT].shape
    outputs = settings.get("out_features", weight_shape[0])
    inputs = settings.get("in_features", weight_shape[-1])
    expected_shapes = {_DENSE_WEIGHT: [outputs, inputs], _DENSE_BIAS: [outputs]}
    for name, tensor in stored.items():
        if not tensor.is_plain_float:
            return f"the dtype is not supported for {tensor}"
        if tensor.shape != expected_shapes[name]:
            misshapen = describe_wrong_shape(name, tensor.shape, expected_shapes[name])
            return f"the shape is wrong for {misshapen}"
    return None
