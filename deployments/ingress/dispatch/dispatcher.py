"""The one generation path: limits, the call to a replica, cancellation and billing, beneath every protocol."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from deployments.config import KeyLimits
from deployments.contracts.events import Encodings
from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Chat, EncodeRequest, GenerationRequest, Text
from deployments.contracts.usage import Usage
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.access.limits import Limiter
from deployments.ingress.dispatch.activity import Activity
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.dispatch.failover import Call
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.dispatch.generation import Connect, Generation
from deployments.ingress.dispatch.stalls import Watch
from deployments.ingress.http.images import count_images, with_pictures
from deployments.ingress.http.request_context import Exchange
from deployments.ingress.metrics import IngressMetrics

_TEMPLATE_TOKENS = 64
_SPECIAL_TOKENS = 4
_TOOL_PROMPT_TOKENS = 256
_CONTEXT_IF_UNKNOWN = 2**17


class Relay:
    def __init__(
        self,
        catalog: Catalog,
        limiter: Limiter,
        ledger: Ledger,
        metrics: IngressMetrics,
        watch: Watch,
        activity: Activity,
    ) -> None:
        self._catalog = catalog
        self._limiter = limiter
        self._ledger = ledger
        self._metrics = metrics
        self._watch = watch
        self.activity = activity

    async def generate(self, exchange: Exchange, model: str | None, request: GenerationRequest) -> Generation:
        """Returns once a replica has accepted the request, so that a refusal can still be an HTTP error."""
        scope = "" if exchange.config.share_prefix_cache else exchange.caller.id
        request = replace(request, cache_scope=scope, tenant=exchange.caller.tenant)
        self.activity.track(exchange)
        async with exchange.within_deadline():
            gate, connect = await self._admit(exchange, model, request)
            prompts = [await _with_pictures(exchange, prompt) for prompt in request.prompts]
        request = replace(request, prompts=prompts, load_options=gate.status.load_options)
        generation = Generation(exchange, gate.name, request, connect, self._ledger)
        exchange.cleanup.enter_context(self.activity.timing(exchange.caller.id, generation.timing))
        exchange.cleanup.callback(self._settle, exchange, generation)
        await generation.accept()
        return generation

    async def call(self, exchange: Exchange, model: str | None, method: str, *arguments: Any) -> Any:
        """A replica's method that generates nothing. It counts as a request, but bills no tokens."""
        async with exchange.within_deadline():
            _, connect = await self._admit(exchange, model, None)
            ready = [await _with_pictures(exchange, argument) for argument in arguments]
        return await _result(connect([], lambda: (method, *ready)))

    async def encode(self, exchange: Exchange, model: str | None, request: EncodeRequest) -> Encodings:
        request = replace(request, tenant=exchange.caller.tenant)
        async with exchange.within_deadline():
            gate, connect = await self._admit(exchange, model, request)
        result: Encodings = await _result(connect([], lambda: ("encode", request)))
        exchange.usage = Usage(1, sum(result.lengths))
        self._ledger.bill(exchange.caller.id, gate.name, exchange.usage)
        self._metrics.prompt_tokens.labels(gate.name).inc(exchange.usage.prompt_tokens)
        return result

    async def admit_batch(self, exchange: Exchange, model: str | None) -> Gate:
        """Counts a request once. Each of its items then generates in an exchange that `is_part`."""
        async with exchange.within_deadline():
            gate = await self._admit_key(exchange, model, None)
            await self._limiter.admit_to_server(exchange.caller, exchange.cleanup)
        return gate

    async def _admit(
        self, exchange: Exchange, model: str | None, request: GenerationRequest | EncodeRequest | None
    ) -> tuple[Gate, Connect]:
        gate = await self._admit_key(exchange, model, request)
        handle = await gate.enter(exchange)
        if not exchange.is_part:  # only now, so that requests waiting for a model to load take no room from others
            await self._limiter.admit_to_server(exchange.caller, exchange.cleanup)
        return gate, partial(
            Call, exchange, handle, self._watch, on_failover=self._metrics.failovers.labels(gate.name).inc
        )

    async def _admit_key(
        self, exchange: Exchange, model: str | None, request: GenerationRequest | EncodeRequest | None
    ) -> Gate:
        key = exchange.caller
        gate = await self._catalog.resolve(key, model)
        exchange.model = gate.name
        if gate.refusal:
            raise RequestError(gate.refusal)
        if exchange.is_part:
            key = replace(key, limits=KeyLimits(tokens_per_day=key.limits.tokens_per_day))
        context = gate.status.max_context or _CONTEXT_IF_UNKNOWN
        try:
            tokens = most_tokens(request, context) if request and key.limits.tokens_per_day else 0
            exchange.cleanup.callback(await self._limiter.admit(key, tokens, counts=not exchange.is_part))
        finally:
            exchange.reply_headers |= self._limiter.headers(key)
        return gate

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


async def _result(call: Call) -> Any:
    try:
        return await call.next()
    except BaseException:
        call.cancel()
        raise


async def _with_pictures(exchange: Exchange, given: Any) -> Any:
    return await with_pictures(given, exchange.config.images) if isinstance(given, Chat) else given


def most_tokens(request: GenerationRequest | EncodeRequest, context: int) -> int:
    """An upper estimate of the bill, made without a tokenizer: a token is at least a byte."""
    if isinstance(request, EncodeRequest):
        sizes = (len(each.encode()) if isinstance(each, str) else len(each) for each in request.inputs)
        return sum(min(context, size + len((request.query or "").encode()) + _SPECIAL_TOKENS) for size in sizes)
    reply = context if request.sampling.max_tokens is None else min(request.sampling.max_tokens, context)
    total = 0
    for prompt in request.prompts:
        if isinstance(prompt, Chat):
            size = sum(len(str(message).encode()) + _TEMPLATE_TOKENS for message in prompt.messages)
            size += len(str((prompt.tools, prompt.template_kwargs)).encode()) + _TOOL_PROMPT_TOKENS * bool(prompt.tools)
            size += context * count_images(prompt)
        else:
            size = len(prompt.text.encode()) + 1 if isinstance(prompt, Text) else len(prompt) + 1
        total += min(size, context) + request.n * reply
    return total
