"""A program's parameters on a torch device, and the memory that they take there."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from deployments.kernels.operations import ProjectHeads
from deployments.kernels.program import Program
from deployments.kernels.reference.packed import PackedMatrix
from deployments.kernels.weights import Linear

_META = torch.device("meta")
_Linears = Linear | tuple[Linear, ...]


class Matrix(NamedTuple):
    """A `Linear` on the device. A group of them has one more dimension in front."""

    weight: torch.Tensor | PackedMatrix
    bias: torch.Tensor | None

    def item(self, index: int) -> "Matrix":
        """One matrix of a group."""
        return Matrix(self.weight[index], None if self.bias is None else self.bias[index])


class DeviceWeights:
    """A program's parameters, each copied once from its file to the device."""

    def __init__(
        self,
        program: Program,
        device: torch.device,
        dtype: torch.dtype,
        floats_to_int8: bool = False,
    ) -> None:
        self.device = device
        self.dtype = dtype
        """The type of the float matrices, the KV cache and most values."""
        self._vectors = {each: each.to(device).contiguous() for each in _vectors_of(program)}
        self._matrices: dict[_Linears, Matrix] = {}
        for parameter, weights in _empty_matrices(program, device, dtype, floats_to_int8):
            linears = _as_group(parameter)
            for index, linear in enumerate(linears):
                _fill(weights[index], linear)
            matrix = Matrix(weights, self._biases_of(linears))
            self._matrices[parameter] = matrix.item(0) if isinstance(parameter, Linear) else matrix

    def vector(self, parameter: torch.Tensor) -> torch.Tensor:
        return self._vectors[parameter]

    def optional_vector(self, parameter: torch.Tensor | None) -> torch.Tensor | None:
        return None if parameter is None else self._vectors[parameter]

    def matrix(self, parameter: _Linears) -> Matrix:
        return self._matrices[parameter]

    def _biases_of(self, linears: tuple[Linear, ...]) -> torch.Tensor | None:
        biases = [linear.bias for linear in linears if linear.bias is not None]
        if not biases:
            return None
        return torch.stack(biases).to(self.device, _dtype_of(linears[0], self.dtype))


def program_bytes(program: Program, dtype: torch.dtype, floats_to_int8: bool = False) -> int:
    """The memory that `DeviceWeights` takes, leaving out the biases. No matrix is read."""
    matrices = [each for _, each in _empty_matrices(program, _META, dtype, floats_to_int8)]
    return sum(each.nbytes for each in matrices) + sum(each.nbytes for each in _vectors_of(program))


def _vectors_of(program: Program) -> list[torch.Tensor]:
    return [each for each in program.parameters() if isinstance(each, torch.Tensor)]


def _empty_matrices(
    program: Program, device: torch.device, dtype: torch.dtype, floats_to_int8: bool
) -> Iterator[tuple[_Linears, torch.Tensor | PackedMatrix]]:
    """Makes room for each matrix or group of matrices. A single one is a group of one."""
    # No quantized kernel gives each head its own columns.
    of_heads = {each.linears for each in program.operations if isinstance(each, ProjectHeads)}
    for parameter in program.parameters():
        if isinstance(parameter, torch.Tensor):
            continue
        linears = _as_group(parameter)
        quantized = [weight for each in linears if (weight := each.quantized(floats_to_int8))]
        are_alike = len(quantized) == len(linears) and len({w.encoding for w in quantized}) == 1
        if are_alike and parameter not in of_heads:
            yield parameter, PackedMatrix.empty(quantized, device)
        else:
            shape = (len(linears), *linears[0].weight.shape)
            yield parameter, torch.empty(shape, dtype=_dtype_of(linears[0], dtype), device=device)


def _fill(place: torch.Tensor | PackedMatrix, linear: Linear) -> None:
    if isinstance(place, torch.Tensor):
        place.copy_(linear.weight.read())
    elif quantized := linear.quantized(floats_to_int8=True):
        place.fill(quantized)


def _as_group(parameter: _Linears) -> tuple[Linear, ...]:
    return (parameter,) if isinstance(parameter, Linear) else parameter


def _dtype_of(linear: Linear, usual: torch.dtype) -> torch.dtype:
    return torch.float32 if linear.precise else usual
