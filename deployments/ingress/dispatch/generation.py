"""A generation as the ingress follows it: what has arrived, what it costs, and what is left."""

import copy
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.events import Accepted, Delta, PromptLogprobs
from deployments.contracts.failures import HALTED, RequestError
from deployments.contracts.requests import GenerationRequest, Resume
from deployments.contracts.usage import Timing, Usage
from deployments.ingress.access.meter import Meter
from deployments.ingress.dispatch.failover import OpenStream
from deployments.ingress.dispatch.prefixes import prefix_hashes
from deployments.ingress.dispatch.prompt_logprobs import ReceivedPromptLogprobs
from deployments.ingress.http.request_context import RequestContext


@dataclass
class _Progress:
    """What another replica needs to go on.

    The stream refers to this and not to its `Generation`. That would make a cycle, and every
    request's prompts would stay in memory until the garbage collector ran.
    """

    request: GenerationRequest
    accepted: Accepted | None = None
    received: dict[int, list[int]] = field(default_factory=dict)
    """The tokens so far of each unfinished choice."""

    def remaining_work(self) -> Call[ServiceCalls, Any]:
        request = self.request
        if self.accepted:
            request = replace(request, resume=Resume(self.accepted, self.received))
        return Call(ServiceCalls.generate, request)


class Generation:
    """A request on its way through a replica. Read it once, through `deltas` or `fold`."""

    accepted: Accepted

    def __init__(
        self,
        context: RequestContext,
        request: GenerationRequest,
        open_stream: OpenStream,
        meter: Meter,
    ) -> None:
        self.model = meter.model
        self.shown_model = context.model_shown_as or meter.model
        """What the reply calls the model."""
        self.meter = meter
        self.request = request
        self.prompt_tokens = 0
        self.completion_tokens = 0
        self.cached_tokens = 0
        self.reasoning_tokens = 0
        self.finish_reasons: list[str] = []
        self.halted = False
        """Whether its key stopped it. The reply then ends normally, with what was written."""
        self.timing = Timing()
        self.on_first_token: Callable[[float], None] | None = None
        """Is given the seconds from the request's arrival to its first token."""
        self._context = context
        adapter_version = request.adapter.version if request.adapter else None
        self._progress = _Progress(request)
        prefixes = prefix_hashes(request)
        self._stream = open_stream(prefixes, self._progress.remaining_work, adapter_version)
        self._choices_with_calls: set[int] = set()
        self._prompt_logprobs = ReceivedPromptLogprobs(request.n)

    @property
    def unfinished(self) -> int:
        """How many choices have not ended yet."""
        return len(self.request.prompts) * self.request.n - len(self.finish_reasons)

    async def accept(self) -> None:
        """Waits until a replica has checked the request and queued it."""
        self.accepted = await self._stream.next()
        self._progress.accepted = self.accepted
        if resume := self.request.resume:
            # Another ingress began this generation, and has counted its prompt and these tokens.
            self._progress.received = copy.deepcopy(resume.token_ids)
        else:
            self._progress.received = {index: [] for index in range(self.unfinished)}
            self.prompt_tokens = sum(len(prompt.token_ids) for prompt in self.accepted.prompts)
        self.timing.first_token_s = self._context.elapsed_s

    async def deltas(self, bills: bool = True) -> AsyncIterator[list[Delta]]:
        """Without `bills`, the caller sees to the billing, as a background job does."""
        # Billing starts here and not in `accept`. A protocol may still refuse the request between
        # the two, and a refused request is free.
        self._note_usage(bills)
        while self.unfinished:
            deltas = await self._next_deltas_or_halt()
            if self._context.first_token_s is None:
                self._note_first_token(deltas)
            for delta in deltas:
                self._count(delta)
            self._note_usage(bills)
            yield deltas

    async def fold(self) -> list[Delta]:
        """Each choice's whole output. Being the stream added up, it cannot differ from a stream."""
        choices = [Delta(index) for index in range(self.unfinished)]
        async for deltas in self.deltas():
            for delta in deltas:
                choices[delta.index].extend(delta)
        return choices

    def cancel(self) -> None:
        # A finished stream ends by itself, and cancelling it would only cost one more Ray call.
        if self.unfinished:
            self._stream.cancel()

    async def _next_deltas_or_halt(self) -> list[Delta]:
        try:
            return await self._next_deltas()
        except RequestError as error:
            if error.failure != HALTED:
                raise
            self.halted = True
            self._stream.cancel()
            return [self._halted_ending(index) for index in self._progress.received]

    async def _next_deltas(self) -> list[Delta]:
        while True:
            event: Accepted | PromptLogprobs | list[Delta] = await self._stream.next()
            if isinstance(event, Accepted):  # Another replica has taken over.
                self._prompt_logprobs.discard_parts()
            elif isinstance(event, PromptLogprobs):
                self._prompt_logprobs.add(event)
            else:
                return [self._prompt_logprobs.prepended_to(delta) for delta in event]

    def _note_first_token(self, deltas: list[Delta]) -> None:
        seconds = self._context.elapsed_s
        self._context.first_token_s = seconds
        if self.on_first_token is None or self.halted or self.request.resume:
            return
        waits_s = [delta.waits_s[0] for delta in deltas if delta.waits_s]
        if waits_s and not self.request.stream:
            # Such a reply's tokens arrive in bulk, so only the replica knows when the first came.
            seconds = min(seconds, self.timing.first_token_s + min(waits_s))
        self.on_first_token(seconds)

    def _halted_ending(self, index: int) -> Delta:
        if index in self._choices_with_calls:
            # The tool call may be half written. "length" tells the client not to run it.
            return Delta(index, finish_reason="length")
        return Delta(index, finish_reason="stop")

    def _count(self, delta: Delta) -> None:
        self._progress.received[delta.index] += delta.token_ids
        self.completion_tokens += len(delta.token_ids)
        self.reasoning_tokens += delta.reasoning_tokens
        # A prompt is billed once however many choices it has, so only its first choice counts.
        if delta.index % self.request.n == 0:
            self.cached_tokens += delta.cached_tokens
        if delta.index == 0:
            self.timing.add(delta.waits_s)
        if delta.calls:
            self._choices_with_calls.add(delta.index)
        if delta.finish_reason:
            self.finish_reasons.append(delta.finish_reason)
            del self._progress.received[delta.index]

    def _note_usage(self, bills: bool) -> None:
        """Bills tokens as they arrive, so that a long stream is not free if its ingress dies."""
        usage = Usage(1, self.prompt_tokens, self.completion_tokens, self.cached_tokens)
        usage = self.meter.record(usage, bills)
        self._context.usage = usage
        self._context.reasoning_tokens = self.reasoning_tokens
        self.timing.usage = usage
        if not self.unfinished:
            self.timing.ended_at = time.time()
