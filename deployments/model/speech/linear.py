"""Multiplies the decoder's matrices with oneDNN, in a layout that is prepared once.

torch's default rearranges a matrix for every product of a few rows. Eight rows then take over
three times as long as one, where here they take a fifth longer.
"""

from typing import Any

import torch
from torch import Tensor, nn

from deployments.model.embed.linear import has_onednn, padded_row_count

_USUAL_ROWS = 8


class PackedLinear(nn.Module):
    """Stands in for a float32 linear layer on a CPU."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _USUAL_ROWS)
        self._bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(end_dim=-2)
        count = len(rows)
        if count > _USUAL_ROWS:
            rows = nn.functional.pad(rows, (0, 0, 0, padded_row_count(count) - count))
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, self._weight, self._bias, "none", [], ""
        )
        return outputs[:count].view(*inputs.shape[:-1], -1)


def pack_decoder(model: Any) -> None:
    """Replaces the layers that every step runs, on the CPUs where oneDNN has kernels for it."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512") or not has_onednn():
        return
    model.proj_out = PackedLinear(model.proj_out)
    for layer in model.model.decoder.layers:
        _pack(layer.self_attn, "q_proj", "k_proj", "v_proj", "out_proj")
        _pack(layer.encoder_attn, "q_proj", "out_proj")
        _pack(layer, "fc1", "fc2")


def _pack(module: nn.Module, *names: str) -> None:
    for name in names:
        setattr(module, name, PackedLinear(getattr(module, name)))
