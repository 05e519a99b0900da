"""Encodes images between steps, a piece at a time, and remembers the results.

A piece is encoded only when a running sequence is about to reach it. So an image that is already in
the prefix cache costs nothing, and a request that is cancelled costs at most the piece under way.
"""

from collections import OrderedDict

import torch

from deployments.engine.images.prompt import ImagePiece, PromptImages, TowerInputs
from deployments.engine.images.tower import VisionTower
from deployments.engine.sequence import Sequence

FEATURE_CACHE_BYTES = 256 << 20

_Key = tuple[str, bytes]
"""A cache scope and a piece's digest. A hit across scopes would tell who else sent an image."""


class ImageEncoder:
    """Fills each sequence's `image_features`. The scheduler stops a chunk where they run out."""

    def __init__(self, tower: VisionTower, cache_bytes: int = FEATURE_CACHE_BYTES) -> None:
        self.tower = tower
        self.encoded = 0
        """How many pieces the tower has encoded."""
        self._cache: OrderedDict[_Key, torch.Tensor] = OrderedDict()
        self._free_bytes = cache_bytes
        self._pixels: dict[PromptImages, list[TowerInputs]] = {}
        """The inputs of the prompts whose pieces are being encoded."""

    def take_cached(self, sequences: list[Sequence], step_tokens: int) -> list[Sequence]:
        """Gives sequences the cached features that their next chunks could use.

        Returns the sequences that still lack a piece there, in the order given.
        """
        lacking = []
        for sequence in sequences:
            held = sequence.image_features
            sequence.image_features = {}
            for piece in _pieces_ahead(sequence, step_tokens):
                features = held.get(piece)
                if features is None:
                    features = self._recall((sequence.cache_scope, piece.digest))
                if features is None:
                    lacking.append(sequence)
                    break
                sequence.image_features[piece] = features
        self._keep_pixels_of(sequences)
        return lacking

    def encode_next(self, sequence: Sequence) -> ImagePiece:
        """Encodes the first piece that the sequence lacks, and returns that piece."""
        images = sequence.images
        piece = sequence.next_unencoded_piece
        assert images is not None and piece is not None
        if images not in self._pixels:
            self._pixels[images] = images.load_inputs()
        features = self.tower.encode(self._pixels[images][images.pieces.index(piece)])
        if len(features) != len(piece.positions):
            raise ValueError(
                f"an image gave {len(features)} rows for {len(piece.positions)} image tokens"
            )
        self.encoded += 1
        sequence.image_features[piece] = features
        self._remember((sequence.cache_scope, piece.digest), features)
        return piece

    def forget(self) -> None:
        """Empties the cache of features."""
        self._free_bytes += sum(features.nbytes for features in self._cache.values())
        self._cache.clear()

    def _keep_pixels_of(self, sequences: list[Sequence]) -> None:
        needed = {sequence.images for sequence in sequences if sequence.next_unencoded_piece}
        self._pixels = {images: each for images, each in self._pixels.items() if images in needed}

    def _recall(self, key: _Key) -> torch.Tensor | None:
        if key in self._cache:
            self._cache.move_to_end(key)
        return self._cache.get(key)

    def _remember(self, key: _Key, features: torch.Tensor) -> None:
        self._cache[key] = features
        self._free_bytes -= features.nbytes
        while self._free_bytes < 0:
            _, oldest = self._cache.popitem(last=False)
            self._free_bytes += oldest.nbytes


def _pieces_ahead(sequence: Sequence, tokens: int) -> list[ImagePiece]:
    if sequence.images is None:
        return []
    return sequence.images.pieces_between(sequence.computed, sequence.computed + tokens)
