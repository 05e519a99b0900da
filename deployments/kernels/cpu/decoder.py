"""A Llama-family decoder on the C++ kernels: packed weights, a KV cache, and one call a step."""

from array import array
from collections.abc import Callable
from itertools import accumulate, chain

import torch

from deployments.kernels.cpu import abi
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.cpu.packing import WEIGHT_TYPES, Packer, untouched_memory
from deployments.kernels.mapped import MappedFiles
from deployments.kernels.types import BLOCK_TOKENS, Batch
from deployments.kernels.weights import DecoderWeights, LayerWeights, Projection

_STRIPE = 16
_MAX_HEAD_DIM = 256
_FLOAT_BYTES = 4


def why_unsupported(weights: DecoderWeights) -> str | None:
    sizes = (weights.embedding.shape[1], len(weights.layers[0].up.weight), weights.head_dim)
    if any(size % _STRIPE for size in sizes) or weights.head_dim > _MAX_HEAD_DIM:
        return (
            f"hidden, MLP and head sizes {sizes} must be multiples of {_STRIPE}, "
            f"heads at most {_MAX_HEAD_DIM}"
        )
    if weights.head.dtype not in WEIGHT_TYPES:
        return f"the weights are {weights.head.dtype}"
    return None


class CpuDecoder:
    def __init__(self, weights: DecoderWeights, kernels: CpuKernels, int8: bool = False) -> None:
        self.library = kernels
        packer = self._packer = Packer(kernels.lanes, int8)
        self._layers, sources = (abi.Layer * len(weights.layers))(), MappedFiles(weights.tensors())
        for index, layer in enumerate(weights.layers):
            sources.forget()
            self._layers[index] = _pack_layer(packer, layer)
        head, first = packer.matrix(weights.head), weights.layers[0]
        tied = weights.embedding.data_ptr() == weights.head.data_ptr()
        self._model = abi.Model(
            embedding=head if tied else packer.matrix(weights.embedding),
            head=head,
            layers=self._layers,
            final_norm=packer.vector(weights.final_norm),
            rotary_frequencies=packer.vector(weights.rotary_frequencies),
            layer_count=len(weights.layers),
            hidden=weights.embedding.shape[1],
            intermediate=len(first.up.weight),
            heads=len(first.query.weight) // weights.head_dim,
            kv_heads=len(first.key.weight) // weights.head_dim,
            head_dim=weights.head_dim,
            norm_epsilon=weights.norm_epsilon,
            attention_scale=weights.attention_scale,
            rotary_scale=weights.rotary_scale,
        )
        self.vocab_size = len(weights.head)
        self.weight_bytes = packer.bytes_used
        self.block_bytes = (
            len(weights.layers) * 2 * BLOCK_TOKENS * len(first.key.weight) * _FLOAT_BYTES
        )
        self._logits = torch.empty(0, head.panels * 2 * kernels.lanes)

    def allocate_cache(self, blocks: int) -> None:
        self._cache = untouched_memory(blocks * self.block_bytes)
        self._model.cache, self._model.cache_blocks = self._cache.data_ptr(), blocks

    def forward(self, batch: Batch) -> torch.Tensor:
        """The logits, which the next call overwrites."""
        blocks = array("i", chain.from_iterable(batch.block_tables))
        # C++ trusts these indices.
        if not 0 <= min(batch.tokens) <= max(batch.tokens) < self.vocab_size:
            raise IndexError("a token id is outside the vocabulary")
        if max(blocks) >= self._model.cache_blocks:
            raise IndexError("a block is outside the KV cache")
        count = len(batch.logit_rows)
        if count > len(self._logits):
            self._logits = torch.empty(count, self._logits.shape[1], dtype=torch.float32)
        block_starts = accumulate(map(len, batch.block_tables), initial=0)
        columns = (
            batch.tokens,
            batch.positions,
            batch.row_starts,
            block_starts,
            blocks,
            batch.logit_rows,
        )
        arrays = [array("i", column) for column in columns]
        addresses = [values.buffer_info()[0] for values in arrays]
        sizes = len(batch.tokens), len(batch.block_tables), count
        self.library.forward(self._model, abi.Batch(*addresses, self._logits.data_ptr(), *sizes))
        return self._logits[:count, : self.vocab_size]


def _pack_layer(packer: Packer, layer: LayerWeights) -> abi.Layer:
    def merged(join: Callable[..., torch.Tensor], *parts: Projection) -> abi.Matrix:
        biased = any(part.bias is not None for part in parts)
        bias = join(*(part.bias_or_zeros() for part in parts)) if biased else None
        return packer.matrix(join(*(part.weight for part in parts)), bias)

    return abi.Layer(
        attention_norm=packer.vector(layer.attention_norm),
        mlp_norm=packer.vector(layer.mlp_norm),
        query_norm=packer.vector(layer.query_norm),
        key_norm=packer.vector(layer.key_norm),
        qkv=merged(lambda *parts: torch.cat(parts), layer.query, layer.key, layer.value),
        output=packer.matrix(layer.output.weight, layer.output.bias),
        gate_up=merged(packer.interleave, layer.gate, layer.up),
        down=packer.matrix(layer.down.weight, layer.down.bias),
        window=layer.window or 0,
        rotary=layer.rotary,
    )
