"""Finds a checkpoint's tensors by name, and notes which of them a description has used."""

import re
from collections.abc import Mapping
from functools import partial

import torch

from deployments.engine.models.errors import UnsupportedModelError
from deployments.kernels.operations import Norm
from deployments.kernels.weights import Linear, Weight

# Checkpoints nest the decoder in different wrappers, depending on their age and on whether the
# model takes images too.
_WRAPPERS = re.compile(r"^((model|language_model|text_model|backbone)\.)+")


def plain_name(stored_name: str) -> str:
    """A tensor's name without the wrappers around the decoder: `layers.0.mlp.up_proj.weight`."""
    # Mixtral's checkpoints have another name for their MLPs than transformers' own model has.
    return _WRAPPERS.sub("", stored_name).replace(".block_sparse_moe.", ".mlp.")


class Tensors:
    """The tensors under one module of a checkpoint. `tensors / "mlp"` goes one module down."""

    def __init__(self, by_name: dict[str, Weight], used: set[str], prefix: str = "") -> None:
        self.by_name = by_name
        """Every tensor of the checkpoint, by its plain name."""
        self.used = used
        """The plain names of all the tensors that have been asked for."""
        self._prefix = prefix

    @classmethod
    def of(cls, stored: Mapping[str, Weight]) -> "Tensors":
        by_name = {plain_name(name): weight for name, weight in stored.items()}
        if len(by_name) < len(stored):
            raise UnsupportedModelError("its checkpoint has two tensors for one weight")
        return cls(by_name, used=set())

    @classmethod
    def of_module(cls, model: torch.nn.Module) -> "Tensors":
        """The tensors of a transformers model that is already in memory."""
        return cls.of(
            {
                name: Weight(tuple(tensor.shape), partial(torch.detach, tensor))
                for name, tensor in model.state_dict().items()
            }
        )

    def __truediv__(self, module: str | int) -> "Tensors":
        return Tensors(self.by_name, self.used, f"{self._prefix}{module}.")

    def has(self, name: str) -> bool:
        return self._prefix + name in self.by_name

    def weight(self, name: str) -> Weight:
        full_name = self._prefix + name
        if full_name not in self.by_name:
            raise UnsupportedModelError(f"its checkpoint lacks {full_name}")
        self.used.add(full_name)
        return self.by_name[full_name]

    def vector(self, name: str) -> torch.Tensor:
        """Reads a small tensor at once, as float32 on the host."""
        return self.weight(name).read().to("cpu", torch.float32, copy=True)

    def optional_vector(self, name: str) -> torch.Tensor | None:
        return self.vector(name) if self.has(name) else None

    def ignore(self, name: str) -> None:
        """Drops a tensor that checkpoints may hold although the model does not use it."""
        self.by_name.pop(self._prefix + name, None)

    def linear(self, module: str, precise: bool = False) -> Linear:
        """A module's matrix, with its bias if it has one."""
        bias = self.optional_vector(f"{module}.bias")
        return Linear(self.weight(f"{module}.weight"), bias, precise).named(self._prefix + module)

    def norm(self, module: str, epsilon: float, plus_one: bool = False) -> Norm:
        """A module's RMSNorm. With `plus_one`, the checkpoint holds each weight less one."""
        weight = self.vector(f"{module}.weight")
        return Norm(weight + 1 if plus_one else weight, epsilon)
