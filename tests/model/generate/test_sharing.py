"""One tenant's large requests are served in bounded pieces, between which others get a turn."""

import asyncio
import gc
import pickle
import queue
import threading
from collections import Counter
from itertools import groupby

import pytest

from deployments.contracts.events import TokenLogprobs
from deployments.contracts.requests import Chat, GenerationRequest, Resume, Sampling, Tenant, Text
from deployments.engine.sequence import SamplingParams, Sequence
from tests.model.generate.services import collect, events_of, serving
from tests.support import models

HEAVY = Tenant("heavy")
LIGHT = Tenant("light")
ONE_TOKEN = Sampling(max_tokens=1, temperature=0)
# Only a failing test waits this long.
PATIENCE_S = 20


@pytest.fixture(scope="module")
def network():
    return models.tiny("llama", max_position_embeddings=2048)


@pytest.fixture(scope="module")
def service(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    network.save_pretrained(folder)
    models.tokenizer(models.SMOL).save_pretrained(folder)
    yield from serving(folder, speculation="none")


def ids(count):
    return [20 + (7 * at) % 150 for at in range(count)]


def logprobs_in(event):
    if isinstance(event, list):
        return [entry for delta in event for entry in delta.logprobs]
    return [entry for part in getattr(event, "by_prompt", {}).values() for entry in part]


def long_echo(n):
    return GenerationRequest([ids(1500)], ONE_TOKEN, n=n, logprobs=20, echo=True, tenant=HEAVY)


def test_the_engines_thread_builds_no_logprobs_for_a_prompt(service, monkeypatch):
    built_on = Counter()
    build = TokenLogprobs.__new__

    def counted(*fields):
        built_on[threading.current_thread().name] += 1
        return build(*fields)

    monkeypatch.setattr(TokenLogprobs, "__new__", counted)
    events_of(service, long_echo(n=3))
    assert built_on["engine"] == 3
    assert built_on.total() == 1500 + 3


@pytest.mark.parametrize(
    "request_",
    [
        long_echo(n=2),
        GenerationRequest([ids(2)] * 700, ONE_TOKEN, logprobs=1, echo=True),
        GenerationRequest([[5]], Sampling(40, ignore_eos=True), n=32, logprobs=1),
    ],
    ids=["long prompt", "many prompts", "many choices"],
)
def test_events_stay_small_however_late_they_are_read(service, request_):
    async def read_late():
        events = service.generate(request_)
        await anext(events)
        await service.probe()
        while not service.model.engine.idle:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return [len(logprobs_in(event)) async for event in events]

    sizes = asyncio.run(read_late())
    assert max(sizes) <= 512
    assert sum(sizes) > 1200
    assert len(sizes) < 12


def test_prompt_logprobs_sent_in_parts_are_those_of_transformers(service, network):
    prompts = [ids(700), ids(3)]
    request = GenerationRequest(prompts, ONE_TOKEN, n=2, logprobs=2, echo=True)
    received = {0: [], 1: []}
    for event in events_of(service, request)[1:]:
        if isinstance(event, list):
            assert all(len(received[d.index // 2]) == len(prompts[d.index // 2]) for d in event)
        else:
            for index, part in event.by_prompt.items():
                received[index] += part
    for prompt, entries in zip(prompts, received.values(), strict=True):
        rows = models.plain_logprobs(network, prompt)
        expected = [rows[at, token].item() for at, token in enumerate(prompt[1:])]
        assert [entry.chosen.token_id for entry in entries] == prompt
        assert entries[0].chosen.logprob is None
        assert [each.chosen.logprob for each in entries[1:]] == pytest.approx(expected, abs=1e-3)
        likeliest = rows[:-1].max(dim=1).values.tolist()
        assert [each.top[0].logprob for each in entries[1:]] == pytest.approx(likeliest, abs=1e-3)


def test_alternatives_give_the_garbage_collector_nothing_to_walk(service):
    pickled = pickle.dumps(events_of(service, long_echo(n=1)))
    gc.collect()
    before = len(gc.get_objects())
    events = pickle.loads(pickled)
    gc.collect()
    gc.collect()  # A tuple of tuples is untracked one collection after its items.
    assert sum(len(logprobs_in(event)) for event in events) == 1501
    assert len(gc.get_objects()) - before < 3 * 1501


def test_thousands_of_sequences_join_the_engine_between_other_tenants_steps(service, monkeypatch):
    log = []
    scheduler = service.model.engine.scheduler
    add = scheduler.add
    monkeypatch.setattr(scheduler, "add", lambda each: (log.append(each.tenant), add(each)))
    flood = [Sequence([5], SamplingParams(1), request=0, tenant=HEAVY) for _ in range(2048)]
    latecomer = Sequence([5], SamplingParams(1), tenant=LIGHT)
    stream = Sequence([5], SamplingParams(8), tenant=LIGHT)
    finished = queue.Queue()

    def on_token(output):
        log.append("token")
        if stream.output_length == 1:
            service.thread.submit(dict.fromkeys(flood, lambda output: False))
            service.thread.submit({latecomer: lambda output: False})
        if output.finish_reason:
            service.thread.cancel(flood)
            finished.put(service.thread.forget_prefixes())

    service.thread.submit({stream: on_token})
    is_idle = finished.get(timeout=PATIENCE_S).result(PATIENCE_S)
    assert max(len(list(run)) for who, run in groupby(log) if who == HEAVY) <= 512
    assert log.index(LIGHT, 1) < 600
    assert (log.count(HEAVY), is_idle) == (2048, True)


class HeldEncoder:
    """Stands for slow tokenizing: prompts that say "slow" block until `release` is set."""

    def __init__(self, service, monkeypatch):
        self.calls = 0
        self.began = threading.Event()
        self.release = threading.Event()
        self._encode = service.model.admission.encoder.encode
        monkeypatch.setattr(service.model.admission.encoder, "encode", self._held_encode)

    def _held_encode(self, prompt, *arguments):
        if "slow" in repr(prompt):
            self.calls += 1
            self.began.set()
            self.release.wait()
        return self._encode(prompt, *arguments)


def test_a_flood_of_slow_tokenize_calls_holds_up_nothing_else(service, monkeypatch):
    held = HeldEncoder(service, monkeypatch)
    slow = Chat([{"role": "user", "content": "slow"}])

    async def scenario():
        flood = asyncio.gather(*(service.tokenize(slow, False, HEAVY) for _ in range(40)))
        await asyncio.to_thread(held.began.wait)
        try:
            async with asyncio.timeout(PATIENCE_S):
                tokenized = await service.tokenize(Text("!"), False, LIGHT)
                text = await service.detokenize([17], LIGHT)
                own = await collect(service, GenerationRequest([[5]], ONE_TOKEN, tenant=HEAVY))
        finally:
            held.release.set()
        refused = [answer for answer in await flood if hasattr(answer, "status")]
        return getattr(tokenized, "token_ids", tokenized), text, own[-1][0].finish_reason, refused

    *answers, refused = asyncio.run(scenario())
    assert answers == [[17], "!", "length"]
    assert [failure.code for failure in refused] == ["overloaded"] * 8


def test_hanging_up_stops_the_tokenizing_of_a_batch(service, monkeypatch):
    held = HeldEncoder(service, monkeypatch)

    async def scenario():
        request = GenerationRequest([Text("slow")] * 50, ONE_TOKEN)
        waiting = asyncio.ensure_future(anext(service.generate(request)))
        await asyncio.to_thread(held.began.wait)
        waiting.cancel()
        await asyncio.wait([waiting])
        held.release.set()
        # A tenant's jobs take turns, so the first would advance beside this one if it still ran.
        await collect(service, GenerationRequest([[5]] * 20, ONE_TOKEN))

    asyncio.run(scenario())
    assert (held.calls, service.in_flight) == (1, 0)


def test_hanging_up_stops_the_replay_of_a_long_reply(service, monkeypatch):
    request = GenerationRequest([[5]], ONE_TOKEN)
    accepted = events_of(service, request)[0]
    began = threading.Event()
    release = threading.Event()
    replayed = []
    append = Sequence.append

    def held_append(sequence, token):
        if sequence.tenant == HEAVY:
            replayed.append(token)
            began.set()
            release.wait()
        return append(sequence, token)

    async def scenario():
        resume = Resume(accepted, {0: ids(1900)})
        resumed = GenerationRequest([[5]], Sampling(2000), tenant=HEAVY, resume=resume)
        waiting = asyncio.ensure_future(anext(service.generate(resumed)))
        await asyncio.to_thread(began.wait)
        waiting.cancel()
        await asyncio.wait([waiting])
        release.set()
        await collect(service, GenerationRequest([[5]] * 40, ONE_TOKEN))

    monkeypatch.setattr(Sequence, "append", held_append)
    asyncio.run(scenario())
    assert len(replayed) <= 64


def test_low_priority_requests_take_no_live_place_and_record_no_latency(service):
    def observed():
        samples = (
            each for metric in service._metrics.registry.collect() for each in metric.samples
        )
        return [each.value for each in samples if each.name.endswith("_seconds_count")]

    async def scenario():
        line = GenerationRequest([ids(5)], ONE_TOKEN, tenant=HEAVY._replace(is_low_priority=True))
        before = observed()
        lines = [service.generate(line) for _ in range(8)]
        for each in lines:
            await anext(each)
        assert (await collect(service, line))[0].code == "overloaded"
        live = await collect(service, GenerationRequest([ids(5)], ONE_TOKEN, tenant=HEAVY))
        assert live[-1][0].finish_reason
        for each in lines:
            assert [event async for event in each][-1][0].finish_reason
        assert observed() == [count + 1 for count in before]

    asyncio.run(scenario())
