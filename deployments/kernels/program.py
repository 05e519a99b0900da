"""A model as the list of operations that a backend runs for each step."""

from collections.abc import Callable, Iterator
from dataclasses import fields

import torch

from deployments.kernels.cache import BLOCK_TOKENS, CacheNeeds, KeyValueCache, State
from deployments.kernels.operations import (
    Convolve,
    Embed,
    Logits,
    Norm,
    Operation,
    PrepareHeads,
    Routing,
    Scan,
)
from deployments.kernels.weights import Linear

_STATE_FLOAT_BYTES = 4

Parameter = torch.Tensor | Linear | tuple[Linear, ...]


class Program:
    """All the operations that lead to a model's logits, in order."""

    def __init__(self, logits: Logits, whole: "Program | None" = None) -> None:
        """`whole` is the program of which this one is a rank's part, if it is."""
        self.logits = logits
        self.group = logits.group
        """The ranks that run the model together, if there are several."""
        self._whole = whole
        self.operations = _leading_to(logits)
        self.last_reader: dict[Operation, Operation] = {}
        """For each operation, the last one that reads its result."""
        self.caches: list[KeyValueCache] = []
        self.states: list[State] = []
        for operation in self.operations:
            for value in operation.inputs:
                self.last_reader[value.producer] = operation
            if isinstance(operation, PrepareHeads) and operation.keys:
                self.caches.append(operation.cache)
            elif isinstance(operation, Convolve | Scan):
                self.states.append(operation.state)

    @property
    def whole(self) -> "Program":
        """The model as a single rank would run it."""
        return self._whole or self

    @property
    def vocab_size(self) -> int:
        """How many token ids the model can both read and write."""
        tables = [each.table for each in self.whole.operations if isinstance(each, Embed)]
        return min(linear.outputs for linear in (self.whole.logits.head, *tables))

    def cache_needs(self, token_bytes: Callable[[KeyValueCache], int]) -> CacheNeeds:
        """`token_bytes` tells how much a backend stores for one token in one layer."""
        full = [cache for cache in self.caches if not cache.window]
        sliding = [cache for cache in self.caches if cache.window]
        return CacheNeeds(
            block_bytes=BLOCK_TOKENS * sum(map(token_bytes, full)),
            window_block_bytes=BLOCK_TOKENS * sum(map(token_bytes, sliding)),
            window=max((cache.window or 0 for cache in sliding), default=0),
            state_bytes=_STATE_FLOAT_BYTES * sum(state.floats for state in self.states),
        )

    def results_freed_by(self, operation: Operation) -> set[Operation]:
        """The operations whose results nothing needs once this one has run."""
        producers = {value.producer for value in operation.inputs}
        return {producer for producer in producers if self.last_reader[producer] is operation}

    def parameters(self) -> list[Parameter]:
        """Every matrix, group of matrices and small tensor, once each, in order of use."""
        found = (each for operation in self.operations for each in _parameters_of(operation))
        return list(dict.fromkeys(found))


def _leading_to(last: Operation) -> list[Operation]:
    found = {last}
    unvisited = [last]
    while unvisited:
        for value in unvisited.pop().inputs:
            if value.producer not in found:
                found.add(value.producer)
                unvisited.append(value.producer)
    return sorted(found, key=lambda operation: operation.number)


def _parameters_of(holder: Operation | Norm | Routing) -> Iterator[Parameter]:
    for each in fields(holder):
        member = getattr(holder, each.name)
        if isinstance(member, Norm | Routing):
            yield from _parameters_of(member)
        elif isinstance(member, torch.Tensor | Linear) or _is_group_of_matrices(member):
            yield member


def _is_group_of_matrices(member: object) -> bool:
    return isinstance(member, tuple) and isinstance(member[0], Linear)
