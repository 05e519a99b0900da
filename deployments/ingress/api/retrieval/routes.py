"""POST /v1/embeddings, and /v1/rerank as Cohere's and Jina's clients send it."""

import base64
import uuid
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Request, Response
from pydantic import BeforeValidator, Field, PlainValidator

from deployments.config import AnyCase, PositiveCount
from deployments.contracts.failures import invalid
from deployments.contracts.requests import EncodeRequest
from deployments.ingress.api.common.fields import MAX_CHOICES, Body, KeptTokens, as_batch, at_most
from deployments.ingress.api.descriptor import Services
from deployments.ingress.http.body import read_body
from deployments.ingress.http.errors import json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes


def _as_switch(given: Any) -> Any:
    """OpenAI says auto or disabled, Cohere END or NONE, and Jina true or false."""
    words = {"auto": True, "end": True, "disabled": False, "none": False}
    return words.get(given.strip().lower(), given) if isinstance(given, str) else given


Switch = Annotated[bool, BeforeValidator(_as_switch, json_schema_input_type=bool | str)]


class EncodeBody(Body):
    model: str | None = None
    truncation: Switch | None = None
    truncate: Switch | None = None
    truncate_prompt_tokens: KeptTokens | None = None

    def cutting(self, most: int | None = None) -> dict[str, Any]:
        asked = self.truncate_prompt_tokens
        truncate = True if asked else self.truncate if self.truncation is None else self.truncation
        return {"truncate": truncate, "truncate_to": most if asked in (None, -1) else asked}


class EmbeddingBody(EncodeBody):
    input: Annotated[
        list[str | list[int]],
        PlainValidator(
            as_batch, json_schema_input_type=str | list[int] | list[str] | list[list[int]]
        ),
    ]
    encoding_format: Annotated[Literal["float", "base64"], AnyCase] = "float"
    dimensions: PositiveCount | None = None


Document = Annotated[
    str, BeforeValidator(lambda given: given.get("text") if isinstance(given, dict) else given)
]


class RerankBody(EncodeBody):
    query: str
    documents: Annotated[list[Document], Field(min_length=1, fail_fast=True), at_most(MAX_CHOICES)]
    top_n: PositiveCount | None = None
    return_documents: bool = True
    max_tokens_per_doc: PositiveCount | None = None


def retrieval_routes(services: Services) -> Routes:
    dispatcher = services.dispatcher
    routes = Routes()

    @routes.post("/v1/embeddings", access=Access.KEY, body=EmbeddingBody)
    async def create_embeddings(http: Request) -> Response:
        body, context = await read_body(http, EmbeddingBody), RequestContext.of(http)
        if (
            empty := next((at for at, each in enumerate(body.input) if not each), None)
        ) is not None:
            raise invalid(f"input[{empty}] is empty.", f"input[{empty}]")
        result = await dispatcher.encode(
            context,
            body.model,
            EncodeRequest(body.input, dimensions=body.dimensions, **body.cutting()),
        )
        rows = np.frombuffer(result.values, "<f4").reshape(len(body.input), -1)
        vectors = (
            rows.tolist()
            if body.encoding_format == "float"
            else [base64.b64encode(row.tobytes()).decode() for row in rows]
        )
        data = [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors)
        ]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(result.lengths))
        return json_response(
            {"object": "list", "model": context.model, "data": data, "usage": usage}
        )

    @routes.post("/v1/rerank", access=Access.KEY, body=RerankBody)
    @routes.post("/v2/rerank", access=Access.KEY, body=RerankBody)
    async def rerank(http: Request) -> Response:
        body, context = await read_body(http, RerankBody), RequestContext.of(http)
        request = EncodeRequest(
            list(body.documents), body.query, **body.cutting(body.max_tokens_per_doc)
        )
        result = await dispatcher.encode(context, body.model, request)
        scores = np.frombuffer(result.values, "<f4")
        results = [
            {"index": index, "relevance_score": float(scores[index])}
            | ({"document": {"text": body.documents[index]}} if body.return_documents else {})
            for index in np.argsort(-scores, kind="stable")[
                : body.top_n and min(body.top_n, len(scores))
            ].tolist()
        ]
        tokens = sum(result.lengths)
        counts = {"usage": {"total_tokens": tokens}, "meta": {"tokens": {"input_tokens": tokens}}}
        return json_response(
            {"id": f"rerank-{uuid.uuid4().hex}", "model": context.model, "results": results}
            | counts
        )

    return routes
