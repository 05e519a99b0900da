"""CUDA graphs for decode steps: one launch in place of hundreds.

A graph replays fixed launches on fixed memory. So a batch is padded to the next captured size,
and its indices are copied into a static buffer. Only `CudaCapture` needs a GPU; the padding and
copying run on any device.

Steps with adapters have graphs of their own, so that the others launch nothing for adapters.
"""

import logging
from collections.abc import Callable

import torch

from deployments.kernels.batch import NO_ADAPTER, Batch, Placement
from deployments.kernels.cache import CacheNeeds
from deployments.kernels.cuda.trials import one_line
from deployments.kernels.device_batch import DeviceBatch, PackedIndices

logger = logging.getLogger(__name__)

Step = Callable[[], None]
Capture = Callable[[Step], Step]
"""Records a step that has already run once, and returns the function that replays it."""

_LARGEST_BUCKET = 512
_INDEX_CAPACITY = 1 << 22
_UNUSED_ADAPTER = 1 << 30
"""No slot has this number. Its rows launch the adapters' kernels, which add nothing to them."""


class CudaCapture:
    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
                step()
        finally:
            torch.cuda.set_stream(stream)  # A failed capture can leave its side stream current.
        return graph.replay


def bucket_sizes(max_sequences: int) -> list[int]:
    largest = min(max_sequences, _LARGEST_BUCKET)
    sizes = (1, 2, 4, 8, 16, 24, 32, 48, *range(64, largest, 32))
    return [size for size in sizes if size < largest] + [largest]


class DecodeGraphs:
    def __init__(
        self,
        run: Callable[[DeviceBatch], torch.Tensor],
        needs: CacheNeeds,
        padding: Placement,
        device: torch.device,
    ) -> None:
        """`padding` places the padding rows: in blocks that no sequence owns, and in no slot."""
        self._run = run
        self._needs = needs
        self._padding = padding
        self._indices = torch.zeros(_INDEX_CAPACITY, dtype=torch.int32, device=device)
        self._logits = torch.empty(0)
        self._replays: dict[int, dict[bool, Step]] = {}
        """By size, and by whether the step has adapters."""
        self._captured: list[DeviceBatch] = []

    @torch.inference_mode()
    def capture(self, max_sequences: int, capture: Capture, with_adapters: bool) -> str | None:
        """Returns why it failed, if it did. These graphs must not be used then."""
        try:
            # Largest first, so that the others fit in the memory that it took.
            for size in reversed(bucket_sizes(max_sequences)):
                self._replays[size] = {False: self._capture_bucket(size, capture, NO_ADAPTER)}
                if with_adapters:
                    self._replays[size][True] = self._capture_bucket(size, capture, _UNUSED_ADAPTER)
        except Exception as error:
            reason = f"CUDA graphs: {one_line(error)}"
            logger.warning("Decoding with slower eager steps, without %s", reason)
            return reason
        return None

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor] | None:
        """None if no graph fits the batch."""
        rows = len(batch.tokens)
        size = min((size for size in self._replays if size >= rows), default=None)
        # An image's features are not among a graph's inputs.
        if size is None or not batch.decode_only or batch.image_rows:
            return None
        indices = self._padded(batch, size)
        if len(indices) > len(self._indices):
            return None
        graph = self._replays[size][batch.has_adapters]

        @torch.inference_mode()
        def replay() -> torch.Tensor:
            indices.batch.tokens[:rows] = batch.tokens
            indices.copy_to(self._indices)
            graph()
            return self._logits[: len(batch.logit_rows)]

        return replay

    def _padded(self, batch: Batch, size: int) -> PackedIndices:
        """The batch with `size` rows, and as many rows of logits. Its own come first."""
        padded = Batch(**{name: member.copy() for name, member in vars(batch).items()})
        for _ in range(size - len(batch.tokens)):
            padded.add([0], 0, self._padding, logits_at=range(0))
        padded.logit_rows += range(len(batch.logit_rows), size)
        return PackedIndices(padded, self._needs)

    def _capture_bucket(self, size: int, capture: Capture, adapter: int) -> Step:
        """Records a graph on padding alone, and then checks it on another batch."""
        padding = Batch()
        padding.add([0], 0, self._padding, range(0), adapter)
        recorded = self._padded(padding, size)
        probe = self._padded(self._new_probe(adapter), size)
        static = DeviceBatch(recorded, self._indices)
        probe.copy_to(self._indices)
        # This run also compiles the kernels, which cannot happen during a capture.
        expected = self._run(static)
        if len(self._logits) < size:
            self._logits = torch.empty_like(expected)

        def step() -> None:
            self._logits[:size].copy_(self._run(static))

        recorded.copy_to(self._indices)
        replay = capture(step)
        # A graph that does not follow its inputs would give wrong tokens without any error.
        probe.copy_to(self._indices)
        self._logits.zero_()
        replay()
        torch.testing.assert_close(self._logits[:size], expected, rtol=0.05, atol=0.1)
        # The graph reads the tiles that `static` owns, so that must live as long as the graph.
        self._captured.append(static)
        return replay

    def _new_probe(self, adapter: int) -> Batch:
        """A row whose token, position, blocks and state all differ from the padding's.

        It writes no state, so it gives the same logits each time that it runs.
        """
        context = Batch()
        context.add([2], 0, Placement([0], [0], write_slot=0), logits_at=range(0))
        self._run(PackedIndices(context, self._needs).to(self._indices.device))
        probe = Batch()
        probe.add([1], 1, Placement([0], [0], read_slot=0), logits_at=range(1, 2), adapter=adapter)
        return probe
