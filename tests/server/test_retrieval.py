"""Embeddings and reranking."""

import pytest
import torch
from openai.types import CreateEmbeddingResponse
from transformers import AutoModel, AutoModelForSequenceClassification

from tests.support import models
from tests.support.server import eventually
from tests.support.wire import CHAT, error_of, user

TEXTS = [
    "Paris is the capital of France.",
    "Cats purr.",
    "Naïve 🦩 text\nwith lines",
    "word " * 400,
]
EMBED = "/v1/embeddings"
RERANK = "/v1/rerank"


def vectors(server, **body):
    reply = (
        server.http.post(EMBED, json={"model": models.EMBEDDER} | body).raise_for_status().json()
    )
    return torch.tensor(
        [each.embedding for each in CreateEmbeddingResponse.model_validate(reply, strict=True).data]
    )


@torch.no_grad()
def test_embeddings_are_the_normalized_mean_in_every_form(server):
    def counted():
        return server.metric("rayloom_prompt_tokens_total", model=models.EMBEDDER)

    def billed():
        rows = server.admin("GET", f"usage?model={models.EMBEDDER}")["data"]
        return sum(row["prompt_tokens"] for row in rows)

    earlier = billed()
    model = AutoModel.from_pretrained(models.folder(models.EMBEDDER))
    words = models.tokenizer(models.EMBEDDER)
    ids = words(TEXTS, truncation=True, max_length=256)["input_ids"]
    expected = torch.nn.functional.normalize(
        torch.cat([model(torch.tensor([each]))[0].mean(1) for each in ids])
    )
    by_sdk = server.client.embeddings.create(
        model=models.EMBEDDER, input=TEXTS, extra_body={"truncation": "auto"}
    )
    for actual in (
        torch.tensor([each.embedding for each in by_sdk.data]),
        vectors(server, input=ids),
    ):
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    short = torch.nn.functional.normalize(expected[:1, :32])
    torch.testing.assert_close(
        vectors(server, input=TEXTS[0], dimensions=32), short, atol=1e-4, rtol=0
    )
    assert by_sdk.usage.prompt_tokens == sum(map(len, ids))
    total = earlier + 2 * sum(map(len, ids)) + len(ids[0])
    eventually(lambda: counted() == total)
    assert billed() == total


@torch.no_grad()
@pytest.mark.parametrize("query", ["What is the capital of France?", "why " * 600])
def test_documents_are_ranked_by_the_cross_encoders_scores(server, query):
    model = AutoModelForSequenceClassification.from_pretrained(models.folder(models.RERANKER))
    pairs = models.tokenizer(models.RERANKER)(
        [query] * 4, TEXTS, padding=True, truncation=True, return_tensors="pt"
    )
    scores = model(**pairs).logits[:, 0]
    body = {
        "model": models.RERANKER,
        "query": query,
        "documents": [{"text": TEXTS[0]}, *TEXTS[1:]],
        "truncate": "END",
    }
    results = server.http.post(RERANK, json=body).raise_for_status().json()["results"]
    assert [each["index"] for each in results] == scores.argsort(descending=True).tolist()
    assert [each["relevance_score"] for each in results] == pytest.approx(
        scores.sort(descending=True)[0].tolist(), abs=1e-3
    )
    assert results[0]["document"] == {"text": TEXTS[results[0]["index"]]}
    (best,) = server.http.post(
        "/v2/rerank", json=body | {"top_n": 1, "return_documents": False}
    ).json()["results"]
    assert (best.keys(), best["index"]) == ({"index", "relevance_score"}, results[0]["index"])


@pytest.mark.parametrize(
    ("path", "body", "param", "words"),
    [
        (EMBED, {"input": TEXTS}, "input[3]", "limit is 256"),
        (EMBED, {"input": ["a", ""]}, "input[1]", "empty"),
        (EMBED, {"input": [10**6]}, "input[0]", "token id"),
        (EMBED, {"input": "a", "dimensions": 385}, "dimensions", "384"),
        (EMBED, {"input": "a", "model": models.SMOL}, "model", "generates text"),
        (EMBED, {"input": "a", "model": models.RERANKER}, "model", "ranks documents"),
        (CHAT, {"messages": user("a"), "stream": True}, "model", "makes embeddings"),
        (
            RERANK,
            {"query": "a", "documents": ["a " * 600], "model": models.RERANKER},
            "documents[0]",
            "limit is 512",
        ),
        (RERANK, {"query": "a", "documents": []}, "documents", "at least 1"),
    ],
)
def test_refusals(server, path, body, param, words):
    error = error_of(server.http.post(path, json={"model": models.EMBEDDER} | body), 400)
    assert (error["param"], words in error["message"]) == (param, True), error
