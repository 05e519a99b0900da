"""One transcription as the ingress follows it: billed as it goes, and resumed after a failover."""

import math
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.speech import (
    AUDIO_TOKENS_PER_SECOND,
    Segment,
    TranscriptionRequest,
    TranscriptPart,
)
from deployments.contracts.usage import Usage
from deployments.ingress.access.meter import Meter
from deployments.ingress.dispatch.failover import OpenStream
from deployments.ingress.http.request_context import RequestContext


class Transcription:
    """The totals are those of the segments so far, and final once `is_finished` is true."""

    def __init__(
        self,
        context: RequestContext,
        request: TranscriptionRequest,
        open_stream: OpenStream,
        meter: Meter,
    ) -> None:
        self.model = meter.model
        self.is_finished = False
        self.language = ""
        """The English name of the spoken language."""
        self.seconds = 0.0
        self.audio_tokens = 0
        self.usage = Usage()
        self._context = context
        self._request = request
        self._meter = meter
        self._stream = open_stream([], self._next_call, None)

    async def accept(self) -> None:
        """Waits until a replica has taken the request, or raises its refusal."""
        await self._stream.next()
        self._bill(Usage(requests=1))

    async def segments(self) -> AsyncIterator[Segment]:
        while not self.is_finished:
            event = await self._stream.next()
            # After a failover, the new replica's acceptance comes in between.
            if isinstance(event, TranscriptPart):
                self._note(event)
                for segment in event.segments:
                    yield segment
        self.cancel()

    def cancel(self) -> None:
        self._stream.cancel()

    def _next_call(self) -> Call[ServiceCalls, Any]:
        return Call(ServiceCalls.transcribe, self._request)

    def _note(self, part: TranscriptPart) -> None:
        if self._context.first_token_s is None:
            self._context.first_token_s = self._context.elapsed_s
        self._request = replace(self._request, resume=part.progress)
        self.is_finished = part.is_last
        self.language = part.language_name
        self.seconds = part.seconds
        # Rounding keeps a float's error from adding a token.
        self.audio_tokens = math.ceil(round(part.seconds * AUDIO_TOKENS_PER_SECOND, 6))
        input_tokens = self.audio_tokens + part.prompt_tokens
        self._bill(Usage(1, input_tokens, part.progress.output_tokens))

    def _bill(self, so_far: Usage) -> None:
        self.usage = self._meter.record(so_far)
        self._context.usage = self.usage
