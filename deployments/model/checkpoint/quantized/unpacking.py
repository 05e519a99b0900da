"""What the readers of all layouts share: taking words apart, and putting a weight together."""

import math
from collections.abc import Callable, Sequence

import torch

from deployments.kernels.indices import as_slice
from deployments.kernels.quantized import GROUP_MULTIPLE, Encoding, Quantized, whole_row
from deployments.kernels.weights import QuantizedWeight
from deployments.model.checkpoint.quantized.schemes import Scheme
from deployments.model.checkpoint.quantized.stored import StoredMatrix

ByRows = Callable[[torch.Tensor, slice], torch.Tensor]
"""Reads a run of inputs, or of groups, for each of the outputs that have these indices.

A run of inputs starts at the start of a word. The rest of its last word may be read too.
"""

WORD_BITS = 32
_EXPONENT_BIAS = 127


def words_for(codes: int, bits: int) -> int:
    """How many 32-bit words hold this many codes."""
    return math.ceil(codes * bits / WORD_BITS)


def holding(inputs: slice, codes_in_each: int) -> slice:
    """The words or bytes that hold the codes of a run of inputs."""
    return slice(inputs.start // codes_in_each, math.ceil(inputs.stop / codes_in_each))


def unpack_inputs(words: torch.Tensor, bits: int) -> torch.Tensor:
    """From rows of words or bytes, each filled from its lowest bits, to rows of codes."""
    packed = words.flatten().view(torch.uint8).view(len(words), -1)
    if bits == 8:
        return packed
    return torch.stack([packed & 0xF, packed >> 4], dim=-1).flatten(1)


def unpack_outputs(
    words: torch.Tensor, rows: torch.Tensor, bits: int, places: Sequence[int] | None = None
) -> torch.Tensor:
    """The codes of some outputs, as rows, from words that each hold those of neighbouring outputs.

    `words` has a column for each run of outputs. `places` says where in a word each of them is.
    """
    per_word = WORD_BITS // bits
    place = rows % per_word
    if places is not None:
        place = torch.tensor(places)[place]
    # Gathering and transposing are slow, so they are done on whole words, once for each.
    columns, column_of_row = (rows // per_word).unique_consecutive(return_inverse=True)
    by_column = words.index_select(1, columns).T.contiguous()
    shifted = by_column.index_select(0, column_of_row) >> (place * bits).int()[:, None]
    return shifted.to(torch.uint8).bitwise_and((1 << bits) - 1)


def scale_values(stored: torch.Tensor) -> torch.Tensor:
    """Scales as float32. A plain byte is an E8M0 float, which is only an exponent."""
    if stored.dtype == torch.uint8:
        return torch.exp2(stored.float() - _EXPONENT_BIAS)
    return stored.float()


def input_order(
    matrix: StoredMatrix, role: str, scheme: Scheme, inputs: int
) -> torch.Tensor | None:
    """The inputs sorted by their groups, if the checkpoint gave them to groups out of order."""
    is_needed = scheme.needs_order and scheme.group is not None
    if not is_needed and role not in matrix.tensors:
        return None
    tensor = matrix.tensor(role, dtypes=(torch.int32, torch.int64))
    matrix.require_shape(tensor, (inputs,))
    groups = tensor.read().flatten().long()
    in_order = torch.arange(inputs) // (scheme.group or inputs)
    # compressed-tensors leaves -1 in a matrix that it did not reorder.
    if torch.equal(groups, in_order) or bool((groups == -1).all()):
        return None
    sorted_groups, order = groups.sort(stable=True)
    if not torch.equal(sorted_groups, in_order):
        raise matrix.error(f"{tensor.name} does not make groups of {scheme.group or inputs} inputs")
    return order


def lazy_weight(
    shape: tuple[int, int],
    scheme: Scheme,
    read_codes: ByRows,
    read_scales: ByRows,
    read_zero_points: ByRows | None = None,
    order: torch.Tensor | None = None,
) -> QuantizedWeight:
    """A zero point is the unsigned code that stands for zero in its group."""
    outputs, inputs = shape
    middle = 2 ** (scheme.bits - 1)
    # Symmetric checkpoints often store zero points all the same. Those would only cost memory.
    if read_zero_points and (read_zero_points(torch.arange(outputs), slice(None)) == middle).all():
        read_zero_points = None
    group = min(scheme.group or whole_row(inputs), whole_row(inputs))
    encoding = Encoding(scheme.kind, scheme.bits, group, has_offsets=read_zero_points is not None)

    def codes_of(rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
        wanted = columns if order is None else order[columns]
        first = int(wanted.min()) // GROUP_MULTIPLE * GROUP_MULTIPLE
        codes = read_codes(rows, slice(first, int(wanted.max()) + 1))
        places = as_slice(wanted - first)
        if isinstance(places, slice):
            return codes[:, places].contiguous()
        # With single bytes, this is several times faster than index_select.
        return codes.gather(1, places.expand(len(codes), -1))

    def read_block(rows: torch.Tensor, columns: torch.Tensor, new_group: int) -> Quantized:
        groups = columns[::new_group] // group
        run = slice(int(groups[0]), int(groups[-1]) + 1)
        places = as_slice(groups - run.start)
        scales = scale_values(read_scales(rows, run))[:, places].contiguous()
        offsets = None
        if read_zero_points:
            zero_points = read_zero_points(rows, run)[:, places].float().contiguous()
            offsets = scales * (middle - zero_points)
        return Quantized(encoding.cut_to(new_group), codes_of(rows, columns), scales, offsets)

    return QuantizedWeight(
        shape,
        encoding=encoding,
        read_rows=lambda rows: read_block(rows, torch.arange(inputs), group),
        read_block=read_block,
        input_order=order,
    )
