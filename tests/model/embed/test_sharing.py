"""An encoder's replica does one tenant's large calls in bounded pieces."""

import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from tokenizers import Tokenizer

from deployments.contracts.requests import EncodeRequest, Tenant, Text
from deployments.engine.encoder import EncoderEngine
from deployments.model.embed.loading import LoadedEncoder
from deployments.model.embed.service import EncoderService
from deployments.model.metrics import ReplicaMetrics
from deployments.model.prompt import admission
from deployments.model.tokens.vocabulary import Vocabulary
from tests.support import models

HEAVY = Tenant("heavy")
LIGHT = Tenant("light")
PIECE_CHARACTERS = 2**14
# Only a failing test waits this long.
PATIENCE_S = 20


class WatchedTokenizer:
    """Records how much of a "slow" text each call gets, and blocks those calls until released."""

    def __init__(self):
        self.real = Tokenizer.from_file(f"{models.folder(models.EMBEDDER)}/tokenizer.json")
        self.real.no_truncation()
        self.real.no_padding()
        self.sizes = []
        self.began = threading.Event()
        self.release = threading.Event()

    def __getattr__(self, name):
        method = getattr(self.real, name)

        def watched(texts, **options):
            if any("slow" in text for text in texts):
                self.sizes.append(sum(map(len, texts)))
                self.began.set()
                self.release.wait()
            return method(texts, **options)

        return watched if name.startswith("encode_batch") else method


def sum_of_ids(batch):
    return batch["input_ids"].sum(dim=1, keepdim=True)


@pytest.fixture
def tokenizer():
    tokenizer = WatchedTokenizer()
    yield tokenizer
    tokenizer.release.set()


@pytest.fixture
def service(tokenizer):
    model = LoadedEncoder(
        task="embed",
        engine=EncoderEngine(sum_of_ids, pad_id=0, batch_tokens=4096, workers=1),
        vocabulary=Vocabulary(SimpleNamespace(backend_tokenizer=tokenizer)),
        vocab_size=tokenizer.get_vocab_size(),
        context=128,
        width=1,
        normalizes=False,
        prefix="",
        lower_case=False,
        truncate=False,
        weight_bytes=0,
        kernels="transformers",
    )
    return EncoderService(model, 64, ReplicaMetrics("encoder"))


TEXTS = [f"slow text number {number} " * (1 + number % 5) for number in range(2048)]
LONG_TEXT = "".join(TEXTS)


def embed_all(service):
    return service.encode(EncodeRequest(TEXTS, tenant=HEAVY))


def tokenize_all(service):
    return service.tokenize(Text(LONG_TEXT), False, HEAVY)


def test_thousands_of_inputs_are_tokenized_in_pieces_and_keep_their_order(service, tokenizer):
    tokenizer.release.set()
    encodings = asyncio.run(embed_all(service))
    expected = [sum(tokenizer.real.encode(text).ids) for text in TEXTS]
    assert np.frombuffer(encodings.values, "<f4").tolist() == expected
    assert max(tokenizer.sizes) <= PIECE_CHARACTERS


def test_a_long_text_is_tokenized_in_pieces_and_hardly_more_than_once(service, tokenizer):
    tokenizer.release.set()
    assert asyncio.run(tokenize_all(service)).token_ids == tokenizer.real.encode(LONG_TEXT).ids
    assert max(tokenizer.sizes) <= PIECE_CHARACTERS
    assert sum(tokenizer.sizes) < 1.1 * len(LONG_TEXT)


@pytest.mark.parametrize("call", [embed_all, tokenize_all])
def test_a_flood_holds_up_no_other_tenant_and_stops_when_cancelled(service, tokenizer, call):
    async def scenario():
        flood = [asyncio.ensure_future(call(service)) for _ in range(32)]
        await began()
        try:
            async with asyncio.timeout(PATIENCE_S):
                embedded = await service.encode(EncodeRequest(["a"], tenant=LIGHT))
                tokenized = await service.tokenize(Text("a"), False, LIGHT)
        finally:
            for task in flood:
                task.cancel()
            await asyncio.wait(flood)
            tokenizer.release.set()
        # A tenant's jobs take turns, so any job left of the flood would advance beside this call.
        await service.encode(EncodeRequest(["a"] * 1000, tenant=HEAVY))
        return embedded.lengths, getattr(tokenized, "token_ids", tokenized)

    async def began():
        while not tokenizer.began.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    assert asyncio.run(scenario()) == ([3], [101, 1037, 102])
    assert sum(tokenizer.sizes) <= 2 * PIECE_CHARACTERS


@pytest.mark.parametrize("newcomer", [LIGHT, HEAVY])
def test_a_small_request_overtakes_thousands_of_inputs_in_the_encoder(newcomer):
    widths = []
    began = threading.Event()
    release = threading.Event()

    def forward(batch):
        began.set()
        release.wait()
        widths.append(batch["input_ids"].shape[1])
        return sum_of_ids(batch)

    engine = EncoderEngine(forward, pad_id=0, batch_tokens=640, workers=1)
    large = engine.submit(HEAVY, [([1] * 10, [0] * 10)] * 2048)
    began.wait()
    small = engine.submit(newcomer, [([1] * 100, [0] * 100)])
    release.set()
    assert (len(large.result()), small.result().tolist()) == (2048, [[100]])
    assert widths.index(100) <= 2


def test_only_the_start_of_a_long_input_is_tokenized(service, tokenizer):
    tokenizer.release.set()
    encodings = asyncio.run(service.encode(EncodeRequest([LONG_TEXT] * 10, truncate=True)))
    *kept, separator = tokenizer.real.encode(LONG_TEXT).ids
    assert np.frombuffer(encodings.values, "<f4").tolist() == [sum(kept[:127]) + separator] * 10
    assert sum(tokenizer.sizes) <= 10 * 2048


def test_a_requests_inputs_have_a_limit_in_all(service, monkeypatch):
    monkeypatch.setattr(admission, "MAX_REQUEST_TOKENS", 1000)
    failure = asyncio.run(service.encode(EncodeRequest(["a " * 98] * 11)))
    assert (failure.status, failure.param) == (400, "input")
    assert "1000 tokens in all" in failure.message
    assert asyncio.run(service.encode(EncodeRequest(["a " * 98] * 10))).lengths == [100] * 10


def test_inputs_gather_while_another_worker_computes_but_a_lone_input_never_waits(monkeypatch):
    monkeypatch.setattr("deployments.engine.encoder._GATHERING_S", 10 * PATIENCE_S)
    began = threading.Event()
    release = threading.Event()
    sizes = []

    def forward(batch):
        sizes.append(len(batch["input_ids"]))
        if len(sizes) == 1:
            began.set()
            release.wait()
        return sum_of_ids(batch)

    def submit():
        return engine.submit(LIGHT, [([1] * 10, [0] * 10)])

    engine = EncoderEngine(forward, pad_id=0, batch_tokens=60, workers=2)
    slow = submit()
    assert began.wait(PATIENCE_S)
    engine.submit(LIGHT, [([1] * 10, [0] * 10)] * 3).result(PATIENCE_S)
    # The second worker now waits for half a batch.
    for result in [submit() for _ in range(3)]:
        result.result(PATIENCE_S)
    release.set()
    slow.result(PATIENCE_S)
    submit().result(PATIENCE_S)
    assert sizes == [1, 3, 3, 1]
