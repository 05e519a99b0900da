"""Runs the real launchers without a GPU, compiling each kernel in place of launching it.

Prints each kernel's name and its bytes of shared memory.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from deployments.kernels.cuda.ops import Trials, triton_ops
from deployments.kernels.reference import AttentionOptions


class NoGpu:
    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_only(kernel, grid):
    def launch(*arguments, **options):
        compiled = kernel.run(*arguments, grid=grid, warmup=True, **options)
        assert compiled.asm["cubin"]
        print(compiled.name, compiled.metadata.shared)

    return launch


if __name__ == "__main__":
    triton.runtime.driver.set_active(NoGpu())
    JITFunction.__getitem__ = compile_only
    ops, trials = triton_ops(), Trials(torch.bfloat16, torch.device("cpu"))
    for chunks in ([(0, 40)], [(9, 1)], [(9, 1)] * 32):
        trials.attention_on(chunks, (32, 8, 128, 128), AttentionOptions(0.1))(ops.attend)
    for chunks in ([(0, 40)], [(9, 1)]):
        trials.attention_on(
            chunks, (8, 4, 256, 256), AttentionOptions(0.1, 128, 50.0, trials.random(8))
        )(ops.attend)
    for extras in (True, False):
        trials.rotation(32, 8, 128, extras, extras)(ops.rotate_and_cache)
    trials.norm(4096)(ops.add_and_normalise)
    trials.swiglu(14336)(ops.swiglu)
