"""A model's matrices, which stay in their files until a backend copies them to where they live."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch


class ShapeError(ValueError):
    """The parts of a model do not fit together. The message says which."""


@dataclass(frozen=True, eq=False)
class Weight:
    """A tensor that has not been read yet."""

    shape: tuple[int, ...]
    read: Callable[[], torch.Tensor]
    """The result may be mapped from a file, so it must not be changed or kept."""
    parts: tuple["Weight", ...] = ()
    """The tensors that `read` joins end to end, if any. Reading them apart saves that copy."""

    def item(self, index: int) -> "Weight":
        """One entry along the first dimension, such as one expert's matrix."""
        return Weight(self.shape[1:], lambda: self.read()[index])

    def transposed(self) -> "Weight":
        return Weight(self.shape[::-1], lambda: self.read().T)

    def rows(self, indices: torch.Tensor) -> "Weight":
        return Weight((len(indices), *self.shape[1:]), lambda: self.read()[indices])


@dataclass(frozen=True, eq=False)
class Linear:
    """A matrix of [outputs, inputs], and its bias."""

    weight: Weight
    bias: torch.Tensor | None = None
    precise: bool = False
    """Whether it is never quantized, and its results are kept in float32, as for a router."""

    def __post_init__(self) -> None:
        if len(self.weight.shape) != 2 or 0 in self.weight.shape:
            raise ShapeError(f"a matrix has the shape {list(self.weight.shape)}")
        if self.bias is not None and self.bias.shape != (self.outputs,):
            raise ShapeError(f"{self.outputs} outputs have a bias of {list(self.bias.shape)}")

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    def rows(self, indices: torch.Tensor) -> "Linear":
        """The layer that computes only these outputs, in this order."""
        if int(indices.max()) >= self.outputs:
            raise ShapeError(f"a matrix has only {self.outputs} outputs")
        bias = None if self.bias is None else self.bias[indices]
        return replace(self, weight=self.weight.rows(indices), bias=bias)


def merge(*parts: Linear) -> Linear:
    """Joins layers that take the same input, so that one product computes all their outputs."""
    if len({part.inputs for part in parts}) > 1:
        raise ShapeError(f"one input goes to matrices of {[part.inputs for part in parts]} inputs")
    shape = (sum(part.outputs for part in parts), parts[0].inputs)
    weights = tuple(part.weight for part in parts)
    weight = Weight(shape, lambda: torch.cat([each.read() for each in weights]), weights)
    if all(part.bias is None for part in parts):
        return Linear(weight)
    biases = [torch.zeros(part.outputs) if part.bias is None else part.bias for part in parts]
    return Linear(weight, torch.cat(biases))
