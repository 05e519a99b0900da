"""Adds what a model did for a request to the ingress's metrics."""

from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.dispatch.transcription import Transcription
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.metrics import IngressMetrics


def count_first_token(metrics: IngressMetrics, model: str, seconds: float) -> None:
    metrics.first_token.labels(model).observe(seconds)


def count_transcription(metrics: IngressMetrics, transcription: Transcription) -> None:
    usage = transcription.usage
    metrics.prompt_tokens.labels(transcription.model).inc(usage.prompt_tokens)
    metrics.completion_tokens.labels(transcription.model).inc(usage.completion_tokens)


def count_generation(
    metrics: IngressMetrics, context: RequestContext, generation: Generation
) -> None:
    """Call it when the request ends."""
    usage = context.usage
    if usage is None:  # The request was refused.
        return
    model = generation.model
    metrics.prompt_tokens.labels(model).inc(usage.prompt_tokens)
    metrics.completion_tokens.labels(model).inc(usage.completion_tokens)
    metrics.cached_tokens.labels(model).inc(usage.cached_tokens)
    for prompt in generation.accepted.prompts:
        metrics.prompt_length.labels(model).observe(len(prompt.token_ids))
    for reason in generation.finish_reasons:
        metrics.finishes.labels(model, reason).inc()
    if generation.unfinished:
        metrics.finishes.labels(model, "abort").inc(generation.unfinished)
        return
    # A batch gives way, and the tokens of a reply that is not streamed arrive in bulk.
    if context.is_low_priority or not generation.request.stream or not context.first_token_s:
        return
    tokens_a_choice = usage.completion_tokens / len(generation.finish_reasons)
    if tokens_a_choice > 1:
        decoding_s = context.elapsed_s - context.first_token_s
        metrics.per_token.labels(model).observe(decoding_s / (tokens_a_choice - 1))
