"""What the cache manager asks of each kind of cache."""

from typing import NamedTuple, Protocol

from deployments.engine.cache.block_pool import BlockPool
from deployments.engine.sequence import Sequence


class Hit(NamedTuple):
    """How much of a waiting sequence the prefix cache has, in blocks."""

    blocks: int
    """The prefix that every kind of cache has, and so need not be computed."""
    branch: int
    """Where the sequence parts from all earlier ones. Some kinds of cache may not reach so far."""


class CachePart(Protocol):
    """One kind of cache. Its amounts are in the units of its pool: blocks, or slots."""

    pool: BlockPool

    def longest_hit(self, sequence: Sequence, most_blocks: int) -> int:
        """The longest prefix, of up to this many blocks, that the sequence could resume after."""

    def most_needed(self, tokens: int) -> int:
        """The most that a sequence of this length ever holds."""

    def needed_to_start(self, sequence: Sequence, hit: Hit) -> int:
        """How much of what is available the sequence takes to compute all its known tokens."""

    def promised_to(self, sequence: Sequence) -> int:
        """How much admission leaves available for a running sequence to grow into."""

    def start(self, sequence: Sequence, hit: Hit) -> None:
        """Gives an admitted sequence its cached prefix."""

    def missing(self, sequence: Sequence, end: int) -> int:
        """How much more the sequence needs in order to compute its tokens up to `end`."""

    def grow(self, sequence: Sequence, end: int) -> None:
        """Takes what is `missing`. The caller has checked that it is available."""

    def publish(self, sequence: Sequence, blocks: range) -> None:
        """Offers the prefix cache these blocks of the sequence, which have become full."""

    def release(self, sequence: Sequence) -> None:
        """Frees all that the sequence holds."""
