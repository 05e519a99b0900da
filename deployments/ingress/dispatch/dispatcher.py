"""The one generation path: limits, the call to a replica, cancellation and billing, beneath every protocol."""

import time
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from deployments.config import KeyLimits
from deployments.contracts.actors import ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.events import Encodings, Tokenized
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.requests import Chat, EncodeRequest, GenerationRequest, Text
from deployments.contracts.usage import Usage
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.access.limits import Limiter
from deployments.ingress.dispatch.activity import Activity
from deployments.ingress.dispatch.catalog import Catalog
from deployments.ingress.dispatch.failover import FailoverStream
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.dispatch.generation import Connect, Generation
from deployments.ingress.dispatch.stalls import StallDetector
from deployments.ingress.http.images import count_images, with_pictures
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.metrics import IngressMetrics

_Result = TypeVar("_Result")
_TEMPLATE_TOKENS = 64
_SPECIAL_TOKENS = 4
_TOOL_PROMPT_TOKENS = 256
_CONTEXT_IF_UNKNOWN = 2**17


class Dispatcher:
    def __init__(
        self,
        catalog: Catalog,
        limiter: Limiter,
        ledger: Ledger,
        metrics: IngressMetrics,
        stalls: StallDetector,
        activity: Activity,
    ) -> None:
        self._catalog = catalog
        self._limiter = limiter
        self._ledger = ledger
        self._metrics = metrics
        self._stalls = stalls
        self.activity = activity

    async def generate(
        self, context: RequestContext, model: str | None, request: GenerationRequest
    ) -> Generation:
        """Returns once a replica has accepted the request, so that a refusal can still be an HTTP error."""
        scope = "" if context.config.share_prefix_cache else context.caller.id
        request = replace(request, cache_scope=scope, tenant=context.caller.tenant)
        self.activity.track(context)
        async with context.within_deadline():
            gate, connect = await self._admit(context, model, request)
            prompts = [await _with_pictures(context, prompt) for prompt in request.prompts]
        request = replace(request, prompts=prompts, load_options=gate.status.load_options)
        generation = Generation(context, gate.name, request, connect, self._ledger)
        context.cleanup.enter_context(self.activity.timing(context.caller.id, generation.timing))
        context.cleanup.callback(self._settle, context, generation)
        await generation.accept()
        return generation

    async def tokenize(
        self,
        context: RequestContext,
        model: str | None,
        prompt: Chat | Text,
        with_pieces: bool = False,
    ) -> Tokenized:
        """Like `detokenize`, this counts as a request but bills no tokens."""
        async with context.within_deadline():
            _, connect = await self._admit(context, model, None)
            prompt = await _with_pictures(context, prompt)
        return await _result(connect, Call(ServiceCalls.tokenize, prompt, with_pieces))

    async def detokenize(
        self, context: RequestContext, model: str | None, token_ids: list[int]
    ) -> str:
        async with context.within_deadline():
            _, connect = await self._admit(context, model, None)
        return await _result(connect, Call(ServiceCalls.detokenize, token_ids))

    async def encode(
        self, context: RequestContext, model: str | None, request: EncodeRequest
    ) -> Encodings:
        request = replace(request, tenant=context.caller.tenant)
        async with context.within_deadline():
            gate, connect = await self._admit(context, model, request)
        result = await _result(connect, Call(ServiceCalls.encode, request))
        context.usage = Usage(1, sum(result.lengths))
        self._ledger.bill(context.caller.id, gate.name, context.usage)
        self._metrics.prompt_tokens.labels(gate.name).inc(context.usage.prompt_tokens)
        return result

    async def admit_batch(self, context: RequestContext, model: str | None) -> Gate:
        """Counts a request once. Each of its items then generates in a context that `is_part`."""
        async with context.within_deadline():
            gate = await self._admit_key(context, model, None)
            await self._limiter.admit_to_server(context.caller, context.cleanup)
        return gate

    async def _admit(
        self,
        context: RequestContext,
        model: str | None,
        request: GenerationRequest | EncodeRequest | None,
    ) -> tuple[Gate, Connect]:
        gate = await self._admit_key(context, model, request)
        handle = await gate.enter(context)
        if (
            not context.is_part
        ):  # only now, so that requests waiting for a model to load take no room from others
            await self._limiter.admit_to_server(context.caller, context.cleanup)
        return gate, partial(
            FailoverStream,
            context,
            handle,
            self._stalls,
            on_failover=self._metrics.failovers.labels(gate.name).inc,
        )

    async def _admit_key(
        self,
        context: RequestContext,
        model: str | None,
        request: GenerationRequest | EncodeRequest | None,
    ) -> Gate:
        key = context.caller
        gate = await self._catalog.resolve(key, model)
        context.model = gate.name
        if gate.refusal:
            raise RequestError(gate.refusal)
        if context.is_part:
            key = replace(key, limits=KeyLimits(tokens_per_day=key.limits.tokens_per_day))
        max_context = gate.status.max_context or _CONTEXT_IF_UNKNOWN
        try:
            tokens = (
                most_tokens(request, max_context) if request and key.limits.tokens_per_day else 0
            )
            context.cleanup.callback(
                await self._limiter.admit(key, tokens, counts=not context.is_part)
            )
        finally:
            context.reply_headers |= self._limiter.headers(key)
        return gate

    def _settle(self, context: RequestContext, generation: Generation) -> None:
        """Runs however the request ends."""
        generation.cancel()
        metrics, model, usage = self._metrics, generation.model, context.usage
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
        if generation.request.stream and context.first_token_s:
            metrics.first_token.labels(model).observe(context.first_token_s)
            if (
                not generation.unfinished
                and (gaps := usage.completion_tokens / len(generation.finish_reasons) - 1) > 0
            ):
                metrics.per_token.labels(model).observe(
                    (time.monotonic() - context.started - context.first_token_s) / gaps
                )


async def _result(
    connect: Connect, call: Call[ServiceCalls, Awaitable[_Result | Failure]]
) -> _Result:
    stream = connect([], lambda: call)
    try:
        result: _Result = await stream.next()
    except BaseException:
        stream.cancel()
        raise
    return result


async def _with_pictures(context: RequestContext, given: Any) -> Any:
    return await with_pictures(given, context.config.images) if isinstance(given, Chat) else given


def most_tokens(request: GenerationRequest | EncodeRequest, max_context: int) -> int:
    """An upper estimate of the bill, made without a tokenizer: a token is at least a byte."""
    if isinstance(request, EncodeRequest):
        sizes = (
            len(each.encode()) if isinstance(each, str) else len(each) for each in request.inputs
        )
        return sum(
            min(max_context, size + len((request.query or "").encode()) + _SPECIAL_TOKENS)
            for size in sizes
        )
    reply = (
        max_context
        if request.sampling.max_tokens is None
        else min(request.sampling.max_tokens, max_context)
    )
    total = 0
    for prompt in request.prompts:
        if isinstance(prompt, Chat):
            size = sum(len(str(message).encode()) + _TEMPLATE_TOKENS for message in prompt.messages)
            size += len(
                str((prompt.tools, prompt.template_kwargs)).encode()
            ) + _TOOL_PROMPT_TOKENS * bool(prompt.tools)
            size += max_context * count_images(prompt)
        else:
            size = len(prompt.text.encode()) + 1 if isinstance(prompt, Text) else len(prompt) + 1
        total += min(size, max_context) + request.n * reply
    return total
