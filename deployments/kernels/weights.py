"""A model's matrices, which stay in their files until a backend copies them to where they live."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import torch

from deployments.kernels.indices import among, by_part, select
from deployments.kernels.origins import Origin
from deployments.kernels.quantized import (
    INT8,
    Encoding,
    Quantized,
    common_encoding,
    concatenate,
    quantize_to_int8,
)

RowReader = Callable[[torch.Tensor], Quantized]
"""Reads the rows that have these indices, in that order, at a cost in proportion to them."""
BlockReader = Callable[[torch.Tensor, torch.Tensor, int], Quantized]
"""From rows, columns and a group, gives what `Quantized.columns` does, but unpacks no others."""
Selector = Callable[[torch.Tensor | None, torch.Tensor | None], torch.Tensor]
"""Reads only some rows and columns of a tensor. None stands for all."""


class ShapeError(ValueError):
    """The parts of a model do not fit together. The message says which."""


@dataclass(frozen=True, eq=False)
class Weight:
    """A tensor that has not been read yet."""

    shape: tuple[int, ...]
    read: Callable[[], torch.Tensor]
    """The result may be mapped from a file, so it must not be changed or kept."""
    parts: tuple["Weight", ...] = ()
    """The tensors that `read` joins end to end, if any. Reading them apart saves that copy."""
    items: tuple["Weight", ...] = ()
    """The tensors that `read` stacks, if any."""
    selector: Selector | None = None
    """Is there if `read` copies, in which case reading a part should not go through it."""

    def item(self, index: int) -> "Weight":
        """One entry along the first dimension, such as one expert's matrix."""
        if self.items:
            return self.items[index]
        return Weight(self.shape[1:], lambda: self.read()[index])

    def transposed(self) -> "Weight":
        return Weight(self.shape[::-1], lambda: self.read().T)

    def rows(self, indices: torch.Tensor) -> "Weight":
        return self._selection((len(indices), *self.shape[1:]), indices, None)

    def columns(self, indices: torch.Tensor) -> "Weight":
        return self._selection((self.shape[0], len(indices)), None, indices)

    def select(self, rows: torch.Tensor | None, columns: torch.Tensor | None) -> torch.Tensor:
        """Reads only these rows and columns. None stands for all."""
        if self.selector:
            return self.selector(rows, columns)
        return select(self.read(), rows, columns)

    def _selection(
        self, shape: tuple[int, ...], rows: torch.Tensor | None, columns: torch.Tensor | None
    ) -> "Weight":
        def selector(some: torch.Tensor | None, inputs: torch.Tensor | None) -> torch.Tensor:
            return self.select(among(rows, some), among(columns, inputs))

        return Weight(shape, partial(self.select, rows, columns), selector=selector)


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizedWeight(Weight):
    """A matrix that backends keep small. `read` gives its float32 weights."""

    encoding: Encoding
    read_rows: RowReader
    input_order: torch.Tensor | None = None
    """The input that each column of the codes multiplies, if they are not in order.

    GPTQ can form its groups from inputs of similar importance, which lie all over a row.
    """
    read_block: BlockReader | None = None
    """Without it, some columns are read by unpacking whole rows."""
    read: Callable[[], torch.Tensor] = field(init=False)
    selector: Selector = field(init=False)

    def __post_init__(self) -> None:
        # A bound method would make a cycle, and keep what `read_rows` holds until a collection.
        selector = partial(_dequantize, self.read_rows, self.shape[0], self.input_order)
        object.__setattr__(self, "selector", selector)
        object.__setattr__(self, "read", partial(selector, None, None))

    def rows(self, indices: torch.Tensor) -> "QuantizedWeight":
        return replace(
            self,
            shape=(len(indices), self.shape[1]),
            read_rows=lambda rows: self.read_rows(indices[rows]),
            read_block=lambda rows, columns, group: self._block(indices[rows], columns, group),
        )

    def columns(self, indices: torch.Tensor) -> Weight:
        """Only these inputs. They become floats unless they are `whole_groups`."""
        columns, order = self._columns_of(indices).sort()
        group = self.encoding.group_for(columns)
        if group is None:
            return super().columns(indices)
        is_in_order = torch.equal(order, torch.arange(len(order)))
        return QuantizedWeight(
            (self.shape[0], len(indices)),
            encoding=self.encoding.cut_to(group),
            read_rows=lambda rows: self._block(rows, columns, group),
            input_order=None if is_in_order else order,
        )

    def whole_groups(self, inputs: torch.Tensor) -> bool:
        """Whether these inputs by themselves form groups that the kernels can read."""
        return self.encoding.group_for(self._columns_of(inputs).sort().values) is not None

    def recoded(self, encoding: Encoding) -> "QuantizedWeight":
        """`Quantized.recoded` says which encodings can hold the same weights."""
        if encoding == self.encoding:
            return self

        def read_block(rows: torch.Tensor, columns: torch.Tensor, group: int) -> Quantized:
            return self._block(rows, columns, group).recoded(encoding.cut_to(group))

        return replace(
            self,
            encoding=encoding,
            read_rows=lambda rows: self.read_rows(rows).recoded(encoding),
            read_block=read_block,
        )

    def _columns_of(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs if self.input_order is None else self.input_order.argsort()[inputs]

    def _block(self, rows: torch.Tensor, columns: torch.Tensor, group: int) -> Quantized:
        if self.read_block:
            return self.read_block(rows, columns, group)
        return self.read_rows(rows).columns(columns, group)


@dataclass(frozen=True, eq=False)
class Linear:
    """A matrix of [outputs, inputs], and its bias."""

    weight: Weight
    bias: torch.Tensor | None = None
    precise: bool = False
    """Whether it is held as floats, and its results are kept in float32, as for a router."""
    origins: tuple[Origin, ...] = ()
    """In order of their outputs. No adapter reaches an output that has none."""

    def __post_init__(self) -> None:
        if len(self.weight.shape) != 2 or 0 in self.weight.shape:
            raise ShapeError(f"a matrix has the shape {list(self.weight.shape)}")
        if self.bias is not None and self.bias.shape != (self.outputs,):
            raise ShapeError(f"{self.outputs} outputs have a bias of {list(self.bias.shape)}")

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    def rows(self, indices: torch.Tensor) -> "Linear":
        """The layer that computes only these outputs, in this order."""
        if int(indices.max()) >= self.outputs:
            raise ShapeError(f"a matrix has only {self.outputs} outputs")
        bias = None if self.bias is None else self.bias[indices]
        origins = [each for origin in self.origins for each in origin.among(indices)]
        origins.sort(key=lambda origin: origin.start)
        return replace(self, weight=self.weight.rows(indices), bias=bias, origins=tuple(origins))

    def columns(self, indices: torch.Tensor) -> "Linear":
        """The layer that takes only these inputs, as if the others were zero."""
        origins = [replace(each, columns=among(each.columns, indices)) for each in self.origins]
        return replace(self, weight=self.weight.columns(indices), origins=tuple(origins))

    def named(self, module: str) -> "Linear":
        """The same layer, marked as the whole of this module of the checkpoint."""
        rows = torch.arange(self.outputs, dtype=torch.int32)
        return replace(self, origins=(Origin(module, self.outputs, rows),))

    def quantized(self, floats_to_int8: bool) -> QuantizedWeight | None:
        """What a backend packs, or None if it is to hold the matrix as floats.

        The result can hold on to the float matrix, so it is not to be kept after packing.
        """
        if self.precise:
            return None
        if isinstance(self.weight, QuantizedWeight):
            return self.weight
        if not floats_to_int8:
            return None
        read_once = cache(self.weight.read)
        return QuantizedWeight(
            self.weight.shape,
            encoding=INT8,
            read_rows=lambda rows: quantize_to_int8(read_once()[rows]),
        )


def stack(items: Sequence[Weight]) -> Weight:
    """Several matrices of one shape as one tensor, such as all the experts of a layer."""
    shape = (len(items), *items[0].shape)
    return Weight(shape, lambda: torch.stack([each.read() for each in items]), items=tuple(items))


def merge(*parts: Linear) -> Linear:
    """Joins layers that take the same input, so that one product computes all their outputs.

    Parts that are not `stored_alike` take more memory when joined.
    """
    if len({part.inputs for part in parts}) > 1:
        raise ShapeError(f"one input goes to matrices of {[part.inputs for part in parts]} inputs")
    weight = _join(in_one_encoding([part.weight for part in parts]))
    origins: list[Origin] = []
    start = 0
    for part in parts:
        origins += [replace(origin, start=start + origin.start) for origin in part.origins]
        start += part.outputs
    if all(part.bias is None for part in parts):
        return Linear(weight, origins=tuple(origins))
    biases = [torch.zeros(part.outputs) if part.bias is None else part.bias for part in parts]
    return Linear(weight, torch.cat(biases), origins=tuple(origins))


def stored_alike(first: Weight, second: Weight) -> bool:
    """Whether two matrices can be joined as they are."""
    if isinstance(first, QuantizedWeight) and isinstance(second, QuantizedWeight):
        return first.encoding == second.encoding and _order_of(first) == _order_of(second)
    return not isinstance(first, QuantizedWeight) and not isinstance(second, QuantizedWeight)


def in_one_encoding(weights: Sequence[Weight]) -> Sequence[Weight]:
    """The same matrices in the smallest encoding that holds them all, or else as floats."""
    quantized = [each for each in weights if isinstance(each, QuantizedWeight)]
    if not quantized:
        return weights
    encoding = common_encoding([each.encoding for each in quantized])
    if encoding and len(quantized) == len(weights):
        return [each.recoded(encoding) for each in quantized]
    return [Weight(each.shape, each.read, selector=each.selector) for each in weights]


def _join(weights: Sequence[Weight]) -> Weight:
    first = weights[0]
    shape = (sum(each.shape[0] for each in weights), first.shape[1])
    if isinstance(first, QuantizedWeight) and all(stored_alike(first, each) for each in weights):
        read_rows = partial(_read_joined_rows, weights)
        return replace(first, shape=shape, read_rows=read_rows, read_block=None)
    selector = partial(_select_joined, weights)
    return Weight(shape, partial(selector, None, None), tuple(weights), selector=selector)


def _select_joined(
    parts: Sequence[Weight], rows: torch.Tensor | None, columns: torch.Tensor | None
) -> torch.Tensor:
    if rows is None:
        return torch.cat([part.select(None, columns) for part in parts])
    own_rows, order = by_part([part.shape[0] for part in parts], rows)
    pieces = [parts[index].select(some, columns) for index, some in own_rows.items()]
    return select(torch.cat(pieces), order, None)


def _read_joined_rows(parts: Sequence[Weight], rows: torch.Tensor) -> Quantized:
    own_rows, order = by_part([part.shape[0] for part in parts], rows)
    pieces = []
    for index, some in own_rows.items():
        part = parts[index]
        assert isinstance(part, QuantizedWeight)
        pieces.append(part.read_rows(some))
    if len(pieces) == 1:
        return pieces[0]
    return concatenate(pieces)[order]


def _dequantize(
    read_rows: RowReader,
    outputs: int,
    input_order: torch.Tensor | None,
    rows: torch.Tensor | None,
    columns: torch.Tensor | None,
) -> torch.Tensor:
    weights = read_rows(torch.arange(outputs) if rows is None else rows).dequantized()
    if input_order is not None:
        columns = among(input_order.argsort(), columns)
    return select(weights, None, columns)


def _order_of(weight: QuantizedWeight) -> list[int] | None:
    return None if weight.input_order is None else weight.input_order.tolist()
