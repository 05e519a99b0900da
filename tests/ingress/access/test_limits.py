"""Several limiters around Control's real bookkeeping, with syncs in a seeded random order."""

import asyncio
import random
import time

import pytest

from deployments.config import KeyLimits
from deployments.contracts.failures import RequestError
from deployments.contracts.keys import Key
from deployments.contracts.reports import ClusterView, IngressReport
from deployments.contracts.usage import Usage
from deployments.control.ingresses import Ingresses
from deployments.control.usage import UsageBook
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.access.limits import Limiter


class Ingress:
    def __init__(self, name, control, chance):
        self.name, self.control, self.chance = name, control, chance
        self.reachable = True
        self.ledger, self.syncing = Ledger(), asyncio.Lock()
        self.limiter = Limiter(self.ledger, self, None)

    def hurry(self):
        """Does nothing, which is the worst case: only a request that waits causes a sync."""

    async def refresh(self):
        ingresses, book = self.control
        async with self.syncing:
            sequence, loads, usage = self.ledger.report()
            report = IngressReport(self.name, sequence, None, {}, loads, usage, None)
            await self.dawdle()
            ingresses.record(report, 0)
            book.record(report)
            others = ingresses.loads_beside(self.name, 0), book.day, book.tokens_beside(self.name)
            view = ClusterView(None, {}, len(ingresses.live(0)), *others, 0)
            await self.dawdle()
            self.ledger.adopt(view)

    async def dawdle(self):
        for _ in range(self.chance.randrange(6)):
            await asyncio.sleep(0)

    async def request(self, key, hold):
        await self.dawdle()
        try:
            release = await self.limiter.admit(key, 10)
        except RequestError:
            return False
        await self.dawdle()
        if not hold:
            self.ledger.bill(key.id, "m", Usage(1, 5, 5))
            release()
            await self.refresh()
        return True


async def cluster_of(count, chance):
    control = Ingresses(), UsageBook(store=None)
    ingresses = [Ingress(str(index), control, chance) for index in range(count)]
    for ingress in ingresses * 2:
        await ingress.refresh()
    return ingresses


@pytest.mark.parametrize("limit", ["requests_per_minute", "max_concurrent", "tokens_per_day"])
@pytest.mark.parametrize("seed", range(12))
def test_a_limit_holds_to_a_tenth_plus_one_request_a_replica(limit, seed):
    chance = random.Random(seed)
    count, allowed = chance.randint(1, 5), chance.choice([1, 3, 10, 50])
    key = Key(
        "k", "k", False, KeyLimits(**{limit: allowed * (10 if limit == "tokens_per_day" else 1)})
    )

    async def burst():
        ingresses = await cluster_of(count, chance)
        targets = chance.choices(ingresses, [chance.random() ** 3 for _ in ingresses], k=150)
        return sum(
            await asyncio.gather(
                *(target.request(key, limit == "max_concurrent") for target in targets)
            )
        )

    assert allowed <= asyncio.run(burst()) <= allowed * 1.1 + count


def test_without_control_each_ingress_keeps_to_its_share():
    async def burst():
        first, *_ = await cluster_of(3, random.Random(0))
        first.reachable = False
        key = Key("k", "k", False, KeyLimits(requests_per_minute=12))
        return sum([await first.request(key, hold=True) for _ in range(20)])

    assert asyncio.run(burst()) == 4


def test_retry_after_is_when_the_window_has_room_again(monkeypatch):
    async def scenario():
        (ingress,) = await cluster_of(1, random.Random(0))
        key, start = Key("k", "k", False, KeyLimits(requests_per_minute=2)), time.time()
        for seconds in (0, 20):
            monkeypatch.setattr(time, "time", lambda at=start + seconds: at)
            await ingress.limiter.admit(key, 0)
        with pytest.raises(RequestError) as caught:
            await ingress.limiter.admit(key, 0)
        assert caught.value.failure.retry_after_s == 41
        monkeypatch.setattr(time, "time", lambda: start + 61)
        assert [await ingress.request(key, hold=True) for _ in range(2)] == [True, False]

    asyncio.run(scenario())
