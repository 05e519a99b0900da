"""A generation as the ingress follows it: what has arrived, what it costs, and what is left for another replica."""

import operator
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.events import Accepted, Delta
from deployments.contracts.failures import HALTED, RequestError
from deployments.contracts.requests import GenerationRequest, Resume
from deployments.contracts.usage import Timing, Usage
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.dispatch.failover import FailoverStream
from deployments.ingress.dispatch.prefixes import prefix_hashes
from deployments.ingress.http.request_context import RequestContext

Connect = Callable[[list[bytes], Callable[[], Call[ServiceCalls, Any]]], FailoverStream]


class Generation:
    """A request on its way through a replica. Read it once, through `deltas` or `fold`."""

    accepted: Accepted

    def __init__(
        self,
        context: RequestContext,
        model: str,
        request: GenerationRequest,
        connect: Connect,
        ledger: Ledger,
    ) -> None:
        self.model = model
        self.request = request
        self.prompt_tokens = 0
        self.completion_tokens = 0
        self.cached_tokens = 0
        self.reasoning_tokens = 0
        self.finish_reasons: list[str] = []
        self.halted = False
        self.timing = Timing()
        self._calling: set[int] = set()
        self._context = context
        self._call = connect(prefix_hashes(request), self._what_is_left)
        self._received: dict[int, list[int]] | None = None
        self._ledger = ledger

    @property
    def unfinished(self) -> int:
        return len(self.request.prompts) * self.request.n - len(self.finish_reasons)

    async def accept(self) -> None:
        self.accepted = await self._call.next()
        self._received = {index: [] for index in range(self.unfinished)}
        self.prompt_tokens = sum(len(prompt.token_ids) for prompt in self.accepted.prompts)
        self.timing.first_token_s = time.monotonic() - self._context.started
        self._publish_usage()

    async def deltas(self) -> AsyncIterator[list[Delta]]:
        context, received = self._context, self._received or {}
        while self.unfinished:
            deltas = await self._next()
            if isinstance(deltas, Accepted):  # another replica has taken over
                continue
            context.first_token_s = context.first_token_s or time.monotonic() - context.started
            for delta in deltas:
                received[delta.index] += delta.token_ids
                if delta.finish_reason:
                    del received[delta.index]
                if delta.calls:
                    self._calling.add(delta.index)
                if delta.index == 0:
                    self.timing.add(delta.waits_s)
                self.completion_tokens += len(delta.token_ids)
                self.reasoning_tokens += delta.reasoning_tokens
                self.finish_reasons += [delta.finish_reason] if delta.finish_reason else []
                if (
                    delta.index % self.request.n == 0
                ):  # a prompt counts once, however many choices it has
                    self.cached_tokens += delta.cached_tokens
            self._publish_usage()
            yield deltas

    async def fold(self) -> list[Delta]:
        """Each choice's whole output, which makes a unary reply equal to the stream by construction."""
        choices = [Delta(index) for index in range(self.unfinished)]
        async for deltas in self.deltas():
            for delta in deltas:
                choices[delta.index].extend(delta)
        return choices

    def cancel(self) -> None:
        if (
            self.unfinished
        ):  # otherwise the stream ends by itself, and cancelling would only cost a call
            self._call.cancel()

    async def _next(self) -> list[Delta] | Accepted:
        try:
            event: list[Delta] | Accepted = await self._call.next()
        except RequestError as error:
            if error.failure != HALTED:
                raise
            self.halted = True
            self._call.cancel()
            # A call that may be unfinished must not look ready to run.
            return [
                Delta(i, finish_reason="length" if i in self._calling else "stop")
                for i in self._received or ()
            ]
        return event

    def _what_is_left(self) -> Call[ServiceCalls, Any]:
        resume = None if self._received is None else Resume(self.accepted, self._received)
        return Call(ServiceCalls.generate, replace(self.request, resume=resume))

    def _publish_usage(self) -> None:
        """Bills as tokens arrive, so that a long stream is not lost with its ingress."""
        context, usage = (
            self._context,
            Usage(1, self.prompt_tokens, self.completion_tokens, self.cached_tokens),
        )
        self._ledger.bill(
            context.caller.id,
            self.model,
            Usage(*map(operator.sub, usage, context.usage or Usage())),
        )
        context.usage = self.timing.usage = usage
        self.timing.ended_at = 0 if self.unfinished else time.time()
