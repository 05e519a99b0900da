"""Writes a transcription in each `response_format`, or as a stream."""

import math
import zlib
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Response

from deployments.contracts.failures import Failure
from deployments.contracts.speech import Segment
from deployments.ingress.api.audio import subtitles
from deployments.ingress.api.audio.body import AudioBody
from deployments.ingress.dispatch.transcription import Transcription
from deployments.ingress.http.errors import envelope, json_response
from deployments.ingress.http.sse import DONE, frame


async def whole_reply(transcription: Transcription, body: AudioBody, translate: bool) -> Response:
    segments: list[Segment] = []
    described = []
    async for segment in transcription.segments():
        # Describing each segment as it comes spares the event loop one long pause at the end.
        described.append(_describe(len(segments), segment, body.temperature))
        segments.append(segment)
    text = "".join(segment.text for segment in segments).lstrip()
    match body.response_format:
        case "text":
            return Response(text + "\n", media_type="text/plain")
        case "srt":
            return Response(subtitles.srt(segments), media_type="text/plain")
        case "vtt":
            return Response(subtitles.vtt(segments), media_type="text/vtt")
        case "json":
            return json_response({"text": text, "usage": _token_usage(transcription)})
    return json_response(
        {
            "task": "translate" if translate else "transcribe",
            "language": "english" if translate else transcription.language,
            "duration": round(transcription.seconds, 3),
            "text": text,
            "segments": described,
            "usage": {"type": "duration", "seconds": math.ceil(transcription.seconds)},
        }
    )


async def stream_frames(transcription: Transcription) -> AsyncIterator[str]:
    """A delta for each segment. Within a segment, the model's text may still be taken back."""
    deltas: list[str] = []
    async for segment in transcription.segments():
        delta = segment.text if deltas else segment.text.lstrip()
        deltas.append(delta)
        yield frame({"type": "transcript.text.delta", "delta": delta})
    usage = _token_usage(transcription)
    yield frame({"type": "transcript.text.done", "text": "".join(deltas), "usage": usage}) + DONE


def failure_frames(failure: Failure) -> str:
    return frame(envelope(failure)) + DONE


def _describe(number: int, segment: Segment, temperature: float) -> dict[str, Any]:
    encoded = segment.text.encode()
    return {
        "id": number,
        "seek": round(segment.window_start_s * 100),
        "start": round(segment.start_s, 3),
        "end": round(segment.end_s, 3),
        "text": segment.text,
        "tokens": segment.token_ids,
        "temperature": temperature,
        "avg_logprob": segment.average_logprob,
        "compression_ratio": len(encoded) / len(zlib.compress(encoded)),
        "no_speech_prob": segment.no_speech_probability,
    }


def _token_usage(transcription: Transcription) -> dict[str, Any]:
    usage = transcription.usage
    return {
        "type": "tokens",
        "input_tokens": usage.prompt_tokens,
        "input_token_details": {
            "audio_tokens": transcription.audio_tokens,
            "text_tokens": usage.prompt_tokens - transcription.audio_tokens,
        },
        "output_tokens": usage.completion_tokens,
        "total_tokens": usage.tokens,
    }
