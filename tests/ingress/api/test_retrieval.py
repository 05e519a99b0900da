"""Embeddings and reranking: from a body to a request, and from packed floats to a reply."""

import base64
import struct

import pytest

from deployments.contracts.events import Encodings
from tests.ingress.api.scripts import post
from tests.support.wire import error_of

pytestmark = pytest.mark.anyio


def packed(*numbers):
    return struct.pack(f"<{len(numbers)}f", *numbers)


@pytest.mark.parametrize(
    ("encoding_format", "second"),
    [("float", [0.25, -1]), ("base64", base64.b64encode(packed(0.25, -1)).decode())],
)
async def test_each_input_gets_its_row(encoding_format, second):
    body = {"input": ["a", [7]], "dimensions": 2, "encoding_format": encoding_format}
    encodings = Encodings(packed(1, 0.5, 0.25, -1), [3, 1])
    reply, (request,) = await post("/v1/embeddings", body, [encodings])
    assert (request.inputs, request.dimensions) == (["a", [7]], 2)
    assert reply.json()["data"][1] == {"object": "embedding", "index": 1, "embedding": second}
    assert reply.json()["usage"] == {"prompt_tokens": 4, "total_tokens": 4}


async def test_an_empty_input_is_named():
    reply, _ = await post("/v1/embeddings", {"input": ["a", ""]})
    assert error_of(reply, 400)["param"] == "input[1]"


async def test_the_best_documents_come_first_and_ties_keep_their_order():
    body = {"query": "q", "documents": ["a", {"text": "b"}, "c"], "top_n": 2}
    scores = Encodings(packed(0.25, 0.5, 0.25), [2, 2, 2])
    reply, (request,) = await post("/v1/rerank", body, [scores])
    assert (request.query, request.inputs) == ("q", ["a", "b", "c"])
    assert reply.json()["results"] == [
        {"index": 1, "relevance_score": 0.5, "document": {"text": "b"}},
        {"index": 0, "relevance_score": 0.25, "document": {"text": "a"}},
    ]
    assert reply.json()["usage"] == {"prompt_tokens": 6, "total_tokens": 6}


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank"])
async def test_texts_are_ranked_in_teis_form(path):
    body = {"query": "q", "texts": ["a", "b"], "raw_scores": False, "truncation_direction": "Right"}
    scores = [Encodings(packed(0.25, 0.5), [2, 2])]
    reply, _ = await post(path, body, scores)
    assert reply.json() == [{"index": 1, "score": 0.5}, {"index": 0, "score": 0.25}]
    reply, _ = await post(path, body | {"return_text": True}, scores)
    assert reply.json()[0] == {"index": 1, "score": 0.5, "text": "b"}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({}, "documents"),
        ({"texts": ["a"], "documents": ["b"]}, "texts"),
        ({"texts": ["a"], "raw_scores": True}, "raw_scores"),
        ({"texts": ["a"], "truncation_direction": "Left"}, "truncation_direction"),
    ],
)
async def test_what_a_ranking_cannot_honour_is_named(fields, param):
    reply, _ = await post("/rerank", {"query": "q"} | fields)
    assert error_of(reply, 400)["param"] == param
