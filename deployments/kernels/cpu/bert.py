"""Runs the layers of BERT and its kin on the C++ kernels, which skip the inputs' padding."""

import ctypes
import threading
from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import nn

from deployments.kernels.cpu import abi
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.cpu.packing import Packer
from deployments.kernels.weights import Linear, Weight

# The widest build computes 32 outputs at once, and reads heads 16 columns at a time.
_WIDTH_MULTIPLE = 32
_HEAD_MULTIPLE = 16


class BertLayer(NamedTuple):
    """One layer's weights, in the order of their use."""

    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    attention_output: nn.Linear
    attention_norm: nn.LayerNorm
    up: nn.Linear
    down: nn.Linear
    output_norm: nn.LayerNorm


def sizes_fit(width: int, hidden_width: int, heads: int) -> bool:
    """Whether the kernels can run layers of these sizes."""
    widths_fit = width % _WIDTH_MULTIPLE == hidden_width % _WIDTH_MULTIPLE == 0
    return widths_fit and width % (heads * _HEAD_MULTIPLE) == 0


class CpuBert:
    """Holds a packed copy of the layers' weights. Several threads may call `run` at once."""

    def __init__(
        self, layers: Sequence[BertLayer], heads: int, kernels: CpuKernels, most_threads: int
    ) -> None:
        self.instruction_set = kernels.instruction_set
        self._heads = heads
        self._width = layers[0].down.out_features
        self._most_threads = most_threads
        self._packer = Packer(kernels)
        self._layers = (abi.BertLayer * len(layers))(*map(self._pack_layer, layers))
        self._of_thread = threading.local()

    def run(self, states: torch.Tensor, lengths: list[int], threads: int) -> None:
        """Replaces the embeddings in `states`, [input, token, width], with the final states.

        An input's tokens come first, and the padding after them is left as it is.
        """
        inputs, padded_length, width = states.shape
        has_layout = states.dtype == torch.float32 and states.is_contiguous()
        has_inputs = inputs == len(lengths) and max(lengths) <= padded_length
        if not (has_layout and has_inputs and width == self._width):
            raise ValueError("the states do not fit the inputs' lengths and the model's width")
        row_starts = array("i", accumulate(lengths, initial=0))
        batch = abi.BertBatch(
            layers=ctypes.addressof(self._layers),
            row_starts=row_starts.buffer_info()[0],
            states=states.data_ptr(),
            layer_count=len(self._layers),
            heads=self._heads,
            input_count=inputs,
            padded_length=padded_length,
        )
        kernels = self._own_kernels()
        kernels.use_threads(threads)
        kernels.encode(batch)

    def _own_kernels(self) -> CpuKernels:
        """Each calling thread needs working memory of its own."""
        if not hasattr(self._of_thread, "kernels"):
            self._of_thread.kernels = CpuKernels(self.instruction_set, self._most_threads)
        kernels: CpuKernels = self._of_thread.kernels
        return kernels

    def _pack_layer(self, layer: BertLayer) -> abi.BertLayer:
        return abi.BertLayer(
            queries_keys_values=self._pack_joined(layer.query, layer.key, layer.value),
            attention_output=self._pack_joined(layer.attention_output),
            up=self._pack_joined(layer.up),
            down=self._pack_joined(layer.down),
            attention_norm=self._pack_norm(layer.attention_norm),
            output_norm=self._pack_norm(layer.output_norm),
        )

    def _pack_joined(self, *linears: nn.Linear) -> abi.Matrix:
        weight = torch.cat([each.weight.detach() for each in linears]).float()
        bias = torch.cat([each.bias.detach() for each in linears]).float()
        return self._packer.matrix(Linear(Weight(tuple(weight.shape), lambda: weight), bias))

    def _pack_norm(self, norm: nn.LayerNorm) -> abi.LayerNorm:
        weight = self._packer.vector(norm.weight.detach())
        return abi.LayerNorm(weight, self._packer.vector(norm.bias.detach()), norm.eps)
