"""Builds the part of a program that one rank runs.

The first pass goes backwards from the logits. The projection that closes a block asks for only this
rank's share of its inputs, and each operation before it is cut down to the columns asked of it. The
second pass goes forwards, and adds a collective wherever a whole value is needed.
"""

from collections import Counter
from dataclasses import replace

import torch

from deployments.kernels.operations import (
    Activate,
    Add,
    JoinRanks,
    Logits,
    Operation,
    Project,
    SumRanks,
    Value,
)
from deployments.kernels.program import Program
from deployments.kernels.sharding.cuts import Cut, Cutter
from deployments.kernels.sharding.group import RankGroup
from deployments.kernels.sharding.sizes import require_size
from deployments.kernels.weights import ShapeError


def shard_program(program: Program, group: RankGroup) -> Program:
    """Reads no matrix and runs no collective. Raises IndivisibleError for an unfit size."""
    if group.size == 1:
        return program
    require_size(program, group.size)
    builder = _PartBuilder(program, group)
    for operation in program.operations:
        own = builder.add(operation)
    assert isinstance(own, Logits)
    return Program(own, whole=program)


def _cuts_of(program: Program, cutter: Cutter) -> dict[Operation, Cut]:
    is_wanted = {each: torch.zeros(each.width, dtype=torch.bool) for each in program.operations}
    cuts = {}
    for operation in reversed(program.operations):
        cut = cuts[operation] = cutter.cut(operation, is_wanted.pop(operation).nonzero().flatten())
        for name, value in operation.inputs_by_field.items():
            columns = cut.inputs.get(name, slice(None))
            is_wanted[value.producer][value.start : value.start + value.width][columns] = True
    return cuts


class _PartBuilder:
    def __init__(self, program: Program, group: RankGroup) -> None:
        self._group = group
        self._cutter = Cutter(program, group)
        self._cuts = _cuts_of(program, self._cutter)
        self._readers = Counter(
            value.producer for operation in program.operations for value in operation.inputs
        )
        self._own: dict[Operation, Operation] = {}
        """For each operation of the whole program, the one that gives this rank its result."""
        self._terms: set[Operation] = set()
        """The operations of the whole program whose results are yet to be summed over the ranks."""

    def add(self, operation: Operation) -> Operation:
        """Makes this rank's version of the whole program's next operation."""
        cut = self._cuts[operation]
        changes = dict(cut.changes)
        terms = self._terms_that_pass(operation)
        if terms and isinstance(operation, Project):
            changes["linear"] = self._cutter.bias_once(changes.get("linear", operation.linear))
        for name, value in operation.inputs_by_field.items():
            if value not in terms:
                self._sum(value.producer)
            changes[name] = self._own_value(value, cut.inputs.get(name))
        if cut.joins_source:
            changes["source"] = JoinRanks(changes["source"], self._group).output

        own = replace(operation, **changes)
        if cut.joins_result:
            own = JoinRanks(own.output, self._group)
        if cut.is_repeat:
            own = Add(own.output, None, scale=0)
        if cut.is_term or terms:
            self._terms.add(operation)
        self._own[operation] = own
        return own

    def _terms_that_pass(self, operation: Operation) -> list[Value]:
        """The inputs whose sum can wait until after the operation, as it is linear in them.

        This is how routed and shared experts come to need only one sum.
        """
        match operation:
            case Add():
                inputs = operation.inputs
            case Activate() if operation.activation.kind != "clamped_silu":
                inputs = [operation.up]
            case Project() if not operation.activation and not operation.linear.precise:
                inputs = [operation.source]
            case _:
                return []
        producers = [value.producer for value in inputs]
        can_wait = all(each in self._terms and self._readers[each] == 1 for each in producers)
        return inputs if can_wait else []

    def _sum(self, operation: Operation) -> None:
        if operation in self._terms:
            self._terms.remove(operation)
            self._own[operation] = SumRanks(self._own[operation].output, self._group)

    def _own_value(self, value: Value, columns: torch.Tensor | None) -> Value:
        """Where some columns of a value, or all of them, lie in this rank's result."""
        places = value.start + (torch.arange(value.width) if columns is None else columns)
        held = self._cuts[value.producer].columns
        if held is not None:
            places = torch.searchsorted(held, places)
        start = int(places[0])
        if int(places[-1]) - start != len(places) - 1:
            raise ShapeError(f"the ranks cannot divide a {type(value.producer).__name__}")
        return Value(self._own[value.producer], start, len(places))
