"""The form that comes with an audio file."""

from typing import Annotated, Literal

from pydantic import Field

from deployments.contracts.failures import RequestError, invalid
from deployments.contracts.speech import TranscriptionRequest
from deployments.ingress.api.common.fields import Body
from deployments.validation import AnyCase

LIST_FIELDS = (
    "timestamp_granularities",
    "include",
    "languages",
    "keywords",
    "known_speaker_names",
    "known_speaker_references",
)
"""The fields that a form may repeat."""

_ResponseFormat = Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"]
_NO_DIARIZATION = "Whisper does not tell speakers apart, so diarization is not supported"


class AudioBody(Body):
    """The fields of a request for a transcription or a translation, apart from `file`."""

    model: str | None = None
    language: Annotated[str, Field(max_length=64)] | None = None
    prompt: str = ""
    response_format: Annotated[_ResponseFormat, AnyCase] = "json"
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.0
    stream: bool = False
    timestamp_granularities: list[Annotated[Literal["segment", "word"], AnyCase]] = []
    include: list[str] = []
    languages: list[str] = []
    keywords: list[str] = []
    known_speaker_names: list[str] = []
    known_speaker_references: list[str] = []

    def to_request(
        self, audio: bytes, max_duration_s: float, translate: bool
    ) -> TranscriptionRequest:
        self._refuse_unsupported()
        return TranscriptionRequest(
            audio,
            max_duration_s,
            translate=translate,
            language=self.language,
            prompt=self.prompt,
            temperature=self.temperature,
        )

    def _refuse_unsupported(self) -> None:
        if "word" in self.timestamp_granularities:
            raise _unsupported("timestamp_granularities", "word timestamps are not supported")
        if self.response_format == "diarized_json":
            raise _unsupported("response_format", _NO_DIARIZATION)
        if self.known_speaker_names:
            raise _unsupported("known_speaker_names", _NO_DIARIZATION)
        if self.known_speaker_references:
            raise _unsupported("known_speaker_references", _NO_DIARIZATION)
        if self.include:
            raise _unsupported("include", "logprobs are not supported; see verbose_json")
        if self.languages:
            raise _unsupported("languages", "a list is not supported; give one language, or none")
        if self.keywords:
            raise _unsupported("keywords", "this is not supported; put the words in prompt")
        if self.stream and self.response_format not in ("json", "text"):
            reason = f"a stream holds only text, so it cannot be {self.response_format}"
            raise _unsupported("response_format", reason)


def _unsupported(param: str, reason: str) -> RequestError:
    return invalid(f"{param}: {reason}.", param, "unsupported_parameter")
