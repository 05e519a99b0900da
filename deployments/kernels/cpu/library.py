"""Finds the build of the C++ kernels that suits this CPU, and calls that build through ctypes.

ctypes releases the GIL for each call, so other threads run during a step.
"""

import ctypes
import logging
import platform
import weakref
from ctypes import POINTER, c_bool, c_int32, c_void_p
from importlib.util import find_spec

import torch

from deployments.kernels.cpu import abi
from deployments.kernels.draws import Draws
from deployments.kernels.sampler_tables import SamplerTables

logger = logging.getLogger(__name__)

_X86_BUILDS = {"AVX512": ["avx512", "avx2"], "AVX2": ["avx2"]}


def usable_builds() -> dict[str, str]:
    """The installed builds that this CPU can run, fastest first: instruction set to file."""
    if platform.machine() in ("aarch64", "arm64"):
        names = ["neon"]
    else:
        names = _X86_BUILDS.get(torch.backends.cpu.get_cpu_capability(), [])
    specs = {name: find_spec(f"{__package__}._{name}") for name in names}
    return {name: spec.origin for name, spec in specs.items() if spec and spec.origin}


class CpuKernels:
    """One build of the kernels with its thread pool. Use it from one thread at a time."""

    def __init__(self, instruction_set: str, threads: int) -> None:
        self.instruction_set = instruction_set
        library = self._library = ctypes.CDLL(usable_builds()[instruction_set])
        library.rayloom_open.argtypes = [c_int32]
        library.rayloom_open.restype = c_void_p
        library.rayloom_close.argtypes = [c_void_p]
        library.rayloom_use_threads.argtypes = [c_void_p, c_int32]
        library.rayloom_close.restype = library.rayloom_use_threads.restype = None
        library.rayloom_pack.argtypes = [c_void_p, c_void_p, POINTER(abi.Matrix)]
        library.rayloom_pack_quantized.argtypes = [
            c_void_p,
            POINTER(abi.QuantizedPanels),
            POINTER(abi.Matrix),
        ]
        library.rayloom_pack.restype = library.rayloom_pack_quantized.restype = None
        library.rayloom_forward.argtypes = [c_void_p, POINTER(abi.Program), POINTER(abi.Batch)]
        library.rayloom_sample.argtypes = [c_void_p, POINTER(abi.Sampling)]
        library.rayloom_forward.restype = library.rayloom_sample.restype = c_bool
        library.rayloom_encode.argtypes = [c_void_p, POINTER(abi.BertBatch)]
        library.rayloom_encode.restype = c_bool
        library.rayloom_touch.argtypes = [c_void_p, POINTER(c_void_p), c_int32]
        library.rayloom_touch.restype = None
        self.lanes: int = library.rayloom_lanes()
        self._context = library.rayloom_open(threads)
        _require(self._context is not None)
        # Not at exit: the engine's thread may still be inside a step then.
        weakref.finalize(self, library.rayloom_close, self._context).atexit = False

    def use_threads(self, count: int) -> None:
        """At most as many as it was opened with."""
        self._library.rayloom_use_threads(self._context, count)

    def pack(self, rows: torch.Tensor, matrix: abi.Matrix) -> None:
        """Fills the matrix's panels. `rows` holds each `WeightRow` of src/packing.h."""
        rows = rows.contiguous()
        self._library.rayloom_pack(self._context, rows.data_ptr(), matrix)

    def pack_quantized(self, panels: abi.QuantizedPanels, matrix: abi.Matrix) -> None:
        """Fills some of a quantized matrix's panels."""
        self._library.rayloom_pack_quantized(self._context, panels, matrix)

    def touch(self, ranges: list[range]) -> None:
        """Makes the system give memory to these addresses, without changing what they hold."""
        bounds = [bound for each in ranges for bound in (each.start, each.stop)]
        self._library.rayloom_touch(self._context, (c_void_p * len(bounds))(*bounds), len(ranges))

    def forward(self, program: abi.Program, batch: abi.Batch) -> None:
        _require(self._library.rayloom_forward(self._context, program, batch))

    def encode(self, batch: abi.BertBatch) -> None:
        _require(self._library.rayloom_encode(self._context, batch))

    def sample_tokens(
        self, logits: torch.Tensor, draws: Draws, tables: SamplerTables
    ) -> torch.Tensor:
        """See `SampleTokens`."""
        tables.require_fit(logits)
        tokens = torch.empty(len(draws.host), dtype=torch.int32)
        step = abi.Sampling(
            logits=logits.data_ptr(),
            draws=draws.words.data_ptr(),
            masks=None if draws.masks is None else draws.masks.data_ptr(),
            settings=tables.settings.data_ptr(),
            entries=tables.entries.data_ptr(),
            sizes=tables.sizes.data_ptr(),
            tokens=tokens.data_ptr(),
            stride=logits.stride(0),
            vocabulary=logits.shape[1],
            count=len(draws.host),
        )
        _require(self._library.rayloom_sample(self._context, step))
        return tokens


def best_cpu_kernels(threads: int) -> CpuKernels | None:
    """Opens the fastest build that loads, or logs what to do and returns None."""
    for instruction_set in usable_builds():
        try:
            return CpuKernels(instruction_set, threads)
        except OSError as error:
            logger.warning("The %s CPU kernels do not load: %s", instruction_set, error)
    logger.warning(
        "The C++ CPU kernels are not built for this CPU, "
        "so the model runs on the slower torch reference. "
        "Install a C++ compiler and reinstall Rayloom; the kernels need AVX2 or 64-bit Arm."
    )
    return None


def _require(succeeded: bool) -> None:
    if not succeeded:
        raise MemoryError("the CPU kernels could not allocate working memory")
