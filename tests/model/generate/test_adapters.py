"""A replica's service with adapters, without Ray."""

import asyncio
import contextlib
import shutil
import threading
from dataclasses import replace

import pytest

from deployments.contracts.adapters import Adapter
from deployments.contracts.failures import REPLICA_UNFIT
from deployments.contracts.requests import GenerationRequest, Resume, Sampling, Tenant, Text
from deployments.model.generate import target
from tests.model.checkpoint.conftest import hub  # noqa: F401
from tests.model.generate.services import collect, events_of, serving
from tests.support import described, models
from tests.support.adapters import save_adapter, with_adapter

PROMPT = "the tide came in at the end of the day and then it went out again " * 2
TOKENS = 6


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A base, and three adapters. Gives their folder, and the oracle of each by its name."""
    folder = tmp_path_factory.mktemp("adapters")
    model = described.save_with_tokenizer("llama", folder / "base")
    model.name_or_path = str(folder / "base")
    oracles = {name: with_adapter(model, folder / name, seed) for seed, name in enumerate("abc")}
    return folder, oracles | {None: model}


@pytest.fixture(scope="module")
def service(files):
    yield from serving(files[0] / "base", max_loaded_adapters=1)


@pytest.fixture
def adapters(files):
    return {name: Adapter(name, str(files[0] / name)) for name in "abc"} | {None: None}


def request_for(adapter, max_tokens=TOKENS, **fields):
    sampling = Sampling(max_tokens=max_tokens, temperature=0, ignore_eos=True)
    return GenerationRequest([Text(PROMPT)], sampling, adapter=adapter, **fields)


def tokens_in(events):
    return [token for deltas in events[1:] for delta in deltas for token in delta.token_ids]


def test_more_adapters_than_slots_each_get_pefts_reply(files, service, adapters):
    names = ["a", "b", None, "c", "a", "b"]

    async def all_at_once():
        requests = (request_for(adapters[name]) for name in names)
        return await asyncio.gather(*(collect(service, request) for request in requests))

    replies = asyncio.run(all_at_once())
    for name, events in zip(names, replies, strict=True):
        tokens = events[0].prompts[0].token_ids + tokens_in(events)
        expected = models.plain_logprobs(files[1][name], tokens[:-1])[-TOKENS:].argmax(dim=1)
        assert tokens_in(events) == expected.tolist()
    assert len({tuple(tokens_in(events)) for events in replies}) == 4
    assert len({events[0].fingerprint for events in replies}) == 4
    assert len(service.report()["adapters"]) == 1


def test_the_prefix_cache_and_failover_follow_the_version(service, adapters):
    def events(adapter, **fields):
        return events_of(service, request_for(adapter, cache_scope="versions", **fields))

    renamed = replace(adapters["a"], name="another name")
    order = [adapters["a"], adapters["b"], None, renamed]
    first, *_ = replies = [events(adapter) for adapter in order]
    assert [bool(each[1][0].cached_tokens) for each in replies] == [False, False, False, True]

    resume = Resume(first[0], {0: tokens_in(first)[:2]})
    assert tokens_in(events(adapters["a"], resume=resume)) == tokens_in(first)[2:]
    for other in (replace(adapters["b"], name="a"), None):
        (failure,) = events(other, resume=resume)
        assert failure.code == "model_changed"


def test_changed_files_are_a_new_version_and_never_stand_in_for_the_old(
    files, service, adapters, tmp_path
):
    def load(adapter):
        return asyncio.run(service.load_adapter(adapter))

    adapter = Adapter("mine", str(shutil.copytree(files[0] / "a", tmp_path / "mine")))
    pinned = replace(adapter, version=load(adapter))
    assert service.held_adapters == (pinned.version,)
    before = tokens_in(events_of(service, request_for(pinned)))

    shutil.copytree(files[0] / "b", adapter.source, dirs_exist_ok=True)
    assert tokens_in(events_of(service, request_for(pinned))) == before
    assert load(adapter) == load(adapters["b"]) != pinned.version
    (failure,) = events_of(service, request_for(pinned))
    assert (failure.status, failure.code) == (422, "adapter_load_failed")
    assert "have changed since it was first loaded" in failure.message

    shutil.rmtree(adapter.source)
    assert adapter.source in load(pinned).message
    assert service.in_flight == 0


def test_an_adapter_on_the_hub_stays_at_its_commit(files, service, adapters, hub):  # noqa: F811
    def publish(name):
        paths = (files[0] / name).iterdir()
        return hub.publish("team/legal", {path.name: path.read_bytes() for path in paths})

    def reply(adapter):
        return tokens_in(events_of(service, request_for(adapter)))

    latest = Adapter("legal", "team/legal")
    first_commit = publish("a")
    assert asyncio.run(service.load_adapter(latest)) == first_commit
    publish("b")
    assert reply(latest) == reply(adapters["b"])
    assert reply(replace(latest, version=first_commit)) == reply(adapters["a"])


def test_the_reference_serves_adapters_too(files, service, adapters, monkeypatch):
    monkeypatch.setattr(target, "best_cpu_kernels", lambda threads: None)
    request = request_for(adapters["a"])
    with contextlib.contextmanager(serving)(files[0] / "base", num_threads=1) as reference:
        assert reference.report()["kernels"] == "reference"
        assert tokens_in(events_of(reference, request)) == tokens_in(events_of(service, request))


def test_a_cancelled_request_keeps_its_slot_until_the_engine_lets_go(
    service, adapters, monkeypatch
):
    in_step = threading.Event()
    may_go_on = threading.Event()

    def pause(*counts):
        in_step.set()
        may_go_on.wait()

    async def cancel_during_a_step():
        request = request_for(adapters["a"], max_tokens=300)
        async with contextlib.aclosing(service.generate(request)) as events:
            await anext(events)
            await asyncio.to_thread(in_step.wait)
        held = service.held_adapters
        other = asyncio.create_task(service.load_adapter(adapters["b"]))
        while not (service._adapters._waiting or other.done()):  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        assert service.held_adapters == held
        may_go_on.set()
        assert (await other,) == service.held_adapters != held

    monkeypatch.setattr(service.model.engine, "on_step", pause)
    try:
        asyncio.run(cancel_during_a_step())
    finally:
        may_go_on.set()


def test_another_runner_refuses_adapters_by_name(tmp_path):
    tokenizer = models.small_tokenizer()
    models.tiny("gemma2", vocab_size=len(tokenizer)).save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    adapter = Adapter("a", str(save_adapter(tmp_path / "base", tmp_path / "a", seed=0)))
    with contextlib.contextmanager(serving)(tmp_path / "base") as service:
        failure = asyncio.run(service.load_adapter(adapter))
    assert "need the fused runner, and this model has the packed one" in failure.message


def test_a_low_priority_request_is_handed_back_when_a_live_one_needs_its_slot(
    service, adapters, monkeypatch
):
    async def scenario():
        with monkeypatch.context() as patch:
            # The line never reaches the engine, so it cannot end by itself.
            patch.setattr(service.thread, "submit", lambda listeners: None)
            batch = Tenant(is_low_priority=True)
            line = service.generate(request_for(adapters["a"], tenant=batch))
            await anext(line)
        live = asyncio.create_task(collect(service, request_for(adapters["b"])))
        assert [event async for event in line] == [REPLICA_UNFIT]
        assert len(tokens_in(await live)) == TOKENS

    asyncio.run(scenario())
