"""What a model remembers of earlier tokens. Each layer declares its own part."""

from dataclasses import dataclass
from typing import NamedTuple

BLOCK_TOKENS = 16
"""Tokens in a KV cache block. The C++ attention is laid out for this size."""


def blocks_for(tokens: int) -> int:
    """How many blocks hold this many tokens."""
    return (tokens + BLOCK_TOKENS - 1) // BLOCK_TOKENS


@dataclass(frozen=True, eq=False)
class KeyValueCache:
    """One attention layer's keys and values, in blocks. Later layers may read it too."""

    heads: int
    key_dim: int
    value_dim: int
    window: int | None = None
    """How many of the latest tokens a query sees, itself included. None is the whole context."""
    latent: bool = False
    """Whether a token's value is the last `value_dim` numbers of its key."""


@dataclass(frozen=True, eq=False)
class State:
    """One recurrent layer's memory of a sequence, whose size does not grow with the sequence."""

    floats: int


class CacheNeeds(NamedTuple):
    """The bytes of one unit of each kind of cache, over all layers. Zero for a kind not used."""

    block_bytes: int
    """A block of the layers that see the whole context."""
    window_block_bytes: int = 0
    """A block of the sliding layers, which is freed once the window has passed it."""
    window: int = 0
    """The longest of the sliding layers' windows, in tokens."""
    state_bytes: int = 0
    """A slot that holds all the recurrent layers' states for one sequence."""


class CacheSizes(NamedTuple):
    """How many units of each kind of cache a replica has."""

    blocks: int
    window_blocks: int = 0
    state_slots: int = 0

    def bytes_for(self, needs: CacheNeeds) -> int:
        return (
            self.blocks * needs.block_bytes
            + self.window_blocks * needs.window_block_bytes
            + self.state_slots * needs.state_bytes
        )
