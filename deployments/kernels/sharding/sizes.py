"""Which numbers of ranks divide a program. No weight is read.

Only heads and a convolution's channels must come out even. MLPs, experts and the vocabulary can be
cut for any number of ranks.
"""

from typing import NamedTuple

from deployments.kernels.operations import Attend, Scan
from deployments.kernels.program import Program
from deployments.kernels.sharding.blocks import Unit, closing_projections


class IndivisibleError(ValueError):
    """A model cannot be divided among this many ranks. The message gives the numbers that can."""


class _Count(NamedTuple):
    number: int
    what: str
    may_repeat: bool = False
    """Whether several ranks may hold the same one, when the ranks outnumber them."""

    def fits(self, size: int) -> bool:
        return self.number % size == 0 or (self.may_repeat and size % self.number == 0)


def sizes_that_divide(program: Program) -> list[int]:
    """Every number of ranks that `shard_program` accepts, from 1 up."""
    counts = _counts(program)
    largest = min((count.number for count in counts if not count.may_repeat), default=1)
    return [size for size in range(1, largest + 1) if all(count.fits(size) for count in counts)]


def require_size(program: Program, size: int) -> None:
    sizes = sizes_that_divide(program)
    if size in sizes:
        return
    misfits = [count for count in _counts(program) if size < 1 or not count.fits(size)]
    obstacle = " or its ".join(f"{count.number} {count.what}" for count in misfits) or "layers"
    raise IndivisibleError(
        f"{size} ranks do not divide the model's {obstacle}. "
        f"The sizes that divide it are {', '.join(map(str, sizes))}"
    )


def _counts(program: Program) -> list[_Count]:
    counts = []
    for operation in program.operations:
        if isinstance(operation, Attend):
            counts.append(_Count(operation.heads, "attention heads"))
            counts.append(_Count(operation.cache.heads, "key-value heads", may_repeat=True))
        elif isinstance(operation, Scan):
            counts.append(_Count(operation.heads, "recurrent heads"))
            counts.append(_Count(operation.key_heads, "recurrent key heads", may_repeat=True))
    for projection, unit in closing_projections(program).items():
        if unit == Unit.CHANNELS:
            counts.append(_Count(projection.source.width, "convolution channels"))
    return list(dict.fromkeys(counts))
