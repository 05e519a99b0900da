"""CUDA graphs: one launch in place of a step's hundreds.

A graph replays fixed launches on fixed memory. So a batch is padded to the next captured size,
and its indices are copied into a static buffer. Only `CudaCapture` needs a GPU; the padding and
copying run on any device.

A decode step's graph ends with the logits. That of a mixed step, in which a chunk has several rows,
ends before the head, because anything from none to all of its rows may need logits.

Steps with adapters have graphs of their own, so that the others launch nothing for adapters.
"""

import copy
import gc
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

from deployments.kernels.batch import NO_ADAPTER, Batch, Placement
from deployments.kernels.cuda.trials import one_line
from deployments.kernels.device_batch import DeviceBatch, PackedIndices, Padding
from deployments.kernels.reference.decoder import TorchDecoder
from deployments.kernels.sharding.group import all_agree

Step = Callable[[], None]
Capture = Callable[[Step], Step]
"""Records a step that has already run once, and returns the function that replays it."""
_Result = TypeVar("_Result")

_LARGEST_BUCKET = 512
_LARGEST_MIXED_BUCKET = 2048
"""A step of more rows keeps the device busy for longer than its launches take the host."""
_UNUSED_ADAPTER = 1 << 30
"""No slot has this number. Its rows launch the adapters' kernels, which add nothing to them."""


class CaptureError(Exception):
    """A graph could not be captured or was wrong, here or on another rank."""


class CudaCapture:
    def __init__(self) -> None:
        # Graphs that are garbage must go now. Destroying one spoils a capture that is under way,
        # and frees cuBLAS's workspace, which the graphs captured since then use too.
        gc.collect()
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


def mixed_bucket_sizes(step_tokens: int) -> list[int]:
    largest = min(step_tokens, _LARGEST_MIXED_BUCKET)
    sizes = (8, 16, 32, *range(64, 512, 64), *range(512, 1024, 128), *range(1024, largest, 256))
    return [size for size in sizes if size < largest] + [largest]


def decode_shapes(max_sequences: int, spare: Placement) -> list[Padding]:
    return [Padding(rows, rows, True, spare) for rows in bucket_sizes(max_sequences)]


def mixed_shapes(max_sequences: int, step_tokens: int, spare: Placement) -> list[Padding]:
    """The spare rows take one more chunk."""
    sizes = mixed_bucket_sizes(step_tokens)
    return [Padding(rows, min(rows, max_sequences + 1), False, spare) for rows in sizes if rows > 1]


class _Graph(NamedTuple):
    replay: Step
    buffer: torch.Tensor
    """Where it reads its indices."""
    batch: DeviceBatch
    """The views of `buffer`."""
    output: torch.Tensor


class StepGraphs:
    """The graphs of decode steps, or those of mixed steps."""

    @torch.inference_mode()
    def __init__(
        self, decoder: TorchDecoder, shapes: list[Padding], capture: Capture, with_adapters: bool
    ) -> None:
        """Captures a graph for each shape, in step with the other ranks, or raises CaptureError."""
        self._decoder = decoder
        self._shapes = shapes
        self._sizes = [shape.rows for shape in shapes]
        self._outputs = torch.empty(0)
        self._graphs: dict[tuple[int, bool], _Graph] = {}
        """By size, and by whether the step has adapters."""
        # Largest first, so that the others fit in the memory that it took.
        for shape in reversed(shapes):
            self._graphs[shape.rows, False] = self._capture(shape, capture, NO_ADAPTER)
            if with_adapters:
                self._graphs[shape.rows, True] = self._capture(shape, capture, _UNUSED_ADAPTER)

    def prepare(self, batch: Batch) -> Callable[[], torch.Tensor] | None:
        """None if no graph fits the batch."""
        index = bisect_left(self._sizes, len(batch.tokens))
        # An image's features are not among a graph's inputs.
        if index == len(self._sizes) or batch.image_rows:
            return None
        shape = self._shapes[index]
        if not shape.decode_only and len(batch.placements) >= shape.chunks:
            return None
        indices = self._padded(batch, shape)
        if indices.lasting_blocks is None:
            return None
        graph = self._graphs[shape.rows, batch.has_adapters]
        upload = indices.prepare_copy(graph.buffer)
        finish = self._finisher(graph, len(batch.logit_rows))

        def run() -> torch.Tensor:
            with torch.inference_mode():
                upload()
                graph.replay()
            return finish()

        return run

    def _finisher(self, graph: _Graph, logit_rows: int) -> Callable[[], torch.Tensor]:
        """The function that gives the logits once the graph has been launched."""
        if graph.batch.decode_only:
            logits = graph.output[:logit_rows]
            return lambda: logits
        batch = copy.copy(graph.batch)
        batch.logit_rows = batch.logit_rows[:logit_rows]
        return lambda: self._decoder.run_head(batch, graph.output)

    def _padded(self, batch: Batch, shape: Padding) -> PackedIndices:
        return PackedIndices(batch, self._decoder.cache_needs, self._decoder.tables, shape)

    def _capture(self, shape: Padding, capture: Capture, adapter: int) -> _Graph:
        """Records a graph on padding alone, and then checks it on another batch."""
        decoder = self._decoder
        run = decoder.run if shape.decode_only else decoder.run_layers
        padding = Batch()
        padding.add([0], 0, shape.placement, range(0), adapter)
        probe = _probe(shape, adapter)
        indices = self._padded(padding, shape)
        buffer = torch.empty(len(indices), dtype=torch.int32, device=decoder.device)
        static = DeviceBatch(indices, buffer)

        def load(batch: Batch) -> None:
            self._padded(batch, shape).prepare_copy(buffer)()

        load(probe)
        # This run also compiles the kernels, which cannot happen during a capture.
        expected = run(static)
        if len(self._outputs) < shape.rows:
            self._outputs = torch.empty_like(expected)
        output = self._outputs[: shape.rows]

        def step() -> None:
            output.copy_(run(static))

        def check() -> None:
            """A graph that does not follow its inputs would give wrong tokens without any error."""
            output.fill_(torch.nan)
            replay()
            rows = len(probe.tokens)
            torch.testing.assert_close(output[:rows], expected[:rows], rtol=0.05, atol=0.1)

        load(padding)
        replay = self._on_every_rank(lambda: capture(step))
        load(probe)
        self._on_every_rank(check)
        return _Graph(replay, buffer, static, output)

    def _on_every_rank(self, attempt: Callable[[], _Result]) -> _Result:
        """A rank that went on alone would wait for ever in its next collective."""
        group = self._decoder.program.group
        try:
            result = attempt()
        except Exception as error:
            all_agree(group, False, self._decoder.device)
            raise CaptureError(one_line(error)) from error
        if not all_agree(group, True, self._decoder.device):
            raise CaptureError("they failed on another rank")
        return result


def probes_context() -> Batch:
    """The step that must run before any graph is captured. It fills block 0 and slot 0."""
    context = Batch()
    context.add([2], 0, Placement([0], [0], write_slot=0), logits_at=range(0))
    return context


def _probe(shape: Padding, adapter: int) -> Batch:
    """A chunk whose tokens, positions, blocks and state all differ from the padding's.

    It writes no state, so it gives the same result each time that it runs.
    """
    tokens = [1] if shape.decode_only else [1, 2]
    probe = Batch()
    probe.add(tokens, 1, Placement([0], [0], read_slot=0), range(1, 2), adapter)
    return probe
