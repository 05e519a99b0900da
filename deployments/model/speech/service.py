"""Serves transcriptions from a loaded Whisper model. The replica wraps this for Ray."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any, final

from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.requests import (
    EncodeRequest,
)
from deployments.contracts.speech import SpeechEvent, TranscriptionRequest
from deployments.model.fixed_task import QUEUE_FULL, FixedTaskService
from deployments.model.metrics import ReplicaMetrics
from deployments.model.speech.loading import LoadedSpeechModel, try_a_window
from deployments.model.speech.transcriber import Transcriber


@final
class SpeechService(FixedTaskService):
    """Gives each request that has room a `Transcriber`."""

    def __init__(
        self, model: LoadedSpeechModel, max_in_flight: int, metrics: ReplicaMetrics
    ) -> None:
        super().__init__(
            "transcribe", model.vocabulary, model.vocab_size, model.context, max_in_flight
        )
        self._model = model
        model.engine.on_batch = metrics.batch_size.observe

    @property
    def problem(self) -> str | None:
        """Why the replica cannot serve, or None if it can."""
        return None if self._model.engine.alive else "a thread of the engine has stopped"

    def report(self) -> dict[str, Any]:
        """Returns fields of a ReplicaReport."""
        return {
            "task": "transcribe",
            "runner": "speech",
            "kernels": "transformers",
            "memory_bytes": self._model.weight_bytes,
            "weight_bytes": (self._model.weight_bytes,),
            "max_context": self._model.context,
            "in_flight": self._shares.total,
        }

    async def transcribe(self, request: TranscriptionRequest) -> AsyncGenerator[SpeechEvent]:
        if not self._shares.has_room(request.tenant, self._max_in_flight):
            yield QUEUE_FULL
            return
        with self._shares.place(request.tenant):
            try:
                transcriber = Transcriber(self._model, self._workers, request)
                async with contextlib.aclosing(transcriber.events()) as events:
                    async for event in events:
                        yield event
            except RequestError as error:
                yield error.failure

    async def encode(self, request: EncodeRequest) -> Failure:
        return self._wrong_task

    async def probe(self) -> bool:
        error = await asyncio.to_thread(try_a_window, self._model.engine)
        return error is None
