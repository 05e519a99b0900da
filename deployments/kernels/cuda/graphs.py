"""CUDA graphs for decode steps: one launch in place of hundreds.

A graph replays fixed launches on fixed memory. So a batch is padded to the next captured size,
and its indices are copied into a static buffer. Only `CudaCapture` needs a GPU; the padding and
copying run on any device.
"""

import logging
from collections.abc import Callable

import torch

from deployments.kernels.cuda.batch import DeviceBatch, PackedIndices
from deployments.kernels.types import Batch

logger = logging.getLogger(__name__)

Step = Callable[[], None]
Capture = Callable[[Step], Step]
"""Records a step that has already run once, and returns the function that replays it."""

_LARGEST_BUCKET = 512
_INDEX_CAPACITY = 1 << 20


class CudaCapture:
    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, step: Step) -> Step:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
                step()
        finally:
            torch.cuda.set_stream(stream)  # a failed capture can leave its side stream current
        return graph.replay


def bucket_sizes(max_sequences: int) -> list[int]:
    largest = min(max_sequences, _LARGEST_BUCKET)
    return [
        size for size in (1, 2, 4, 8, 16, 24, 32, 48, *range(64, largest, 32)) if size < largest
    ] + [largest]


class DecodeGraphs:
    def __init__(
        self, run: Callable[[DeviceBatch], torch.Tensor], null_block: int, device: torch.device
    ) -> None:
        """Padding rows read and write `null_block`, which no sequence owns.

        Capturing a graph also overwrites block 0, so it must happen before any sequence runs.
        """
        self._run = run
        self._null_block = null_block
        self._indices = torch.zeros(_INDEX_CAPACITY, dtype=torch.int32, device=device)
        self._logits = torch.empty(0)
        self._replays: dict[int, Step] = {}
        self._captured: list[DeviceBatch] = []

    def capture(self, max_sequences: int, capture: Capture) -> str | None:
        """Returns why it failed, if it did. Every step then runs eagerly."""
        try:
            # Largest first, so that the others fit in the memory that it took.
            for size in reversed(bucket_sizes(max_sequences)):
                self._replays[size] = self._capture_bucket(size, capture)
        except Exception as error:
            self._replays, self._captured, self._logits = {}, [], torch.empty(0)
            reason = f"CUDA graphs: {type(error).__name__}: {' '.join(str(error).split())[:200]}"
            logger.warning("Decoding with slower eager steps, without %s", reason)
            return reason
        return None

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor] | None:
        """None if no graph fits the batch."""
        rows = len(batch.tokens)
        size = min((size for size in self._replays if size >= rows), default=None)
        if size is None or not batch.decode_only or len(batch.logit_rows) != rows:
            return None
        indices = PackedIndices(self._padded(batch, size))
        if len(indices) > len(self._indices):
            return None

        def replay() -> torch.Tensor:
            indices.batch.tokens[:rows] = batch.tokens
            indices.copy_to(self._indices)
            self._replays[size]()
            return self._logits[:rows]

        return replay

    def _padded(self, batch: Batch, size: int) -> Batch:
        padded = Batch(**{name: list(values) for name, values in vars(batch).items()})
        for _ in range(size - len(batch.tokens)):
            padded.add([0], 0, [self._null_block], range(1))
        return padded

    def _capture_bucket(self, size: int, capture: Capture) -> Step:
        # The graph is recorded on padding alone and checked on `probe`, whose token, position and
        # block all differ from the padding's. `context` caches the one key that the probe reads.
        context, probe = Batch(), Batch()
        context.add([2], 0, [0], range(0))
        probe.add([1], 1, [0], range(1, 2))
        self._run(PackedIndices(context).to(self._indices.device))
        recorded, other = (PackedIndices(self._padded(batch, size)) for batch in (Batch(), probe))
        static = DeviceBatch(recorded, self._indices)
        other.copy_to(self._indices)
        expected = self._run(
            static
        )  # also compiles the kernels, which cannot happen during a capture
        if len(self._logits) < size:
            self._logits = torch.empty_like(expected)

        def step() -> None:
            self._logits[:size].copy_(self._run(static))

        recorded.copy_to(self._indices)
        replay = capture(step)
        # A graph that does not follow its inputs would give wrong tokens without any error.
        other.copy_to(self._indices)
        self._logits.zero_()
        replay()
        torch.testing.assert_close(self._logits[:size], expected, rtol=0.05, atol=0.1)
        # The graph reads the tiles that `static` owns, so that must live as long as the graph.
        self._captured.append(static)
        return replay
