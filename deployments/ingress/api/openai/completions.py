"""POST /v1/completions."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import Request, Response
from pydantic import BeforeValidator

from deployments.contracts.events import Delta, TokenLogprobs
from deployments.contracts.requests import GenerationRequest, Prompt, Text
from deployments.ingress.api.common.fields import TopLogprobs, unsupported
from deployments.ingress.api.common.logprobs import lazy_top_logprobs, logprob_of, token_text
from deployments.ingress.api.common.prompts import PromptList
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.openai.fields import GenerationBody
from deployments.ingress.api.openai.replies import reply
from deployments.ingress.http.body import read_body
from deployments.ingress.http.json_pieces import LazyArray
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def _false_as_none(value: Any) -> Any:
    """`logprobs` is a count here, but clients that share code with chat send false."""
    return None if value is False else value


class CompletionBody(GenerationBody):
    """A request to continue one prompt or several, without a chat template."""

    prompt: PromptList
    logprobs: Annotated[TopLogprobs | None, BeforeValidator(_false_as_none)] = None
    echo: bool = False
    add_special_tokens: bool = True
    best_of: int | None = None
    suffix: str = ""

    def to_request(self) -> GenerationRequest:
        if self.suffix and self.echo:
            raise unsupported("suffix", "it cannot be combined with echo")
        if self.best_of not in (None, 1, self.n):
            raise unsupported("best_of", "it can only equal n")
        prompts = [self._to_prompt(given) for given in self.prompt]
        return self.request_for(prompts, "prompt", self.logprobs, self.echo)

    def _to_prompt(self, given: str | list[int]) -> Prompt:
        if isinstance(given, str):
            return Text(given, self.add_special_tokens, self.suffix)
        if self.suffix:
            raise unsupported("suffix", "it needs a prompt of text, and not of token ids")
        return given


class CompletionFormat:
    """The `ChoiceFormat` of completions, where a chunk has the same shape as a whole reply."""

    id_prefix = "cmpl"
    unary_object = "text_completion"
    chunk_object = "text_completion"

    def __init__(self, with_logprobs: bool) -> None:
        self._with_logprobs = with_logprobs

    def unary_choice(self, output: Delta) -> dict[str, Any]:
        return {
            "index": output.index,
            "text": output.text,
            "logprobs": _logprobs(output.logprobs) if self._with_logprobs else None,
            "finish_reason": output.finish_reason,
        }

    def chunk_choices(self, delta: Delta) -> Iterator[dict[str, Any]]:
        if delta.text or delta.logprobs or delta.finish_reason:
            yield self.unary_choice(delta)


def _logprobs(tokens: list[TokenLogprobs]) -> dict[str, Any]:
    return {
        "tokens": LazyArray(tokens, lambda token: token_text(token.chosen.piece)),
        "token_logprobs": LazyArray(tokens, lambda token: logprob_of(token.chosen)),
        "top_logprobs": lazy_top_logprobs(tokens, _top_logprobs),
        "text_offset": LazyArray(tokens, lambda token: token.text_offset),
    }


def _top_logprobs(token: TokenLogprobs) -> dict[str, float | None] | None:
    """The likeliest tokens and the chosen token. None for the first token of an echoed prompt."""
    if token.chosen.logprob is None:
        return None
    # The chosen token goes last, so that its logprob wins if two tokens are spelled alike.
    candidates = (*token.top, token.chosen)
    return {token_text(candidate.piece): logprob_of(candidate) for candidate in candidates}


def completion_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.post("/completions", access=Access.KEY, body=CompletionBody)
    async def create_completion(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, CompletionBody)
        generation = await services.dispatcher.generate(context, body.model, body.to_request())
        form = CompletionFormat(with_logprobs=body.logprobs is not None)
        return await reply(context, body, generation, form)

    return routes
