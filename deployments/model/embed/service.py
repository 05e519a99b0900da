"""Serves embeddings or rankings from a loaded encoder."""

import asyncio
from typing import Any

import torch

from deployments.contracts.events import Encodings, Tokenized
from deployments.contracts.failures import Failure, RequestError, invalid, overloaded
from deployments.contracts.requests import Chat, EncodeRequest, GenerationRequest, Text, wrong_task
from deployments.model.embed.inputs import encode_inputs
from deployments.model.embed.loading import LoadedEncoder
from deployments.model.metrics import ReplicaMetrics
from deployments.model.prompt.tokenizing import Tokenizing
from deployments.shares import Shares


class EncoderService:
    def __init__(self, model: LoadedEncoder, max_in_flight: int, metrics: ReplicaMetrics) -> None:
        self._model = model
        self._metrics = metrics
        self._max_in_flight = max_in_flight
        self._shares = Shares()
        model.engine.on_batch = metrics.batch_size.observe
        self._tokenizing = Tokenizing(
            model.vocabulary, model.vocab_size, model.context, self._ids_of_text
        )

    @property
    def problem(self) -> str | None:
        return None if self._model.engine.alive else "the engine's thread has stopped"

    def report(self) -> dict[str, Any]:
        model = self._model
        fixed = {
            "task": model.task,
            "runner": "encoder",
            "kernels": "transformers",
            "memory_bytes": model.weight_bytes,
        }
        return fixed | {"max_context": model.context, "in_flight": self._shares.total}

    async def encode(self, request: EncodeRequest) -> Encodings | Failure:
        model = self._model
        if request.task != model.task:
            return wrong_task(model.task)
        if (request.dimensions or 0) > model.width:
            return invalid(
                f"dimensions is {request.dimensions}, but this model has {model.width}.",
                "dimensions",
            ).failure
        if not self._shares.has_room(request.tenant, self._max_in_flight):
            return overloaded("The model's queue is full. Try again shortly.").failure
        with self._shares.place(request.tenant):
            try:
                with self._metrics.tokenize.time():
                    inputs = await asyncio.to_thread(encode_inputs, model, request)
            except RequestError as error:
                return error.failure
            try:
                rows = await asyncio.wrap_future(model.engine.submit(request.tenant, inputs))
            except Exception as error:
                return Failure(
                    500, f"The model failed: {type(error).__name__}: {error}", "generation_failed"
                )
        if not rows.isfinite().all():
            return Failure(500, "The model's output is not finite.", "generation_failed")
        if request.dimensions:
            rows = rows[:, : request.dimensions]
            rows = torch.nn.functional.normalize(rows) if model.normalizes else rows
        return Encodings(
            rows.numpy().astype("<f4").tobytes(), [len(token_ids) for token_ids, _ in inputs]
        )

    async def generate(self, request: GenerationRequest) -> Failure:
        return wrong_task(self._model.task)

    async def tokenize(self, prompt: Chat | Text, with_pieces: bool) -> Tokenized | Failure:
        return (
            await self._tokenizing.tokenize(prompt, with_pieces)
            if isinstance(prompt, Text)
            else wrong_task(self._model.task)
        )

    async def detokenize(self, token_ids: list[int]) -> str | Failure:
        return await self._tokenizing.detokenize(token_ids)

    async def probe(self) -> bool:
        query = "a" if self._model.task == "rerank" else None
        answer = await self.encode(EncodeRequest(["a"], query))
        return not isinstance(answer, Failure) or answer.code == "overloaded"

    async def flush_cache(self) -> bool:
        return True

    def _ids_of_text(self, prompt: Any) -> list[int]:
        backend = self._model.vocabulary.backend
        (encoding,) = backend.encode_batch(
            [prompt.text], add_special_tokens=prompt.add_special_tokens
        )
        return list(encoding.ids)
