"""Decodes an audio file from memory, a window at a time, to one channel at Whisper's rate."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from deployments.contracts.failures import RequestError, invalid
from deployments.engine.speech.network import SAMPLE_RATE, Samples
from deployments.model.workers import Job

_CODEC_PREFIXES = ("pcm_", "adpcm_", "mp2", "mp3", "aac", "alac", "flac", "gsm", "vorbis", "opus")
_CODECS = [
    name for name in av.codecs_available if name.removeprefix("lib").startswith(_CODEC_PREFIXES)
]
_OPTIONS = {
    # FFmpeg also knows playlists and scripts, which name other files and URLs for it to open.
    "format_whitelist": "wav,mp3,mov,ogg,matroska,flac",
    "protocol_whitelist": "none",
    # Opening a file would otherwise decode its video or its cover, whatever their size.
    "codec_whitelist": ",".join(_CODECS),
}
# Far outside these rates, resampling a single frame could take gigabytes.
_LOWEST_RATE = 1000
_HIGHEST_RATE = 768_000
# Floating-point files can hold any number, and the spectrogram squares it.
_LOUDEST = 2.0**15
# Encoders pad their audio, so a file of exactly the longest duration measures a little more.
_PADDING_S = 0.5


class AudioFile:
    """Reads forwards only. Beside the file, it holds little more than the latest window."""

    def __init__(self, data: bytes, max_duration_s: float) -> None:
        self._data = data
        self._max_duration_s = max_duration_s
        self._pieces = self._decode()
        self._held: list[Samples] = []
        self._held_start = 0
        self.samples_read = 0

    def check_duration(self) -> Job[None]:
        """Refuses a long file by adding up its packets, which is much faster than decoding them.

        The header will not do: a browser's recording states no duration, and others are wrong.
        """
        seconds = 0.0
        for packet in _packets(self._data):
            if packet.duration and packet.time_base:
                seconds += packet.duration * float(packet.time_base)
            self._require_short(seconds)
            yield

    def read(self, start: int, count: int) -> Job[Samples]:
        """Returns `count` samples from `start` on, or fewer where the audio ends."""
        while self.samples_read < start + count:
            piece = next(self._pieces, None)
            if piece is None:
                break
            self.samples_read += len(piece)
            # Packets can lie about their durations too.
            self._require_short(self.samples_read / SAMPLE_RATE)
            self._held.append(piece)
            if self.samples_read <= start:
                self._held = []
                self._held_start = self.samples_read
            yield
        if not self.samples_read:
            raise _unreadable("The file holds no audio that can be decoded.")
        held = np.concatenate([np.empty(0, np.float32), *self._held])[start - self._held_start :]
        self._held = [held]
        self._held_start = start
        return held[:count]

    def _require_short(self, seconds: float) -> None:
        if seconds > self._max_duration_s + _PADDING_S:
            message = f"The audio is longer than {self._max_duration_s:g} seconds."
            raise invalid(message, "file", "audio_too_long")

    def _decode(self) -> Iterator[Samples]:
        """Yields a piece for each packet, even an empty one, so that the caller can pause."""
        resampler = _MonoResampler()
        try:
            for packet in _packets(self._data):
                yield np.empty(0, np.float32)
                for frame in _frames_of(packet):
                    yield from resampler.add(frame)
            yield from resampler.finish()
        except av.FFmpegError as error:
            raise _unreadable(f"The audio cannot be decoded: {error.strerror}.") from None


class _MonoResampler:
    """Averages the channels itself, as FFmpeg mixes only those layouts that it has a name for."""

    def __init__(self) -> None:
        self._resampler: Any = None
        self._form: tuple[int, str, str] | None = None

    def add(self, frame: Any) -> Iterator[Samples]:
        # Files that were joined end to end change their form on the way.
        form = (frame.sample_rate, frame.format.name, frame.layout.name)
        if form != self._form:
            if not _LOWEST_RATE <= frame.sample_rate <= _HIGHEST_RATE:
                raise _unreadable(
                    f"The audio's sample rate is {frame.sample_rate} Hz, "
                    f"but must be from {_LOWEST_RATE} to {_HIGHEST_RATE}."
                )
            yield from self.finish()
            self._resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE)
            self._form = form
        frame.pts = None
        yield from map(_to_mono, self._resampler.resample(frame))

    def finish(self) -> Iterator[Samples]:
        if self._resampler:
            yield from map(_to_mono, self._resampler.resample(None))


def _to_mono(frame: Any) -> Samples:
    channels = frame.to_ndarray().reshape(frame.samples, -1)
    bounded = np.nan_to_num(channels.clip(-_LOUDEST, _LOUDEST))
    mono: Samples = bounded.mean(axis=1)
    return mono


def _packets(data: bytes) -> Iterator[Any]:
    """The packets of the file's first audio track."""
    try:
        container = av.open(
            io.BytesIO(data), "r", container_options=_OPTIONS, metadata_errors="ignore"
        )
    except (av.FFmpegError, OSError, ValueError, OverflowError):
        # A broken file can make FFmpeg seek to a place that BytesIO refuses with its own error.
        raise _unreadable("The file is not audio in wav, mp3, m4a, ogg, webm or flac.") from None
    with container:
        if not container.streams.audio:
            raise _unreadable("The file has no audio track.")
        track = container.streams.audio[0]
        if track.codec_context is None or track.codec_context.name not in _CODECS:
            raise _unreadable("The file's audio is in a codec that is not supported.")
        # A recording that was cut off is read as far as it goes, as players do.
        with contextlib.suppress(av.FFmpegError, OSError, ValueError, OverflowError):
            yield from container.demux(track)


def _frames_of(packet: Any) -> list[Any]:
    """A damaged packet is skipped, as players do."""
    try:
        return list(packet.decode())
    except av.FFmpegError:
        return []


def _unreadable(message: str) -> RequestError:
    return invalid(message, "file", "invalid_audio")
