"""Low-priority sequences use what live ones leave. Counted in steps and tokens, with no model."""

import random
from collections import Counter

import pytest

from deployments.contracts.requests import Tenant
from deployments.engine.sequence import SamplingParams, Sequence
from deployments.kernels.cache import CacheSizes
from tests.engine.scheduling.schedulers import new_scheduler, sequence_of
from tests.support import models
from tests.support.engines import chunks_in, drain, engine_for, holds_nothing, random_prompts
from tests.support.runners import on_cpp

LIVE = Tenant("key")
BATCH = Tenant("key", is_low_priority=True)
PLACES = 8
BUDGET = 64
LOW_PRIORITY_BUDGET = 24


class Simulation:
    def __init__(self, blocks=4000, seed=0, state_slots=0, window=0):
        sizes = CacheSizes(blocks, blocks if window else 0, state_slots)
        self.scheduler = new_scheduler(sizes, PLACES, BUDGET, window)
        self.random = random.Random(seed)
        self.generated = Counter()
        self.unfinished = Counter()
        self.computed = 0

    def add(self, tenant, prompt=20, reply=60):
        tokens = [self.random.randrange(10**6) for _ in range(prompt)]
        return self.submit(sequence_of(tokens, reply, tenant=tenant))

    def submit(self, sequence):
        self.scheduler.add(sequence)
        self.unfinished[sequence.tenant] += 1
        return sequence

    def step(self):
        chunks = chunks_in(self.scheduler.schedule())
        assert all(chunk.sequence.blocks for chunk in chunks), "a planned sequence was preempted"
        for sequence, start, end in chunks:
            self.computed += end - start
            if end == len(sequence.tokens):
                self.generated[sequence.tenant] += 1
                if sequence.append(1):
                    self.scheduler.remove(sequence)
                    self.unfinished[sequence.tenant] -= 1
        return chunks

    def run_backlogged(self, tenants, steps, **sizes):
        for _ in range(steps):
            for tenant in tenants:
                while self.unfinished[tenant] < 2 * PLACES:
                    self.add(tenant, **sizes)
            self.step()


def run_live_traffic(simulation, seed, beside=()):
    """The live chunks of each step, as (the sequence's number, start, end)."""
    arrivals = random.Random(seed)
    numbers = {}
    steps = []
    for _ in range(200):
        for tenant in beside:
            while simulation.unfinished[tenant] < PLACES:
                simulation.add(tenant, *(simulation.random.randint(1, 60) for _ in range(2)))
        for _ in range(arrivals.choice([0] * 40 + [1, 1, 2, 9])):
            tenant = arrivals.choice([LIVE, Tenant("other", 2)])
            sequence = simulation.add(tenant, arrivals.randint(1, 100), arrivals.randint(1, 12))
            numbers[sequence] = len(numbers)
        chunks = simulation.step()
        live = [chunk for chunk in chunks if chunk.sequence in numbers]
        if len(live) < len(chunks):
            assert all(start >= sequence.prompt_length for sequence, start, _ in live)
            assert sum(end - start for _, start, end in chunks) <= LOW_PRIORITY_BUDGET
        steps.append({(numbers[sequence], start, end) for sequence, start, end in live})
    return steps


BATCHES = [BATCH, Tenant("third", 3, is_low_priority=True)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("cache", [{}, {"state_slots": 3 * PLACES}, {"window": 8}], ids=str)
def test_live_sequences_run_step_for_step_as_if_no_batch_were_there(seed, cache):
    # The live sequences always fit these blocks, but not together with the batches'.
    alone = Simulation(240, seed, **cache)
    shared = Simulation(240, seed, **cache)
    assert run_live_traffic(shared, seed, BATCHES) == run_live_traffic(alone, seed)
    assert all(shared.generated[tenant] for tenant in BATCHES)
    for counter in ("preemptions", "fairness_preemptions"):
        assert getattr(shared.scheduler, counter) == getattr(alone.scheduler, counter)


@pytest.mark.parametrize("seed", range(6))
def test_in_a_tiny_cache_everything_ends_and_gives_its_blocks_back(seed):
    simulation = Simulation(32, seed)
    run_live_traffic(simulation, seed, BATCHES)
    for _ in range(5000):
        if not simulation.scheduler.idle:
            assert simulation.step()
    assert simulation.scheduler.idle
    assert holds_nothing(simulation.scheduler)


@pytest.mark.parametrize("blocks", [4000, 40], ids=["places", "blocks"])
def test_live_requests_of_the_batchs_own_key_get_their_first_tokens_in_the_next_step(blocks):
    simulation = Simulation(blocks)
    simulation.run_backlogged([BATCH], 30)
    newcomers = [simulation.add(LIVE, prompt=16) for _ in range(4)]
    assert [chunk.sequence for chunk in simulation.step()] == newcomers
    for _ in range(20):
        simulation.step()
    assert [each.output_length for each in newcomers] == [21] * 4
    assert (simulation.scheduler.preemptions, simulation.scheduler.fairness_preemptions) == (0, 0)


def test_a_choice_that_waits_for_its_siblings_snapshot_displaces_nobody():
    simulation = Simulation(state_slots=4 * PLACES)
    batch = [simulation.add(BATCH, prompt=3) for _ in range(4)]
    simulation.step()
    for _ in range(2):
        simulation.submit(sequence_of(range(21), request="one", tenant=LIVE))
    assert len(simulation.step()) == 1
    assert all(each.blocks for each in batch)


@pytest.mark.parametrize("blocks", [4000, 100])
def test_alone_a_batch_does_as_well_as_live_traffic(blocks):
    live = Simulation(blocks)
    live.run_backlogged([LIVE], 1000)
    batch = Simulation(blocks)
    batch.run_backlogged([BATCH], 1000)
    assert batch.generated[BATCH] >= 0.95 * live.generated[LIVE]
    assert batch.computed <= 1.05 * live.computed


def test_batches_share_by_weight_what_a_live_stream_leaves():
    simulation = Simulation()
    stream = simulation.add(LIVE, reply=2000)
    simulation.run_backlogged(BATCHES, 1500)
    light, heavy = (simulation.generated[tenant] for tenant in BATCHES)
    assert heavy / light == pytest.approx(3, rel=0.15)
    assert stream.output_length == 1500
    assert light + heavy > 0.9 * 1500 * (PLACES - 1)


def test_a_running_batch_does_not_keep_a_live_tenants_old_count_alive():
    simulation = Simulation()
    simulation.add(BATCH, reply=3000)
    simulation.add(LIVE, reply=500)
    while simulation.unfinished[LIVE]:
        simulation.step()
    simulation.generated.clear()
    simulation.run_backlogged([Tenant("other"), LIVE], 200, reply=10)
    assert simulation.generated[LIVE] == pytest.approx(simulation.generated[Tenant("other")], 0.1)


@pytest.mark.parametrize("plans_ahead", [False, True])
def test_giving_way_changes_no_token(plans_ahead):
    runner = on_cpp(models.tiny("llama"))
    prompts = random_prompts([30, 5, 50, 17, 40, 9, 21, 33])
    params = SamplingParams(max_tokens=20, seed=1, presence_penalty=0.5)
    undisturbed = [Sequence(prompt, params) for prompt in prompts]
    drain(engine_for(runner), undisturbed)
    engine = engine_for(runner, 12, 4, 32, plans_ahead)
    tenants = [BATCH] * 4 + [LIVE] * 4
    sequences = [Sequence(each, params, tenant=tenants.pop(0)) for each in prompts]
    for sequence in sequences:
        engine.scheduler.add(sequence)
        for _ in range(3):
            engine.step()
    while not engine.idle:
        engine.step()
    assert [each.tokens for each in sequences] == [each.tokens for each in undisturbed]
