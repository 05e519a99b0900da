"""Runs a kernel and the reference on the same random inputs, and compares all that they leave."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from deployments.kernels import operations
from deployments.kernels.batch import NO_SLOT, Batch, Placement
from deployments.kernels.cache import BLOCK_TOKENS, CacheNeeds, CacheSizes, blocks_for
from deployments.kernels.device_batch import DeviceBatch, PackedIndices
from deployments.kernels.operations import Operation
from deployments.kernels.reference.decoder import REFERENCE_KERNELS
from deployments.kernels.reference.forward import DeviceCache, Forward, Kernel
from deployments.kernels.reference.fp8_cache import FP8, CacheScales
from deployments.kernels.reference.packed import PackedMatrix
from deployments.kernels.reference.weights import DeviceWeights
from deployments.kernels.weights import Linear

logger = logging.getLogger(__name__)

_TOLERANCES = {
    torch.float32: 1e-3,
    torch.float16: 1e-2,
    torch.bfloat16: 4e-2,
    torch.float8_e4m3fn: 0.2,
}
_EVERY_KIND_OF_CACHE = CacheNeeds(block_bytes=1, window_block_bytes=1, state_bytes=1)
_SLOTS_A_CHUNK = 3
FP8_SCALES = CacheScales(keys=0.125, values=0.5)


class Chunk(NamedTuple):
    start: int
    rows: int


MIXED_STEP = (Chunk(0, 37), Chunk(70, 1), Chunk(45, 19))
DECODE_STEP = (Chunk(150, 1), Chunk(0, 1), Chunk(31, 1))


def reason_for_failure(what: str, trial: Callable[[], None]) -> str | None:
    """Runs a trial. If it fails, logs that the reference takes over, and returns why."""
    try:
        trial()
    except torch.OutOfMemoryError:
        raise  # That is no fault of the kernel, and the reference would need more.
    except Exception as error:  # A wrong result, no Triton, or a kernel that does not compile.
        reason = f"{what}: {one_line(error)}"
        logger.warning("Using the slower torch reference for %s", reason)
        return reason
    return None


def one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def require_close(actual: torch.Tensor, expected: torch.Tensor, dtype: torch.dtype) -> None:
    """Raises ValueError unless the two differ only by the rounding of a `dtype` model.

    Each row is measured against its largest number, as a trained model has a few huge columns.
    """
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        raise ValueError(f"it gives {list(actual.shape)} numbers of {actual.dtype}")
    errors = (actual.float() - expected.float()).abs().flatten(1).amax(dim=1)
    sizes = expected.float().abs().flatten(1).amax(dim=1)
    worst = float((errors / sizes.clamp(min=1e-6)).max())
    if not worst <= _TOLERANCES[dtype]:
        raise ValueError(f"it differs from the reference by {worst:.2%}")


def precision_of(
    parameters: Sequence[Linear | tuple[Linear, ...]], weights: DeviceWeights
) -> torch.dtype:
    """The coarsest type to which Triton's kernels round the inputs of these matrices."""
    for parameter in parameters:
        matrix = weights.matrix(parameter).weight
        if isinstance(matrix, PackedMatrix):
            from deployments.kernels.cuda.triton_packed import uses_fp8_units

            if uses_fp8_units(matrix, weights.dtype):
                return torch.float8_e4m3fn
    return weights.dtype


class Noise:
    """Random numbers on a device, which are the same on every run."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._generator = torch.Generator().manual_seed(0)

    def __call__(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return torch.randn(shape, generator=self._generator).to(self._device, dtype)


def scattered_batch(chunks: Sequence[Chunk]) -> tuple[Batch, CacheSizes]:
    """A batch whose blocks are out of order, and the cache that it needs. Block 0 is left unused.

    A chunk takes a snapshot at its first block edge. Every other one resumes from a snapshot.
    """
    counts = [blocks_for(start + rows) for start, rows in chunks]
    order = 1 + torch.randperm(sum(counts), generator=torch.Generator().manual_seed(0))
    batch = Batch()
    for index, (chunk, table) in enumerate(zip(chunks, order.split(counts), strict=True)):
        own_slot = _SLOTS_A_CHUNK * index
        read_slot = own_slot + index % 2 if chunk.start else NO_SLOT
        edge = BLOCK_TOKENS * blocks_for(chunk.start + 1)
        snapshots = ((edge, own_slot + 2),) if edge <= chunk.start + chunk.rows else ()
        placement = Placement(table.tolist(), table.tolist(), read_slot, own_slot, snapshots)
        batch.add([0] * chunk.rows, chunk.start, placement, logits_at=range(0))
    blocks = 1 + sum(counts)
    return batch, CacheSizes(blocks, blocks, _SLOTS_A_CHUNK * len(chunks))


def on_device(batch: Batch, device: torch.device) -> DeviceBatch:
    return PackedIndices(batch, _EVERY_KIND_OF_CACHE).to(device)


def steps_for(operation: Operation) -> list[Sequence[Chunk]]:
    """Batches that reach each variant of the operation's kernel, which is then compiled too."""
    if isinstance(operation, operations.MixExperts):
        # The tiles are larger once the experts average more than 16 rows.
        rows = 17 * len(operation.ups) // operation.routing.top_k + 1
        return [[Chunk(0, rows)], DECODE_STEP]
    if isinstance(operation, operations.Convolve | operations.Scan):
        return [MIXED_STEP, DECODE_STEP]
    return [MIXED_STEP]


def try_operation(
    kernel: Kernel,
    operation: Operation,
    weights: DeviceWeights,
    chunks: Sequence[Chunk],
    fp8_cache: bool = False,
) -> None:
    """Raises unless the kernel leaves the same results, cache and state as the reference."""
    actual = random_forward(operation, weights, chunks, fp8_cache)
    expected = random_forward(operation, weights, chunks, fp8_cache)
    actual.results[operation] = kernel(operation, actual)
    precision = weights.dtype
    if isinstance(operation, operations.MixExperts):
        precision = precision_of([operation.ups, operation.downs], weights)
    # A kernel may fuse a later operation, so the reference runs all that has a result.
    for each in sorted(actual.results, key=lambda each: each.number):
        if each not in expected.results:
            expected.results[each] = REFERENCE_KERNELS[type(each)](each, expected)
        require_close(actual.results[each], expected.results[each], precision)
    for ours, theirs in zip(_tensors_of(actual.cache), _tensors_of(expected.cache), strict=True):
        require_close(ours, theirs, FP8 if ours.dtype == FP8 else weights.dtype)


def random_forward(
    operation: Operation, weights: DeviceWeights, chunks: Sequence[Chunk], fp8_cache: bool = False
) -> Forward:
    """A pass that is about to run the operation. Its inputs have their real types and strides."""
    batch, sizes = scattered_batch(chunks)
    noise = Noise(weights.device)
    caches = [operation.cache] if isinstance(operation, operations.PrepareHeads) else []
    states = []
    if isinstance(operation, operations.Convolve | operations.Scan):
        states.append(operation.state)
    scales = dict.fromkeys(caches, FP8_SCALES) if fp8_cache else None
    cache = DeviceCache(caches, states, sizes, weights.device, weights.dtype, scales)
    for tensor in _tensors_of(cache):
        tensor.copy_(noise(tensor.shape, tensor.dtype))

    forward = Forward(on_device(batch, weights.device), weights, cache)
    for value in operation.inputs:
        producer = value.producer
        shape = (len(batch.tokens), producer.width)
        forward.results[producer] = noise(shape, result_dtype(producer, weights.dtype))
    if isinstance(operation, operations.Scan):
        # The delta rule is stable only for keys of about unit length.
        forward[operation.keys].mul_(operation.key_dim**-0.5)
    return forward


def result_dtype(operation: Operation, usual: torch.dtype) -> torch.dtype:
    is_precise = isinstance(operation, operations.Project) and operation.linear.precise
    if is_precise or isinstance(operation, operations.Add | operations.Rotations):
        return torch.float32
    return usual


def _tensors_of(cache: DeviceCache) -> list[torch.Tensor]:
    return [*cache.keys.values(), *cache.values.values(), *cache.states.values()]
