"""How the scheduler divides work between tenants, counted in steps and tokens, with no model."""

import random
from collections import Counter

import pytest

from deployments.contracts.requests import Tenant
from deployments.kernels.cache import CacheSizes
from deployments.shares import Shares
from tests.engine.scheduling.schedulers import HEAVY, LIGHT, new_scheduler, sequence_of
from tests.support.engines import chunks_in


class Simulation:
    def __init__(self, slots=8, blocks=4000):
        self.scheduler = new_scheduler(CacheSizes(blocks), slots, 64)
        self.random = random.Random(0)
        self.generated, self.live = Counter(), Counter()

    def add(self, tenant, prompt=20, reply=60):
        sequence = sequence_of(
            [self.random.randrange(999) for _ in range(prompt)], reply, tenant=tenant
        )
        self.scheduler.add(sequence)
        self.live[tenant] += 1
        return sequence

    def step(self):
        chunks = chunks_in(self.scheduler.schedule())
        for sequence, _, end in chunks:
            if end == len(sequence.tokens):
                self.generated[sequence.tenant] += 1
                if sequence.append(1):
                    self.scheduler.remove(sequence)
                    self.live[sequence.tenant] -= 1
        return chunks

    def run_backlogged(self, tenants, steps, **sizes):
        for _ in range(steps):
            for tenant in tenants:
                while self.live[tenant] < 20:
                    self.add(tenant, **sizes)
            self.step()


@pytest.mark.parametrize(
    ("slots", "blocks", "reply"),
    [(8, 4000, 60), (8, 4000, 1500), (1, 4000, 900), (5, 4000, 60), (32, 100, 60)],
)
def test_backlogged_tenants_get_tokens_in_the_ratio_of_their_weights(slots, blocks, reply):
    simulation = Simulation(slots, blocks)
    simulation.run_backlogged(
        [LIGHT], 300, reply=reply
    )  # a head start earns nothing and costs nothing
    simulation.generated.clear()
    simulation.run_backlogged([LIGHT, HEAVY], 12_000 // slots, reply=reply)
    assert simulation.generated[HEAVY] / simulation.generated[LIGHT] == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize(
    ("prompt", "blocks"), [(20, 4000), (2000, 40_000), (20, 60)], ids=["slots", "prefill", "memory"]
)
def test_a_flood_delays_another_tenant_by_a_step_or_two(prompt, blocks):
    simulation = Simulation(blocks=blocks)
    for _ in range(64):
        simulation.add(HEAVY, prompt, reply=200)
    for _ in range(10):
        simulation.step()
    newcomer = simulation.add(LIGHT)
    for _ in range(3):
        simulation.step()
    assert newcomer.output_length > 0


@pytest.mark.parametrize("slots", [32, 64, 320])
def test_hundreds_of_long_streams_leave_room_for_another_tenants_short_request(slots):
    """From 64 slots on, the streams' decodes alone would use up the budget of every step."""
    simulation = Simulation(slots, blocks=40_000)
    for _ in range(320):
        simulation.add(HEAVY, prompt=1, reply=400)
    for _ in range(10):
        simulation.step()
    newcomer = simulation.add(LIGHT, prompt=40, reply=2)
    for _ in range(5):
        simulation.step()
    assert newcomer.output_length == 2


def test_no_place_is_left_idle_for_a_tenant_that_asks_for_little():
    simulation = Simulation()
    simulation.add(HEAVY, reply=500)
    simulation.run_backlogged([LIGHT], 20, reply=500)
    assert (len(simulation.step()), simulation.scheduler.preemptions) == (8, 0)


def test_a_full_queue_refuses_the_key_that_filled_it_and_stays_bounded():
    shares, places = Shares(), []

    def admitted(tenant):
        count = 0
        while shares.has_room(tenant, 8):
            places.append(shares.place(tenant))
            places[-1].__enter__()
            count += 1
        return count

    assert [admitted(tenant) for tenant in (LIGHT, HEAVY, LIGHT, *map(Tenant, "abc"))] == [
        8,
        6,
        0,
        2,
        0,
        0,
    ]
