"""Turns a program into the structs that the C++ kernels walk, packing its weights on the way."""

import ctypes
from collections.abc import Sequence
from functools import singledispatchmethod
from typing import Any

import torch

from deployments.kernels import operations
from deployments.kernels.adapters import adaptable_operations
from deployments.kernels.cpu import abi
from deployments.kernels.cpu.columns import ColumnAllocator
from deployments.kernels.cpu.exchanges import Collective, Exchanges
from deployments.kernels.cpu.packing import Packer
from deployments.kernels.operations import Activation, Norm, Operation
from deployments.kernels.program import Program
from deployments.kernels.weights import Linear

_IDENTITY = Activation("identity")


class LoweredProgram:
    """Owns all the memory that `root` points to."""

    def __init__(self, program: Program, packer: Packer) -> None:
        self.caches = {
            cache: abi.KeyValueCache(
                None, cache.heads, cache.key_dim, cache.value_dim, cache.window or 0, cache.latent
            )
            for cache in program.caches
        }
        """The caller points each at its memory."""
        self.states = {state: abi.State(None, state.floats) for state in program.states}
        """The caller points each at its memory."""
        self.sites = {each: site for site, each in enumerate(adaptable_operations(program))}
        """Where among an adapter's updates each operation finds its own."""
        self.exchanges = Exchanges()
        self._packer = packer
        self._columns = ColumnAllocator()
        self._kept: list[Any] = []
        self._tables: dict[Linear, abi.Matrix] = {}

        lowered = []
        last_to_fill_a_cache = max(
            filter(_fills_a_cache, program.operations),
            key=lambda operation: operation.number,
            default=program.operations[0],
        )
        for operation in program.operations:
            # The logits have their own memory.
            if operation is not program.logits:
                self._columns.allocate(operation)
            lowered.append(self._lower(operation))
            for finished in program.results_freed_by(operation):
                self._columns.release(finished)
            if operation is last_to_fill_a_cache:
                live = self._columns.all_held()
                lowered.append(abi.KeepLogitRows(self._array_of(live), len(live)))
        entries = [
            abi.Operation(self._array_of([details]), abi.OPERATION_KINDS.index(type(details)))
            for details in lowered
        ]
        self.root = abi.Program(self._array_of(entries), len(entries), self._columns.width)

    @singledispatchmethod
    def _lower(self, operation: Operation) -> ctypes.Structure:
        raise NotImplementedError(type(operation).__name__)

    @_lower.register
    def _(self, operation: operations.Embed) -> ctypes.Structure:
        return abi.Embed(
            table=self._table(operation.table),
            scale=operation.scale,
            takes_images=operation.takes_images,
            site=self.sites[operation],
            first_token=operation.first_token,
            **self._values(operation),
        )

    @_lower.register
    def _(self, operation: operations.Normalise) -> ctypes.Structure:
        norm = self._norm(Norm(operation.weight, operation.epsilon))
        return abi.Normalise(norm=norm, group=operation.group, **self._values(operation, "source"))

    @_lower.register
    def _(self, operation: operations.Add) -> ctypes.Structure:
        return abi.Add(scale=operation.scale, **self._values(operation, "first", "second"))

    @_lower.register
    def _(self, operation: operations.Activate) -> ctypes.Structure:
        activation = _activation(operation.activation)
        return abi.Activate(activation=activation, **self._values(operation, "gate", "up"))

    @_lower.register
    def _(self, operation: operations.Join) -> ctypes.Structure:
        return abi.Join(heads=operation.heads, **self._values(operation, "first", "second"))

    @_lower.register
    def _(self, operation: operations.Rotations) -> ctypes.Structure:
        return abi.Rotations(
            frequencies=self._packer.vector(operation.frequencies),
            axes=self._packer.vector(operation.axes, torch.int32),
            scale=operation.scale,
            **self._values(operation),
        )

    @_lower.register
    def _(self, operation: operations.PrepareHeads) -> ctypes.Structure:
        return abi.PrepareHeads(
            cache=ctypes.addressof(self.caches[operation.cache]),
            query_norm=self._norm(operation.query_norm),
            key_norm=self._norm(operation.key_norm),
            value_norm=self._norm(operation.value_norm),
            query_growth=operation.query_growth,
            growth_period=operation.growth_period,
            **self._values(operation, "queries", "keys", "values", "rotations"),
        )

    @_lower.register
    def _(self, operation: operations.Project) -> ctypes.Structure:
        return abi.Project(
            matrix=self._packer.matrix(operation.linear, operation.gated),
            activation=_activation(operation.activation or _IDENTITY),
            gated=operation.gated,
            site=self.sites[operation],
            **self._values(operation, "source"),
        )

    @_lower.register
    def _(self, operation: operations.ProjectHeads) -> ctypes.Structure:
        # The quantized kernels cannot give each head its own input columns.
        matrices = [self._packer.matrix(each, may_quantize=False) for each in operation.linears]
        return abi.ProjectHeads(
            matrices=self._array_of(matrices),
            heads=len(matrices),
            **self._values(operation, "source"),
        )

    @_lower.register
    def _(self, operation: operations.Attend) -> ctypes.Structure:
        return abi.Attend(
            cache=ctypes.addressof(self.caches[operation.cache]),
            sinks=self._packer.vector(operation.sinks),
            scale=operation.scale,
            **self._values(operation, "queries"),
        )

    @_lower.register
    def _(self, operation: operations.MixExperts) -> ctypes.Structure:
        routing = operation.routing
        ups = [self._packer.matrix(each, operation.gated) for each in operation.ups]
        downs = [self._packer.matrix(each) for each in operation.downs]
        return abi.MixExperts(
            ups=self._array_of(ups),
            downs=self._array_of(downs),
            routing=abi.Routing(
                bias=self._packer.vector(routing.bias),
                scales=self._packer.vector(routing.scales),
                sigmoid=routing.scoring == "sigmoid",
                top_k=routing.top_k,
                normalise=routing.normalise,
                groups=routing.groups,
                top_groups=routing.top_groups,
            ),
            activation=_activation(operation.activation),
            gated=operation.gated,
            **self._values(operation, "source", "router_logits"),
        )

    @_lower.register
    def _(self, operation: operations.Convolve) -> ctypes.Structure:
        return abi.Convolve(
            state=ctypes.addressof(self.states[operation.state]),
            taps=self._packer.vector(operation.taps),
            bias=self._packer.vector(operation.bias),
            tap_count=len(operation.taps),
            silu=operation.silu,
            **self._values(operation, "source"),
        )

    @_lower.register
    def _(self, operation: operations.Scan) -> ctypes.Structure:
        return abi.Scan(
            state=ctypes.addressof(self.states[operation.state]),
            step_bias=self._packer.vector(operation.step_bias),
            rates=self._packer.vector(operation.rates),
            skip=self._packer.vector(operation.skip),
            key_heads=operation.key_heads,
            shortest_step=operation.step_limits[0],
            longest_step=operation.step_limits[1],
            **self._values(operation, "queries", "keys", "values", "steps", "strengths"),
        )

    @_lower.register
    def _(self, operation: Collective) -> ctypes.Structure:
        call = self.exchanges.call_for(operation)
        return abi.Exchange(call=call, **self._values(operation, "source"))

    @_lower.register
    def _(self, operation: operations.Logits) -> ctypes.Structure:
        return abi.Logits(
            head=self._table(operation.head),
            source=self._columns.of(operation.source),
            softcap=operation.softcap or 0,
            site=self.sites[operation],
        )

    def _values(self, operation: Operation, *inputs: str) -> dict[str, abi.Columns]:
        """The columns of the operation's output and of the named inputs, by field name."""
        return {name: self._columns.of(getattr(operation, name)) for name in (*inputs, "output")}

    def _table(self, linear: Linear) -> abi.Matrix:
        """Packs an embedding or an output matrix, only once if the two are tied."""
        if linear not in self._tables:
            self._tables[linear] = self._packer.matrix(linear)
        return self._tables[linear]

    def _norm(self, norm: Norm | None) -> abi.Norm:
        if norm is None:
            return abi.Norm()
        return abi.Norm(self._packer.vector(norm.weight), norm.epsilon)

    def _array_of(self, structs: Sequence[ctypes.Structure]) -> int:
        """Copies structs of one type into an array that this object keeps. Returns its address."""
        array = (type(structs[0]) * len(structs))(*structs)
        self._kept.append(array)
        return ctypes.addressof(array)


def _fills_a_cache(operation: Operation) -> bool:
    if isinstance(operation, operations.PrepareHeads):
        return operation.keys is not None
    return isinstance(operation, operations.Convolve | operations.Scan)


def _activation(activation: Activation) -> abi.Activation:
    kind = abi.ACTIVATION_KINDS.index(activation.kind)
    return abi.Activation(kind, activation.alpha, activation.limit)
