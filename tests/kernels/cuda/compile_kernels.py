"""Compiles the kernels that real models' steps launch, without a GPU.

Takes GPU generations such as 90. Prints each compiled kernel's generation, its name and its bytes
of shared memory. The steps run on torch's meta device, where tensors have no contents.
"""

import functools
import gc
import itertools
import multiprocessing
import os
import sys

import numpy as np
import torch
import triton
from transformers import AutoModelForCausalLM
from triton.backends.compiler import GPUTarget

from deployments.engine.models.families import describe
from deployments.engine.models.tensors import Tensors
from deployments.kernels import operations
from deployments.kernels.cuda import (
    decoder,
    trials,
    triton_experts,
    triton_matmul,
    triton_packed,
    triton_sampling,
)
from deployments.kernels.cuda.trials import Chunk, scattered_batch
from deployments.kernels.draws import DRAW, upload_draws
from deployments.kernels.reference.packed import PackedMatrix
from deployments.kernels.reference.weights import DeviceWeights
from deployments.kernels.sampler_tables import ENTRY, SamplerTables, Settings
from deployments.kernels.weights import Linear, QuantizedWeight, Weight
from tests.kernels.cuda.decoders import without_trials
from tests.kernels.cuda.launches import recorded_launches
from tests.kernels.cuda.parts import inputs, program_ending_in
from tests.kernels.cuda.real_shapes import REAL_ENCODINGS, REAL_SHAPES, real_config

META = torch.device("meta")
LONG_PREFILL = [Chunk(0, 2048)]
ONE_DECODE = [Chunk(9, 1)]
FULL_DECODE = [Chunk(9, 1)] * 256
FIRST_WITH_FP8_UNITS = 89
MOST_LAYERS = {
    "Llama 8B": 2,
    "Gemma 4, 12 layers": 6,
    "gpt-oss 20B, 6 layers": 2,
    "Qwen3.5 9B, 16 layers": 4,
}
"""Later layers only repeat the launches of these."""
MOST_PROCESSES = 4
LAUNCHES = {}
"""By generation. The processes that compile them inherit it."""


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
def weightless_program(name):
    config = real_config(name, MOST_LAYERS.get(name))
    with META:
        model = AutoModelForCausalLM.from_config(config)

    weights = {
        key: Weight(tuple(tensor.shape), functools.partial(read, key, tensor))
        for key, tensor in model.state_dict().items()
    }
    config.tie_word_embeddings = False
    return describe(config, Tensors.of(weights))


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


def run_steps(name, steps, fp8_cache=False):
    with without_trials():
        model = decoder.CudaDecoder(
            weightless_program(name), META, torch.bfloat16, fp8_cache=fp8_cache
        )
        model.reserve_adapter_slots(16)
    for chunks in steps:
        batch, sizes = scattered_batch(chunks)
        if name == "Llama 8B":
            batch.adapters[0] = 0
            batch.logit_rows = [0]
        model.allocate_cache(sizes)
        model.prepare(batch)()


def sample(vocabulary):
    tables = SamplerTables(1, vocabulary, META)
    tables.load(0, Settings(1, 1, 0, 0), np.zeros(1, ENTRY))
    for masks in ([], [b"1"]):
        draws = upload_draws(np.zeros(1, DRAW), masks, vocabulary, META)
        triton_sampling.sample_tokens(torch.empty(1, vocabulary, device=META), draws, tables)


def launches_on_any_gpu():
    with recorded_launches(run=False) as launches:
        sample(vocabulary=151936)
        for name in sorted(REAL_SHAPES.keys() - {"Llama 1B"}):
            run_steps(name, [LONG_PREFILL, ONE_DECODE] + [FULL_DECODE] * (name == "Llama 8B"))
    return launches


@functools.cache
def launches_that_depend_on(has_fp8_units):
    triton_packed.has_fp8_units = lambda device: has_fp8_units
    with recorded_launches(run=False) as launches:
        multiply_by_dense_matrices()
        multiply_by_experts("MXFP4", 2880, 2880, ONE_DECODE)
        multiply_by_experts("FP8", 7168, 2048, FULL_DECODE)
        run_steps("Llama 8B", [LONG_PREFILL, ONE_DECODE], fp8_cache=True)
        run_steps("DeepSeek V3, 2 layers of 64 experts", [ONE_DECODE], fp8_cache=True)
    return launches


def widest_norms(launches):
    """Models have dozens of norms, and the widest of each sort asks the most of a GPU."""
    by_sort = {}
    for launch in sorted(launches, key=lambda launch: launch.options["WIDTH"]):
        by_sort[tuple(launch.options[name] is None for name in ("second", "total", "normed"))] = (
            launch
        )
    return list(by_sort.values())


def compile_variants(capability, name):
    """Returns a line for each variant of one kernel."""
    triton.runtime.driver.set_active(NoGpu(capability))
    launches = [launch for launch in LAUNCHES[capability] if launch.name == name]
    if name == "norm_kernel":
        launches = widest_norms(launches)
    variants = dict.fromkeys(
        kernel.run(*arguments, grid=grid, warmup=True, **options)
        for kernel, grid, arguments, options in launches
    )
    assert all(each.asm["cubin"] for each in variants)
    return [f"{each.metadata.target.arch} {each.name} {each.metadata.shared}" for each in variants]


if __name__ == "__main__":
    # Otherwise every full garbage collection walks all of torch and transformers.
    gc.freeze()
    PackedMatrix.fill = lambda matrix, weight: None
    common = launches_on_any_gpu()
    tasks = set()
    for capability in map(int, sys.argv[1:]):
        LAUNCHES[capability] = common + launches_that_depend_on(capability >= FIRST_WITH_FP8_UNITS)
        tasks |= {(capability, launch.name) for launch in LAUNCHES[capability]}
        # Triton's first compilation hashes the compiler, which each process would do again.
        compile_variants(capability, "sum_kernel")
    with multiprocessing.get_context("fork").Pool(min(os.cpu_count(), MOST_PROCESSES)) as pool:
        lines = pool.starmap(compile_variants, sorted(tasks), chunksize=1)
    print(*itertools.chain.from_iterable(lines), sep="\n", flush=True)
    # Python would take a second to unload torch.
    os._exit(0)
