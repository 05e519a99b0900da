"""Serves requests from a loaded model that generates text. The replica wraps this for Ray."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial
from typing import Any, final

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.adapters import Adapter
from deployments.contracts.events import Event, Tokenized
from deployments.contracts.failures import (
    REPLICA_LOST,
    REPLICA_UNFIT,
    Failure,
    RequestError,
    overloaded,
)
from deployments.contracts.requests import (
    Chat,
    EncodeRequest,
    GenerationRequest,
    Tenant,
    Text,
    wrong_task,
)
from deployments.contracts.speech import TranscriptionRequest
from deployments.engine.output import Output
from deployments.engine.sequence import LoadedAdapter, SamplingParams, Sequence
from deployments.engine.thread import EngineThread
from deployments.model.adapters.pool import AdapterPool
from deployments.model.generate.choice import Choice
from deployments.model.generate.loading import LoadedModel
from deployments.model.generate.logprobs import UnsentPromptLogprobs
from deployments.model.generate.mailbox import Mailbox
from deployments.model.generate.pacing import next_send_time
from deployments.model.generate.preparing import prepare
from deployments.model.metrics import ReplicaMetrics
from deployments.model.prompt.tokenizing import Tokenizing
from deployments.model.workers import FairWorkers
from deployments.shares import Shares

_PROBE_POLL_S = 0.02


@final
class ModelService(ServiceCalls):
    """Takes each request from its admission, through the engine, to its stream of events.

    The methods run on the replica's event loop, which every stream shares. Work that grows with a
    request therefore goes to `FairWorkers`, and no event holds more than a bounded part of a reply.
    """

    def __init__(self, model: LoadedModel, max_in_flight: int, metrics: ReplicaMetrics) -> None:
        self.model = model
        model.engine.on_step = metrics.step_ran
        self.thread = EngineThread(model.engine, model.cores)
        self._metrics = metrics
        self._max_in_flight = max_in_flight
        self._shares = Shares()
        self._workers = FairWorkers()
        self._adapters = AdapterPool(model.adapter_loader, model.config.max_loaded_adapters)
        self._tokenizing = Tokenizing(
            self._workers,
            model.vocabulary,
            vocab_size=model.admission.limits.vocab_size,
            context=model.admission.limits.context,
            encode_chat=lambda chat, limit: model.admission.encoder.encode(chat, limit),
        )

    @property
    def problem(self) -> str | None:
        """Why the replica cannot serve at this moment, or None if it can."""
        if fault := self.thread.fault:
            return fault
        if self.thread.stuck:
            return "the engine is stuck in a step"
        return None

    @property
    def in_flight(self) -> int:
        return self._shares.total

    @property
    def held_adapters(self) -> tuple[str, ...]:
        """The versions of the adapters that are in memory."""
        return self._adapters.versions

    def report(self) -> dict[str, Any]:
        """Returns fields of a ReplicaReport, and brings the replica's gauges up to date."""
        admission = self.model.admission
        engine = self.model.engine
        blocks = engine.scheduler.cache.kv_blocks
        blocks_used = engine.scheduler.cache.kv_blocks_used
        self._metrics.running.set(len(engine.scheduler.running))
        self._metrics.waiting.set(engine.scheduler.waiting.live_count)
        self._metrics.kv_blocks.set(blocks)
        self._metrics.kv_blocks_used.set(blocks_used)
        self._metrics.note_drafts(engine.guessed, engine.confirmed)
        return {
            "task": "generate",
            "takes_images": admission.encoder.template.takes_images,
            "runner": engine.runner.name,
            "kernels": engine.runner.kernels,
            "fallbacks": tuple(engine.runner.fallbacks),
            "tool_format": admission.replies.markup.tool_format,
            "max_context": admission.limits.context,
            "memory_bytes": self._memory_bytes(),
            "weight_bytes": (engine.runner.weight_bytes, *engine.runner.rank_weight_bytes),
            "rank_pids": engine.runner.rank_pids,
            "in_flight": self.in_flight,
            "kv_blocks": blocks,
            "kv_blocks_used": blocks_used,
            "adapters": self.held_adapters,
        }

    async def generate(self, request: GenerationRequest) -> AsyncGenerator[Event]:
        """Closing or cancelling the generator ends the request's work, at any stage."""
        if not self._shares.has_room(request.tenant, self._max_in_flight):
            message = f"The model's queue is full ({self._max_in_flight} requests)."
            yield overloaded(f"{message} Try again shortly.").failure
            return
        async with contextlib.AsyncExitStack() as held:
            held.enter_context(self._shares.place(request.tenant))
            try:
                adapter = await held.enter_async_context(self._adapter_for(request))
                with self._metrics.timing_tokenize(request.tenant):
                    job = prepare(self.model, request, adapter)
                    accepted, unfinished = await self._workers.run(request.tenant, job)
            except RequestError as error:
                yield error.failure
                return
            sequences = [choice.sequence for choice in unfinished.values()]
            mailbox = self._submit(unfinished)
            if adapter and request.tenant.is_low_priority:
                # The ingress then sends the request again, and it goes on where it stopped.
                leave = partial(mailbox.put, REPLICA_UNFIT)
                held.enter_context(self._adapters.giving_way(adapter, leave))
            try:
                yield accepted
                async with contextlib.aclosing(self._read(request, mailbox, unfinished)) as events:
                    async for event in events:
                        yield event
            finally:
                # Even a choice that has met a stop string may still be running on a GPU.
                self.thread.cancel(sequences)

    async def load_adapter(self, adapter: Adapter) -> str | Failure:
        """Brings an adapter into memory ahead of its requests, and returns its version."""
        try:
            loaded = await self._adapters.acquire(adapter, Tenant())
        except RequestError as error:
            return error.failure
        self._adapters.release(loaded)
        return loaded.version

    async def probe(self) -> bool:
        """Returns once the engine has finished a step. An idle engine is given a token to write."""
        steps = self.thread.steps
        while self.thread.steps == steps and not self.model.engine.idle:  # noqa: ASYNC110
            await asyncio.sleep(_PROBE_POLL_S)
        if self.thread.steps != steps:
            return True
        outputs: list[Output] = []

        def listen(output: Output) -> bool:
            outputs.append(output)
            return True

        # The sequence needs no cleanup: it ends by itself, and is too short to be kept in the
        # prefix cache.
        self.thread.submit({Sequence([0], SamplingParams(max_tokens=1)): listen})
        while not outputs:  # noqa: ASYNC110
            await asyncio.sleep(_PROBE_POLL_S)
        return outputs[0].error is None

    async def flush_cache(self) -> bool:
        """Empties the prefix cache. Returns False, and keeps the cache, if requests are running."""
        return await asyncio.wrap_future(self.thread.forget_prefixes())

    async def tokenize(
        self, prompt: Chat | Text, with_pieces: bool, tenant: Tenant
    ) -> Tokenized | Failure:
        return await self._tokenizing.tokenize(prompt, with_pieces, tenant)

    async def detokenize(self, token_ids: list[int], tenant: Tenant) -> str | Failure:
        return await self._tokenizing.detokenize(token_ids, tenant)

    async def encode(self, request: EncodeRequest) -> Failure:
        return wrong_task("generate")

    async def transcribe(self, request: TranscriptionRequest) -> Failure:
        return wrong_task("generate")

    @contextlib.asynccontextmanager
    async def _adapter_for(self, request: GenerationRequest) -> AsyncIterator[LoadedAdapter | None]:
        """Keeps the request's adapter, if it has one, in its slot."""
        if request.adapter is None:
            yield None
            return
        loaded = await self._adapters.acquire(request.adapter, request.tenant)
        try:
            yield loaded
        finally:
            # A cancelled sequence runs until the engine removes it. With another adapter in its
            # slot, it would put wrong blocks in the prefix cache.
            self.thread.call_after(request.tenant, partial(self._adapters.release, loaded))

    def _memory_bytes(self) -> int:
        """The size of the weights, adapters and caches, with a draft model and a vision tower."""
        engine = self.model.engine
        runner = engine.runner
        total = runner.weight_bytes + engine.scheduler.cache.sizes.bytes_for(runner.cache_needs)
        total += self._adapters.bytes_used + runner.other_ranks_bytes
        if engine.drafter and (draft := engine.drafter.model):
            total += draft.runner.weight_bytes
            total += draft.cache_sizes.bytes_for(draft.runner.cache_needs)
        if engine.image_encoder:
            total += engine.image_encoder.tower.weight_bytes
        return total

    def _submit(self, choices: dict[int, Choice]) -> Mailbox:
        """Hands the choices to the engine, and returns the mailbox that their deltas arrive in."""
        mailbox = Mailbox(len(choices), asyncio.get_running_loop())
        listen = partial(self._on_output, mailbox, time.monotonic())
        self.thread.submit({each.sequence: partial(listen, each) for each in choices.values()})
        return mailbox

    async def _read(
        self, request: GenerationRequest, mailbox: Mailbox, unfinished: dict[int, Choice]
    ) -> AsyncGenerator[Event]:
        """Yields the request's events after `Accepted`, and removes choices as they finish."""
        loop = asyncio.get_running_loop()
        prompt_logprobs = UnsentPromptLogprobs(self.model.vocabulary.cached_piece)
        text_sent = False
        while not mailbox.drained:
            streams = self._shares.live.total
            not_before = next_send_time(loop.time(), request.stream, text_sent, streams)
            deltas = await mailbox.take(not_before)
            for delta in deltas:
                choice = unfinished[delta.index]
                prompt_logprobs.add(delta.index // request.n, choice.sequence, choice.echo.offsets)
                if delta.finish_reason:
                    del unfinished[delta.index]
                if delta.shows_something:
                    text_sent = True
            while prompt_logprobs:
                yield await self._workers.run(request.tenant, prompt_logprobs.next_event())
            if deltas:
                yield deltas
        if mailbox.failure:
            # A fault belongs to this replica and not to the request, so another replica may resume.
            yield REPLICA_LOST if self.thread.fault else mailbox.failure

    def _on_output(
        self, mailbox: Mailbox, submitted_at: float, choice: Choice, output: Output
    ) -> bool:
        """Posts an output's delta, off the event loop. Returns whether the choice has ended."""
        if output.error:
            mailbox.put(Failure(500, f"Generation failed: {output.error}", "generation_failed"))
            return True
        queue_and_prefill_s = None
        if not choice.started_here and (scheduled_at := choice.sequence.scheduled_at):
            queued_s = scheduled_at - submitted_at
            prefill_s = time.monotonic() - scheduled_at
            queue_and_prefill_s = (queued_s, prefill_s)
            if not choice.started and not choice.sequence.tenant.is_low_priority:
                self._metrics.first_output(queued_s, prefill_s)
        try:
            delta = choice.advance(output)
        except RequestError as error:
            mailbox.put(error.failure)
            return True
        delta.queue_and_prefill_s = queue_and_prefill_s
        self._metrics.generated.inc(len(delta.token_ids))
        mailbox.put(delta)
        return delta.finish_reason is not None
