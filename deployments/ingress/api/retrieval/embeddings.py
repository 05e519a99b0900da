"""POST /v1/embeddings."""

import base64
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Request, Response
from numpy.typing import NDArray

from deployments.contracts.events import Encodings
from deployments.contracts.failures import invalid
from deployments.contracts.requests import EncodeRequest
from deployments.ingress.api.common.prompts import PromptList
from deployments.ingress.api.descriptor import Services
from deployments.ingress.api.retrieval.fields import EncodeBody
from deployments.ingress.http.body import read_body
from deployments.ingress.http.json_pieces import LazyArray
from deployments.ingress.http.large_replies import large_json_response
from deployments.ingress.http.request_context import RequestContext
from deployments.ingress.http.routes import Access, Routes
from deployments.validation import AnyCase, PositiveCount


class EmbeddingBody(EncodeBody):
    """A request to embed one input or several, each as text or as token ids."""

    input: PromptList
    encoding_format: Annotated[Literal["float", "base64"], AnyCase] = "float"
    dimensions: PositiveCount | None = None

    def to_request(self) -> EncodeRequest:
        for index, given in enumerate(self.input):
            if not given:
                raise invalid(f"input[{index}] is empty.", f"input[{index}]")
        return EncodeRequest(
            self.input,
            dimensions=self.dimensions,
            truncate=self.wants_truncation(),
            truncate_to=self.token_limit(),
        )


def _embedding_list(body: EmbeddingBody, model: str | None, result: Encodings) -> dict[str, Any]:
    vectors = np.frombuffer(result.values, "<f4").reshape(len(body.input), -1)
    if body.encoding_format == "float" and not np.isfinite(vectors).all():
        # Once a large reply has begun, it is too late to answer with an error.
        raise ValueError("The model returned an embedding that JSON cannot hold.")
    data = LazyArray(
        range(len(vectors)),
        lambda index: _embedding(index, vectors[index], body.encoding_format),
        scalars_per_element=vectors.shape[1],
    )
    tokens = sum(result.lengths)
    return {
        "object": "list",
        "model": model,
        "data": data,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def _embedding(index: int, vector: NDArray[np.float32], encoding_format: str) -> dict[str, Any]:
    if encoding_format == "float":
        embedding = vector.tolist()
    else:
        embedding = base64.b64encode(vector.tobytes()).decode()
    return {"object": "embedding", "index": index, "embedding": embedding}


def embedding_routes(services: Services) -> Routes:
    routes = Routes()

    @routes.post("/v1/embeddings", access=Access.KEY, body=EmbeddingBody)
    async def create_embeddings(http: Request) -> Response:
        context = RequestContext.of(http)
        body = await read_body(http, EmbeddingBody)
        result = await services.dispatcher.encode(context, body.model, body.to_request())
        return large_json_response(context, _embedding_list(body, context.shown_model, result))

    return routes
