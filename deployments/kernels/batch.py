"""The tokens of one step, and where their cache is. Every backend takes this as its input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from deployments.kernels.cache import BLOCK_TOKENS

NO_SLOT = -1
NO_ADAPTER = -1


@dataclass(eq=False)
class OwnState:
    """What a sequence has outside the shared cache. Only the plain runner uses it."""

    media: Callable[[], dict[str, Any]] | None = None
    """Makes the prompt's other inputs, such as pixels, which are too large to keep while queued."""
    media_tokens: int = 0
    """How many leading tokens `media` goes with."""
    tokens: list[int] = field(default_factory=list)
    """All the tokens of a sequence with media, since placing images takes the whole prompt."""
    cache: Any = None


class Placement(NamedTuple):
    """Where one sequence's cache is during a step.

    A block table is the same list from step to step, and only grows. kernels/tables.py relies
    on that to send a device only the new entries.
    """

    blocks: Sequence[int]
    """The block table of the layers that see the whole context."""
    window_blocks: Sequence[int] = ()
    """The block table of the sliding layers. Entries behind the window name no real block."""
    read_slot: int = NO_SLOT
    """The slot with the recurrent state before the chunk. A new sequence's state is all zeros."""
    write_slot: int = NO_SLOT
    """The slot that gets the recurrent state after the chunk."""
    snapshots: tuple[tuple[int, int], ...] = ()
    """Pairs of a length and a slot: the slot gets a copy of the state after that many tokens."""
    own_state: OwnState | None = None


@dataclass
class Batch:
    """The sequences' chunks laid end to end, one row a token.

    A sequence may read blocks that another one fills in the same batch, so in each layer a backend
    must write every row's keys and values before it attends.
    """

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    row_starts: list[int] = field(default_factory=lambda: [0])
    """The first row of each chunk, and then the number of rows."""
    placements: list[Placement] = field(default_factory=list)
    adapters: list[int] = field(default_factory=list)
    """The slot of each chunk's adapter, or NO_ADAPTER."""
    logit_rows: list[int] = field(default_factory=list)

    image_rows: list[int] = field(default_factory=list)
    """The rows that take their embeddings from `image_features`, in place of their tokens'."""
    image_features: list[torch.Tensor] = field(default_factory=list)
    """Matrices that, laid end to end, have one row for each of `image_rows`."""
    sees_up_to: dict[int, int] = field(default_factory=dict)
    """By row, the last position that it attends to, where that is later than its own."""
    rotary_axes: dict[int, Sequence[int]] = field(default_factory=dict)
    """By row, the time, height and width that RoPE uses, where those are not its position."""

    errors: dict[int, str] = field(default_factory=dict)
    """A runner that computes each chunk apart notes here, by index, why a chunk failed."""

    def add(
        self,
        tokens: Sequence[int],
        start: int,
        placement: Placement,
        logits_at: range,
        adapter: int = NO_ADAPTER,
    ) -> None:
        """Appends a chunk that begins at position `start`, and asks for logits at `logits_at`."""
        shift = len(self.tokens) - start
        self.logit_rows += [position + shift for position in logits_at]
        self.tokens += tokens
        self.positions += range(start, start + len(tokens))
        self.row_starts.append(len(self.tokens))
        self.placements.append(placement)
        self.adapters.append(adapter)

    def add_decodes(
        self, positions: list[int], placements: list[Placement], adapters: list[int]
    ) -> None:
        """Appends a chunk of one row for each position, and asks for its logits.

        The rows' tokens are zero, for the caller to fill in.
        """
        first = len(self.tokens)
        end = first + len(positions)
        self.logit_rows += range(first, end)
        self.tokens += [0] * len(positions)
        self.positions += positions
        self.row_starts += range(first + 1, end + 1)
        self.placements += placements
        self.adapters += adapters

    @property
    def decode_only(self) -> bool:
        return len(self.tokens) == len(self.placements)

    @property
    def has_adapters(self) -> bool:
        return self.adapters.count(NO_ADAPTER) < len(self.adapters)

    def row_adapters(self) -> list[int]:
        """The slot of each row's adapter, or NO_ADAPTER."""
        return [slot for chunk, slot in enumerate(self.adapters) for _ in self.rows_of(chunk)]

    def rows_of(self, chunk: int) -> range:
        return range(self.row_starts[chunk], self.row_starts[chunk + 1])

    def block_tables(self, windowed: bool) -> list[Sequence[int]]:
        """Each chunk's block table, for the sliding layers or for the others."""
        if windowed:
            return [placement.window_blocks for placement in self.placements]
        return [placement.blocks for placement in self.placements]

    def token_slots(self, windowed: bool) -> list[int]:
        """Where in a layer's cache each row's keys and values go, counted in tokens."""
        return [
            table[position // BLOCK_TOKENS] * BLOCK_TOKENS + position % BLOCK_TOKENS
            for chunk, table in enumerate(self.block_tables(windowed))
            for position in self.positions[self.row_starts[chunk] : self.row_starts[chunk + 1]]
        ]

    def last_visible(self) -> list[int]:
        """The last position that each row attends to."""
        positions = list(self.positions)
        for row, position in self.sees_up_to.items():
            positions[row] = position
        return positions

    def rotary_positions(self) -> list[int]:
        """Every row's time, then every row's height, then every row's width."""
        rows = len(self.positions)
        positions = self.positions * 3
        for row, axes in self.rotary_axes.items():
            positions[row::rows] = axes
        return positions

    def snapshot_slots(self) -> list[int]:
        """For each row, the slot that gets a copy of the state after it, or NO_SLOT."""
        slots = [NO_SLOT] * len(self.tokens)
        for first_row, placement in zip(self.row_starts, self.placements, strict=False):
            for length, slot in placement.snapshots:
                slots[first_row + length - 1 - self.positions[first_row]] = slot
        return slots
