"""The rerank routes, as the clients of Cohere, Jina, llama.cpp and TEI call them."""

import uuid
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Request, Response
from pydantic import BeforeValidator, Field

from deployments.contracts.events import Encodings
from deployments.contracts.failures import invalid
from deployments.contracts.requests import EncodeRequest
from deployments.ingress.api.common.fields import MAX_CHOICES, at_most, required, unsupported
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.retrieval.fields import EncodeBody
from deployments.ingress.http.body import read_body
from deployments.ingress.http.large_replies import large_json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.validation import AnyCase, PositiveCount


def _document_text(given: Any) -> Any:
    """A document may be a string, or an object with a `text` field."""
    return given.get("text") if isinstance(given, dict) else given


_Document = Annotated[str, BeforeValidator(_document_text)]
_Documents = Annotated[list[_Document], Field(min_length=1, fail_fast=True), at_most(MAX_CHOICES)]


class RerankBody(EncodeBody):
    """A request to order documents by how well they answer a query.

    TEI calls the documents `texts`. A request that does so gets its reply in TEI's form.
    """

    query: str
    documents: _Documents | None = None
    texts: _Documents | None = None
    top_n: PositiveCount | None = None
    return_documents: bool = True
    max_tokens_per_doc: PositiveCount | None = None
    return_text: bool = False
    raw_scores: bool = False
    truncation_direction: Annotated[Literal["right", "left"], AnyCase] = "right"

    @property
    def inputs(self) -> list[str]:
        return self.documents or self.texts or []

    def to_request(self) -> EncodeRequest:
        if not self.inputs:
            raise required("documents")
        if self.documents and self.texts and self.documents != self.texts:
            raise invalid("documents and texts cannot both be given.", "texts")
        if self.texts and self.raw_scores:
            raise unsupported("raw_scores")
        if self.texts and self.truncation_direction == "left":
            raise unsupported("truncation_direction", "a text can only lose its end")
        return EncodeRequest(
            list(self.inputs),
            query=self.query,
            truncate=self.wants_truncation(),
            truncate_to=self.token_limit() or self.max_tokens_per_doc,
        )


def _best_first(body: RerankBody, result: Encodings) -> list[tuple[int, float]]:
    """The index and the score of each document that the reply lists."""
    scores = np.frombuffer(result.values, "<f4")
    indexes = np.argsort(-scores, kind="stable").tolist()
    return [(index, float(scores[index])) for index in indexes[: body.top_n]]


def _tei_ranking(body: RerankBody, result: Encodings) -> list[dict[str, Any]]:
    ranks = []
    for index, score in _best_first(body, result):
        rank: dict[str, Any] = {"index": index, "score": score}
        if body.return_text:
            rank["text"] = body.inputs[index]
        ranks.append(rank)
    return ranks


def _ranking(body: RerankBody, model: str | None, result: Encodings) -> dict[str, Any]:
    results = []
    for index, score in _best_first(body, result):
        entry: dict[str, Any] = {"index": index, "relevance_score": score}
        if body.return_documents:
            entry["document"] = {"text": body.inputs[index]}
        results.append(entry)
    tokens = sum(result.lengths)
    return {
        "id": f"rerank-{uuid.uuid4().hex}",
        "model": model,
        "results": results,
        # Jina's and llama.cpp's clients read the count from `usage`, and Cohere's from `meta`.
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        "meta": {"tokens": {"input_tokens": tokens}},
    }


def rerank_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.post("/rerank", access=Access.KEY, body=RerankBody)
    @routes.post("/v1/rerank", access=Access.KEY, body=RerankBody)
    @routes.post("/v2/rerank", access=Access.KEY, body=RerankBody)
    async def rerank(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, RerankBody)
        result = await services.dispatcher.encode(context, body.model, body.to_request())
        if body.documents is None:
            return large_json_response(context, _tei_ranking(body, result))
        return large_json_response(context, _ranking(body, context.shown_model, result))

    return routes
