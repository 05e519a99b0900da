"""The one path from a request to a model, beneath every protocol.

It finds the model, applies the key's limits, waits at the model's gate and calls a replica. Each
slot that a request takes on the way is given back by its context's `cleanup` when it ends.
"""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.adapters import Adapter
from deployments.contracts.calls import Call
from deployments.contracts.events import Encodings, Tokenized
from deployments.contracts.failures import Failure, RequestError
from deployments.contracts.keys import Key
from deployments.contracts.requests import Chat, EncodeRequest, GenerationRequest, Prompt, Text
from deployments.contracts.speech import TranscriptionRequest
from deployments.contracts.usage import Reservation, Usage
from deployments.ingress.access.estimate import reservation_for
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.access.limits import Limiter, reserves_tokens
from deployments.ingress.access.meter import Meter
from deployments.ingress.dispatch.activity import Activity
from deployments.ingress.dispatch.catalog import Catalog, NamedModel
from deployments.ingress.dispatch.counting import (
    count_first_token,
    count_generation,
    count_transcription,
)
from deployments.ingress.dispatch.failover import FailoverStream, OpenStream
from deployments.ingress.dispatch.gates import Gate
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.dispatch.operation_spans import (
    trace_encoding,
    trace_generation,
    trace_transcription,
)
from deployments.ingress.dispatch.spare_places import SparePlaces
from deployments.ingress.dispatch.transcription import Transcription
from deployments.ingress.http.images import with_pictures
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.metrics import IngressMetrics

_Result = TypeVar("_Result")
_Billable = GenerationRequest | EncodeRequest | TranscriptionRequest

# A model's context length is unknown until it has been loaded once.
_ASSUMED_MAX_CONTEXT = 2**17
_ONE_REQUEST = Reservation(requests=1)
# These say that a model is failed, unloaded or full, and nothing about the request itself.
_CODES_THAT_FALL_BACK = frozenset(
    {
        "model_load_failed",
        "model_not_loaded",
        "model_not_found",
        "model_unavailable",
        "model_changed",
        "overloaded",
    }
)


class _Admitted(NamedTuple):
    """A request that has passed its key's limits and its model's gate."""

    model: NamedModel
    adapter: Adapter | None
    """The adapter with its version, which the request keeps even if the name gets another."""
    open_stream: OpenStream
    places: ExitStack
    """What the request holds of this model. It is closed if the request moves to a fallback."""


class Dispatcher:
    """In every method, a `model` of None means the first model that the key may use."""

    def __init__(
        self,
        catalog: Catalog,
        limiter: Limiter,
        ledger: Ledger,
        metrics: IngressMetrics,
        activity: Activity,
    ) -> None:
        self._catalog = catalog
        self.limiter = limiter
        self._ledger = ledger
        self._metrics = metrics
        self.activity = activity
        self._spare_server_places = SparePlaces(limiter.free_server_places)

    async def generate(
        self, context: RequestContext, model: str | None, request: GenerationRequest
    ) -> Generation:
        """Returns once a replica has accepted the request, so a refusal is still an HTTP error."""
        key = context.caller
        cache_scope = "" if context.config.share_prefix_cache else key.id
        request = replace(request, cache_scope=cache_scope, tenant=context.tenant)
        if not context.is_low_priority:  # A halt must not cut the lines of a batch short.
            self.activity.track(context)

        async def start(admitted: _Admitted) -> Generation:
            nonlocal request
            request = await _with_all_pictures(context, request)
            load_options = admitted.model.gate.status.load_options
            bound = replace(request, load_options=load_options, adapter=admitted.adapter)
            meter = self._meter(context, admitted.model)
            generation = Generation(context, bound, admitted.open_stream, meter)
            if not context.is_low_priority:  # A batch's times say only how long it gave way.
                generation.on_first_token = partial(count_first_token, self._metrics, meter.model)
                admitted.places.enter_context(self.activity.timing(key.id, generation.timing))
            admitted.places.callback(count_generation, self._metrics, context, generation)
            admitted.places.callback(generation.cancel)
            await generation.accept()
            return generation

        dispatch = self._dispatch(context, model, start, request, request.prompts[0])
        return await trace_generation(context, model, request, dispatch)

    async def encode(
        self, context: RequestContext, model: str | None, request: EncodeRequest
    ) -> Encodings:
        """Embeds or ranks the request's inputs."""
        request = replace(request, tenant=context.tenant)

        async def run(admitted: _Admitted) -> Encodings:
            meter = self._meter(context, admitted.model)
            result = await _single_result(admitted, Call(ServiceCalls.encode, request))
            name = admitted.model.name
            context.usage = meter.record(Usage(requests=1, prompt_tokens=sum(result.lengths)))
            self._metrics.prompt_tokens.labels(name).inc(context.usage.prompt_tokens)
            return result

        dispatch = self._dispatch(context, model, run, request)
        return await trace_encoding(context, model, request, dispatch)

    async def transcribe(
        self, context: RequestContext, model: str | None, request: TranscriptionRequest
    ) -> Transcription:
        """Like `generate`, this returns once a replica has accepted the request."""
        request = replace(request, tenant=context.tenant)

        async def start(admitted: _Admitted) -> Transcription:
            meter = self._meter(context, admitted.model)
            transcription = Transcription(context, request, admitted.open_stream, meter)
            admitted.places.callback(count_transcription, self._metrics, transcription)
            admitted.places.callback(transcription.cancel)
            await transcription.accept()
            return transcription

        dispatch = self._dispatch(context, model, start, request)
        return await trace_transcription(context, model, request, dispatch)

    async def tokenize(
        self,
        context: RequestContext,
        model: str | None,
        prompt: Chat | Text,
        with_pieces: bool = False,
    ) -> Tokenized:
        """Like `detokenize`, this counts against the key's request limits but bills no tokens."""

        async def run(admitted: _Admitted) -> Tokenized:
            nonlocal prompt
            if isinstance(prompt, Chat):
                async with context.within_deadline():
                    prompt = await with_pictures(prompt, context.config.images)
            call = Call(ServiceCalls.tokenize, prompt, with_pieces, context.tenant)
            return await _single_result(admitted, call)

        return await self._dispatch(context, model, run, prompt=prompt)

    async def detokenize(
        self, context: RequestContext, model: str | None, token_ids: list[int]
    ) -> str:
        async def run(admitted: _Admitted) -> str:
            call = Call(ServiceCalls.detokenize, token_ids, context.tenant)
            return await _single_result(admitted, call)

        return await self._dispatch(context, model, run)

    async def admit_batch(self, context: RequestContext, model: str | None) -> Gate:
        """Counts a batched request once. Each item then generates in a context with `is_part`."""
        with context.span.child("queue limits"):
            async with context.within_deadline():
                first, *_ = await self._find_models(context, model)
                await self._apply_key_limits(context, [first], request=None)
                await self.limiter.admit_to_server(context.caller, context.cleanup)
        return first.gate

    async def low_priority_capacity(self, key: Key, model: str | None) -> int:
        """How many requests a batch should keep in flight. It changes as the model scales."""
        named = await self._catalog.resolve(key, model)
        return named.gate.status.low_priority_capacity

    async def _dispatch(
        self,
        context: RequestContext,
        model: str | None,
        work: Callable[[_Admitted], Awaitable[_Result]],
        request: _Billable | None = None,
        prompt: Prompt | None = None,
    ) -> _Result:
        """Does the work on the model, or on the first of an alias's models that can take it."""
        with context.span.child("queue limits"):
            async with context.within_deadline():
                candidates = await self._find_models(context, model, prompt)
                await self._apply_key_limits(context, candidates, request)
        has_server_place = context.is_part
        while True:
            named = candidates.pop(0)
            _note_model(context, named)
            # An item of a batched request waits for room, as the request was admitted whole.
            may_wait = context.is_part and not candidates
            may_fall_back = bool(candidates)
            try:
                with ExitStack() as places:
                    async with context.within_deadline():
                        admitted = await self._enter(context, named, places, may_wait)
                        # The server's cap comes after the gate, so that requests that wait for
                        # one model to load take no room from requests for other models.
                        if context.is_low_priority:
                            await self._wait_for_spare_server_place(context, places)
                        elif not has_server_place:
                            may_fall_back = False
                            await self._admit_to_server(context)
                            has_server_place = True
                            may_fall_back = bool(candidates)
                    result = await work(admitted)
                    context.cleanup.enter_context(places.pop_all())
                    return result
            except RequestError as error:
                if not may_fall_back or error.failure.code not in _CODES_THAT_FALL_BACK:
                    raise
                context.recover_from(error.failure)

    async def _find_models(
        self, context: RequestContext, model: str | None, prompt: Prompt | None = None
    ) -> list[NamedModel]:
        """The candidates that take requests. If none does, raises the first one's refusal."""
        candidates = await self._catalog.candidates(context.caller, model, prompt)
        accepting = [each for each in candidates if each.refusal is None]
        first = (accepting or candidates)[0]
        _note_model(context, first)
        if first.refusal:
            raise RequestError(first.refusal)
        return accepting

    async def _enter(
        self, context: RequestContext, named: NamedModel, places: ExitStack, may_wait: bool
    ) -> _Admitted:
        with context.span.child("queue model") as span:
            span.set({"rayloom.model": named.name, "rayloom.model.state": named.gate.status.state})
            replicas = await named.gate.enter(context, places, may_wait)
            adapter = await named.gate.pinned_adapter(named.name) if named.adapter else None
        count_failover = self._metrics.failovers.labels(named.name).inc
        open_stream = partial(FailoverStream, context, replicas, count_failover)
        return _Admitted(named, adapter, open_stream, places)

    async def _admit_to_server(self, context: RequestContext) -> None:
        if context.config.max_concurrent_requests:
            with context.span.child("queue server"):
                await self.limiter.admit_to_server(context.caller, context.cleanup)

    async def _wait_for_spare_server_place(
        self, context: RequestContext, places: ExitStack
    ) -> None:
        """The place does not count against the cap, so it keeps no live request out."""
        if context.config.max_concurrent_requests:
            with context.span.child("queue server"):
                await self._spare_server_places.take(context.tenant, places)

    async def _apply_key_limits(
        self, context: RequestContext, candidates: list[NamedModel], request: _Billable | None
    ) -> None:
        key = context.caller
        wanted = Reservation()
        if request and reserves_tokens(key):
            statuses = [each.gate.status for each in candidates]
            max_context = statuses[0].max_context or _ASSUMED_MAX_CONTEXT
            wanted = reservation_for(request, max_context, [each.prices for each in statuses])
        if context.is_low_priority:
            await self.limiter.wait_for_spare_tokens(key, wanted)
        elif not context.is_part:
            wanted = wanted.plus(_ONE_REQUEST)
        try:
            context.cleanup.callback(await self.limiter.admit(key, wanted))
        finally:
            context.reply_headers |= self.limiter.headers(key)

    def _meter(self, context: RequestContext, model: NamedModel) -> Meter:
        """An adapter has its base's gate, and so its base's prices."""
        prices = model.gate.status.prices
        return Meter(self._ledger, context.caller, context.user, model.name, prices, context.bill)


def _note_model(context: RequestContext, named: NamedModel) -> None:
    context.model = named.name
    # An adopted job asks for its target by name, and has set the alias itself.
    context.model_shown_as = named.shown_as or context.model_shown_as


async def _with_all_pictures(
    context: RequestContext, request: GenerationRequest
) -> GenerationRequest:
    prompts = list(request.prompts)
    for index, prompt in enumerate(prompts):
        if isinstance(prompt, Chat):
            async with context.within_deadline():
                prompts[index] = await with_pictures(prompt, context.config.images)
    return replace(request, prompts=prompts)


async def _single_result(
    admitted: _Admitted, call: Call[ServiceCalls, Awaitable[_Result | Failure]]
) -> _Result:
    """Runs a call that has one result, and repeats it whole if its replica is lost."""
    stream = admitted.open_stream([], lambda: call, None)
    try:
        result: _Result = await stream.next()
    except BaseException:
        stream.cancel()
        raise
    return result
