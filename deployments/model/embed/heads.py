"""What follows the transformer, as a checkpoint's sentence-transformers files describe it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from deployments.model.checkpoint.download import LoadError
from deployments.model.checkpoint.weights import read_json

Stage = Callable[[Tensor], Tensor]


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1)


# Each takes the states and a mask of shape [batch, tokens, 1]. Their order is that of the older files' flags.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: states[:, 0],
    "max": lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt(),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: states[range(len(states)), mask.sum(1)[:, 0].long() - 1],
}
_FLAGS = (
    "cls_token",
    "max_tokens",
    "mean_tokens",
    "mean_sqrt_len_tokens",
    "weightedmean_tokens",
    "lasttoken",
)
_ACTIVATIONS = ("Identity", "Tanh", "Sigmoid", "ReLU", "GELU", "SiLU")


def activation(path: str) -> Stage:
    """Named by an import path, which is never imported."""
    if (name := path.rpartition(".")[2]) not in _ACTIVATIONS:
        raise LoadError(f"the activation {path} is not supported")
    stage: Stage = getattr(torch.nn, name)()
    return stage


class EmbeddingHead:
    """Without the files it is the mean, as in sentence-transformers."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.normalizes = False
        self.pools_prompt = True
        self._poolings = ["mean"]
        self._stages: list[Stage] = []
        for module in read_json(folder / "modules.json"):
            kind, own = module["type"].rpartition(".")[2], folder / module["path"]
            if kind == "Pooling":
                self._read_pooling(read_json(own / "config.json"))
            elif kind == "Dense":
                self._stages.append(_dense(own, device))
            elif kind == "Normalize":
                self._stages.append(torch.nn.functional.normalize)
            elif kind != "Transformer" or own != folder:
                raise LoadError(
                    f"the sentence-transformers module {module['type']} at {module['path']!r} is not supported"
                )
            self.normalizes = kind == "Normalize"

    def __call__(self, states: Tensor, mask: Tensor) -> Tensor:
        vectors = torch.cat(
            [_POOLINGS[name](states.float(), mask[..., None].float()) for name in self._poolings],
            dim=1,
        )
        for stage in self._stages:
            vectors = stage(vectors)
        return vectors

    def _read_pooling(self, config: dict[str, Any]) -> None:
        flagged = [
            name
            for name, flag in zip(_POOLINGS, _FLAGS, strict=True)
            if config.get(f"pooling_mode_{flag}")
        ]
        modes = config.get("pooling_mode") or flagged
        self._poolings = [modes] if isinstance(modes, str) else modes
        self.pools_prompt = config.get("include_prompt", True)
        if not self._poolings or set(self._poolings) - _POOLINGS.keys():
            raise LoadError(f"the pooling {self._poolings} is missing or not supported")


def _dense(folder: Path, device: torch.device) -> Stage:
    if not (folder / "model.safetensors").is_file():
        raise LoadError(f"{folder.name} has no model.safetensors")
    weights = {
        name: value.to(device).float()
        for name, value in load_file(folder / "model.safetensors").items()
    }
    after = activation(read_json(folder / "config.json").get("activation_function", "Tanh"))
    if weights.keys() - {"linear.weight", "linear.bias"}:
        raise LoadError(f"{folder.name} is more than a linear layer")
    return lambda vectors: after(
        torch.nn.functional.linear(vectors, weights["linear.weight"], weights.get("linear.bias"))
    )
