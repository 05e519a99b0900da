"""The memory that the plain runner needs on a GPU beside its cache, which grows with each step.

That runner cannot begin in the middle of a sequence, and reaching the end of a long context would
take minutes. So its first steps are measured, and the rest follows from how they grow.
"""

from bisect import bisect_right
from itertools import pairwise
from typing import NamedTuple

from deployments.engine.cache.sizing import StepLimits
from deployments.engine.runners.base import Runner
from deployments.engine.worst_case import working_bytes
from deployments.kernels.batch import OwnState
from deployments.kernels.cache import BLOCK_TOKENS

# Each step makes a sequence's cache anew, a little larger, which leaves gaps in the GPU's memory.
_GAPS_FOR_EACH_BYTE = 0.25
_MEASURED_CHUNKS = 4


class _Growth(NamedTuple):
    """How a step's working memory grows with the length of its sequence."""

    measured_tokens: int
    measured_bytes: int
    """The most that a step took within the sequence's first `measured_tokens`."""
    bytes_per_token: float

    def at(self, length: int) -> int:
        further_tokens = max(0, length - self.measured_tokens)
        return self.measured_bytes + int(self.bytes_per_token * further_tokens)


def room_to_grow(runner: Runner, limits: StepLimits, left: int, wanted_bytes: int | None) -> int:
    """The bytes to keep free beside a cache of `wanted_bytes`, or beside the largest in `left`."""
    growth = _measure_growth(runner, limits)
    block_bytes = runner.cache_needs.block_bytes

    def room_beside(cache_bytes: int) -> int:
        # A smaller cache holds shorter sequences, whose steps take less.
        longest = limits.context
        if block_bytes:
            longest = min(longest, cache_bytes // block_bytes * BLOCK_TOKENS)
        return growth.at(longest) + int(cache_bytes * _GAPS_FOR_EACH_BYTE)

    if wanted_bytes:
        return room_beside(wanted_bytes)
    # Taking the room of the first size that is too large errs on the safe side.
    too_large = bisect_right(range(max(0, left)), left, key=lambda size: size + room_beside(size))
    return room_beside(too_large)


def _measure_growth(runner: Runner, limits: StepLimits) -> _Growth:
    chunks = _MEASURED_CHUNKS if runner.abilities.resumes_in_chunks else 1
    length = min(limits.context - 1, chunks * limits.tokens)
    cuts = [*range(0, length, limits.tokens), length]
    state = OwnState()
    chunk_bytes = [working_bytes(runner, range(*chunk), state) for chunk in pairwise(cuts)]
    # The rise from one chunk to the next is the cost of attention's scores and masks. The first
    # chunk is left out, as it has no cache to read and often takes another path.
    rises = [later - earlier for earlier, later in pairwise(chunk_bytes[1:])]
    for_attention = max([0, *rises]) / limits.tokens
    # One token's step shows the cost of copying the cache, which a chunk's other work can hide.
    for_copies = working_bytes(runner, range(length, length + 1), state) / length
    return _Growth(length, max(chunk_bytes), for_attention + for_copies)
