"""The operations that every model is made of. reference/ defines what each one computes.

An operation takes values and gives one value. A value is a matrix with a row for each token of the
step. Each operation checks its own shapes, because the C++ and Triton kernels trust them.
Small parameters are float32 tensors on the host, and matrices are `Linear`s.
"""

import itertools
from dataclasses import dataclass, field, fields
from typing import Literal

import torch

from deployments.kernels.cache import KeyValueCache, State
from deployments.kernels.sharding.group import RankGroup
from deployments.kernels.weights import Linear, ShapeError

_numbers = itertools.count()


@dataclass(frozen=True)
class Value:
    """Some neighbouring columns of an operation's result."""

    producer: "Operation"
    start: int
    width: int

    def split(self, *widths: int) -> list["Value"]:
        """Divides the columns into parts of these widths, without copying."""
        if sum(widths) != self.width or min(widths) <= 0:
            raise ShapeError(f"{self.width} columns cannot be split into {list(widths)}")
        starts = itertools.accumulate(widths, initial=self.start)
        return [Value(self.producer, *span) for span in zip(starts, widths, strict=False)]

    def __add__(self, other: "Value") -> "Value":
        return Add(self, other).output


@dataclass(frozen=True, eq=False)
class Operation:
    """One step of a model's forward pass."""

    number: int = field(default_factory=_numbers.__next__, init=False, repr=False)
    """Operations run in the order in which they were made."""

    @property
    def width(self) -> int:
        """The number of columns in the result."""
        raise NotImplementedError

    @property
    def output(self) -> Value:
        return Value(self, 0, self.width)

    @property
    def inputs(self) -> list[Value]:
        return list(self.inputs_by_field.values())

    @property
    def inputs_by_field(self) -> dict[str, Value]:
        members = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: member for name, member in members.items() if isinstance(member, Value)}

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raise ShapeError(f"in {type(self).__name__}, {what} do not fit together")


@dataclass(frozen=True)
class Activation:
    """A function of a gate, which is then multiplied by an `up` value if there is one."""

    kind: Literal["identity", "silu", "gelu_tanh", "relu2", "sigmoid", "clamped_silu"]
    alpha: float = 0
    limit: float = 0
    """gpt-oss's "clamped_silu" is g * sigmoid(alpha * g) * (up + 1), with both inputs clamped."""


@dataclass(frozen=True, eq=False)
class Norm:
    """RMSNorm's parameters."""

    weight: torch.Tensor
    epsilon: float

    def __call__(self, source: Value, group: int | None = None) -> Value:
        """Normalises each run of `group` columns by itself. The default is the weight's length."""
        repeats = max(1, source.width // len(self.weight))
        weight = self.weight.repeat(repeats)
        return Normalise(source, weight, self.epsilon, group or len(self.weight)).output


@dataclass(frozen=True, eq=False)
class Embed(Operation):
    """Looks each token up in a table. The rows of an image take the batch's features instead."""

    table: Linear
    scale: float = 1
    takes_images: bool = True
    first_token: int = 0
    vocabulary: int | None = None
    """Is set if the table is one rank's share, from `first_token` on. Other tokens give zeros.

    So do the rows of an image, in every share but the first. The ranks' sum is the whole result.
    """

    @property
    def width(self) -> int:
        return self.table.inputs


@dataclass(frozen=True, eq=False)
class Normalise(Operation):
    """RMSNorm over each run of `group` columns, times a weight for every column."""

    source: Value
    weight: torch.Tensor
    epsilon: float
    group: int

    def __post_init__(self) -> None:
        fits = self.weight.shape == (self.width,) and self.width % self.group == 0
        self._require(fits, "the input and the weight")

    @property
    def width(self) -> int:
        return self.source.width


@dataclass(frozen=True, eq=False)
class Add(Operation):
    """(first + second) * scale. The result is kept in float32, as it is the residual stream."""

    first: Value
    second: Value | None
    scale: float = 1

    def __post_init__(self) -> None:
        self._require(self.second is None or self.second.width == self.width, "the two inputs")

    @property
    def width(self) -> int:
        return self.first.width


@dataclass(frozen=True, eq=False)
class Activate(Operation):
    """activation(gate) * up. A gate of one column applies to the whole row."""

    activation: Activation
    gate: Value
    up: Value

    def __post_init__(self) -> None:
        self._require(self.gate.width in (1, self.width), "the gate and its input")

    @property
    def width(self) -> int:
        return self.up.width


@dataclass(frozen=True, eq=False)
class Join(Operation):
    """Puts each head's columns of `second` after that head's columns of `first`."""

    first: Value
    second: Value
    heads: int

    def __post_init__(self) -> None:
        divides = self.first.width % self.heads == self.second.width % self.heads == 0
        self._require(divides, "the inputs and the heads")

    @property
    def width(self) -> int:
        return self.first.width + self.second.width


@dataclass(frozen=True, eq=False)
class Project(Operation):
    """A linear layer, and then an activation if one is given."""

    source: Value
    linear: Linear
    activation: Activation | None = None
    gated: bool = False
    """Whether the layer's first half of outputs gates its second half."""

    def __post_init__(self) -> None:
        self._require(self.source.width == self.linear.inputs, "the input and the matrix")
        if self.gated:
            self._require(bool(self.activation) and self.linear.outputs % 2 == 0, "the halves")

    @property
    def width(self) -> int:
        return self.linear.outputs // 2 if self.gated else self.linear.outputs


@dataclass(frozen=True, eq=False)
class ProjectHeads(Operation):
    """A linear layer of its own, without a bias, for each head's columns."""

    source: Value
    linears: tuple[Linear, ...]

    def __post_init__(self) -> None:
        self._require(_alike(self.linears) and self.linears[0].bias is None, "the matrices")
        inputs = len(self.linears) * self.linears[0].inputs
        self._require(self.source.width == inputs, "the input and the matrices")

    @property
    def width(self) -> int:
        return len(self.linears) * self.linears[0].outputs


@dataclass(frozen=True, eq=False)
class Rotations(Operation):
    """RoPE's table for each row: the cosines of its angles and then the sines, times `scale`.

    The result is kept in float32.
    """

    frequencies: torch.Tensor
    scale: float = 1
    axes: torch.Tensor | None = None
    """For each frequency, whether it turns with an image token's time (0), height or width."""

    def __post_init__(self) -> None:
        self._require(self.axes is None or len(self.axes) == len(self.frequencies), "the axes")

    @property
    def width(self) -> int:
        return 2 * len(self.frequencies)


@dataclass(frozen=True, eq=False)
class PrepareHeads(Operation):
    """Normalises and rotates each head, stores the keys and values, and gives the queries.

    The rotations turn the leading dimensions of a head: dimension i with dimension i + half.
    A layer that reads an earlier layer's cache has no keys. A latent cache has no values.
    """

    cache: KeyValueCache
    queries: Value
    keys: Value | None
    values: Value | None
    rotations: Value | None = None
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    value_norm: Norm | None = None
    query_growth: float = 0
    growth_period: int = 1
    """Queries are multiplied by 1 + query_growth * log(1 + position // growth_period)."""

    def __post_init__(self) -> None:
        cache = self.cache
        self._require(self.width % (cache.heads * cache.key_dim) == 0, "the queries and the heads")
        if self.keys:
            self._require(self.keys.width == cache.heads * cache.key_dim, "the keys and the heads")
        value_width = self.values.width if self.values else 0
        if self.keys and not cache.latent:
            self._require(value_width == cache.heads * cache.value_dim, "the values and the heads")
        else:
            self._require(value_width == 0, "the keys and the values")
        if self.rotations:
            self._require(self.rotations.width <= cache.key_dim, "the rotations and the heads")
        for norm, dim in (
            (self.query_norm, cache.key_dim),
            (self.key_norm, cache.key_dim),
            (self.value_norm, cache.value_dim),
        ):
            self._require(norm is None or norm.weight.shape == (dim,), "a norm and the heads")

    @property
    def width(self) -> int:
        return self.queries.width


@dataclass(frozen=True, eq=False)
class Attend(Operation):
    """Causal attention of the queries to a cache. Neighbouring heads share one of its heads."""

    cache: KeyValueCache
    queries: Value
    scale: float
    sinks: torch.Tensor | None = None
    """For each head, one more score in its softmax, which has no value."""

    def __post_init__(self) -> None:
        self._require(self.queries.width % (self.cache.heads * self.cache.key_dim) == 0, "heads")
        self._require(self.sinks is None or self.sinks.shape == (self.heads,), "the sinks")

    @property
    def heads(self) -> int:
        return self.queries.width // self.cache.key_dim

    @property
    def width(self) -> int:
        return self.heads * self.cache.value_dim


@dataclass(frozen=True, eq=False)
class Routing:
    """How a row's router logits choose its experts and their weights."""

    scoring: Literal["softmax", "sigmoid"]
    top_k: int
    normalise: bool = True
    """Whether the chosen scores are scaled to add up to one."""
    bias: torch.Tensor | None = None
    """Added to the scores for the choice, but not for the weights."""
    groups: int = 1
    top_groups: int = 1
    """Experts are chosen only from the groups whose best two scores add up highest."""
    scales: torch.Tensor | None = None
    """A last factor on each expert's weight."""


@dataclass(frozen=True, eq=False)
class MixExperts(Operation):
    """The weighted sum of the MLPs that the router chooses for each row."""

    source: Value
    router_logits: Value
    routing: Routing
    ups: tuple[Linear, ...]
    downs: tuple[Linear, ...]
    activation: Activation
    gated: bool = True
    """Whether the first half of each up layer's outputs gates its second half."""

    def __post_init__(self) -> None:
        experts = self.router_logits.width
        routing = self.routing
        self._require(len(self.ups) == len(self.downs) == experts, "the router and the experts")
        self._require(_alike(self.ups) and _alike(self.downs), "the experts")
        hidden_width = self.downs[0].inputs * (2 if self.gated else 1)
        self._require(self.ups[0].weight.shape == (hidden_width, self.source.width), "the matrices")
        group_size = experts // routing.groups
        groups_fit = routing.groups == 1 or (experts % routing.groups == 0 and group_size > 1)
        self._require(groups_fit and routing.top_groups <= routing.groups, "the groups")
        self._require(0 < routing.top_k <= routing.top_groups * group_size, "top_k and the experts")
        for vector in (routing.bias, routing.scales):
            self._require(vector is None or vector.shape == (experts,), "the router's vectors")

    @property
    def width(self) -> int:
        return self.downs[0].outputs


@dataclass(frozen=True, eq=False)
class Convolve(Operation):
    """A causal convolution of each column over the sequence. Its state is the latest inputs."""

    source: Value
    taps: torch.Tensor
    """[taps, columns]. The last tap multiplies the row itself."""
    bias: torch.Tensor | None
    silu: bool
    state: State = field(init=False)

    def __post_init__(self) -> None:
        self._require(len(self.taps) > 1 and self.taps.shape[1:] == (self.width,), "the taps")
        self._require(self.bias is None or self.bias.shape == (self.width,), "the bias")
        object.__setattr__(self, "state", State((len(self.taps) - 1) * self.width))

    @property
    def width(self) -> int:
        return self.source.width


@dataclass(frozen=True, eq=False)
class Scan(Operation):
    """A linear recurrence, in which each head has a matrix of [key_dim, value_dim] as its state.

    For each token:

        step = clamp(softplus(steps + step_bias), *step_limits)
        state *= exp(rates * step)
        state += outer(key, update)
        result = query @ state + skip * value

    With `strengths` this is the gated delta rule, whose update is
    sigmoid(strength) * (value - key @ state). Without, it is Mamba-2, whose update is step * value.
    Neighbouring heads share one of the `key_heads` queries and keys.
    """

    queries: Value
    keys: Value
    values: Value
    key_heads: int
    steps: Value
    step_bias: torch.Tensor
    rates: torch.Tensor
    strengths: Value | None = None
    skip: torch.Tensor | None = None
    step_limits: tuple[float, float] = (0, float("inf"))
    state: State = field(init=False)

    def __post_init__(self) -> None:
        heads = self.heads
        self._require(self.queries.width == self.keys.width, "the queries and the keys")
        self._require(self.keys.width % self.key_heads == 0, "the keys and their heads")
        self._require(heads % self.key_heads == self.width % heads == 0, "the values and the heads")
        self._require(self.strengths is None or self.strengths.width == heads, "the strengths")
        for vector in (self.step_bias, self.rates, self.skip):
            self._require(vector is None or vector.shape == (heads,), "the heads' parameters")
        object.__setattr__(self, "state", State(self.key_dim * self.width))

    @property
    def heads(self) -> int:
        return self.steps.width

    @property
    def key_dim(self) -> int:
        return self.keys.width // self.key_heads

    @property
    def width(self) -> int:
        return self.values.width


@dataclass(frozen=True, eq=False)
class SumRanks(Operation):
    """The sum of every rank's source. It may overwrite the source, which nothing else reads."""

    source: Value
    group: RankGroup

    @property
    def width(self) -> int:
        return self.source.width


@dataclass(frozen=True, eq=False)
class JoinRanks(Operation):
    """Every rank's source, side by side in the order of the ranks."""

    source: Value
    group: RankGroup

    @property
    def width(self) -> int:
        return self.source.width * self.group.size


@dataclass(frozen=True, eq=False)
class Logits(Operation):
    """The output layer, for the rows that the batch asks for. It is a model's last operation."""

    source: Value
    head: Linear
    softcap: float | None = None
    """With a softcap, the logits become softcap * tanh(logits / softcap)."""
    group: RankGroup | None = None
    vocabulary: int | None = None
    """With a group, the head is one rank's share. The ranks' logits are joined, and cut to this."""

    def __post_init__(self) -> None:
        self._require(self.source.width == self.head.inputs, "the input and the matrix")

    @property
    def width(self) -> int:
        return self.vocabulary or self.head.outputs


def _alike(linears: tuple[Linear, ...]) -> bool:
    return len({(each.weight.shape, each.bias is None, each.precise) for each in linears}) == 1
