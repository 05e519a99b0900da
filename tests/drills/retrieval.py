"""Embeddings and scores beside sentence-transformers: `scripts/drill retrieval [ROUNDS]`.

The library gets all the texts in one call, so it sorts them by length and batches them. It takes
turns with the server, because a machine's speed drifts, and the server is suspended meanwhile.
"""

import asyncio
import base64
import random
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import aiohttp
import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from deployments.model.resources import usable_cores
from tests.cluster.processes import frozen
from tests.drills.roles import roles
from tests.drills.stage import stage
from tests.support import models
from tests.support.needs import ROOT

CLIENTS = 16
BAR = 0.9
TOLERANCE = 1e-5
CATCHING_UP_S = 2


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


async def embed_lightly(server, texts):
    """One text a request, from a client that leaves the cores to the server. The SDK does not."""
    waiting = iter(texts)
    headers = {"Authorization": server.http.headers["Authorization"]}

    async def client():
        for text in waiting:
            body = {"model": "smol", "input": text, "encoding_format": "base64"}
            async with session.post("/v1/embeddings", json=body) as reply:
                (item,) = (await reply.json())["data"]
            np.frombuffer(base64.b64decode(item["embedding"]), "<f4")

    async with aiohttp.ClientSession(server.url, headers=headers, raise_for_status=True) as session:
        await asyncio.gather(*(client() for _ in range(CLIENTS)))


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
    with stage(model={"source": models.EMBEDDER}, others=[{"name": models.RERANKER}]) as server:
        differences = largest_differences(server, library, texts)
        for _ in range(rounds):
            # Even an idle server slows the library, whose threads wait for each other.
            with frozen(*roles(server)):
                rates["in process"].append(rate(library.encode, texts))
            time.sleep(CATCHING_UP_S)
            for each in (1, 16):
                rates[f"{each} a request"].append(rate(partial(embed, server, each=each), texts))
            lightly = rate(lambda texts: asyncio.run(embed_lightly(server, texts)), texts)
            rates["1 a request, by aiohttp"].append(lightly)
    for name, difference in differences.items():
        print(f"{name} differ by {difference:.1e}")
    # Each run is compared with the library's in the same round, as the machine's speed drifts.
    ratios = {name: median(np.divide(runs, rates["in process"])) for name, runs in rates.items()}
    for name, runs in rates.items():
        each_run = " ".join(f"{run:.0f}" for run in runs)
        print(f"{name}: {median(runs):.0f} texts a second, {ratios[name]:.2f}x ({each_run})")
    if max(differences.values()) > TOLERANCE or ratios["1 a request"] < BAR:
        sys.exit("The drill failed.")


if __name__ == "__main__":
    main(rounds=int(sys.argv[1]) if sys.argv[1:] else 5)
