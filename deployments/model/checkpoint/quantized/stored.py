"""The tensors that together hold one quantized matrix, and the checks that they fit each other."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.quantized.schemes import Scheme
from deployments.model.checkpoint.tensors import StoredTensor, describe_wrong_shape

Shape = tuple[int, ...]

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@dataclass(frozen=True)
class StoredMatrix:
    """One module's codes, scales and the like. Nothing is read until a reader asks."""

    module: str
    tensors: dict[str, StoredTensor]
    """By role, which is the end of a tensor's name, such as "weight_scale"."""

    def error(self, problem: str) -> LoadError:
        return LoadError(f"the quantized matrix {self.module} cannot be read: {problem}")

    def tensor(self, *roles: str, dtypes: Sequence[torch.dtype] | None = None) -> StoredTensor:
        """The tensor that has one of these roles, which are different tools' names for it."""
        found = [self.tensors[role] for role in roles if role in self.tensors]
        if not found:
            raise self.error(f"it lacks its {' or '.join(roles)}")
        if len(found) > 1:
            raise self.error(f"it has both {found[0].name} and {found[1].name}")
        if dtypes is not None and found[0].torch_dtype not in dtypes:
            raise self.error(f"the dtype is not supported for {found[0]}")
        return found[0]

    def dimensions(self, tensor: StoredTensor, count: int) -> list[int]:
        """The shape of a tensor that must have this many dimensions."""
        if len(tensor.shape) != count or 0 in tensor.shape:
            raise self.error(f"the shape is wrong for {tensor.name} ({tensor.shape})")
        return tensor.shape

    def require_shape(self, tensor: StoredTensor, expected: Shape) -> None:
        if not has_shape(tensor, expected):
            misshapen = describe_wrong_shape(tensor.name, tensor.shape, expected)
            raise self.error(f"the shape is wrong for {misshapen}")

    def fitting(
        self, schemes: Sequence[Scheme], tensor: StoredTensor, shape_with: Callable[[Scheme], Shape]
    ) -> list[Scheme]:
        """The schemes under which the tensor has the right shape. There is at least one."""
        if not schemes:
            raise self.error(f"the checkpoint's settings have no scheme for {tensor}")
        fitting = [scheme for scheme in schemes if has_shape(tensor, shape_with(scheme))]
        if not fitting:
            self.require_shape(tensor, shape_with(schemes[0]))
        return fitting

    def only_scheme(self, fitting: Sequence[Scheme], outputs: int, inputs: int) -> Scheme:
        """Schemes that fit the same tensors nearly always read them alike. That is checked here."""
        if len({block_size(scheme, outputs, inputs) for scheme in fitting}) > 1:
            raise self.error("its shapes fit several of the checkpoint's group sizes")
        # More bits can hold the codes of fewer. A tensor that only some of the schemes need is
        # still read if it is there.
        return replace(
            fitting[0],
            bits=max(scheme.bits for scheme in fitting),
            needs_zero_points=all(scheme.needs_zero_points for scheme in fitting),
            needs_order=all(scheme.needs_order for scheme in fitting),
        )

    def experts(self, count: int) -> list["StoredMatrix"]:
        """Splits tensors that are stacked along their first dimension."""
        return [
            StoredMatrix(
                f"{self.module}[{index}]",
                {role: self._of_expert(role, index, count) for role in self.tensors},
            )
            for index in range(count)
        ]

    def transposed(self) -> "StoredMatrix":
        tensors = {role: _transposed(tensor) for role, tensor in self.tensors.items()}
        return StoredMatrix(self.module, tensors)

    def _of_expert(self, role: str, index: int, count: int) -> StoredTensor:
        tensor = self.tensors[role]
        is_shared = role == "weight_shape" or math.prod(tensor.shape) == 1
        if is_shared:
            return tensor
        self.require_shape(tensor, (count, *tensor.shape[1:]))
        return replace(tensor, shape=tensor.shape[1:], read=lambda: tensor.read()[index])


def has_shape(tensor: StoredTensor, expected: Shape) -> bool:
    """Tools differ in the dimensions of size one that they keep, so those are not compared."""
    return [size for size in tensor.shape if size != 1] == [size for size in expected if size != 1]


def block_size(scheme: Scheme, outputs: int, inputs: int) -> tuple[int, int]:
    """How many outputs and how many inputs of a matrix share a scale."""
    return min(scheme.rows or outputs, outputs), min(scheme.group or inputs, inputs)


def block_counts(scheme: Scheme, outputs: int, inputs: int) -> tuple[int, int]:
    """How many scales a matrix has along each side. The last block of a side may be short."""
    rows, group = block_size(scheme, outputs, inputs)
    return math.ceil(outputs / rows), math.ceil(inputs / group)


def _transposed(tensor: StoredTensor) -> StoredTensor:
    if len(tensor.shape) != 2:
        return tensor
    return replace(tensor, shape=tensor.shape[::-1], read=lambda: tensor.read().T)
