"""A request to turn speech into text, and the events that answer it.

The latest `TranscriptPart` holds all that another replica needs to go on from it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from deployments.contracts.failures import Failure
from deployments.contracts.requests import Tenant

AUDIO_TOKENS_PER_SECOND = 50
"""What audio is billed as. Whisper's encoder makes this many positions of each second."""
MOST_PROMPT_TOKENS = 223
"""Whisper was trained to read only this much of the text before a window."""


class Progress(NamedTuple):
    """How far a transcription has come."""

    window_start: int = 0
    """The sample at which the current window of audio begins."""
    window_tokens: tuple[int, ...] = ()
    """What the model has written for that window, up to the end of the last segment sent."""
    language: str | None = None
    """The code of the spoken language, once it is known."""
    output_tokens: int = 0


@dataclass(frozen=True)
class TranscriptionRequest:
    """Asks for the words that are spoken in an audio file."""

    audio: bytes = field(repr=False)
    """The file as the client sent it."""
    max_duration_s: float
    translate: bool = False
    """Whether to write English, whatever the spoken language."""
    language: str | None = None
    """The spoken language as the client named it. None has the model detect it."""
    prompt: str = ""
    temperature: float = 0.0
    tenant: Tenant = field(default_factory=Tenant)
    resume: Progress | None = None


class Segment(NamedTuple):
    """A stretch of speech, usually a sentence. Times count from the start of the file."""

    window_start_s: float
    start_s: float
    end_s: float
    text: str
    token_ids: list[int]
    average_logprob: float
    no_speech_probability: float


class AudioAccepted(NamedTuple):
    """A transcription's first event: the replica can read the file, and has room for it."""


class TranscriptPart(NamedTuple):
    """The next segments, and the totals so far."""

    segments: list[Segment]
    progress: Progress
    language_name: str
    seconds: float
    """How much of the audio is done. In the last part, this is the file's duration."""
    prompt_tokens: int
    is_last: bool = False


SpeechEvent = AudioAccepted | TranscriptPart | Failure
