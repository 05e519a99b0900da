"""Where a prompt's images are, and what they change in a batch."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from deployments.kernels.batch import Batch

TowerInputs = dict[str, Any]


@dataclass(frozen=True, eq=False)
class ImagePiece:
    """An image, or one tile of it: the least that the vision tower can encode by itself."""

    digest: bytes
    """A hash of its pixels."""
    positions: list[int]
    """The positions of its placeholder tokens, in rising order."""

    @property
    def span(self) -> range:
        return range(self.positions[0], self.positions[-1] + 1)


@dataclass(frozen=True, eq=False)
class PromptImages:
    """The images of one prompt. All of the prompt's choices share this."""

    pieces: list[ImagePiece]
    placeholder: int
    load_inputs: Callable[[], list[TowerInputs]]
    """Makes each piece's pixels again. They are too large to keep while a request is queued."""
    attends_both_ways: bool = False
    """Whether a piece's tokens also see its later tokens, so that it must stay in one step."""
    rotary_axes: list[list[int]] | None = None
    """For each token of the prompt, the time, height and width that RoPE uses as its position."""

    def pieces_between(self, start: int, end: int) -> list[ImagePiece]:
        """The pieces that reach into the positions from `start` up to `end`."""
        first = bisect_right(self.pieces, start, key=lambda piece: piece.span.stop)
        stop = bisect_left(self.pieces, end, key=lambda piece: piece.span.start)
        return self.pieces[first:stop]

    def digests_between(self, start: int, end: int) -> bytes:
        return b"".join(piece.digest for piece in self.pieces_between(start, end))

    def indivisible_around(self, cut: int) -> range:
        """The positions that must share a step, if a cut before `cut` would part them."""
        if self.attends_both_ways:
            for piece in self.pieces_between(cut, cut + 1):
                if piece.span.start < cut:
                    return piece.span
        return range(0)

    def add_to(self, batch: Batch, features: dict[ImagePiece, torch.Tensor]) -> None:
        """Applies the images to the batch's last chunk, which must be of this prompt."""
        rows = batch.rows_of(len(batch.placements) - 1)
        start = batch.positions[rows.start]
        end = start + len(rows)
        for piece in self.pieces_between(start, end):
            covered = slice(bisect_left(piece.positions, start), bisect_left(piece.positions, end))
            batch.image_features.append(features[piece][covered])
            for position in piece.positions[covered]:
                row = rows[position - start]
                batch.image_rows.append(row)
                # The placeholder may lie outside the vocabulary, and its embedding is not used.
                batch.tokens[row] = 0
                if self.attends_both_ways:
                    batch.sees_up_to[row] = piece.positions[-1]
        if self.rotary_axes:
            for row in rows:
                batch.rotary_axes[row] = _axes_at(self.rotary_axes, batch.positions[row])


def _axes_at(prompt_axes: list[list[int]], position: int) -> list[int]:
    """After the prompt, all three axes count on together from the highest one so far."""
    if position < len(prompt_axes):
        return prompt_axes[position]
    return [max(prompt_axes[-1]) + 1 + position - len(prompt_axes)] * 3
