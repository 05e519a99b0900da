"""Serves embeddings or rankings from a loaded encoder. The replica wraps this for Ray."""

import asyncio
from typing import Any, final

import numpy as np
import torch

from deployments.contracts.events import Encodings
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.contracts.requests import (
    EncodeRequest,
)
from deployments.contracts.speech import TranscriptionRequest
from deployments.model.embed.inputs import InputEncoder
from deployments.model.embed.loading import LoadedEncoder
from deployments.model.fixed_task import QUEUE_FULL, FixedTaskService
from deployments.model.metrics import ReplicaMetrics
from deployments.model.workers import Job, run_at_once

_ROWS_PER_PIECE = 128
# Packing this many rows, or tokenizing this many characters, takes less time than handing them to
# a worker.
_FEW_ROWS = 4
_FEW_CHARACTERS = 1024


@final
class EncoderService(FixedTaskService):
    """Tokenizes a request's inputs, runs them through the encoder, and packs the resulting rows."""

    def __init__(self, model: LoadedEncoder, max_in_flight: int, metrics: ReplicaMetrics) -> None:
        super().__init__(
            model.task, model.vocabulary, model.vocab_size, model.context, max_in_flight
        )
        self._model = model
        model.engine.on_batch = metrics.batch_size.observe
        self._metrics = metrics

    @property
    def problem(self) -> str | None:
        """Why the replica cannot serve, or None if it can."""
        return None if self._model.engine.alive else "the engine's thread has stopped"

    def report(self) -> dict[str, Any]:
        """Returns fields of a ReplicaReport."""
        return {
            "task": self._model.task,
            "runner": "encoder",
            "kernels": self._model.kernels,
            "memory_bytes": self._model.weight_bytes,
            "weight_bytes": (self._model.weight_bytes,),
            "max_context": self._model.context,
            "in_flight": self._shares.total,
        }

    async def encode(self, request: EncodeRequest) -> Encodings | Failure:
        model = self._model
        if request.task != model.task:
            return self._wrong_task
        if request.dimensions and request.dimensions > model.width:
            message = f"dimensions is {request.dimensions}, but this model has {model.width}."
            return invalid(message, "dimensions").failure
        if not self._shares.has_room(request.tenant, self._max_in_flight):
            return QUEUE_FULL
        with self._shares.place(request.tenant):
            try:
                return await self._encode(request)
            except RequestError as error:
                return error.failure

    async def transcribe(self, request: TranscriptionRequest) -> Failure:
        return self._wrong_task

    async def probe(self) -> bool:
        """Encodes one short input. A full queue also counts as a sign that the model works."""
        query = "a" if self._model.task == "rerank" else None
        answer = await self.encode(EncodeRequest(["a"], query))
        return not isinstance(answer, Failure) or answer.code == "overloaded"

    async def _encode(self, request: EncodeRequest) -> Encodings:
        tenant = request.tenant
        with self._metrics.timing_tokenize(tenant):
            encoding = InputEncoder(self._model, request).encode()
            if _is_short(request):
                inputs = run_at_once(encoding)
            else:
                inputs = await self._workers.run(tenant, encoding)
        try:
            rows = await asyncio.wrap_future(self._model.engine.submit(tenant, inputs))
        except Exception as error:
            raise _failed(f"The model failed: {type(error).__name__}: {error}") from error
        if len(rows) <= _FEW_ROWS:
            values = self._pack(rows, request.dimensions)
        else:
            values = await self._workers.run(tenant, self._pack_in_pieces(rows, request.dimensions))
        return Encodings(values, lengths=[len(token_ids) for token_ids, _ in inputs])

    def _pack_in_pieces(self, rows: torch.Tensor, dimensions: int | None) -> Job[bytes]:
        packed = []
        for part in rows.split(_ROWS_PER_PIECE):
            packed.append(self._pack(part, dimensions))
            yield
        return b"".join(packed)

    def _pack(self, rows: torch.Tensor, dimensions: int | None) -> bytes:
        """Checks the rows, shortens them to `dimensions` if that is given, and returns bytes."""
        if not np.isfinite(rows.numpy()).all():
            raise _failed("The model's output is not finite.")
        if dimensions:
            rows = rows[:, :dimensions]
            if self._model.normalizes:
                rows = torch.nn.functional.normalize(rows)
        return rows.numpy().astype("<f4").tobytes()


def _is_short(request: EncodeRequest) -> bool:
    if len(request.inputs) > _FEW_ROWS:
        return False
    return sum(map(len, request.inputs)) + len(request.query or "") <= _FEW_CHARACTERS


def _failed(message: str) -> RequestError:
    return RequestError(Failure(500, message, "generation_failed"))
