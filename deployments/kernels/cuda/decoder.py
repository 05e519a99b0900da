"""A Llama-family decoder for a GPU.

A layer is four matmuls and five kernels, and decode steps are replayed from CUDA graphs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn.functional import embedding, linear

from deployments.kernels.cuda.batch import DeviceBatch, PackedIndices
from deployments.kernels.cuda.graphs import Capture, CudaCapture, DecodeGraphs
from deployments.kernels.cuda.ops import Ops, Trials, checked_ops
from deployments.kernels.reference import AttentionOptions, HeadSetup
from deployments.kernels.types import BLOCK_TOKENS, Batch
from deployments.kernels.weights import DecoderWeights, LayerWeights, Projection


@dataclass(frozen=True)
class _Layer:
    weights: LayerWeights
    qkv: Projection
    gate_up: Projection
    head_norms: torch.Tensor | None


def _merge(*parts: Projection) -> Projection:
    """Joins projections of the same input into one matrix.

    The parts become views of the result, so the weights are held once and transformers' model
    still runs.
    """
    weight = torch.cat([part.weight for part in parts])
    for part, view in zip(parts, weight.split([len(part.weight) for part in parts]), strict=True):
        part.weight.data = view
    biased = any(part.bias is not None for part in parts)
    return Projection(
        weight, torch.cat([part.bias_or_zeros() for part in parts]) if biased else None
    )


def _merge_layer(layer: LayerWeights) -> _Layer:
    norms = [norm for norm in (layer.query_norm, layer.key_norm) if norm is not None]
    qkv, gate_up = _merge(layer.query, layer.key, layer.value), _merge(layer.gate, layer.up)
    return _Layer(layer, qkv, gate_up, torch.stack(norms) if norms else None)


def _project(states: torch.Tensor, projection: Projection) -> torch.Tensor:
    return linear(states, projection.weight, projection.bias)


class CudaDecoder:
    @torch.no_grad()
    def __init__(self, weights: DecoderWeights, capture: Capture | None = None) -> None:
        """`capture` stands in for CUDA's own, which is used on a GPU."""
        self._weights, self._capture = weights, capture
        self._layers = list(map(_merge_layer, weights.layers))
        self._heads = len(weights.layers[0].query.weight) // weights.head_dim
        self._kv_heads = len(weights.layers[0].key.weight) // weights.head_dim
        self.device = weights.head.device
        self._ops = self._check_ops()
        self.kernels, self.fallbacks = self._ops.name, list(self._ops.fallbacks)
        self.vocab_size = len(weights.head)
        matrices = [weights.embedding, weights.head]
        for layer in self._layers:
            matrices += [
                layer.qkv.weight,
                layer.gate_up.weight,
                layer.weights.output.weight,
                layer.weights.down.weight,
            ]
        self.weight_bytes = sum({matrix.data_ptr(): matrix.nbytes for matrix in matrices}.values())
        self.block_bytes = (
            len(self._layers)
            * 2
            * BLOCK_TOKENS
            * self._kv_heads
            * weights.head_dim
            * weights.head.itemsize
        )
        self._graphs: DecodeGraphs | None = None
        self._capture_failed = False

    def allocate_cache(self, blocks: int) -> None:
        self._graphs, self._cache = None, torch.empty(0)  # let go of the old before taking the new
        self._null_block = blocks
        slots = (blocks + 1) * BLOCK_TOKENS
        self._cache = self._weights.head.new_empty(
            len(self._layers), 2, slots, self._kv_heads, self._weights.head_dim
        )

    @torch.inference_mode()
    def warm_up(self, max_sequences: int) -> None:
        capture = self._capture or (CudaCapture() if self.device.type == "cuda" else None)
        # A failed capture can leak its memory, so it is not tried again.
        if capture and self._ops.can_be_captured and not self._capture_failed:
            self._graphs = DecodeGraphs(self._run, self._null_block, self.device)
            if problem := self._graphs.capture(max_sequences, capture):
                self._capture_failed = True
                self.fallbacks.append(problem)

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        if replay := self._graphs and self._graphs.prepare(batch):
            return replay
        indices = PackedIndices(batch)
        return lambda: self._run(indices.to(self.device))

    @torch.inference_mode()
    def _run(self, batch: DeviceBatch) -> torch.Tensor:
        weights, ops, epsilon = self._weights, self._ops, self._weights.norm_epsilon
        angles = batch.positions[:, None].float() * weights.rotary_frequencies.float()
        rotations = torch.stack([angles.cos(), angles.sin()], dim=1) * weights.rotary_scale
        update = embedding(batch.tokens, weights.embedding)
        residual = torch.zeros_like(update, dtype=torch.float32)
        for layer, (keys, values) in zip(self._layers, self._cache, strict=True):
            own = layer.weights
            qkv = _project(
                ops.add_and_normalise(update, residual, own.attention_norm, epsilon), layer.qkv
            )
            setup = HeadSetup(rotations if own.rotary else None, layer.head_norms, epsilon)
            queries = ops.rotate_and_cache(qkv, keys, values, batch.slots, setup)
            attended = ops.attend(
                batch, queries, keys, values, AttentionOptions(weights.attention_scale, own.window)
            )
            normed = ops.add_and_normalise(
                _project(attended.flatten(1), own.output), residual, own.mlp_norm, epsilon
            )
            update = _project(ops.swiglu(_project(normed, layer.gate_up)), own.down)
        normed = ops.add_and_normalise(update, residual, weights.final_norm, epsilon)
        return linear(normed.index_select(0, batch.logit_rows), weights.head).float()

    def _check_ops(self) -> Ops:
        weights, dtype = self._weights, self._weights.head.dtype
        trials, shape = Trials(dtype, self.device), (self._heads, self._kv_heads, weights.head_dim)
        windows = {layer.window for layer in weights.layers}
        head_setups = {(layer.query_norm is not None, layer.rotary) for layer in weights.layers}
        cases = {
            "attend": [
                t
                for w in windows
                for t in trials.attention(*shape, weights.head_dim, AttentionOptions(1, w))
            ],
            "rotate_and_cache": [trials.rotation(*shape, *setup) for setup in head_setups],
            "add_and_normalise": [trials.norm(weights.embedding.shape[1])],
            "swiglu": [trials.swiglu(len(weights.layers[0].up.weight))],
        }
        return checked_ops(cases, dtype)
