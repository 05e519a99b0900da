"""Serves requests from a loaded model. The replica is a thin Ray wrapper around this."""

import asyncio
import contextlib
import threading
import time
import uuid
from collections.abc import AsyncGenerator, Iterable, Iterator
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from deployments.contracts.events import Accepted, AcceptedPrompt, Event, Tokenized
from deployments.contracts.failures import REPLICA_LOST, Failure, RequestError, overloaded
from deployments.contracts.requests import (
    Chat,
    EncodeRequest,
    GenerationRequest,
    Tenant,
    Text,
    wrong_task,
)
from deployments.engine.engine import Output
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.engine.thread import EngineThread
from deployments.model.generate.choice import Choice
from deployments.model.generate.loading import LoadedModel
from deployments.model.generate.mailbox import Mailbox
from deployments.model.metrics import ReplicaMetrics
from deployments.model.prompt.tokenizing import Tokenizing
from deployments.shares import Shares

# A yield costs milliseconds of CPU across Ray's processes, so streams yield less often as they multiply.
_SHORTEST_PAUSE_S = 0.05
_PAUSE_PER_STREAM_S = 0.025
_LONGEST_PAUSE_S = 0.2
_UNARY_PAUSE_S = 1.0
_PROBE_POLL_S = 0.02
# So that one key's long prompts and grammars leave worker threads for the others.
_THREADS_A_TENANT = 2

_Result = TypeVar("_Result")


def _next_beat(now: float, pause: float) -> float:
    """Streams that yield together wake each of Ray's processes once, and interrupt the kernels once."""
    return (round(now / pause) + 1) * pause if pause else now


class ModelService:
    def __init__(self, model: LoadedModel, max_in_flight: int, metrics: ReplicaMetrics) -> None:
        self.model = model
        self._metrics = metrics
        model.engine.on_step = metrics.step_ran
        self.thread = EngineThread(model.engine, model.cores)
        self._shares = Shares()
        self._accepting: WeakValueDictionary[Tenant, asyncio.Semaphore] = WeakValueDictionary()
        self._max_in_flight = max_in_flight
        limits, encode = model.admission.limits, model.admission.encoder.encode
        self._tokenizing = Tokenizing(
            model.vocabulary,
            limits.vocab_size,
            limits.context,
            lambda prompt: encode(prompt).token_ids,
        )

    @property
    def problem(self) -> str | None:
        return self.thread.fault or ("the engine is stuck in a step" if self.thread.stuck else None)

    def report(self) -> dict[str, Any]:
        """The fields of a ReplicaReport. It also brings the gauges up to date."""
        admission, engine = self.model.admission, self.model.engine
        runner, scheduler = engine.runner, engine.scheduler
        pool, metrics = scheduler.pool, self._metrics
        metrics.running.set(len(scheduler.running))
        metrics.waiting.set(len(scheduler.waiting))
        metrics.kv_blocks.set(pool.size)
        metrics.kv_blocks_used.set(used := pool.size - pool.available)
        metrics.note_drafts(engine.guessed, engine.confirmed)
        runners = [
            runner,
            *([engine.drafter.model.runner] if engine.drafter and engine.drafter.model else []),
        ]
        return {
            "task": "generate",
            "takes_images": admission.encoder.template.takes_images,
            "runner": runner.name,
            "kernels": runner.kernels,
            "fallbacks": tuple(runner.fallbacks),
            "tool_format": admission.replies.markup.tool_format,
            "max_context": admission.limits.context,
            "memory_bytes": sum(
                each.weight_bytes + pool.size * each.block_bytes for each in runners
            ),
            "in_flight": self.in_flight,
            "kv_blocks": pool.size,
            "kv_blocks_used": used,
        }

    @property
    def in_flight(self) -> int:
        return self._shares.total

    async def generate(self, request: GenerationRequest) -> AsyncGenerator[Event]:
        """Closing or cancelling the generator frees the request's blocks, at any stage."""
        if not self._shares.has_room(request.tenant, self._max_in_flight):
            yield overloaded(
                f"The model's queue is full ({self._max_in_flight} requests). Try again shortly."
            ).failure
            return
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._shares.place(request.tenant))
            ended = threading.Event()
            cleanup.callback(ended.set)
            try:
                async with self._accepting.setdefault(
                    request.tenant, asyncio.Semaphore(_THREADS_A_TENANT)
                ):
                    accepted, choices = await asyncio.to_thread(self._accept, request, ended)
            except RequestError as error:
                yield error.failure
                return
            loop = asyncio.get_running_loop()
            mailbox = Mailbox(len(choices), loop)
            forward = partial(self._forward, mailbox, time.monotonic())
            self.thread.submit({choice.sequence: partial(forward, choice) for choice in choices})
            cleanup.callback(self.thread.cancel, [choice.sequence for choice in choices])
            yield accepted
            text_sent = False
            while not mailbox.drained:
                pause = self._pause(request.stream, text_sent)
                if deltas := await mailbox.take(not_before=_next_beat(loop.time(), pause)):
                    text_sent = text_sent or any(delta.shows_something for delta in deltas)
                    yield deltas
            if mailbox.failure:
                yield REPLICA_LOST if self.thread.fault else mailbox.failure

    async def probe(self) -> bool:
        """Returns once the engine has finished a step: of its own work if it has any, else of a one-token probe."""
        steps = self.thread.steps
        while self.thread.steps == steps and not self.model.engine.idle:  # noqa: ASYNC110
            await asyncio.sleep(_PROBE_POLL_S)
        if self.thread.steps != steps:
            return True
        probe, outputs = Sequence([0], SamplingParams(max_tokens=1)), list[Output]()

        def listen(output: Output) -> bool:
            outputs.append(output)
            return True

        self.thread.submit(
            {probe: listen}
        )  # it ends by itself, and is too short to leave a block in the cache
        while not outputs:  # noqa: ASYNC110
            await asyncio.sleep(_PROBE_POLL_S)
        return outputs[0].error is None

    async def flush_cache(self) -> bool:
        return await asyncio.wrap_future(self.thread.forget_prefixes())

    async def tokenize(self, prompt: Chat | Text, with_pieces: bool) -> Tokenized | Failure:
        return await self._tokenizing.tokenize(prompt, with_pieces)

    async def detokenize(self, token_ids: list[int]) -> str | Failure:
        return await self._tokenizing.detokenize(token_ids)

    async def encode(self, request: EncodeRequest) -> Failure:
        return wrong_task("generate")

    def _pause(self, streamed: bool, text_sent: bool) -> float:
        if not streamed:  # but a unary request that is halted, or moved, should not lose much
            return _UNARY_PAUSE_S if text_sent else _LONGEST_PAUSE_S
        return text_sent * min(
            max(_PAUSE_PER_STREAM_S * self.in_flight, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S
        )

    def _accept(
        self, request: GenerationRequest, ended: threading.Event
    ) -> tuple[Accepted, list[Choice]]:
        """Runs in a worker thread, which cannot be cancelled, so it looks at `ended` as it goes."""

        def while_wanted(items: Iterable[_Result]) -> Iterator[_Result]:
            return takewhile(lambda _: not ended.is_set(), items)

        model, resume = self.model, request.resume
        if resume and resume.accepted.revision != model.revision:
            raise RequestError(
                Failure(503, "The model's weights changed during the reply.", "model_changed")
            )
        with self._metrics.tokenize.time():
            plans = list(while_wanted(model.admission.plan(request)))
        delivered = (
            resume.token_ids if resume else {index: [] for index in range(len(plans) * request.n)}
        )
        choices, request_id = [], uuid.uuid4().hex
        for index, token_ids in while_wanted(delivered.items()):
            choices.append(
                Choice(
                    request, request_id, index, plans[index // request.n], model.admission.replies
                )
            )
            choices[-1].replay(token_ids)
        prompts = [AcceptedPrompt(plan.prompt.token_ids, plan.params.seed) for plan in plans]
        accepted = (
            resume.accepted
            if resume
            else Accepted(request_id, prompts, model.revision, model.fingerprint)
        )
        return accepted, choices

    def _forward(
        self, mailbox: Mailbox, submitted_at: float, choice: Choice, output: Output
    ) -> bool:
        """Runs on the engine's thread."""
        if output.error:
            mailbox.put(Failure(500, f"Generation failed: {output.error}", "generation_failed"))
            return True
        if not choice.started and (scheduled_at := choice.sequence.scheduled_at):
            self._metrics.first_output(scheduled_at - submitted_at, time.monotonic() - scheduled_at)
        try:
            delta = choice.advance(output)
        except RequestError as error:
            mailbox.put(error.failure)
            return True
        self._metrics.generated.inc(len(delta.token_ids))
        mailbox.put(delta)
        return delta.finish_reason is not None
