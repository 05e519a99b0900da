"""Encodes images beside the steps, a piece at a time, and remembers the results.

A piece is encoded only when a running sequence is about to reach it, so an image that is already in
the prefix cache costs nothing. One piece can take minutes on a CPU, so another thread does the
work, and drops it when the request leaves.
"""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Iterator
from concurrent import futures
from typing import NamedTuple

import torch

from deployments.engine.images.prompt import ImagePiece, PromptImages, TowerInputs
from deployments.engine.images.tower import VisionTower
from deployments.engine.sequence import Sequence

FEATURE_CACHE_BYTES = 256 << 20

_Key = tuple[str, bytes]
"""A cache scope and a piece's digest. A hit across scopes would tell who else sent an image."""


class _Result(NamedTuple):
    pixels: list[TowerInputs]
    """The inputs of all of the prompt's pieces."""
    features: torch.Tensor | None
    """None on a GPU, whose memory is not sized for the tower and a step at once."""


class Job(NamedTuple):
    """The encoding of one piece."""

    sequence: Sequence
    images: PromptImages
    piece: ImagePiece
    result: futures.Future[_Result]
    abandoned: threading.Event
    """Setting this makes the work stop at the tower's next module."""


class ImageEncoder:
    """Fills each sequence's `image_features`. The scheduler stops a chunk where they run out."""

    def __init__(self, tower: VisionTower, cache_bytes: int = FEATURE_CACHE_BYTES) -> None:
        self.tower = tower
        self.encoded = 0
        """How many pieces the tower has encoded."""
        self.job: Job | None = None
        """The job that has been started and not yet finished."""
        self._worker = futures.ThreadPoolExecutor(1, thread_name_prefix="images")
        self._cache: OrderedDict[_Key, torch.Tensor] = OrderedDict()
        self._free_bytes = cache_bytes
        self._pixels: dict[PromptImages, list[TowerInputs]] = {}
        """The inputs of the prompts whose pieces are being encoded."""

    @property
    def idle(self) -> bool:
        """Whether there is no job to finish, and no pixels for `take_cached` to let go of."""
        return self.job is None and not self._pixels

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

    def start(self, sequence: Sequence, threads: int) -> ImagePiece:
        """Starts the job for the first piece that the sequence lacks, and returns that piece."""
        images = sequence.images
        piece = sequence.next_unencoded_piece
        assert images is not None and piece is not None
        known_pixels = self._pixels.get(images)
        abandoned = threading.Event()

        def work() -> _Result:
            pixels = known_pixels or images.load_inputs()
            if not self.tower.is_on_cpu:
                return _Result(pixels, None)
            with _torch_threads(threads), self.tower.stopped_by(abandoned):
                return _Result(pixels, self.tower.encode(pixels[images.pieces.index(piece)]))

        self.job = Job(sequence, images, piece, self._worker.submit(work), abandoned)
        return piece

    def wait(self, seconds: float | None) -> None:
        """Returns when the job, if any, is ready to be finished, or after this long."""
        if self.job:
            futures.wait([self.job.result], seconds)

    def finish(self) -> None:
        """Gives the job's sequence its features. Raises if they could not be made."""
        job = self.job
        assert job is not None
        self.job = None
        if job.abandoned.is_set():
            return
        pixels, features = job.result.result()
        if features is None:
            features = self.tower.encode(pixels[job.images.pieces.index(job.piece)])
        tokens = len(job.piece.positions)
        if len(features) != tokens:
            raise ValueError(f"an image gave {len(features)} rows for {tokens} image tokens")
        self.encoded += 1
        self._pixels[job.images] = pixels
        job.sequence.image_features[job.piece] = features
        self._remember((job.sequence.cache_scope, job.piece.digest), features)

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


@contextlib.contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    """torch has only one thread while the C++ kernels have the cores, but the tower needs all."""
    usual = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(usual)
