"""Lays an adapter out as the structs of src/adapters.h."""

import ctypes
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate, pairwise

import torch

from deployments.kernels.adapters import Adaptable, AdapterWeights, LowRank, matrix_of
from deployments.kernels.cpu import abi
from deployments.kernels.cpu.library import CpuKernels
from deployments.kernels.cpu.limits import STRIPE
from deployments.kernels.cpu.packing import Packer
from deployments.kernels.operations import Embed
from deployments.kernels.weights import ShapeError


class PackedAdapter:
    """Owns all the memory that `address` points to.

    Packing uses none of the kernels' threads, so it can go on during a step.
    """

    def __init__(
        self, weights: AdapterWeights, sites: Mapping[Adaptable, int], kernels: CpuKernels
    ) -> None:
        """`sites` numbers the program's adaptable operations."""
        self._lanes = kernels.lanes
        self._packer = Packer(kernels)
        self._ups: list[ctypes.Array[abi.ThinMatrix]] = []
        self._updates = (abi.Update * len(sites))()
        for operation, pairs in weights.items():
            self._updates[sites[operation]] = self._pack(operation, pairs)
        self.address = ctypes.addressof(self._updates)
        self.bytes_used = self._packer.bytes_used

    def _pack(self, operation: Adaptable, pairs: Sequence[LowRank]) -> abi.Update:
        outputs, inputs = matrix_of(operation).weight.shape
        # The kernels trust these.
        for pair in pairs:
            fits = pair.down.shape[1] == inputs and pair.up.shape[1] == pair.rank
            if not fits or not 0 <= pair.start < pair.stop <= outputs:
                raise ShapeError(f"an adapter does not fit a matrix of {[outputs, inputs]}")
        if isinstance(operation, Embed):
            pairs = [pair.as_product(vocabulary=outputs) for pair in pairs]
            outputs, inputs = inputs, outputs

        # The kernels take inputs two at a time, so each pair starts at an even output of `down`.
        *firsts, rank = accumulate((_round_up(pair.rank, 2) for pair in pairs), initial=0)
        dtypes = [factor.dtype for pair in pairs for factor in (pair.down, pair.up)]
        dtype = reduce(torch.promote_types, dtypes)
        down = torch.zeros(_round_up(rank, STRIPE), _round_up(inputs, 2), dtype=dtype)
        up = torch.zeros(_round_up(outputs, STRIPE), rank, dtype=dtype)
        scales = torch.zeros(len(down))
        for first, pair in zip(firsts, pairs, strict=True):
            down[first : first + pair.rank, :inputs] = pair.down
            up[pair.start : pair.stop, first : first + pair.rank] = pair.up
            scales[first : first + pair.rank] = pair.scale

        packed_down = self._thin(down, range(len(down)), range(down.shape[1]))
        packed_scales = self._packer.vector(scales)
        blocks = _blocks_of(pairs, [*firsts, rank], len(up))
        ups = (abi.ThinMatrix * len(blocks))(*(self._thin(up, *block) for block in blocks))
        self._ups.append(ups)
        return abi.Update(packed_down, packed_scales, ctypes.addressof(ups), len(ups))

    def _thin(self, matrix: torch.Tensor, outputs: range, inputs: range) -> abi.ThinMatrix:
        """Packs one block of a matrix."""
        block = matrix[outputs.start : outputs.stop, inputs.start : inputs.stop]
        by_lane = block.reshape(len(outputs) // self._lanes, self._lanes, len(inputs) // 2, 2)
        packed = by_lane.transpose(1, 2)
        # Only bfloat16 interleaves the two inputs' vectors.
        if matrix.dtype != torch.bfloat16:
            packed = packed.transpose(2, 3)
        return abi.ThinMatrix(
            weights=self._packer.vector(packed, matrix.dtype),
            first_input=inputs.start,
            inputs=len(inputs),
            first_output=outputs.start,
            outputs=len(outputs),
            type=abi.WEIGHT_TYPES.index(str(matrix.dtype).removeprefix("torch.")),
        )


def _blocks_of(
    pairs: Sequence[LowRank], firsts: Sequence[int], outputs: int
) -> list[tuple[range, range]]:
    """Cuts the outputs at whole stripes, and gives each run with the inputs that it depends on.

    Pair i has the inputs from `firsts[i]` up to `firsts[i + 1]`.
    """
    cuts = {0, outputs}
    for pair in pairs:
        for edge in (pair.start, pair.stop):
            cuts |= {edge - edge % STRIPE, _round_up(edge, STRIPE)}
    blocks = []
    for start, stop in pairwise(sorted(cuts)):
        inside = [i for i, pair in enumerate(pairs) if pair.start < stop and start < pair.stop]
        inputs = range(firsts[inside[0]], firsts[inside[-1] + 1]) if inside else range(0)
        blocks.append((range(start, stop), inputs))
    return blocks


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
