"""A LoRA adapter, as small changes to the matrices of one program.

A backend holds adapters in numbered slots, and a batch names the slot of each of its chunks.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch.nn.functional import pad

from deployments.kernels.operations import Embed, Logits, Project
from deployments.kernels.origins import Origin
from deployments.kernels.program import Program
from deployments.kernels.weights import Linear

Adaptable = Embed | Project | Logits
"""The operations that an adapter can change."""

_OUTPUT_MODULE = "lm_head"


@dataclass(frozen=True, eq=False)
class LowRank:
    """Adds `scale * up @ down` to the rows of a matrix that begin at `start`.

    So `scale * (source @ down.T) @ up.T` is added to those columns of a product, before any
    activation or softcap. In an `Embed`, a token's row gains `scale * up[token] @ down`, before
    the operation's own scale. Both tensors are on the host: float32, float16 or bfloat16.
    """

    down: torch.Tensor
    """[rank, inputs], which PEFT calls A."""
    up: torch.Tensor
    """[outputs, rank], which PEFT calls B."""
    scale: float
    start: int = 0

    @property
    def rank(self) -> int:
        return self.down.shape[0]

    @property
    def stop(self) -> int:
        return self.start + self.up.shape[0]

    def as_product(self, vocabulary: int) -> "LowRank":
        """An embedding's pair, as that of a product whose source is 1 at the token and else 0."""
        down = pad(self.up.T, (self.start, vocabulary - self.stop))
        return LowRank(down, self.down.T, self.scale)


AdapterWeights = Mapping[Adaptable, tuple[LowRank, ...]]
"""The pairs of each operation that an adapter changes. They are in order, and do not overlap."""


def matrix_of(operation: Adaptable) -> Linear:
    if isinstance(operation, Embed):
        return operation.table
    if isinstance(operation, Logits):
        return operation.head
    return operation.linear


def origins_of(operation: Adaptable) -> tuple[Origin, ...]:
    """The checkpoint's modules whose work the operation does."""
    origins = matrix_of(operation).origins
    if isinstance(operation, Logits):
        # A head that is tied to the embedding shares its matrix, but has an adapter of its own.
        return tuple(replace(origin, module=_OUTPUT_MODULE) for origin in origins)
    return origins


def adaptable_operations(program: Program) -> list[Adaptable]:
    return [each for each in program.operations if isinstance(each, Adaptable)]


def place(pairs: Mapping[str, LowRank], program: Program) -> AdapterWeights:
    """Moves each module's pair to where the program has merged, reordered or cut that module."""
    weights = {}
    for operation in adaptable_operations(program):
        placed = []
        for origin in origins_of(operation):
            if pair := pairs.get(origin.module):
                down = pair.down if origin.columns is None else pair.down[:, origin.columns]
                placed.append(LowRank(down, pair.up[origin.rows], pair.scale, origin.start))
        if placed:
            weights[operation] = tuple(placed)
    return weights
