"""Hands out a GGUF file's tensors as weights that are read later, and checks their shapes."""

from dataclasses import replace

import numpy as np
import torch
from gguf import GGML_QUANT_SIZES

from deployments.kernels.quantized import Quantized
from deployments.kernels.weights import QuantizedWeight, Weight
from deployments.model.checkpoint.errors import LoadError
from deployments.model.checkpoint.gguf.blocks import BLOCK_TYPES, FLOAT_TYPES, unpack_rows
from deployments.model.checkpoint.gguf.header import FileTensor
from deployments.model.checkpoint.tensors import describe_wrong_shape


def as_weight(tensor: FileTensor) -> Weight:
    """Each read maps the file anew, so that no page of it stays in the process."""

    def read_floats() -> torch.Tensor:
        return torch.from_numpy(tensor.map()).view(FLOAT_TYPES[tensor.type]).view(tensor.shape)

    def read_rows(rows: torch.Tensor) -> Quantized:
        return unpack_rows(tensor.type, tensor.map().reshape(tensor.shape[0], -1)[rows.numpy()])

    def read_block(rows: torch.Tensor, columns: torch.Tensor, group: int) -> Quantized:
        block_values, block_bytes = GGML_QUANT_SIZES[tensor.type]
        blocks, block_of_column = (columns // block_values).unique(return_inverse=True)
        by_block = tensor.map().reshape(tensor.shape[0], -1, block_bytes)
        stored = by_block[np.ix_(rows.numpy(), blocks.numpy())].reshape(len(rows), -1)
        places = block_of_column * block_values + columns % block_values
        return unpack_rows(tensor.type, stored).columns(places, group)

    if tensor.type in FLOAT_TYPES:
        return Weight(tensor.shape, read_floats)
    if len(tensor.shape) == 1:
        return as_weight(replace(tensor, shape=(1, *tensor.shape))).item(0)
    encoding = BLOCK_TYPES[tensor.type].encoding
    return QuantizedWeight(
        tensor.shape, encoding=encoding, read_rows=read_rows, read_block=read_block
    )


class FileTensors:
    """The tensors under one prefix of their names, such as `blk.0.`. Each can be taken once."""

    def __init__(self, remaining: dict[str, FileTensor], prefix: str = "") -> None:
        self._remaining = remaining
        self._prefix = prefix

    def has(self, name: str) -> bool:
        return self._prefix + name in self._remaining

    def take(self, name: str, *shape: int) -> Weight:
        return as_weight(self._pop(name, shape))

    def take_each(self, name: str, *shape: int) -> list[Weight]:
        """Takes a stack of matrices, such as one matrix of every expert."""
        stacked = self._pop(name, shape)
        return [as_weight(stacked.item(index)) for index in range(shape[0])]

    def split(self, joined: str, inputs: int, outputs: dict[str, int]) -> None:
        """Parts the modules in `outputs`, if the converter has joined them into one."""
        for suffix, row_shape in ((".weight", (inputs,)), (".bias", ())):
            if not self.has(joined + suffix):
                continue
            whole = self._pop(joined + suffix, (sum(outputs.values()), *row_shape))
            first = 0
            for module, count in outputs.items():
                self._remaining[self._prefix + module + suffix] = whole.part(first, count)
                first += count

    def _pop(self, name: str, shape: tuple[int, ...]) -> FileTensor:
        full_name = self._prefix + name
        if full_name not in self._remaining:
            raise LoadError(f"it lacks the tensor {full_name}")
        tensor = self._remaining.pop(full_name)
        # llama.cpp's tools leave out leading dimensions of size 1.
        left_out = (1,) * (len(shape) - len(tensor.shape))
        if left_out + tensor.shape != shape:
            wrong = describe_wrong_shape(full_name, tensor.shape, shape)
            raise LoadError(f"the shape is wrong for {wrong}")
        return replace(tensor, shape=shape)
