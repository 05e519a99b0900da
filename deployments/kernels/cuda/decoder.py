"""Runs a program on a GPU, with Triton's kernels, and with CUDA graphs for its decode steps."""

from collections.abc import Callable

import torch

from deployments.kernels import operations
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes
from deployments.kernels.cuda.adapter_check import checked_adapter_slots
from deployments.kernels.cuda.graphs import Capture, CudaCapture, DecodeGraphs
from deployments.kernels.cuda.matmul_check import checked_matmul
from deployments.kernels.cuda.selection import checked_kernels, product_examples
from deployments.kernels.program import Program
from deployments.kernels.reference.decoder import REFERENCE_KERNELS, TorchDecoder

# Their reference kernels read the host's lists or wait for the device, which a graph cannot.
_CAPTURED_ONLY_IN_TRITON = {
    operations.Attend,
    operations.MixExperts,
    operations.Convolve,
    operations.Scan,
}


class CudaDecoder(TorchDecoder):
    """With Triton's interpreter switched on, the device may be the CPU."""

    def __init__(
        self,
        program: Program,
        device: torch.device,
        dtype: torch.dtype,
        capture: Capture | None = None,
        floats_to_int8: bool = False,
    ) -> None:
        """`capture` stands in for CUDA's own, which is used on a GPU."""
        super().__init__(program, device, dtype, floats_to_int8)
        triton_kernels, self.fallbacks = checked_kernels(program, self.weights)
        self._kernels = {**REFERENCE_KERNELS, **triton_kernels}
        if triton_kernels:
            self.kernels_name = "triton int8" if floats_to_int8 else "triton"
        products = product_examples(program, self.weights)
        self._multiply_packed, reasons = checked_matmul(products, self.weights)
        self.fallbacks += reasons
        on_reference = set(map(type, program.operations)) - set(triton_kernels)
        self._can_capture = on_reference.isdisjoint(_CAPTURED_ONLY_IN_TRITON)
        self._capture = capture
        self._graphs: DecodeGraphs | None = None
        self._padding = Placement(())

    def reserve_adapter_slots(self, count: int) -> None:
        if count:
            self.adapter_slots, reasons = checked_adapter_slots(count, self.program, self.weights)
            self.fallbacks += reasons

    def allocate_cache(self, sizes: CacheSizes) -> None:
        """Adds a block of each kind that no sequence owns, for the rows that pad a graph."""
        self._graphs = None  # They point into the old cache.
        self._padding = Placement([sizes.blocks], [sizes.window_blocks])
        super().allocate_cache(
            CacheSizes(sizes.blocks + 1, sizes.window_blocks + 1, sizes.state_slots)
        )

    def warm_up(self, max_sequences: int) -> None:
        """Captures the graphs. That overwrites block 0 and slot 0, so no sequence may have run."""
        capture = self._capture
        if capture is None and self.device.type == "cuda":
            capture = CudaCapture()
        if capture is None or not self._can_capture:
            return
        self._graphs = DecodeGraphs(self._run, self.cache_needs, self._padding, self.device)
        with_adapters = self.adapter_slots.can_capture(Batch())
        if problem := self._graphs.capture(max_sequences, capture, with_adapters):
            self._graphs = None
            # A failed capture can leak its memory, so it is not tried again.
            self._can_capture = False
            self.fallbacks.append(problem)

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        if batch.has_adapters and not self.adapter_slots.can_capture(batch):
            return super().prepare(batch)
        replay = self._graphs.prepare(batch) if self._graphs else None
        return replay or super().prepare(batch)
