"""The random numbers behind the draws.

Each depends only on a seed, a choice and a position. There is no generator state, so a generation
can be replayed from any position.
"""

import hashlib

import numpy as np
import numpy.typing as npt

from deployments.engine.sequence import Sequence

_DIGEST_BYTES = 8
_FLOAT64_BITS = 53
_DROPPED_BITS = 8 * _DIGEST_BYTES - _FLOAT64_BITS


def uniform(seed: int, choice: int, position: int) -> float:
    """A pseudo-random number in [0, 1) that depends on the arguments alone."""
    stream = _stream(seed, choice)
    stream.update(b"%d" % position)
    return (int.from_bytes(stream.digest()) >> _DROPPED_BITS) / (1 << _FLOAT64_BITS)


class Uniforms:
    """Gives `uniform`'s values for many sequences at once, at a fraction of its cost."""

    def __init__(self, slots: int) -> None:
        self._streams = [_stream(0, 0)] * slots

    def load(self, slot: int, sequence: Sequence) -> None:
        self._streams[slot] = _stream(sequence.params.seed, sequence.choice)

    def at(self, slots: list[int], positions: list[int]) -> npt.NDArray[np.float64]:
        streams = self._streams
        digests = []
        for slot, position in zip(slots, positions, strict=True):
            stream = streams[slot].copy()
            stream.update(b"%d" % position)
            digests.append(stream.digest())
        numbers = np.frombuffer(b"".join(digests), dtype=">u8")
        uniforms: npt.NDArray[np.float64] = (numbers >> _DROPPED_BITS) / (1 << _FLOAT64_BITS)
        return uniforms


def _stream(seed: int, choice: int) -> hashlib.blake2b:
    """A hash that has taken in all but the position."""
    return hashlib.blake2b(b"%d %d " % (seed, choice), digest_size=_DIGEST_BYTES)
