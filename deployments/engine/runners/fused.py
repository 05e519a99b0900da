"""The fused runner: our own description of a model, as one C++ call or one CUDA graph a step."""

from collections.abc import Callable

import torch

from deployments.engine.models.errors import UnsupportedModelError
from deployments.engine.runners.base import Abilities, Runner
from deployments.kernels.batch import Batch
from deployments.kernels.cache import CacheSizes
from deployments.kernels.cpu.decoder import CpuDecoder
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.cpu.limits import why_unsupported
from deployments.kernels.cpu.packing import Quantization
from deployments.kernels.cuda.decoder import CudaDecoder
from deployments.kernels.cuda.sampling_check import checked_sampling
from deployments.kernels.draws import SampleTokens
from deployments.kernels.program import Program
from deployments.kernels.reference import sampling
from deployments.kernels.reference.decoder import TorchDecoder

_CPU = torch.device("cpu")


class FusedRunner(Runner):
    """Runs a program on any of the three backends."""

    name = "fused"

    def __init__(self, decoder: CpuDecoder | TorchDecoder, library: CpuKernels | None = None):
        """`library` is the build of the C++ kernels that the decoder runs on, if it does."""
        self.decoder = decoder
        self.library = library
        self.kernels = decoder.kernels_name
        self.fallbacks = decoder.fallbacks
        self.device = decoder.device
        self.vocab_size = decoder.program.vocab_size
        self.weight_bytes = decoder.weight_bytes
        self.cache_needs = decoder.cache_needs
        self.adapter_slots = decoder
        self.sample_tokens: SampleTokens = sampling.sample_tokens
        if library:
            self.sample_tokens = library.sample_tokens
        self.abilities = Abilities(
            asynchronous=self.device.type == "cuda",
            # A recurrent state keeps every token that it has seen.
            takes_back_tokens=not decoder.program.states,
            batch_invariant=library is not None,
            own_threads=library is not None,
        )

    def allocate_cache(self, sizes: CacheSizes) -> None:
        self.decoder.allocate_cache(sizes)

    def warm_up(self, max_sequences: int) -> None:
        self.decoder.warm_up(max_sequences)

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        return self.decoder.prepare(batch)

    def use_threads(self, count: int) -> None:
        if self.library:
            self.library.use_threads(count)
        else:
            torch.set_num_threads(count)


def fused_on_cpu(
    program: Program,
    library: CpuKernels | None,
    quantization: Quantization = "none",
    fp8_cache: bool = False,
) -> FusedRunner:
    """Uses the C++ kernels if they are built and can run the program, and else the reference."""
    obstacle = why_unsupported(program) if library else None
    if library and fp8_cache:
        raise ValueError("the C++ kernels have no FP8 cache")
    if library and not obstacle:
        return FusedRunner(CpuDecoder(program, library, quantization), library)
    if quantization == "bfloat16":
        raise UnsupportedModelError(obstacle or "the C++ CPU kernels are not built for this CPU")
    # torch's 16-bit matrix products are slow on most CPUs.
    decoder = TorchDecoder(program, _CPU, torch.float32, quantization == "int8", fp8_cache)
    runner = FusedRunner(decoder)
    if obstacle:
        runner.fallbacks.append(f"C++ kernels: {obstacle}")
    return runner


def fused_on_gpu(
    program: Program,
    device: torch.device,
    dtype: torch.dtype,
    quantization: Quantization = "none",
    fp8_cache: bool = False,
    step_tokens: int = 0,
) -> FusedRunner:
    """Steps that mix prefill and decode get CUDA graphs if they have up to `step_tokens` rows.

    With Triton's interpreter switched on, the device may be the CPU.
    """
    decoder = CudaDecoder(
        program,
        device,
        dtype,
        floats_to_int8=quantization == "int8",
        fp8_cache=fp8_cache,
        step_tokens=step_tokens,
    )
    runner = FusedRunner(decoder)
    runner.sample_tokens, reasons = checked_sampling(runner.vocab_size, device)
    runner.fallbacks += reasons
    return runner
