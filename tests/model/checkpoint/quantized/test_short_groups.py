"""Rows whose last group is short, in formats whose libraries write only whole groups.

A library's checkpoint has an MLP of 96 units, in groups of 32. Here 16 idle units are put before
the last 16, which then form a short fourth group. That must not change the logits.
"""

import pytest
import torch

from deployments.engine.runners.fused import fused_on_cpu, fused_on_gpu
from tests.kernels.cuda.decoders import without_trials
from tests.model.checkpoint.quantized.checkpoints import assert_gives, expected_in, on_cpp
from tests.support import quantized

UNITS = 112
CODES = ("qweight", "weight_packed")


def with_idle_units(tensor, dim):
    """Zero scales make the new units idle. The dimension may count units, or words of them."""
    sixteen_units = tensor.shape[dim] // 6
    first, last = tensor.split([5 * sixteen_units, sixteen_units], dim)
    return torch.cat([first, torch.zeros_like(last), last], dim)


def widened(name, tensor, outputs_dim):
    is_down = "down_proj" in name
    inputs_dim = 1 - outputs_dim
    if name.endswith("weight_shape"):
        return tensor.index_fill(0, torch.tensor(int(is_down)), UNITS)
    if not is_down:
        return with_idle_units(tensor, outputs_dim)
    if name.endswith(CODES):
        return with_idle_units(tensor, inputs_dim)
    # The new group takes the scales and zero points of the one that it was cut from.
    return tensor.index_select(inputs_dim, torch.tensor([0, 1, 2, 2]))


@pytest.mark.parametrize(("name", "outputs_dim"), [("awq", 1), ("compressed-packed", 0)])
def test_all_three_backends_give_the_same_logits(copy_of, device, name, outputs_dim):
    folder = copy_of(name)
    quantized.update_json(folder / "config.json", intermediate_size=UNITS)
    with quantized.edited_tensors(folder) as tensors:
        for key, tensor in tensors.items():
            if ".mlp." in key:
                tensors[key] = widened(key, tensor, outputs_dim)
    program = quantized.program_in(folder)
    with without_trials():
        on_triton = fused_on_gpu(program, device, torch.float32)
    for runner in (fused_on_cpu(program, library=None), on_cpp(program), on_triton):
        assert_gives(runner, expected_in(folder))
