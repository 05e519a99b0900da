"""For each kind of operation, what a rank must keep of it to compute some of its columns."""

from dataclasses import dataclass, field, replace
from functools import singledispatchmethod
from typing import Any

import torch

from deployments.kernels import operations
from deployments.kernels.cache import KeyValueCache
from deployments.kernels.operations import Operation
from deployments.kernels.program import Program
from deployments.kernels.sharding.blocks import Unit, closing_projections
from deployments.kernels.sharding.group import RankGroup
from deployments.kernels.sharding.shares import even_share, mlp_share, vocabulary_share
from deployments.kernels.weights import Linear, QuantizedWeight


@dataclass(frozen=True)
class Cut:
    """One rank's version of an operation. By default it is the whole operation, unchanged."""

    columns: torch.Tensor | None = None
    """The columns of the result that the rank ends up with, in rising order. None is all."""
    inputs: dict[str, torch.Tensor] = field(default_factory=dict)
    """By field, the columns that the rank needs of an input, unless it needs them all."""
    changes: dict[str, Any] = field(default_factory=dict)
    """By field, the parameters that differ."""
    is_term: bool = False
    """Whether the result is one term of a sum over the ranks."""
    is_repeat: bool = False
    """Whether another rank computes the same term, so that this one must count as zero."""
    joins_source: bool = False
    """Whether the ranks first join their shares of the source, and the operation reads them all."""
    joins_result: bool = False


class Cutter:
    """Cuts the operations of one program for one rank."""

    def __init__(self, program: Program, group: RankGroup) -> None:
        self._group = group
        self._rank = group.rank
        self._size = group.size
        self._closing = closing_projections(program)
        # Layers that share a cache or a table go on sharing it.
        self._caches: dict[KeyValueCache, KeyValueCache] = {}
        self._tables: dict[Linear, tuple[int, Linear]] = {}

    def bias_once(self, linear: Linear) -> Linear:
        """Of the terms of a sum, only the last rank's has the bias."""
        return linear if self._rank == self._size - 1 else replace(linear, bias=None)

    @singledispatchmethod
    def cut(self, operation: Operation, wanted: torch.Tensor) -> Cut:
        """`wanted` has the columns of the result that later operations read, in rising order."""
        return Cut()

    @cut.register
    def _(self, operation: operations.Embed, wanted: torch.Tensor) -> Cut:
        first, table = self._table(operation.table)
        changes = {"table": table, "first_token": first, "vocabulary": operation.table.outputs}
        return Cut(changes=changes, is_term=True)

    @cut.register
    def _(self, operation: operations.Logits, wanted: torch.Tensor) -> Cut:
        _, head = self._table(operation.head)
        return Cut(changes={"head": head, "group": self._group, "vocabulary": operation.width})

    @cut.register
    def _(self, operation: operations.Project, wanted: torch.Tensor) -> Cut:
        if operation in self._closing:
            return self._close_block(operation.linear, self._closing[operation])
        if len(wanted) == operation.width:
            return Cut()
        return Cut(wanted, changes={"linear": _outputs(operation.linear, wanted, operation.gated)})

    @cut.register
    def _(self, operation: operations.MixExperts, wanted: torch.Tensor) -> Cut:
        """Every rank has a slice of every expert, so all have as much work, however rows fall."""
        ups = []
        downs = []
        for up, down in zip(operation.ups, operation.downs, strict=True):
            share = mlp_share(down.weight, self._rank, self._size)
            ups.append(_outputs(up, share.inputs, operation.gated))
            downs.append(self.bias_once(down.columns(share.inputs)))
        changes = {"ups": tuple(ups), "downs": tuple(downs)}
        return Cut(changes=changes, is_term=True, is_repeat=share.is_repeat)

    @cut.register
    def _(self, operation: operations.Normalise, wanted: torch.Tensor) -> Cut:
        groups = _heads_with(wanted, operation.group)
        if len(groups) * operation.group > len(wanted):
            # Mamba-2 normalises several heads together, and they are now on different ranks.
            return Cut(inputs={"source": wanted}, joins_source=True)
        return Cut(wanted, {"source": wanted}, {"weight": operation.weight[wanted]})

    @cut.register
    def _(self, operation: operations.Activate, wanted: torch.Tensor) -> Cut:
        if operation.gate.width == 1:
            return Cut(wanted, {"up": wanted})
        return Cut(wanted, {"gate": wanted, "up": wanted})

    @cut.register
    def _(self, operation: operations.Convolve, wanted: torch.Tensor) -> Cut:
        changes = {"taps": operation.taps[:, wanted], "bias": _some(operation.bias, wanted)}
        return Cut(wanted, {"source": wanted}, changes)

    @cut.register
    def _(self, operation: operations.Join, wanted: torch.Tensor) -> Cut:
        heads = _heads_with(wanted, operation.width // operation.heads)
        inputs = {
            "first": _columns_of(heads, operation.first.width // operation.heads),
            "second": _columns_of(heads, operation.second.width // operation.heads),
        }
        return Cut(wanted, inputs, {"heads": len(heads)})

    @cut.register
    def _(self, operation: operations.ProjectHeads, wanted: torch.Tensor) -> Cut:
        outputs, inputs = operation.linears[0].weight.shape
        heads = _heads_with(wanted, outputs)
        linears = tuple(operation.linears[head] for head in heads.tolist())
        return Cut(wanted, {"source": _columns_of(heads, inputs)}, {"linears": linears})

    @cut.register
    def _(self, operation: operations.PrepareHeads, wanted: torch.Tensor) -> Cut:
        cache = operation.cache
        heads = _heads_with(wanted, cache.key_dim)
        key_heads = _heads_with(heads, operation.width // cache.key_dim // cache.heads)
        inputs = {
            "queries": wanted,
            "keys": _columns_of(key_heads, cache.key_dim),
            "values": _columns_of(key_heads, cache.value_dim),
        }
        return Cut(wanted, inputs, {"cache": self._cache(cache, len(key_heads))})

    @cut.register
    def _(self, operation: operations.Attend, wanted: torch.Tensor) -> Cut:
        cache = operation.cache
        heads = _heads_with(wanted, cache.value_dim)
        key_heads = _heads_with(heads, operation.heads // cache.heads)
        changes = {
            "cache": self._cache(cache, len(key_heads)),
            "sinks": _some(operation.sinks, heads),
        }
        return Cut(wanted, {"queries": _columns_of(heads, cache.key_dim)}, changes)

    @cut.register
    def _(self, operation: operations.Scan, wanted: torch.Tensor) -> Cut:
        heads = _heads_with(wanted, operation.width // operation.heads)
        key_heads = _heads_with(heads, operation.heads // operation.key_heads)
        keys = _columns_of(key_heads, operation.key_dim)
        inputs = {"queries": keys, "keys": keys, "values": wanted}
        inputs |= {"steps": heads, "strengths": heads}
        changes = {
            "key_heads": len(key_heads),
            "step_bias": operation.step_bias[heads],
            "rates": operation.rates[heads],
            "skip": _some(operation.skip, heads),
        }
        return Cut(wanted, inputs, changes)

    def _close_block(self, linear: Linear, unit: Unit) -> Cut:
        is_repeat = False
        if unit == Unit.COLUMNS:
            inputs, is_repeat = mlp_share(linear.weight, self._rank, self._size)
        else:
            inputs = even_share(linear.inputs, self._rank, self._size)
            if self._mixes_the_ranks_inputs(linear) and linear.outputs % self._size == 0:
                # Two joins move as many numbers as one sum does.
                own = linear.rows(even_share(linear.outputs, self._rank, self._size))
                return Cut(
                    None, {"source": inputs}, {"linear": own}, joins_source=True, joins_result=True
                )
        own = self.bias_once(linear.columns(inputs))
        return Cut(None, {"source": inputs}, {"linear": own}, is_term=True, is_repeat=is_repeat)

    def _mixes_the_ranks_inputs(self, linear: Linear) -> bool:
        """Reordered GPTQ forms each group from inputs of all the heads, so it cannot be cut."""
        weight = linear.weight
        if not isinstance(weight, QuantizedWeight):
            return False
        shares = (even_share(linear.inputs, rank, self._size) for rank in range(self._size))
        return not all(map(weight.whole_groups, shares))

    def _cache(self, cache: KeyValueCache, heads: int) -> KeyValueCache:
        return self._caches.setdefault(cache, replace(cache, heads=heads))

    def _table(self, table: Linear) -> tuple[int, Linear]:
        if table not in self._tables:
            first_token, rows = vocabulary_share(table.outputs, self._rank, self._size)
            self._tables[table] = (first_token, table.rows(rows))
        return self._tables[table]


def _outputs(linear: Linear, columns: torch.Tensor, gated: bool) -> Linear:
    """The layer that gives these columns. In a gated one, each has a row in both halves."""
    return linear.rows(torch.cat([columns, columns + linear.outputs // 2]) if gated else columns)


def _heads_with(columns: torch.Tensor, head_dim: int) -> torch.Tensor:
    heads: torch.Tensor = (columns // head_dim).unique_consecutive()
    return heads


def _columns_of(heads: torch.Tensor, head_dim: int) -> torch.Tensor:
    return (heads[:, None] * head_dim + torch.arange(head_dim)).flatten()


def _some(vector: torch.Tensor | None, indices: torch.Tensor) -> torch.Tensor | None:
    return None if vector is None else vector[indices]
