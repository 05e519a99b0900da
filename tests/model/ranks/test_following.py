"""Two ranks as threads of this process, over real pipes and gloo, so that a test can reach both.

tests/families/test_ranks.py has them as processes.
"""

import asyncio
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from unittest import mock

import pytest
import torch

from deployments.config import ModelConfig
from deployments.contracts.adapters import Adapter
from deployments.contracts.failures import RequestError
from deployments.contracts.requests import Tenant
from deployments.engine.gpu_memory import GpuMemory
from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes
from deployments.model.adapters.pool import AdapterPool
from deployments.model.checkpoint.download import fetch
from deployments.model.checkpoint.errors import LoadError
from deployments.model.generate.loading import load_model
from deployments.model.ranks.batches import BatchWriter
from deployments.model.ranks.follower import Follower, FollowerAdapters, Part
from deployments.model.ranks.memory import LeastGpuMemory
from deployments.model.ranks.pipes import Calls, answer_calls
from tests.support import described, engines, models, needs
from tests.support.adapters import with_adapter

GIB = 2**30


class ThreadRanks:
    """Stands in for `RankProcesses`."""

    size = 2

    def __init__(self, folder):
        self.store_path = str(folder / "store")
        self.follower = Follower(1)
        self.faults = []
        self.steps = self._calls_to(self.follower)
        self.adapters = self._calls_to(FollowerAdapters(self.follower))

    def _calls_to(self, callee):
        ours, theirs = Pipe()

        def answer():
            with theirs:
                answer_calls(theirs, callee)

        threading.Thread(target=answer, daemon=True).start()
        return Calls([ours])

    def load(self, work):
        return work()

    def fail_after(self, own_fault):
        self.faults.append(own_fault)


def load_on_threads(folder, **settings):
    ranks = ThreadRanks(folder)
    config = ModelConfig(
        name="m", source=str(folder), tensor_parallel=2, kv_cache_gb=0.01, **settings
    )
    return load_model(config, fetch(config), ranks=ranks), ranks


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranked")
    return folder, described.save_with_tokenizer("mistral", folder)


@pytest.fixture(scope="module")
def loaded(saved):
    """The model drafts for itself."""
    needs.cpu_builds()
    folder, _ = saved
    return load_on_threads(folder, draft_model=str(folder), max_step_tokens=32)


def test_chunks_windows_and_guesses_give_transformers_tokens(saved, loaded):
    engine = loaded[0].engine
    engine.drafter.model.relative_cost = 0.01
    prompts = engines.random_prompts([3, 40, 70])
    results = engines.run(engine, prompts, max_tokens=20, temperature=0, logprobs=3)
    engines.assert_matches(saved[1], results)
    assert engine.confirmed


def test_a_batch_that_is_prepared_and_never_run_leaves_the_ranks_in_step(saved, loaded):
    runner = loaded[0].engine.runner
    table = [0]
    dropped = Batch()
    dropped.add([9], 0, Placement(table, table), range(1))
    runner.prepare(dropped)
    table.append(1)
    batch = Batch()
    batch.add([0] * 20, 0, Placement(table, table), range(20))
    run = runner.prepare(batch)
    batch.tokens[:] = range(50, 70)
    expected = models.plain_logprobs(saved[1], batch.tokens)
    torch.testing.assert_close(run().log_softmax(dim=-1), expected, atol=1e-3, rtol=0)
    loaded[0].engine.forget_prefixes()


def test_a_new_cache_lets_go_of_the_last_step_and_so_of_its_graph():
    steps = weakref.WeakSet()

    def prepare(batch):
        steps.add(step := lambda: None)
        return step

    follower = Follower(1)
    follower.part = Part(mock.Mock(prepare=prepare), gpu=None)
    follower.prepare(BatchWriter().write(Batch()))
    follower.run([])
    follower.allocate_cache(CacheSizes(0))
    assert not steps


def test_features_that_only_rank_0_has_take_the_place_of_embeddings(saved, loaded):
    batch = Batch()
    batch.add([5, 0, 0, 8], 0, Placement([0], [0]), range(4))
    batch.image_rows = [1, 2]
    batch.image_features = [saved[1].get_input_embeddings().weight[[600, 7]]]
    logprobs = loaded[0].engine.runner.prepare(batch)().log_softmax(dim=-1)
    expected = models.plain_logprobs(saved[1], [5, 600, 7, 8])
    torch.testing.assert_close(logprobs, expected, atol=1e-3, rtol=0)
    loaded[0].engine.forget_prefixes()


def test_an_adapter_that_one_rank_cannot_load_is_refused_and_held_by_none(
    saved, loaded, tmp_path, monkeypatch
):
    model, ranks = loaded
    with_adapter(saved[1], tmp_path, seed=1)
    pool = AdapterPool(model.adapter_loader, slots=1)
    held = {}

    def record_loads(decoder, fails):
        load_adapter = decoder.load_adapter

        def load(slot, weights):
            if weights and fails:
                raise MemoryError("rank 1 is full")
            held[decoder] = load_adapter(slot, weights)
            return held[decoder]

        monkeypatch.setattr(decoder, "load_adapter", load)

    def acquire():
        return asyncio.run(pool.acquire(Adapter("a", str(tmp_path)), Tenant()))

    failing = ["rank 1"]
    record_loads(model.engine.runner.decoder, fails=False)
    record_loads(ranks.follower.part.runner.decoder, fails=failing)
    with pytest.raises(RequestError, match="no memory for the adapter: rank 1 is full"):
        acquire()
    assert list(held.values()) == [0, 0]

    failing.clear()
    acquire()
    assert all(held.values())
    assert pool.bytes_used == sum(held.values())
    assert ranks.faults == []


def test_a_slot_is_emptied_only_once_every_rank_has_launched_its_steps(loaded, monkeypatch):
    model, ranks = loaded
    events = []
    proceed = threading.Event()
    decoder = ranks.follower.part.runner.decoder
    monkeypatch.setattr(ranks.follower, "run", lambda _: proceed.wait() and events.append("step"))
    monkeypatch.setattr(decoder, "load_adapter", lambda *_: events.append("unload"))
    ranks.steps.tell(Follower.run, [])
    with ThreadPoolExecutor(1) as loader:
        unloading = loader.submit(model.adapter_loader.unload, 0)
        with pytest.raises(TimeoutError):
            unloading.result(timeout=0.2)
        proceed.set()
    assert events == ["step", "unload"]


def test_an_error_in_rank_0s_step_is_a_fault_of_the_replica(loaded, monkeypatch):
    model, ranks = loaded
    monkeypatch.setattr(ranks, "faults", [])
    monkeypatch.setattr(ranks.follower, "run", lambda _: None)
    batch = Batch()
    batch.add([10**6], 0, Placement([0], [0]), range(1))
    with pytest.raises(IndexError):
        model.engine.runner.prepare(batch)()
    ranks.steps.ask(Follower.catch_up)()
    assert ranks.faults == ["failed: IndexError: a token id is outside the vocabulary"]


@pytest.mark.parametrize(("free", "least"), [((70, 30), 30), ((20, 30), 20)])
def test_the_cache_is_sized_for_the_gpu_with_the_least_room(loaded, monkeypatch, free, least):
    """The devices' figures are made up."""
    model, ranks = loaded
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (free[gpu.index] * GIB, 80 * GIB))
    for name in ("set_per_process_memory_fraction", "memory_reserved"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: 0)
    part = ranks.follower.part._replace(gpu=GpuMemory(torch.device("cuda:1"), 1))
    monkeypatch.setattr(ranks.follower, "part", part)
    memory = LeastGpuMemory(torch.device("cuda:0"), ranks, model.engine.runner.weight_bytes)
    assert 0.9 * least * GIB < memory.budget() < least * GIB


def test_the_fingerprint_follows_the_number_of_ranks(saved, loaded):
    config = ModelConfig(name="m", source=str(saved[0]), kv_cache_gb=0.01)
    assert load_model(config, fetch(config)).fingerprint != loaded[0].fingerprint


def test_a_family_without_a_description_is_refused(tmp_path):
    models.tiny("olmo2", vocab_size=1024).save_pretrained(tmp_path)
    models.small_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(LoadError, match=r"tensor_parallel needs the fused runner.*olmo2 family"):
        load_on_threads(tmp_path)
