"""The span of a model's work for a request, under OpenTelemetry's GenAI conventions."""

from collections.abc import Awaitable
from types import TracebackType
from typing import TypeVar

from deployments.contracts.events import Encodings
from deployments.contracts.requests import Chat, EncodeRequest, GenerationRequest
from deployments.contracts.speech import TranscriptionRequest
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.dispatch.transcription import Transcription
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.tracing.spans import CANCELLED, Attributes, error_type_of

_Result = TypeVar("_Result")


async def trace_generation(
    context: RequestContext,
    model: str | None,
    request: GenerationRequest,
    dispatch: Awaitable[Generation],
) -> Generation:
    """Awaits `dispatch` inside a span, which lasts until the request's clean-up."""
    if not context.span.is_sampled:
        return await dispatch
    name = "chat" if isinstance(request.prompts[0], Chat) else "text_completion"
    operation = _Operation(context, name, model)
    operation.span.set(_request_attributes(request))
    operation.generation = await operation.run(dispatch)
    return operation.generation


async def trace_encoding(
    context: RequestContext,
    model: str | None,
    request: EncodeRequest,
    dispatch: Awaitable[Encodings],
) -> Encodings:
    """As `trace_generation`. The conventions have no name for reranking, and allow one's own."""
    if not context.span.is_sampled:
        return await dispatch
    name = "embeddings" if request.task == "embed" else "rerank"
    operation = _Operation(context, name, model)
    operation.span.set({"gen_ai.embeddings.dimension.count": request.dimensions})
    encodings = await operation.run(dispatch)
    operation.span.set({"gen_ai.usage.input_tokens": sum(encodings.lengths)})
    return encodings


async def trace_transcription(
    context: RequestContext,
    model: str | None,
    request: TranscriptionRequest,
    dispatch: Awaitable[Transcription],
) -> Transcription:
    """As `trace_generation`. The conventions have no name for this either."""
    if not context.span.is_sampled:
        return await dispatch
    operation = _Operation(context, "translation" if request.translate else "transcription", model)
    operation.span.set({"gen_ai.request.temperature": request.temperature})
    operation.transcription = await operation.run(dispatch)
    return operation.transcription


class _Operation:
    def __init__(self, context: RequestContext, name: str, named_model: str | None) -> None:
        self.span = context.span.child(name, "client")
        self.span.set({"gen_ai.operation.name": name, "gen_ai.provider.name": "rayloom"})
        self.generation: Generation | None = None
        self.transcription: Transcription | None = None
        self._context = context
        self._name = name
        self._named_model = named_model
        self._began_s = context.elapsed_s
        self._error_type: str | None = None
        context.cleanup.push(self._end)

    async def run(self, dispatch: Awaitable[_Result]) -> _Result:
        """Makes this the parent of the spans that the dispatch starts."""
        outer_span = self._context.span
        self._context.span = self.span
        try:
            return await dispatch
        except BaseException as error:
            self._error_type = error_type_of(error)
            raise
        finally:
            self._context.span = outer_span
            self._note_model()

    def _note_model(self) -> None:
        """A name that the catalog does not know may be any text of the client's, and stays out."""
        if found_model := self._context.model:
            named_model = self._named_model or found_model
            self.span.rename(f"{self._name} {named_model}")
            self.span.set(
                {"gen_ai.request.model": named_model, "gen_ai.response.model": found_model}
            )

    def _end(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if generation := self.generation:
            self.span.set(_response_attributes(generation))
            first_token_s = self._context.first_token_s
            if first_token_s and generation.request.stream:
                waited_s = first_token_s - self._began_s
                self.span.set({"gen_ai.response.time_to_first_chunk": waited_s})
            if generation.unfinished:
                self._error_type = error_type_of(self._context.failure or error) or CANCELLED
        if transcription := self.transcription:
            self.span.set({"gen_ai.usage.input_tokens": transcription.usage.prompt_tokens})
            self.span.set({"gen_ai.usage.output_tokens": transcription.usage.completion_tokens})
            if not transcription.is_finished:
                self._error_type = error_type_of(self._context.failure or error) or CANCELLED
        self.span.end(self._error_type)


def _request_attributes(request: GenerationRequest) -> Attributes:
    """The conventions also name the stop strings, but those are text of the client's."""
    sampling = request.sampling
    is_json = request.constraint and request.constraint.kind == "json_schema"
    return {
        "gen_ai.request.stream": request.stream,
        "gen_ai.request.choice.count": request.n if request.n != 1 else None,
        "gen_ai.request.max_tokens": sampling.max_tokens,
        "gen_ai.request.temperature": sampling.temperature,
        "gen_ai.request.top_p": sampling.top_p,
        "gen_ai.request.top_k": sampling.top_k,
        "gen_ai.request.frequency_penalty": sampling.frequency_penalty or None,
        "gen_ai.request.presence_penalty": sampling.presence_penalty or None,
        "gen_ai.request.seed": sampling.seed,
        "gen_ai.output.type": "json" if is_json else None,
        "rayloom.adopted": True if request.resume else None,
    }


def _response_attributes(generation: Generation) -> Attributes:
    return {
        "gen_ai.response.finish_reasons": generation.finish_reasons or None,
        "gen_ai.usage.input_tokens": generation.prompt_tokens,
        "gen_ai.usage.output_tokens": generation.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": generation.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": generation.reasoning_tokens or None,
    }
