"""Reads the layout of gpt-oss's experts: blocks of 32 FP4 codes, each with a power of two."""

from collections.abc import Sequence

import torch

from deployments.kernels.weights import QuantizedWeight
from deployments.model.checkpoint.quantized.schemes import Scheme
from deployments.model.checkpoint.quantized.stored import StoredMatrix
from deployments.model.checkpoint.quantized.unpacking import holding, lazy_weight, unpack_inputs

CODES = ("blocks",)
ROLES = (*CODES, "scales")

_BLOCK_CODES = 32


def read(matrix: StoredMatrix, schemes: Sequence[Scheme]) -> QuantizedWeight:
    blocks = matrix.tensor("blocks", dtypes=[torch.uint8])
    scales = matrix.tensor("scales", dtypes=[torch.uint8, torch.float8_e8m0fnu])
    outputs, groups, _ = matrix.dimensions(blocks, 3)
    matrix.require_shape(blocks, (outputs, groups, _BLOCK_CODES // 2))
    matrix.require_shape(scales, (outputs, groups))

    def read_codes(rows: torch.Tensor, run: slice) -> torch.Tensor:
        stored = blocks.read().flatten(1)[:, holding(run, 2)]
        return unpack_inputs(stored.index_select(0, rows), bits=4)

    return lazy_weight(
        (outputs, groups * _BLOCK_CODES),
        schemes[0],
        read_codes,
        lambda rows, run: scales.read().reshape(outputs, groups)[rows, run],
    )
