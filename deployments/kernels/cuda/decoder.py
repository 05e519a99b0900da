"""Runs a program on a GPU, with Triton's kernels and CUDA graphs."""

import logging
from collections.abc import Callable

import torch

from deployments.kernels import operations
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes
from deployments.kernels.cuda import graphs
from deployments.kernels.cuda.adapter_check import checked_adapter_slots
from deployments.kernels.cuda.graphs import Capture, CaptureError, CudaCapture, StepGraphs
from deployments.kernels.cuda.matmul_check import checked_matmul
from deployments.kernels.cuda.selection import checked_kernels, product_examples
from deployments.kernels.device_batch import Padding
from deployments.kernels.program import Program
from deployments.kernels.reference.decoder import REFERENCE_KERNELS, TorchDecoder
from deployments.kernels.sharding.group import all_agree

logger = logging.getLogger(__name__)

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
        fp8_cache: bool = False,
        step_tokens: int = 0,
    ) -> None:
        """`capture` stands in for CUDA's own, which is used on a GPU.

        Mixed steps of up to `step_tokens` rows get graphs, as decode steps do.
        """
        super().__init__(program, device, dtype, floats_to_int8, fp8_cache)
        triton_kernels, self.fallbacks = checked_kernels(program, self.weights, fp8_cache)
        self._kernels = {**REFERENCE_KERNELS, **triton_kernels}
        if triton_kernels:
            self.kernels_name = "triton int8" if floats_to_int8 else "triton"
        products = product_examples(program, self.weights)
        self._multiply_packed, reasons = checked_matmul(products, self.weights)
        self.fallbacks += reasons
        on_reference = set(map(type, program.operations)) - set(triton_kernels)
        self._can_capture = on_reference.isdisjoint(_CAPTURED_ONLY_IN_TRITON)
        self._capture = capture
        self._step_tokens = step_tokens
        self._decode_graphs: StepGraphs | None = None
        self._mixed_graphs: StepGraphs | None = None
        self._captures_adapters = False
        self._spare = Placement(())

    def reserve_adapter_slots(self, count: int) -> None:
        if count:
            self.adapter_slots, reasons = checked_adapter_slots(count, self.program, self.weights)
            self.fallbacks += reasons

    def allocate_cache(self, sizes: CacheSizes) -> None:
        """Adds a block of each kind that no sequence owns, for the rows that pad a graph."""
        self._decode_graphs = self._mixed_graphs = None  # They point into the old cache.
        self._spare = Placement([sizes.blocks], [sizes.window_blocks])
        super().allocate_cache(
            CacheSizes(sizes.blocks + 1, sizes.window_blocks + 1, sizes.state_slots)
        )

    def warm_up(self, max_sequences: int) -> None:
        """Captures the graphs. That overwrites block 0 and slot 0, so no sequence may have run.

        All ranks call this together. A graph pads its batch, so they must all have the same ones.
        """
        super().warm_up(max_sequences)
        capture = self._capture
        if capture is None and self.device.type == "cuda":
            capture = CudaCapture()
        if capture is None:
            return
        self._can_capture = self._on_all_ranks(self._can_capture, "CUDA graphs")
        if not self._can_capture:
            return
        self._captures_adapters = self._on_all_ranks(
            self.adapter_slots.can_capture(Batch()), "CUDA graphs with adapters"
        )
        super().prepare(graphs.probes_context())()
        shapes = graphs.decode_shapes(max_sequences, self._spare)
        self._decode_graphs = self._try_to_capture(shapes, capture, "CUDA graphs")
        # A failed capture can leak its memory, so it is not tried again.
        self._can_capture = self._decode_graphs is not None
        if self._can_capture and self._step_tokens:
            shapes = graphs.mixed_shapes(max_sequences, self._step_tokens, self._spare)
            self._mixed_graphs = self._try_to_capture(shapes, capture, "CUDA graphs of mixed steps")
            if self._mixed_graphs is None:
                self._step_tokens = 0

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor]:
        step_graphs = self._decode_graphs if batch.decode_only else self._mixed_graphs
        if step_graphs is None or (batch.has_adapters and not self._graphs_add_adapters(batch)):
            return super().prepare(batch)
        return step_graphs.prepare(batch) or super().prepare(batch)

    def _graphs_add_adapters(self, batch: Batch) -> bool:
        return self._captures_adapters and self.adapter_slots.can_capture(batch)

    def _on_all_ranks(self, is_possible: bool, what: str) -> bool:
        """A rank on which `what` is impossible has reported the cause already."""
        is_agreed = all_agree(self.program.group, is_possible, self.device)
        if is_possible and not is_agreed:
            self._do_without(f"{what}: a kernel that they need failed on another rank")
        return is_agreed

    def _try_to_capture(
        self, shapes: list[Padding], capture: Capture, what: str
    ) -> StepGraphs | None:
        try:
            return StepGraphs(self, shapes, capture, self._captures_adapters)
        except CaptureError as error:
            self._do_without(f"{what}: {error}")
            return None

    def _do_without(self, reason: str) -> None:
        if reason not in self.fallbacks:
            logger.warning("Running slower eager steps, without %s", reason)
            self.fallbacks.append(reason)
