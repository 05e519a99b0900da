"""Embeddings and scores beside the sentence-transformers library."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.drills.stage import stage
from tests.support import models
from tests.support.needs import ROOT

CLIENTS = 16


def texts_of(count):
    """Passages of 10 to 120 words from the manual."""
    manual = " ".join(page.read_text() for page in sorted(ROOT.glob("docs/**/*.md")))
    words = [word for word in manual.split() if word.isalpha()]
    chance = random.Random(0)
    return [
        " ".join(words[at : at + chance.randint(10, 120)])
        for at in chance.choices(range(len(words) - 120), k=count)
    ]


def embed(server, texts, each):
    def ask(at):
        reply = server.client.embeddings.create(model="smol", input=texts[at : at + each])
        return [item.embedding for item in reply.data]

    with ThreadPoolExecutor(CLIENTS) as pool:
        return np.concatenate(list(pool.map(ask, range(0, len(texts), each))))


def rate(work, texts):
    started = time.monotonic()
    work(texts)
    return len(texts) / (time.monotonic() - started)


if __name__ == "__main__":
    texts, library = texts_of(512), SentenceTransformer(models.EMBEDDER, device="cpu")
    with stage(model={"source": models.EMBEDDER}, others=[{"name": models.RERANKER}]) as server:
        print(
            "Embeddings differ by",
            np.abs(embed(server, texts[:128], 8) - library.encode(texts[:128])).max(),
        )
        body = {"model": models.RERANKER, "query": "How are keys limited?", "documents": texts[:64]}
        scores = CrossEncoder(models.RERANKER, device="cpu").predict(
            [(body["query"], text) for text in texts[:64]]
        )
        results = server.http.post("/v1/rerank", json=body).json()["results"]
        print(
            "Scores differ by",
            max(abs(each["relevance_score"] - scores[each["index"]]) for each in results),
        )
        ways = {"in process": library.encode} | {
            f"{n} a request": lambda some, n=n: embed(server, some, n) for n in (16, 1)
        }
        runs = [[rate(work, texts) for work in ways.values()] for _ in range(3)]
        for name, rates in zip(ways, zip(*runs, strict=True), strict=True):
            print(f"{name}: {median(rates):.0f} texts a second")
