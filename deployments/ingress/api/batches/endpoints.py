"""The live routes that a batch may name as its endpoint."""

from typing import Literal, get_args

from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.openai.protocol import OPENAI
from deployments.ingress.api.responses.protocol import RESPONSES
from deployments.ingress.api.retrieval.protocol import RETRIEVAL
from deployments.ingress.http.routes import Handler

Endpoint = Literal["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings"]


def endpoint_handlers(services: Services) -> dict[str, Handler]:
    return {
        route.path: route.handler
        for protocol in (OPENAI, RESPONSES, RETRIEVAL)
        for route in protocol.routes(services)
        if route.method == "POST" and route.path in get_args(Endpoint)
    }
