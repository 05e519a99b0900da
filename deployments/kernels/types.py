"""What every kernel backend takes as input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

BLOCK_TOKENS = 16
"""Tokens in a KV cache block. The C++ attention is laid out for this size."""

NO_TOKEN = -1
"""Drawn from logits that are no distribution: one is NaN, or all are banned."""


@dataclass(eq=False)
class OwnState:
    """What a sequence has outside the paged cache. Only the plain runner uses it."""

    media: Callable[[], dict[str, Any]] | None = None
    """Makes the prompt's other inputs, such as pixels, which are too large to keep while queued."""
    media_tokens: int = 0
    """How many leading tokens `media` goes with."""
    tokens: list[int] = field(default_factory=list)
    """All the tokens of a sequence with media, since placing images takes the whole prompt."""
    cache: Any = None


@dataclass
class Batch:
    """The tokens of one step: the sequences' chunks laid end to end, one row a token.

    A sequence may read blocks that another one fills in the same batch, so in each layer a backend
    must write every row's keys and values before it attends.
    """

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    row_starts: list[int] = field(default_factory=lambda: [0])
    block_tables: list[Sequence[int]] = field(default_factory=list)
    logit_rows: list[int] = field(default_factory=list)
    own_states: list[OwnState | None] = field(default_factory=list)

    def add(
        self,
        tokens: Sequence[int],
        start: int,
        blocks: Sequence[int],
        logits_at: range,
        state: OwnState | None = None,
    ) -> None:
        """Appends a chunk that begins at position `start`, and asks for logits at `logits_at`."""
        shift = len(self.tokens) - start
        self.logit_rows += [position + shift for position in logits_at]
        self.tokens += tokens
        self.positions += range(start, start + len(tokens))
        self.row_starts.append(len(self.tokens))
        self.block_tables.append(blocks)
        self.own_states.append(state)

    @property
    def decode_only(self) -> bool:
        return len(self.tokens) == len(self.block_tables)

    def slots(self) -> list[int]:
        """Where in the cache each row's keys and values go."""
        return [
            table[position // BLOCK_TOKENS] * BLOCK_TOKENS + position % BLOCK_TOKENS
            for index, table in enumerate(self.block_tables)
            for position in self.positions[self.row_starts[index] : self.row_starts[index + 1]]
        ]


class Draw(NamedTuple):
    """One token to draw: temperature (0 is greedy), then top-k (0 is off), top-p and min-p.

    Tokens that tie at a cut-off all stay. `uniform`, in [0, 1), picks from the cumulative
    distribution in vocabulary order.
    """

    uniform: float
    temperature: float
    top_p: float
    min_p: float
    top_k: int
    row: int


DrawTokens = Callable[[torch.Tensor, Sequence[Draw]], torch.Tensor]
"""From logits to one token id a draw, on the same device."""
