"""Embeddings and scores beside sentence-transformers: `scripts/drill retrieval [ROUNDS]`.

The library gets all the texts in one call, so it sorts them by length and batches them.
"""

import random
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from statistics import median

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from deployments.model.resources import usable_cores
from tests.drills.stage import stage
from tests.support import models
from tests.support.needs import ROOT

CLIENTS = 16
BAR = 0.9
TOLERANCE = 1e-5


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


def largest_differences(server, library, texts):
    embeddings = embed(server, texts[:128], 1) - library.encode(texts[:128])
    body = {"model": models.RERANKER, "query": "How are keys limited?", "documents": texts[:64]}
    scores = CrossEncoder(models.RERANKER, device="cpu").predict(
        [(body["query"], text) for text in body["documents"]]
    )
    results = server.http.post("/v1/rerank", json=body).json()["results"]
    return {
        "Embeddings": np.abs(embeddings).max(),
        "Scores": max(abs(each["relevance_score"] - scores[each["index"]]) for each in results),
    }


def main(rounds):
    torch.set_num_threads(usable_cores())
    texts = texts_of(512)
    library = SentenceTransformer(models.EMBEDDER, device="cpu")
    library.encode(texts[:32])
    rates = defaultdict(list)
    # Even an idle server slows the library, whose threads wait for each other.
    rates["in process, alone"] = [rate(library.encode, texts) for _ in range(rounds)]
    with stage(model={"source": models.EMBEDDER}, others=[{"name": models.RERANKER}]) as server:
        differences = largest_differences(server, library, texts)
        ways = {
            "in process, beside the server": library.encode,
            "16 a request": partial(embed, server, each=16),
            "1 a request": partial(embed, server, each=1),
        }
        for _, (name, work) in product(range(rounds), ways.items()):
            rates[name].append(rate(work, texts))
    for name, difference in differences.items():
        print(f"{name} differ by {difference:.1e}")
    medians = {name: median(runs) for name, runs in rates.items()}
    library_best = max(medians["in process, alone"], medians["in process, beside the server"])
    for name, speed in medians.items():
        print(
            f"{name}: {speed:.0f} texts a second, {speed / library_best:.2f} of the library's best"
        )
    if max(differences.values()) > TOLERANCE or medians["1 a request"] < BAR * library_best:
        sys.exit("The drill failed.")


if __name__ == "__main__":
    main(rounds=int(sys.argv[1]) if sys.argv[1:] else 3)
