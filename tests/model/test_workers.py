"""The workers that share a replica's work outside the model's steps."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from deployments.contracts.requests import Tenant
from deployments.model import workers
from deployments.model.workers import FairWorkers


@pytest.fixture
def clock(monkeypatch):
    """The workers' clock, which moves only when a job says what its piece has cost."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(workers, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def order_of_pieces(clock, jobs):
    """Queues all `(tenant, pieces, cost of a piece)` at once, and returns whose pieces ran."""
    order = []
    all_queued = threading.Event()

    def job(tenant, pieces, cost):
        all_queued.wait()
        for _ in range(pieces):
            order.append(tenant.id)
            clock.now += cost
            yield

    async def scenario():
        pool = FairWorkers(threads=1)
        running = asyncio.gather(*(pool.run(each[0], job(*each)) for each in jobs))
        await asyncio.sleep(0)
        all_queued.set()
        await running

    asyncio.run(scenario())
    return "".join(order)


def test_time_is_shared_by_weight_and_not_by_number_of_jobs(clock):
    jobs = [(Tenant("a"), 20, 1)] * 10 + [(Tenant("b", weight=3), 200, 1)]
    assert order_of_pieces(clock, jobs)[:100].count("b") == pytest.approx(75, abs=2)


def test_costly_pieces_get_fewer_turns(clock):
    jobs = [(Tenant("a"), 100, 9), (Tenant("b"), 100, 1)]
    assert order_of_pieces(clock, jobs)[:100].count("a") == pytest.approx(10, abs=1)


def test_one_tenants_long_pieces_leave_threads_for_another():
    release = threading.Event()
    started = []

    def job(name, blocks):
        started.append(name)
        if blocks:
            release.wait()
        yield
        return name

    async def scenario():
        pool = FairWorkers()
        flood = asyncio.gather(*(pool.run(Tenant("a"), job("a", blocks=True)) for _ in range(20)))
        while len(started) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        answer = await pool.run(Tenant("b"), job("b", blocks=False))
        seen = list(started)
        release.set()
        return answer, seen, await flood

    assert asyncio.run(scenario()) == ("b", ["a", "a", "b"], ["a"] * 20)


def test_an_error_reaches_the_caller_and_spares_the_thread():
    def inverse(number):
        yield
        return 1 / number

    async def scenario():
        pool = FairWorkers(threads=1)
        with pytest.raises(ZeroDivisionError):
            await pool.run(Tenant(), inverse(0))
        return await pool.run(Tenant(), inverse(2))

    assert asyncio.run(scenario()) == 0.5


def test_a_short_job_takes_one_turn(clock):
    jobs = [(Tenant("a"), 3, 0.0001), (Tenant("b"), 3, 0.0001)]
    assert order_of_pieces(clock, jobs) == "aaabbb"


def test_every_queued_job_starts_while_the_earlier_ones_block():
    all_started = threading.Barrier(6)

    def job():
        yield
        return all_started.wait()

    async def scenario():
        pool = FairWorkers()
        return await asyncio.gather(*(pool.run(Tenant(name), job()) for name in "abcdef"))

    assert sorted(asyncio.run(scenario())) == list(range(6))


def test_low_priority_pieces_run_only_when_no_live_one_waits(clock):
    jobs = [(Tenant("a"), 20, 9), (Tenant("b", 100, is_low_priority=True), 20, 1)]
    assert order_of_pieces(clock, jobs) == "a" * 20 + "b" * 20


def test_long_pieces_of_low_priority_never_take_all_threads():
    release = threading.Event()
    started = []

    def job():
        started.append(1)
        release.wait()
        yield

    def count_started():
        yield
        return len(started)

    async def scenario():
        pool = FairWorkers(threads=3)
        tenants = [Tenant(name, is_low_priority=True) for name in "abc"]
        flood = asyncio.gather(*(pool.run(tenant, job()) for tenant in tenants))
        while len(started) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)  # A third piece would start by now.
        assert len(started) == 2
        assert await pool.run(Tenant("live"), count_started()) == 2
        release.set()
        await flood

    asyncio.run(scenario())
