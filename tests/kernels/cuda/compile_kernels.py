"""Runs real models' steps without a GPU, compiling each kernel in place of launching it.

Takes GPU generations such as 90. Prints each compiled kernel's generation, its name and its bytes
of shared memory. The tensors are on torch's meta device, where they have no contents, so a step
that waited for a value from the device would raise.
"""

import functools
import sys

import torch
import triton
from transformers import AutoModelForCausalLM
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from deployments.engine.models.families import describe
from deployments.engine.models.tensors import Tensors
from deployments.kernels import operations
from deployments.kernels.cuda import decoder, trials, triton_experts, triton_matmul, triton_packed
from deployments.kernels.cuda.trials import Chunk, scattered_batch
from deployments.kernels.reference.packed import PackedMatrix
from deployments.kernels.reference.weights import DeviceWeights
from deployments.kernels.weights import Linear, QuantizedWeight, Weight
from tests.kernels.cuda.decoders import without_trials
from tests.kernels.cuda.parts import inputs, program_ending_in
from tests.kernels.cuda.real_shapes import REAL_ENCODINGS, REAL_SHAPES, real_config

META = torch.device("meta")
LONG_PREFILL = [Chunk(0, 2048)]
ONE_DECODE = [Chunk(9, 1)]
FULL_DECODE = [Chunk(9, 1)] * 256
WIDEST_NORMS = {}


class NoGpu:
    """Stands in for Triton's driver. Triton keeps compiled kernels apart by device."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, device):
        return 0


@functools.cache
def report(compiled):
    assert compiled.asm["cubin"]
    print(compiled.metadata.target.arch, compiled.name, compiled.metadata.shared, flush=True)


def compile_only(kernel, grid):
    def launch(*arguments, **options):
        if kernel.__name__ == "norm_kernel":
            # Models have dozens of norms, and the widest of each sort asks the most of a GPU.
            sort = tuple(options[name] is None for name in ("second", "total", "normed"))
            key = (triton.runtime.driver.active.capability, sort)
            if options["WIDTH"] <= WIDEST_NORMS.get(key, 0):
                return
            WIDEST_NORMS[key] = options["WIDTH"]
        report(kernel.run(*arguments, grid=grid, warmup=True, **options))

    return launch


def weightless_decoder(name):
    config = real_config(name)
    with META:
        model = AutoModelForCausalLM.from_config(config)

    weights = {
        key: Weight(tuple(tensor.shape), functools.partial(read, key, tensor))
        for key, tensor in model.state_dict().items()
    }
    config.tie_word_embeddings = False
    with without_trials():
        built = decoder.CudaDecoder(describe(config, Tensors.of(weights)), META, torch.bfloat16)
        built.reserve_adapter_slots(16)
    return built


def read(key, tensor):
    """A description works with the small tensors, so those need contents."""
    is_small = key.endswith("bias") or "conv" in key or tensor.ndim < 2
    return torch.ones(tensor.shape) if is_small else tensor


def weightless_matrix(shape, encoding, reordered=False):
    order = torch.arange(shape[1]) if reordered else None
    return QuantizedWeight(shape, encoding=encoding, read_rows=None, input_order=order)


def multiply_by_dense_matrices():
    """Llama 8B's widest matrix: each encoding in a decode step, and two in the other tilings."""
    for name, encoding in REAL_ENCODINGS.items():
        weight = weightless_matrix((4096, 14336), encoding, reordered=name == "GPTQ")
        matrix = PackedMatrix.empty([weight], META)[0]
        row_counts = triton_matmul.ROWS_FOR_EACH_TILING if name in ("Q5_K", "FP8") else [1]
        for rows in row_counts:
            source = torch.empty(rows, 14336, dtype=torch.bfloat16, device=META)
            triton_matmul.multiply_packed(source, matrix, bias=source[0, :4096])


def multiply_by_experts(name, width, hidden, chunks):
    encoding = REAL_ENCODINGS[name]
    ups = (Linear(weightless_matrix((2 * hidden, width), encoding, reordered=True)),) * 32
    downs = (Linear(weightless_matrix((width, hidden), encoding)),) * 32
    source = operations.Add(*inputs(width), None).output
    routing = operations.Routing("softmax", 4)
    activation = operations.Activation("silu")
    operation = operations.MixExperts(source, *inputs(32), routing, ups, downs, activation)
    weights = DeviceWeights(program_ending_in(operation), META, torch.bfloat16)
    triton_experts.mix_experts(operation, trials.random_forward(operation, weights, chunks))


if __name__ == "__main__":
    JITFunction.__getitem__ = compile_only
    PackedMatrix.fill = lambda matrix, weight: None
    triton_packed.has_fp8_units = lambda device: triton.runtime.driver.active.capability >= 89
    for capability in sys.argv[1:]:
        triton.runtime.driver.set_active(NoGpu(int(capability)))
        multiply_by_dense_matrices()
        multiply_by_experts("MXFP4", 2880, 2880, ONE_DECODE)
        multiply_by_experts("FP8", 7168, 2048, FULL_DECODE)
    for name in sorted(REAL_SHAPES.keys() - {"Llama 1B"}):
        model = weightless_decoder(name)
        steps = [LONG_PREFILL, ONE_DECODE] + [FULL_DECODE] * (name == "Llama 8B")
        for capability in sys.argv[1:]:
            triton.runtime.driver.set_active(NoGpu(int(capability)))
            for chunks in steps:
                batch, sizes = scattered_batch(chunks)
                if name == "Llama 8B":
                    batch.adapters[0] = 0
                    batch.logit_rows = [0]
                model.allocate_cache(sizes)
                model.prepare(batch)()
