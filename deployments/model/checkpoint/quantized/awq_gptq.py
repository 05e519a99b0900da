"""Reads the layouts of AWQ and GPTQ, which pack unsigned integers into 32-bit words.

| Tensor | AWQ | GPTQ |
|---|---|---|
| qweight | [inputs, words of outputs] | [words of inputs, outputs] |
| qzeros | [groups, words of outputs] | [groups, words of outputs] |
| scales | [groups, outputs] | [groups, outputs] |
| g_idx | | The group of each input |
"""

from collections.abc import Sequence

import torch

from deployments.kernels.weights import QuantizedWeight
from deployments.model.checkpoint.quantized.schemes import Scheme
from deployments.model.checkpoint.quantized.stored import FLOATS, StoredMatrix, block_counts
from deployments.model.checkpoint.quantized.unpacking import (
    WORD_BITS,
    holding,
    input_order,
    lazy_weight,
    unpack_inputs,
    unpack_outputs,
    words_for,
)
from deployments.model.checkpoint.tensors import StoredTensor

CODES = ("qweight",)
ROLES = (*CODES, "qzeros", "scales", "g_idx")

# A word of AWQ holds its four even outputs first, and then its four odd ones.
_AWQ_PLACES = (0, 4, 1, 5, 2, 6, 3, 7)
_ONE_IN_EACH_PLACE = {4: 0x11111111, 8: 0x01010101}


def read_awq(matrix: StoredMatrix, schemes: Sequence[Scheme]) -> QuantizedWeight:
    codes, zero_points, scales = _tensors(matrix)
    inputs, words = matrix.dimensions(codes, 2)
    outputs = words * len(_AWQ_PLACES)
    scheme = _scheme(matrix, schemes, outputs, inputs)
    return lazy_weight(
        (outputs, inputs),
        scheme,
        lambda rows, run: unpack_outputs(codes.read()[run], rows, scheme.bits, _AWQ_PLACES),
        lambda rows, run: scales.read()[run].index_select(1, rows).T,
        lambda rows, run: unpack_outputs(zero_points.read()[run], rows, scheme.bits, _AWQ_PLACES),
        input_order(matrix, "g_idx", scheme, inputs),
    )


def read_gptq(
    matrix: StoredMatrix, schemes: Sequence[Scheme], zero_points_less_one: bool
) -> QuantizedWeight:
    """The first version of the format stores each zero point less one."""
    codes, zero_points, scales = _tensors(matrix)
    words, outputs = matrix.dimensions(codes, 2)
    # Only the width of the zero points tells how many bits this matrix has.
    schemes = matrix.fitting(
        schemes, zero_points, lambda scheme: (zero_points.shape[0], words_for(outputs, scheme.bits))
    )
    bits = schemes[0].bits
    if any(scheme.bits != bits for scheme in schemes):
        raise matrix.error("its shapes fit both 4 and 8 bits")
    inputs = words * WORD_BITS // bits
    scheme = _scheme(matrix, schemes, outputs, inputs)
    # The one was taken from whole words, so a zero point of 0 has borrowed from its neighbour.
    correction = _ONE_IN_EACH_PLACE[bits] if zero_points_less_one else 0

    def read_codes(rows: torch.Tensor, run: slice) -> torch.Tensor:
        stored = codes.read()[holding(run, WORD_BITS // bits)]
        return unpack_inputs(stored.index_select(1, rows).T, bits)

    return lazy_weight(
        (outputs, inputs),
        scheme,
        read_codes,
        lambda rows, run: scales.read()[run].index_select(1, rows).T,
        lambda rows, run: unpack_outputs(zero_points.read()[run] + correction, rows, bits),
        input_order(matrix, "g_idx", scheme, inputs),
    )


def _tensors(matrix: StoredMatrix) -> tuple[StoredTensor, StoredTensor, StoredTensor]:
    """The codes, the zero points and the scales."""
    codes = matrix.tensor("qweight", dtypes=[torch.int32])
    zero_points = matrix.tensor("qzeros", dtypes=[torch.int32])
    scales = matrix.tensor("scales", dtypes=FLOATS)
    matrix.dimensions(zero_points, 2)
    matrix.dimensions(scales, 2)
    return codes, zero_points, scales


def _scheme(matrix: StoredMatrix, schemes: Sequence[Scheme], outputs: int, inputs: int) -> Scheme:
    scales = matrix.tensors["scales"]
    schemes = matrix.fitting(
        schemes, scales, lambda scheme: block_counts(scheme, outputs, inputs)[::-1]
    )
    scheme = matrix.only_scheme(schemes, outputs, inputs)
    _, groups = block_counts(scheme, outputs, inputs)
    matrix.require_shape(matrix.tensors["qzeros"], (groups, words_for(outputs, scheme.bits)))
    return scheme
