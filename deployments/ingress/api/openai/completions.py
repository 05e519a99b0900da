"""POST /v1/completions."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import Request, Response
from pydantic import BeforeValidator, PlainValidator

from deployments.contracts.events import Delta, TokenLogprobs
from deployments.contracts.requests import Prompt, Text
from deployments.ingress.api.common.fields import TopLogprobs, as_batch, unsupported
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.openai.fields import GenerationBody
from deployments.ingress.api.openai.replies import logprob_of, reply, token_text
from deployments.ingress.http.body import read_body
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes

_PromptInput = str | list[int] | list[str] | list[list[int]]


class CompletionBody(GenerationBody):
    prompt: Annotated[
        list[str | list[int]], PlainValidator(as_batch, json_schema_input_type=_PromptInput)
    ]
    # Clients that share code with chat send false.
    logprobs: Annotated[
        TopLogprobs | None, BeforeValidator(lambda value: None if value is False else value)
    ] = None
    echo: bool = False
    add_special_tokens: bool = True
    best_of: int | None = None
    suffix: str = ""


class CompletionFormat:
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, with_logprobs: bool) -> None:
        self._with_logprobs = with_logprobs

    def whole(self, choice: Delta) -> dict[str, Any]:
        logprobs = _logprobs(choice.logprobs) if self._with_logprobs else None
        return {
            "index": choice.index,
            "text": choice.text,
            "logprobs": logprobs,
            "finish_reason": choice.finish_reason,
        }

    def chunks(self, delta: Delta) -> Iterator[dict[str, Any]]:
        if delta.text or delta.logprobs or delta.finish_reason:
            yield self.whole(delta)


def _logprobs(tokens: list[TokenLogprobs]) -> dict[str, Any]:
    return {
        "tokens": [token_text(token.chosen.piece) for token in tokens],
        "token_logprobs": [logprob_of(token.chosen) for token in tokens],
        "top_logprobs": [
            None if token.chosen.logprob is None else _alternatives(token) for token in tokens
        ],
        "text_offset": [token.text_offset for token in tokens],
    }


def _alternatives(token: TokenLogprobs) -> dict[str, float | None]:
    """The likeliest tokens and the chosen one, which goes last so that its value wins if two are spelled alike."""
    return {
        token_text(candidate.piece): logprob_of(candidate)
        for candidate in (*token.top, token.chosen)
    }


def completion_routes(services: Services) -> Routes:
    dispatcher = services.dispatcher
    routes = Routes()

    @routes.post("/completions", access=Access.KEY, body=CompletionBody)
    async def create_completion(http: Request) -> Response:
        body = await read_body(http, CompletionBody)
        if body.suffix:
            raise unsupported("suffix")
        if body.best_of not in (None, 1, body.n):
            raise unsupported("best_of", "it can only equal n")
        prompts: list[Prompt] = [
            Text(prompt, body.add_special_tokens) if isinstance(prompt, str) else prompt
            for prompt in body.prompt
        ]
        generation = await dispatcher.generate(
            RequestContext.of(http),
            body.model,
            body.to_request(prompts, "prompt", body.logprobs, body.echo),
        )
        return await reply(http, body, generation, CompletionFormat(body.logprobs is not None))

    return routes
