"""The operations that carry a fixed-size state from one token of a sequence to the next."""

from collections.abc import Callable

import torch
from torch.nn import functional

from deployments.kernels import operations
from deployments.kernels.batch import NO_SLOT
from deployments.kernels.cache import State
from deployments.kernels.reference.forward import Forward

_Advance = Callable[[int, torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
"""From a row and the state before it, to the row's result and the state after it."""


def convolve(operation: operations.Convolve, forward: Forward) -> torch.Tensor:
    """The state is the latest inputs, oldest first, as [taps - 1, columns]."""
    source = forward[operation.source].float()
    taps = forward.weights.vector(operation.taps)

    def advance(row: int, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        window = torch.cat([state.view(-1, operation.width), source[row, None]])
        return (window * taps).sum(dim=0), window[1:]

    result = _run_sequences(advance, operation.state, forward)
    if operation.bias is not None:
        result += forward.weights.vector(operation.bias)
    if operation.silu:
        result = functional.silu(result)
    return result.to(forward.weights.dtype)


def scan(operation: operations.Scan, forward: Forward) -> torch.Tensor:
    """The state is [heads, key_dim, value_dim]."""
    heads = operation.heads

    def for_each_head(value: operations.Value) -> torch.Tensor:
        shared = torch.unflatten(forward[value].float(), 1, (operation.key_heads, -1))
        return shared.repeat_interleave(heads // operation.key_heads, dim=1)

    queries = for_each_head(operation.queries)
    keys = for_each_head(operation.keys)
    values = forward[operation.values].float().unflatten(1, (heads, -1))
    steps = forward[operation.steps].float() + forward.weights.vector(operation.step_bias)
    steps = functional.softplus(steps).clamp(*operation.step_limits)
    decays = torch.exp(steps * forward.weights.vector(operation.rates))

    def advance(row: int, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        state = state.view(heads, operation.key_dim, -1) * decays[row, :, None, None]
        key = keys[row, :, :, None]
        if operation.strengths:
            strength = forward[operation.strengths][row].float().sigmoid()
            update = strength[:, None] * (values[row] - (key * state).sum(dim=1))
        else:
            update = steps[row, :, None] * values[row]
        state = state + key * update[:, None]
        return (queries[row, :, :, None] * state).sum(dim=1), state

    result = _run_sequences(advance, operation.state, forward)
    if operation.skip is not None:
        result += forward.weights.vector(operation.skip)[:, None] * values
    return result.flatten(1).to(forward.weights.dtype)


def _run_sequences(advance: _Advance, declared: State, forward: Forward) -> torch.Tensor:
    """Runs each chunk a token at a time, from its read slot to its write slot."""
    batch = forward.batch.host
    slots = forward.cache.states[declared]
    snapshot_slots = batch.snapshot_slots()
    results = []
    for chunk, placement in enumerate(batch.placements):
        if placement.read_slot == NO_SLOT:
            state = slots.new_zeros(declared.floats)
        else:
            state = slots[placement.read_slot]
        for row in batch.rows_of(chunk):
            result, state = advance(row, state)
            results.append(result)
            if snapshot_slots[row] != NO_SLOT:
                slots[snapshot_slots[row]] = state.flatten()
        slots[placement.write_slot] = state.flatten()
    return torch.stack(results)
