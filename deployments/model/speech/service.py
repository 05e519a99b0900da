"""Serves transcriptions from a loaded Whisper model. The replica wraps this for Ray."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any, NoReturn, final

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.adapters import ONLY_GENERATORS_TAKE_ADAPTERS, Adapter
from deployments.contracts.events import Tokenized
from deployments.contracts.failures import Failure, RequestError, overloaded
from deployments.contracts.requests import (
    Chat,
    EncodeRequest,
    GenerationRequest,
    Tenant,
    Text,
    wrong_task,
)
from deployments.contracts.speech import SpeechEvent, TranscriptionRequest
from deployments.model.metrics import ReplicaMetrics
from deployments.model.prompt.tokenizing import Tokenizing
from deployments.model.speech.loading import LoadedSpeechModel, try_a_window
from deployments.model.speech.transcriber import Transcriber
from deployments.model.workers import FairWorkers
from deployments.shares import Shares

_WRONG_TASK = wrong_task("transcribe")


@final
class SpeechService(ServiceCalls):
    """Gives each request that has room a `Transcriber`."""

    def __init__(
        self, model: LoadedSpeechModel, max_in_flight: int, metrics: ReplicaMetrics
    ) -> None:
        self._model = model
        model.engine.on_batch = metrics.batch_size.observe
        self._max_in_flight = max_in_flight
        self._shares = Shares()
        self._workers = FairWorkers()
        self._tokenizing = Tokenizing(
            self._workers,
            model.vocabulary,
            vocab_size=model.vocab_size,
            context=model.context,
            encode_chat=_refuse_chat,
        )

    @property
    def problem(self) -> str | None:
        """Why the replica cannot serve, or None if it can."""
        return None if self._model.engine.alive else "a thread of the engine has stopped"

    @property
    def held_adapters(self) -> tuple[str, ...]:
        return ()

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
            yield overloaded("The model's queue is full. Try again shortly.").failure
            return
        with self._shares.place(request.tenant):
            try:
                transcriber = Transcriber(self._model, self._workers, request)
                async with contextlib.aclosing(transcriber.events()) as events:
                    async for event in events:
                        yield event
            except RequestError as error:
                yield error.failure

    async def generate(self, request: GenerationRequest) -> Failure:
        return _WRONG_TASK

    async def encode(self, request: EncodeRequest) -> Failure:
        return _WRONG_TASK

    async def load_adapter(self, adapter: Adapter) -> Failure:
        return ONLY_GENERATORS_TAKE_ADAPTERS

    async def tokenize(
        self, prompt: Chat | Text, with_pieces: bool, tenant: Tenant
    ) -> Tokenized | Failure:
        return await self._tokenizing.tokenize(prompt, with_pieces, tenant)

    async def detokenize(self, token_ids: list[int], tenant: Tenant) -> str | Failure:
        return await self._tokenizing.detokenize(token_ids, tenant)

    async def probe(self) -> bool:
        error = await asyncio.to_thread(try_a_window, self._model.engine)
        return error is None

    async def flush_cache(self) -> bool:
        """Always succeeds, because nothing is kept from one request to the next."""
        return True


def _refuse_chat(chat: Chat, limit: int) -> NoReturn:
    raise RequestError(_WRONG_TASK)
