"""Serves requests from a loaded model. The replica is a thin Ray wrapper around this."""

import asyncio
import contextlib
import threading
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from typing import TypeVar
from weakref import WeakValueDictionary

from deployments.engine.engine import Output
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.engine.thread import EngineThread
from deployments.generation import (
    REPLICA_LOST,
    Accepted,
    AcceptedPrompt,
    Chat,
    Event,
    Failure,
    GenerationRequest,
    RequestError,
    Tenant,
    Text,
    Tokenized,
    invalid,
    overloaded,
)
from deployments.model.choice import Choice
from deployments.model.loading import LoadedModel
from deployments.model.mailbox import Mailbox
from deployments.model.metrics import ReplicaMetrics
from deployments.model.prompts import character_count
from deployments.shares import Shares

# A yield costs milliseconds of CPU across Ray's processes, so streams yield less often as they multiply.
_SHORTEST_PAUSE_S = 0.05
_PAUSE_PER_STREAM_S = 0.025
_LONGEST_PAUSE_S = 0.2
_UNARY_PAUSE_S = 1.0
_PROBE_POLL_S = 0.02
_MAX_TOKENIZE_CHARACTERS = 2**21
_MAX_TOKENIZER_CALLS = 32
# So that one key's long prompts and grammars leave worker threads for the others.
_THREADS_A_TENANT = 2

_Result = TypeVar("_Result")


class ModelService:
    def __init__(self, model: LoadedModel, max_in_flight: int, metrics: ReplicaMetrics) -> None:
        self.model = model
        self._metrics = metrics
        model.engine.on_step = metrics.step_ran
        self.thread = EngineThread(model.engine)
        self._shares = Shares()
        self._accepting: WeakValueDictionary[Tenant, asyncio.Semaphore] = WeakValueDictionary()
        self._max_in_flight = max_in_flight
        # A thread of their own, so that /tokenize and /detokenize never delay a generation.
        self._tokenizer_thread = ThreadPoolExecutor(1, "tokenizer")
        self._tokenizer_calls = 0

    @property
    def in_flight(self) -> int:
        return self._shares.total

    async def generate(self, request: GenerationRequest) -> AsyncGenerator[Event]:
        """Closing or cancelling the generator frees the request's blocks, at any stage."""
        if not self._shares.has_room(request.tenant, self._max_in_flight):
            yield overloaded(f"The model's queue is full ({self._max_in_flight} requests). Try again shortly.").failure
            return
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._shares.place(request.tenant))
            ended = threading.Event()
            cleanup.callback(ended.set)
            try:
                async with self._accepting.setdefault(request.tenant, asyncio.Semaphore(_THREADS_A_TENANT)):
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
                if deltas := await mailbox.take(not_before=loop.time() + pause):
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

        self.thread.submit({probe: listen})  # it ends by itself, and is too short to leave a block in the cache
        while not outputs:  # noqa: ASYNC110
            await asyncio.sleep(_PROBE_POLL_S)
        return outputs[0].error is None

    async def flush_cache(self) -> bool:
        return await asyncio.wrap_future(self.thread.forget_prefixes())

    async def tokenize(self, prompt: Chat | Text, with_pieces: bool) -> Tokenized | Failure:
        def work() -> Tokenized:
            if (length := character_count(prompt)) > _MAX_TOKENIZE_CHARACTERS:
                param = "prompt" if isinstance(prompt, Text) else "messages"
                raise invalid(f"{param} has {length} characters, but the limit is {_MAX_TOKENIZE_CHARACTERS}.", param)
            token_ids = self.model.admission.encoder.encode(prompt).token_ids
            pieces = {token: self.model.vocabulary.piece(token) for token in set(token_ids)} if with_pieces else {}
            spelled = [pieces[token] for token in token_ids] if with_pieces else []
            return Tokenized(token_ids, spelled, self.model.admission.limits.context)

        return await self._use_tokenizer(work)

    async def detokenize(self, token_ids: list[int]) -> str | Failure:
        def work() -> str:
            self.model.admission.require_known_ids(token_ids, "tokens")
            return self.model.vocabulary.decode(token_ids)

        return await self._use_tokenizer(work)

    async def _use_tokenizer(self, work: Callable[[], _Result]) -> _Result | Failure:
        if self._tokenizer_calls >= _MAX_TOKENIZER_CALLS:
            return overloaded("The tokenizer's queue is full. Try again shortly.").failure
        self._tokenizer_calls += 1
        try:
            return await asyncio.wrap_future(self._tokenizer_thread.submit(work))
        except RequestError as error:
            return error.failure
        finally:
            self._tokenizer_calls -= 1

    def _pause(self, streamed: bool, text_sent: bool) -> float:
        if not streamed:  # but a unary request that is halted, or moved, should not lose much
            return _UNARY_PAUSE_S if text_sent else _LONGEST_PAUSE_S
        return text_sent * min(max(_PAUSE_PER_STREAM_S * self.in_flight, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)

    def _accept(self, request: GenerationRequest, ended: threading.Event) -> tuple[Accepted, list[Choice]]:
        """Runs in a worker thread, which cannot be cancelled, so it looks at `ended` as it goes."""

        def while_wanted(items: Iterable[_Result]) -> Iterator[_Result]:
            return takewhile(lambda _: not ended.is_set(), items)

        model, resume = self.model, request.resume
        if resume and resume.accepted.revision != model.revision:
            raise RequestError(Failure(503, "The model's weights changed during the reply.", "model_changed"))
        with self._metrics.tokenize.time():
            plans = list(while_wanted(model.admission.plan(request)))
        delivered = resume.token_ids if resume else {index: [] for index in range(len(plans) * request.n)}
        choices, request_id = [], uuid.uuid4().hex
        for index, token_ids in while_wanted(delivered.items()):
            choices.append(Choice(request, request_id, index, plans[index // request.n], model.admission.replies))
            choices[-1].replay(token_ids)
        prompts = [AcceptedPrompt(plan.prompt.token_ids, plan.params.seed) for plan in plans]
        accepted = resume.accepted if resume else Accepted(request_id, prompts, model.revision, model.fingerprint)
        return accepted, choices

    def _forward(self, mailbox: Mailbox, submitted_at: float, choice: Choice, output: Output) -> bool:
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
        mailbox.put(delta)
        return delta.finish_reason is not None
