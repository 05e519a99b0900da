"""The one generation path: limits, the call to a replica, cancellation and billing, beneath every protocol."""

import operator
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from deployments.generation import Accepted, Chat, Delta, GenerationRequest, RequestError, Resume, Text
from deployments.ingress.catalog import Catalog
from deployments.ingress.exchange import Exchange
from deployments.ingress.failover import Call
from deployments.ingress.ledger import Ledger
from deployments.ingress.limits import Limiter
from deployments.ingress.metrics import IngressMetrics
from deployments.ingress.prefixes import prefix_hashes
from deployments.ingress.watch import Watch
from deployments.messages import Usage

_Connect = Callable[[list[bytes], Callable[[], tuple[Any, ...]]], Call]
_TEMPLATE_TOKENS = 64
_TOOL_PROMPT_TOKENS = 256
_CONTEXT_IF_UNKNOWN = 2**17


class Generation:
    """A request on its way through a replica. Read it once, through `deltas` or `fold`."""

    accepted: Accepted

    def __init__(
        self, exchange: Exchange, model: str, request: GenerationRequest, connect: _Connect, ledger: Ledger
    ) -> None:
        self.model = model
        self.request = request
        self.prompt_tokens = 0
        self.completion_tokens = 0
        self.cached_tokens = 0
        self.reasoning_tokens = 0
        self.finish_reasons: list[str] = []
        self._exchange = exchange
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
        self._publish_usage()

    async def deltas(self) -> AsyncIterator[list[Delta]]:
        exchange, received = self._exchange, self._received or {}
        while self.unfinished:
            deltas: list[Delta] | Accepted = await self._call.next()
            if isinstance(deltas, Accepted):  # another replica has taken over
                continue
            exchange.first_token_s = exchange.first_token_s or time.monotonic() - exchange.started
            for delta in deltas:
                received[delta.index] += delta.token_ids
                if delta.finish_reason:
                    del received[delta.index]
                self.completion_tokens += len(delta.token_ids)
                self.reasoning_tokens += delta.reasoning_tokens
                self.finish_reasons += [delta.finish_reason] if delta.finish_reason else []
                if delta.index % self.request.n == 0:  # a prompt counts once, however many choices it has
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
        if self.unfinished:  # otherwise the stream ends by itself, and cancelling would only cost a call
            self._call.cancel()

    def _what_is_left(self) -> tuple[str, GenerationRequest]:
        resume = None if self._received is None else Resume(self.accepted, self._received)
        return "generate", replace(self.request, resume=resume)

    def _publish_usage(self) -> None:
        """Bills as tokens arrive, so that a long stream is not lost with its ingress."""
        exchange, usage = self._exchange, Usage(1, self.prompt_tokens, self.completion_tokens, self.cached_tokens)
        self._ledger.bill(exchange.caller.id, self.model, Usage(*map(operator.sub, usage, exchange.usage or Usage())))
        exchange.usage = usage


class Relay:
    def __init__(
        self, catalog: Catalog, limiter: Limiter, ledger: Ledger, metrics: IngressMetrics, watch: Watch
    ) -> None:
        self._catalog = catalog
        self._limiter = limiter
        self._ledger = ledger
        self._metrics = metrics
        self._watch = watch

    async def generate(self, exchange: Exchange, model: str | None, request: GenerationRequest) -> Generation:
        """Returns once a replica has accepted the request, so that a refusal can still be an HTTP error."""
        scope = "" if exchange.config.share_prefix_cache else exchange.caller.id
        request = replace(request, cache_scope=scope, tenant=exchange.caller.tenant)
        async with exchange.within_deadline():
            name, connect = await self._admit(exchange, model, request)
        generation = Generation(exchange, name, request, connect, self._ledger)
        exchange.cleanup.callback(self._settle, exchange, generation)
        await generation.accept()
        return generation

    async def call(self, exchange: Exchange, model: str | None, method: str, *arguments: Any) -> Any:
        """A replica's method that generates nothing. It counts as a request, but bills no tokens."""
        async with exchange.within_deadline():
            _, connect = await self._admit(exchange, model, None)
        call = connect([], lambda: (method, *arguments))
        try:
            return await call.next()
        except BaseException:
            call.cancel()
            raise

    async def _admit(
        self, exchange: Exchange, model: str | None, request: GenerationRequest | None
    ) -> tuple[str, _Connect]:
        key = exchange.caller
        gate = await self._catalog.resolve(key, model)
        exchange.model = gate.name
        if gate.refusal:
            raise RequestError(gate.refusal)
        context = gate.status.max_context or _CONTEXT_IF_UNKNOWN
        try:
            tokens = most_tokens(request, context) if request and key.limits.tokens_per_day else 0
            exchange.cleanup.callback(await self._limiter.admit(key, tokens))
        finally:
            exchange.reply_headers |= self._limiter.headers(key)
        handle = await gate.enter(exchange)
        # Only now, so that requests waiting for one model to load take no room from the others.
        await self._limiter.admit_to_server(key, exchange.cleanup)
        return gate.name, partial(
            Call, exchange, handle, self._watch, on_failover=self._metrics.failovers.labels(gate.name).inc
        )

    def _settle(self, exchange: Exchange, generation: Generation) -> None:
        """Runs however the request ends."""
        generation.cancel()
        metrics, model, usage = self._metrics, generation.model, exchange.usage
        if usage is None:
            return
        metrics.prompt_tokens.labels(model).inc(usage.prompt_tokens)
        metrics.completion_tokens.labels(model).inc(usage.completion_tokens)
        metrics.cached_tokens.labels(model).inc(usage.cached_tokens)
        for prompt in generation.accepted.prompts:
            metrics.prompt_length.labels(model).observe(len(prompt.token_ids))
        for reason in generation.finish_reasons + ["abort"] * generation.unfinished:
            metrics.finishes.labels(model, reason).inc()
        # A unary request's tokens travel in bulk, so their arrival says nothing.
        if generation.request.stream and exchange.first_token_s:
            metrics.first_token.labels(model).observe(exchange.first_token_s)
            if not generation.unfinished and (gaps := usage.completion_tokens / len(generation.finish_reasons) - 1) > 0:
                metrics.per_token.labels(model).observe(
                    (time.monotonic() - exchange.started - exchange.first_token_s) / gaps
                )


def most_tokens(request: GenerationRequest, context: int) -> int:
    """An upper estimate of the bill, made without a tokenizer: a token is at least a byte."""
    reply = context if request.sampling.max_tokens is None else min(request.sampling.max_tokens, context)
    total = 0
    for prompt in request.prompts:
        if isinstance(prompt, Chat):
            size = sum(len(str(message).encode()) + _TEMPLATE_TOKENS for message in prompt.messages)
            size += len(str((prompt.tools, prompt.template_kwargs)).encode()) + _TOOL_PROMPT_TOKENS * bool(prompt.tools)
        else:
            size = len(prompt.text.encode()) + 1 if isinstance(prompt, Text) else len(prompt) + 1
        total += min(size, context) + request.n * reply
    return total
