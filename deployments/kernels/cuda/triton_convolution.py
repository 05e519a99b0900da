"""The causal convolution. A program takes some columns of one sequence, a tile of rows at a time.

A sequence whose write slot is NO_SLOT leaves no state, as the padding of a CUDA graph must.
"""

# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl

from deployments.kernels import operations
from deployments.kernels.reference.forward import Forward

_DECODE_TILE = (1, 512)
_PREFILL_TILE = (32, 64)


@triton.jit
def _inputs_at(
    offsets: tl.tensor,
    wanted: tl.tensor,
    chunk: tl.tensor,
    stride: tl.tensor,
    state: tl.tensor,
    earliest: tl.tensor,
    SIZE: tl.constexpr,
    TAPS: tl.constexpr,
) -> tl.tensor:
    """The inputs at these offsets from the chunk's first row. Those before it are in the state."""
    own = tl.load(chunk + offsets.to(tl.int64) * stride, wanted & (offsets >= 0), 0.0)
    in_state = wanted & (offsets >= earliest) & (offsets < 0)
    earlier = tl.load(state + (offsets + TAPS - 1) * SIZE, in_state, 0.0)
    return own.to(tl.float32) + earlier


@triton.jit(do_not_specialize=["row_starts", "read_slots", "write_slots", "snapshot_slots"])
def convolution_kernel(
    source: tl.tensor,
    stride: tl.tensor,
    taps: tl.tensor,
    bias: tl.tensor,
    output: tl.tensor,
    states: tl.tensor,
    row_starts: tl.tensor,
    read_slots: tl.tensor,
    write_slots: tl.tensor,
    snapshot_slots: tl.tensor,
    SIZE: tl.constexpr,
    TAPS: tl.constexpr,
    STATE_ROWS: tl.constexpr,
    SILU: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    sequence = tl.program_id(0)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    has_column = columns < SIZE
    first_row = tl.load(row_starts + sequence)
    length = tl.load(row_starts + sequence + 1) - first_row
    chunk = source + first_row.to(tl.int64) * stride + columns
    slot_size = (TAPS - 1) * SIZE
    read_slot = tl.load(read_slots + sequence).to(tl.int64)
    state = states + read_slot * slot_size + columns
    # A new sequence has no state, and only zeros come before it.
    earliest = tl.where(read_slot >= 0, 1 - TAPS, 0)

    for start in range(0, length, ROWS):
        offsets = start + tl.arange(0, ROWS)[:, None]
        row = (first_row + offsets).to(tl.int64)
        inside = (offsets < length) & has_column
        snapshot_slot = tl.load(snapshot_slots + row, offsets < length, -1).to(tl.int64)
        snapshot = states + snapshot_slot * slot_size + columns
        result = tl.zeros([ROWS, COLUMNS], tl.float32)
        for tap in tl.static_range(TAPS):
            shifted = offsets + (tap + 1 - TAPS)
            inputs = _inputs_at(shifted, inside, chunk, stride, state, earliest, SIZE, TAPS)
            result += inputs * tl.load(taps + tap * SIZE + columns, has_column, 0.0)
            if tap > 0:
                tl.store(snapshot + (tap - 1) * SIZE, inputs, inside & (snapshot_slot >= 0))
        if bias is not None:
            result += tl.load(bias + columns, has_column, 0.0)
        if SILU:
            result *= tl.sigmoid(result)
        tl.store(output + row * SIZE + columns, result, inside)

    write_slot = tl.load(write_slots + sequence).to(tl.int64)
    line = tl.arange(0, STATE_ROWS)[:, None]
    is_kept = (line < TAPS - 1) & has_column
    latest_offsets = length - (TAPS - 1) + line
    latest = _inputs_at(latest_offsets, is_kept, chunk, stride, state, earliest, SIZE, TAPS)
    # The write slot is often the read slot, so every thread must have read before any writes.
    tl.debug_barrier()
    if write_slot >= 0:
        tl.store(states + write_slot * slot_size + line * SIZE + columns, latest, is_kept)


def convolve(operation: operations.Convolve, forward: Forward) -> torch.Tensor:
    batch = forward.batch
    source = forward[operation.source]
    output = source.new_empty(source.shape, dtype=forward.weights.dtype)
    taps = len(operation.taps)
    tile_rows, tile_columns = _DECODE_TILE if batch.decode_only else _PREFILL_TILE
    convolution_kernel[len(batch.read_slots), triton.cdiv(operation.width, tile_columns)](
        source=source,
        stride=source.stride(0),
        taps=forward.weights.vector(operation.taps),
        bias=forward.weights.optional_vector(operation.bias),
        output=output,
        states=forward.cache.states[operation.state],
        row_starts=batch.row_starts,
        read_slots=batch.read_slots,
        write_slots=batch.write_slots,
        snapshot_slots=batch.snapshot_slots,
        SIZE=operation.width,
        TAPS=taps,
        STATE_ROWS=triton.next_power_of_2(taps - 1),
        SILU=operation.silu,
        ROWS=tile_rows,
        COLUMNS=tile_columns,
        num_stages=1,
    )
    return output
