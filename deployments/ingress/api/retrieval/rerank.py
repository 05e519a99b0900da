"""POST /v1/rerank and /v2/rerank, as Cohere's and Jina's clients call them."""

import uuid
from typing import Annotated, Any

import numpy as np
from fastapi import Request, Response
from pydantic import BeforeValidator, Field

from deployments.config import PositiveCount
from deployments.contracts.events import Encodings
from deployments.contracts.requests import EncodeRequest
from deployments.ingress.api.common.fields import MAX_CHOICES, at_most
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.retrieval.fields import EncodeBody
from deployments.ingress.http.body import read_body
from deployments.ingress.http.large_replies import large_json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def _document_text(given: Any) -> Any:
    """A document may be a string, or an object with a `text` field."""
    return given.get("text") if isinstance(given, dict) else given


_Document = Annotated[str, BeforeValidator(_document_text)]


class RerankBody(EncodeBody):
    """A request to order documents by how well they answer a query."""

    query: str
    documents: Annotated[list[_Document], Field(min_length=1, fail_fast=True), at_most(MAX_CHOICES)]
    top_n: PositiveCount | None = None
    return_documents: bool = True
    max_tokens_per_doc: PositiveCount | None = None

    def to_request(self) -> EncodeRequest:
        return EncodeRequest(
            list(self.documents),
            query=self.query,
            truncate=self.wants_truncation(),
            truncate_to=self.token_limit() or self.max_tokens_per_doc,
        )


def _ranking(body: RerankBody, model: str | None, result: Encodings) -> dict[str, Any]:
    scores = np.frombuffer(result.values, "<f4")
    best_first = np.argsort(-scores, kind="stable").tolist()
    results = []
    for index in best_first[: body.top_n]:
        entry: dict[str, Any] = {"index": index, "relevance_score": float(scores[index])}
        if body.return_documents:
            entry["document"] = {"text": body.documents[index]}
        results.append(entry)
    tokens = sum(result.lengths)
    return {
        "id": f"rerank-{uuid.uuid4().hex}",
        "model": model,
        "results": results,
        # Jina's clients read the token count from `usage`, and Cohere's from `meta`.
        "usage": {"total_tokens": tokens},
        "meta": {"tokens": {"input_tokens": tokens}},
    }


def rerank_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.post("/v1/rerank", access=Access.KEY, body=RerankBody)
    @routes.post("/v2/rerank", access=Access.KEY, body=RerankBody)
    async def rerank(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, RerankBody)
        result = await services.dispatcher.encode(context, body.model, body.to_request())
        return large_json_response(context, _ranking(body, context.model, result))

    return routes
