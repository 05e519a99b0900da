"""A Llama-family decoder as plain tensors: what a fused backend is built from."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Projection:
    weight: torch.Tensor  # [outputs, inputs]
    bias: torch.Tensor | None

    def bias_or_zeros(self) -> torch.Tensor:
        return self.weight.new_zeros(len(self.weight)) if self.bias is None else self.bias


@dataclass(frozen=True)
class LayerWeights:
    query: Projection
    key: Projection
    value: Projection
    output: Projection
    gate: Projection
    up: Projection
    down: Projection
    attention_norm: torch.Tensor
    mlp_norm: torch.Tensor
    query_norm: torch.Tensor | None
    key_norm: torch.Tensor | None
    window: int | None
    rotary: bool


@dataclass(frozen=True)
class DecoderWeights:
    embedding: torch.Tensor
    head: torch.Tensor
    final_norm: torch.Tensor
    layers: list[LayerWeights]
    head_dim: int
    norm_epsilon: float
    attention_scale: float
    rotary_frequencies: torch.Tensor
    rotary_scale: float

    def tensors(self) -> list[torch.Tensor]:
        """The large ones."""
        parts = [
            part
            for layer in self.layers
            for part in vars(layer).values()
            if isinstance(part, Projection)
        ]
        return [self.embedding, self.head, *(part.weight for part in parts)]
