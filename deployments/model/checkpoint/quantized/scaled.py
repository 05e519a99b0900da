"""Reads the layout of FP8, compressed-tensors and ModelOpt: a row of codes for each output.

The codes' dtype tells how they are stored:

| Dtype | Holds |
|---|---|
| float8_e4m3fn | One FP8 code |
| uint8 | Two FP4 codes |
| int8 | One signed integer |
| int32 | Four or eight unsigned integers, and `weight_shape` tells where a row ends |

A scale belongs to a block of outputs and inputs. That may be as small as one group in one row, or
as large as the whole matrix.
"""

from collections.abc import Sequence
from functools import partial

import torch

from deployments.kernels.weights import QuantizedWeight
from deployments.model.checkpoint.quantized.schemes import Scheme
from deployments.model.checkpoint.quantized.stored import (
    FLOATS,
    StoredMatrix,
    block_counts,
    block_size,
)
from deployments.model.checkpoint.quantized.unpacking import (
    ByRows,
    holding,
    input_order,
    lazy_weight,
    scale_values,
    unpack_inputs,
    unpack_outputs,
    words_for,
)
from deployments.model.checkpoint.tensors import StoredTensor

CODES = ("weight", "weight_packed")
# Despite its name, the second is multiplied by like the first.
_SCALES = ("weight_scale", "weight_scale_inv")
_MATRIX_SCALES = ("weight_scale_2", "weight_global_scale")
ROLES = (*CODES, *_SCALES, *_MATRIX_SCALES, "weight_zero_point", "weight_g_idx", "weight_shape")

_KINDS: dict[torch.dtype | None, str] = {
    torch.float8_e4m3fn: "fp8",
    torch.uint8: "fp4",
    torch.int8: "int",
    torch.int32: "int",
}
_SCALE_DTYPES = (*FLOATS, torch.float8_e4m3fn, torch.float8_e8m0fnu, torch.uint8)


def read(matrix: StoredMatrix, schemes: Sequence[Scheme]) -> QuantizedWeight:
    codes = matrix.tensor(*CODES, dtypes=[dtype for dtype in _KINDS if dtype])
    scales = matrix.tensor(*_SCALES, dtypes=_SCALE_DTYPES)
    outputs, inputs = _shape(matrix, codes)

    schemes = [scheme for scheme in schemes if scheme.kind == _KINDS[codes.torch_dtype]]
    is_in_words = codes.torch_dtype == torch.int32
    schemes = matrix.fitting(
        schemes,
        codes,
        lambda scheme: (outputs, words_for(inputs, scheme.bits) if is_in_words else codes.shape[1]),
    )
    schemes = matrix.fitting(schemes, scales, lambda scheme: block_counts(scheme, outputs, inputs))
    scheme = matrix.only_scheme(schemes, outputs, inputs)

    read_scales = _by_block(scales, scheme, outputs, inputs)
    factor = _matrix_scale(matrix, scheme, scales)
    return lazy_weight(
        (outputs, inputs),
        scheme,
        partial(_read_codes, matrix, codes, scheme.bits),
        lambda rows, run: scale_values(read_scales(rows, run)) * factor,
        _zero_points(matrix, scheme, outputs, inputs),
        input_order(matrix, "weight_g_idx", scheme, inputs),
    )


def _shape(matrix: StoredMatrix, codes: StoredTensor) -> tuple[int, int]:
    outputs, columns = matrix.dimensions(codes, 2)
    if codes.torch_dtype == torch.uint8:
        return outputs, 2 * columns
    if codes.torch_dtype != torch.int32:
        return outputs, columns
    stated = matrix.tensor("weight_shape", dtypes=(torch.int32, torch.int64))
    # The shape of stacked experts starts with their number.
    sides = stated.read().flatten()[-2:].tolist()
    if len(sides) != 2 or min(sides) <= 0:
        raise matrix.error(f"{stated.name} holds {sides}, which is not the shape of a matrix")
    return sides[0], sides[1]


def _read_codes(
    matrix: StoredMatrix, codes: StoredTensor, bits: int, rows: torch.Tensor, run: slice
) -> torch.Tensor:
    stored = codes.read()
    codes_in_each = 1 if stored.dtype == torch.int8 else 8 * stored.itemsize // bits
    stored = stored[:, holding(run, codes_in_each)].index_select(0, rows)
    if stored.dtype != torch.int8:
        return unpack_inputs(stored, bits)
    unsigned = stored.view(torch.uint8) + (1 << (bits - 1))
    if int(unsigned.max()) >= 2**bits:
        raise matrix.error(f"{codes.name} holds integers of more than {bits} bits")
    return unsigned


def _by_block(tensor: StoredTensor, scheme: Scheme, outputs: int, inputs: int) -> ByRows:
    """Gives each output the values of the blocks that it lies in."""
    counts = block_counts(scheme, outputs, inputs)
    block_rows, _ = block_size(scheme, outputs, inputs)
    return lambda rows, run: tensor.read().reshape(counts)[rows // block_rows, run]


def _matrix_scale(matrix: StoredMatrix, scheme: Scheme, scales: StoredTensor) -> float:
    """NVFP4's scales are FP8, and one more scale for the whole matrix brings them into range."""
    is_nvfp4 = scheme.kind == "fp4" and scales.torch_dtype == torch.float8_e4m3fn
    if not is_nvfp4 and not any(role in matrix.tensors for role in _MATRIX_SCALES):
        return 1.0
    tensor = matrix.tensor(*_MATRIX_SCALES, dtypes=FLOATS)
    matrix.require_shape(tensor, ())
    value = tensor.read().float()
    # ModelOpt stores the factor, and compressed-tensors its inverse.
    return float(value if "weight_scale_2" in matrix.tensors else 1 / value)


def _zero_points(matrix: StoredMatrix, scheme: Scheme, outputs: int, inputs: int) -> ByRows | None:
    if not scheme.needs_zero_points and "weight_zero_point" not in matrix.tensors:
        return None
    if scheme.kind != "int":
        if matrix.tensors["weight_zero_point"].read().float().any():
            raise matrix.error("it has floats with zero points")
        return None

    tensor = matrix.tensor("weight_zero_point", dtypes=(torch.int8, torch.int32))
    row_blocks, groups = block_counts(scheme, outputs, inputs)
    if tensor.torch_dtype == torch.int8:
        matrix.require_shape(tensor, (row_blocks, groups))
        read_signed = _by_block(tensor, scheme, outputs, inputs)
        return lambda rows, run: read_signed(rows, run).int() + 2 ** (scheme.bits - 1)
    matrix.require_shape(tensor, (words_for(outputs, scheme.bits), groups))

    def read_packed(rows: torch.Tensor, run: slice) -> torch.Tensor:
        return unpack_outputs(tensor.read().reshape(-1, groups).T[run], rows, scheme.bits)

    return read_packed
