"""POST /tokenize and /detokenize, in the form that vLLM's clients send."""

from fastapi import Request, Response

from deployments.contracts.failures import invalid
from deployments.contracts.requests import Chat, Text
from deployments.ingress.api.common.fields import Body, TokenIds
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.openai.messages import ChatOptions, Messages
from deployments.ingress.api.openai.replies import token_text
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


class TokenizeBody(ChatOptions):
    model: str | None = None
    prompt: str | None = None
    messages: Messages | None = None
    add_special_tokens: bool = True
    return_token_strs: bool = False

    def to_prompt(self) -> Chat | Text:
        if self.messages and self.prompt is None:
            return self.to_chat(self.messages)
        if self.prompt is not None and not self.messages:
            return Text(self.prompt, self.add_special_tokens)
        raise invalid("Give either prompt or messages.", "prompt")


class DetokenizeBody(Body):
    model: str | None = None
    tokens: TokenIds


def tokenize_routes(services: Services) -> Routes:
    dispatcher = services.dispatcher
    routes = Routes()

    @routes.post("/tokenize", access=Access.KEY, body=TokenizeBody)
    async def tokenize(http: Request) -> Response:
        body = await read_body(http, TokenizeBody)
        result = await dispatcher.tokenize(
            RequestContext.of(http), body.model, body.to_prompt(), body.return_token_strs
        )
        return json_response(
            {
                "count": len(result.token_ids),
                "max_model_len": result.max_context,
                "tokens": result.token_ids,
                "token_strs": list(map(token_text, result.pieces))
                if body.return_token_strs
                else None,
            }
        )

    @routes.post("/detokenize", access=Access.KEY, body=DetokenizeBody)
    async def detokenize(http: Request) -> Response:
        body = await read_body(http, DetokenizeBody)
        return json_response(
            {
                "prompt": await dispatcher.detokenize(
                    RequestContext.of(http), body.model, body.tokens
                )
            }
        )

    return routes
