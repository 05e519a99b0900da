"""POST /tokenize and /detokenize, in the form that vLLM's clients send."""

from fastapi import Request, Response

from deployments.contracts.failures import invalid
from deployments.contracts.requests import Chat, Text
from deployments.ingress.api.common.chat_messages import ChatMessages, ChatOptions
from deployments.ingress.api.common.fields import Body, TokenIds
from deployments.ingress.api.common.logprobs import token_text
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.json_pieces import LazyArray
from deployments.ingress.http.large_replies import large_json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


class TokenizeBody(ChatOptions):
    """A text to tokenize, or messages to put through the chat template and then tokenize."""

    model: str | None = None
    prompt: str | None = None
    messages: ChatMessages | None = None
    add_special_tokens: bool = True
    return_token_strs: bool = False

    def to_prompt(self) -> Chat | Text:
        if self.messages and self.prompt is None:
            return self.to_chat(self.messages)
        if self.prompt is not None and not self.messages:
            return Text(self.prompt, self.add_special_tokens)
        raise invalid("Give either prompt or messages.", "prompt")


class DetokenizeBody(Body):
    """Token ids to turn back into text."""

    model: str | None = None
    tokens: TokenIds


def tokenize_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.post("/tokenize", access=Access.KEY, body=TokenizeBody)
    async def tokenize(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, TokenizeBody)
        tokenized = await services.dispatcher.tokenize(
            context, body.model, body.to_prompt(), with_pieces=body.return_token_strs
        )
        token_texts = None
        if body.return_token_strs:
            token_texts = LazyArray(tokenized.pieces, token_text)
        return large_json_response(
            context,
            {
                "count": len(tokenized.token_ids),
                "max_model_len": tokenized.max_context,
                "tokens": LazyArray(tokenized.token_ids),
                "token_strs": token_texts,
            },
        )

    @routes.post("/detokenize", access=Access.KEY, body=DetokenizeBody)
    async def detokenize(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, DetokenizeBody)
        text = await services.dispatcher.detokenize(context, body.model, body.tokens)
        return json_response({"prompt": text})

    return routes
