"""Multiplies an encoder's matrices with oneDNN, on the CPUs where that beats torch's default.

For float32, torch calls MKL, which leaves AVX-512 unused on AMD's CPUs. oneDNN also comes with
torch, does use it, and computes in float32 too.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

_CPU_INFO = Path("/proc/cpuinfo")
_SMALLEST_ROW_STEP = 8
_ROW_STEPS_PER_DOUBLING = 8


class OneDnnLinear(nn.Linear):
    """A linear layer with the usual weights, which some models read for themselves."""

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, self.in_features)
        count = len(rows)
        if missing := padded_row_count(count) - count:
            rows = torch.cat([rows, rows.new_zeros(missing, self.in_features)])
        # torch's own compiler emits this operator for linear layers. "none" is for no activation.
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(
            rows, self.weight, self.bias, "none", [], ""
        )
        return outputs[:count].view(*inputs.shape[:-1], self.out_features)


def padded_row_count(count: int) -> int:
    """Rounds up to one of a few sizes, as oneDNN compiles and keeps 0.5 MB of code for each."""
    power_of_two = 1 << max(0, count.bit_length() - 1)
    step = max(_SMALLEST_ROW_STEP, power_of_two // _ROW_STEPS_PER_DOUBLING)
    return max(step, count + -count % step)


def has_onednn() -> bool:
    """Whether this build of torch has the operator that `OneDnnLinear` calls."""
    return hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_is_faster() -> bool:
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or not has_onednn():
        return False
    return _CPU_INFO.exists() and "AuthenticAMD" in _CPU_INFO.read_text()


def use_onednn(model: nn.Module) -> None:
    """Changes each plain linear layer of a float32 model on a CPU. Subclasses stay as they are."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear
