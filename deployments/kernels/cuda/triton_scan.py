"""The linear recurrence: Mamba-2's selective scan, and the gated delta rule.

A program holds some columns of one head's state in registers, for one sequence. A decode step
applies the recurrence as it is defined. A prefill takes a tile of tokens at a time, with matmuls.
A sequence whose write slot is NO_SLOT leaves no state, as the padding of a CUDA graph must.
"""

# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl

from deployments.kernels import operations
from deployments.kernels.cuda.triton_attention import dot_width
from deployments.kernels.reference.forward import Forward

_PREFILL_TOKENS = 16
"""With more, the delta rule's tiles no longer fit in registers."""
_STATE_TILE_FLOATS = 4096


@triton.jit
def _advance_one(
    state: tl.tensor,
    query: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    step: tl.tensor,
    rate: tl.tensor,
    strength: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """One token's result, and the state after it."""
    state *= tl.exp(step * rate)[:, None]
    key_column = tl.trans(key).to(tl.float32)
    if strength is None:
        update = step[:, None] * value
    else:
        update = strength[:, None] * (value - tl.sum(key_column * state, 0)[None, :])
    state += key_column * update
    return tl.sum(tl.trans(query).to(tl.float32) * state, 0)[None, :], state


@triton.jit
def _inverse_of_one_plus(
    lower: tl.tensor, LEVELS: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    """Inverts the identity plus the part of `lower` below its diagonal, which has 2**LEVELS rows.

    Each level joins the inverses of neighbouring diagonal blocks into one of twice the size.
    A power series would be shorter, but its terms grow huge when a prompt repeats a token.
    """
    row = tl.arange(0, lower.shape[0])[:, None]
    column = tl.arange(0, lower.shape[0])[None, :]
    inverse = tl.where(row == column, 1.0, 0.0)
    for level in range(LEVELS):
        is_between = (row > column) & ((row ^ column) >> level == 1)
        joined = tl.dot(inverse, tl.where(is_between, lower, 0.0), input_precision=PRECISION)
        inverse -= tl.dot(joined, inverse, input_precision=PRECISION)
    return inverse


@triton.jit
def _advance_many(
    state: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    steps: tl.tensor,
    rate: tl.tensor,
    strengths: tl.tensor,
    LEVELS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """A tile's results, and the state after it. Spare tokens must have zero steps and keys.

    The state after token i is the first state times remains[i], plus, for each token j up to i,
    outer(key j, update j) times fades[i, j].
    """
    token = tl.arange(0, steps.shape[0])
    log_decays = tl.cumsum(steps * rate, 0)
    remains = tl.exp(log_decays)[:, None]
    gaps = log_decays[:, None] - log_decays[None, :]
    fades = tl.exp(tl.where(token[:, None] >= token[None, :], gaps, float("-inf")))
    scores = fades * tl.dot(queries, tl.trans(keys), input_precision=PRECISION)
    results = remains * tl.dot(queries.to(tl.float32), state, input_precision=PRECISION)
    if strengths is None:
        updates = steps[:, None] * values
    else:
        # Each update depends on the earlier ones, which makes a triangular system of equations.
        recalled = remains * tl.dot(keys.to(tl.float32), state, input_precision=PRECISION)
        overlaps = fades * tl.dot(keys, tl.trans(keys), input_precision=PRECISION)
        inverse = _inverse_of_one_plus(strengths[:, None] * overlaps, LEVELS, PRECISION)
        errors = strengths[:, None] * (values - recalled)
        updates = tl.dot(inverse, errors, input_precision=PRECISION)
    results = tl.dot(scores, updates, results, input_precision=PRECISION)

    last_log_decay = tl.sum(tl.where(token == steps.shape[0] - 1, log_decays, 0.0), 0)
    updates *= tl.exp(last_log_decay - log_decays)[:, None]
    state *= tl.exp(last_log_decay)
    state = tl.dot(tl.trans(keys).to(tl.float32), updates, state, input_precision=PRECISION)
    return results, state


@triton.jit(do_not_specialize=["row_starts", "read_slots", "write_slots", "snapshot_slots"])
def scan_kernel(
    queries: tl.tensor,
    query_stride: tl.tensor,
    keys: tl.tensor,
    key_stride: tl.tensor,
    values: tl.tensor,
    value_stride: tl.tensor,
    steps: tl.tensor,
    step_stride: tl.tensor,
    strengths: tl.tensor,
    strength_stride: tl.tensor,
    step_bias: tl.tensor,
    shortest_step: tl.tensor,
    longest_step: tl.tensor,
    rates: tl.tensor,
    skip: tl.tensor,
    output: tl.tensor,
    states: tl.tensor,
    row_starts: tl.tensor,
    read_slots: tl.tensor,
    write_slots: tl.tensor,
    snapshot_slots: tl.tensor,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    KEY_DIM: tl.constexpr,
    KEY_WIDTH: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    COLUMNS: tl.constexpr,
    TOKENS: tl.constexpr,
    LEVELS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    head = tl.program_id(1)
    sequence = tl.program_id(2)
    dims = tl.arange(0, KEY_WIDTH)
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    key_columns = head // GROUP * KEY_DIM + dims[None, :]
    value_columns = head * VALUE_DIM + columns
    slot_size = HEADS * KEY_DIM * VALUE_DIM
    state_at = states + (head * KEY_DIM + dims[:, None]) * VALUE_DIM + columns
    in_state = (dims[:, None] < KEY_DIM) & (columns < VALUE_DIM)
    read_slot = tl.load(read_slots + sequence).to(tl.int64)
    state = tl.zeros([KEY_WIDTH, COLUMNS], tl.float32)
    if read_slot >= 0:
        state = tl.load(state_at + read_slot * slot_size, in_state, 0.0)
    rate = tl.load(rates + head)
    bias = tl.load(step_bias + head)

    start = tl.load(row_starts + sequence).to(tl.int64)
    end = tl.load(row_starts + sequence + 1).to(tl.int64)
    while start < end:
        row = start + tl.arange(0, TOKENS)
        # A tile ends early at a snapshot, since only the state after its last token is formed.
        has_snapshot = tl.load(snapshot_slots + row, row < end, -1) >= 0
        stop = tl.min(tl.where(has_snapshot, row + 1, tl.minimum(start + TOKENS, end)), 0)
        is_real = row < stop
        in_keys = is_real[:, None] & (dims[None, :] < KEY_DIM)
        in_values = is_real[:, None] & (columns < VALUE_DIM)
        query = tl.load(queries + row[:, None] * query_stride + key_columns, in_keys, 0.0)
        key = tl.load(keys + row[:, None] * key_stride + key_columns, in_keys, 0.0)
        value = tl.load(values + row[:, None] * value_stride + value_columns, in_values, 0.0)
        value = value.to(tl.float32)
        step = tl.load(steps + row * step_stride + head, is_real, 0.0).to(tl.float32) + bias
        step = tl.maximum(step, 0.0) + tl.log(1 + tl.exp(-tl.abs(step)))  # softplus
        step = tl.where(is_real, tl.minimum(tl.maximum(step, shortest_step), longest_step), 0.0)
        strength = None
        if strengths is not None:
            strength = tl.load(strengths + row * strength_stride + head, is_real, 0.0)
            strength = tl.sigmoid(strength.to(tl.float32))

        if TOKENS == 1:
            result, state = _advance_one(state, query, key, value, step, rate, strength)
        else:
            result, state = _advance_many(
                state, query, key, value, step, rate, strength, LEVELS, PRECISION
            )
        if skip is not None:
            result += tl.load(skip + head) * value
        tl.store(output + row[:, None] * (HEADS * VALUE_DIM) + value_columns, result, in_values)
        snapshot_slot = tl.load(snapshot_slots + stop - 1).to(tl.int64)
        if snapshot_slot >= 0:
            tl.store(state_at + snapshot_slot * slot_size, state, in_state)
        start = stop

    write_slot = tl.load(write_slots + sequence).to(tl.int64)
    if write_slot >= 0:
        tl.store(state_at + write_slot * slot_size, state, in_state)


def scan(operation: operations.Scan, forward: Forward) -> torch.Tensor:
    batch = forward.batch
    weights = forward.weights
    values = forward[operation.values]
    output = values.new_empty(values.shape, dtype=weights.dtype)
    heads = operation.heads
    value_dim = operation.width // heads
    key_width = dot_width(operation.key_dim)
    columns = dot_width(min(value_dim, _STATE_TILE_FLOATS // key_width))
    tokens = 1 if batch.decode_only else _PREFILL_TOKENS
    scan_kernel[triton.cdiv(value_dim, columns), heads, len(batch.read_slots)](
        *forward.strided(operation.queries),
        *forward.strided(operation.keys),
        *forward.strided(operation.values),
        *forward.strided(operation.steps),
        *forward.strided(operation.strengths),
        step_bias=weights.vector(operation.step_bias),
        shortest_step=float(operation.step_limits[0]),
        longest_step=float(operation.step_limits[1]),
        rates=weights.vector(operation.rates),
        skip=weights.optional_vector(operation.skip),
        output=output,
        states=forward.cache.states[operation.state],
        row_starts=batch.row_starts,
        read_slots=batch.read_slots,
        write_slots=batch.write_slots,
        snapshot_slots=batch.snapshot_slots,
        HEADS=heads,
        GROUP=heads // operation.key_heads,
        KEY_DIM=operation.key_dim,
        KEY_WIDTH=key_width,
        VALUE_DIM=value_dim,
        COLUMNS=columns,
        TOKENS=tokens,
        LEVELS=tokens.bit_length() - 1,
        # TF32 runs on tensor cores, and is as precise as a 16-bit model's own values.
        PRECISION="ieee" if weights.dtype == torch.float32 else "tf32",
    )
    return output
