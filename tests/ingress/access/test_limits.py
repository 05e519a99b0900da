"""Several limiters around Control's real bookkeeping, with syncs in a seeded random order."""

import asyncio
import random
import time

import pytest

from deployments.config import KeyLimits
from deployments.contracts.failures import RequestError
from deployments.contracts.keys import Key, Team
from deployments.contracts.money import TRILLION, TokenPrices
from deployments.contracts.reports import ClusterView, IngressReport
from deployments.contracts.usage import Reservation, Usage
from deployments.control.ingresses import Ingresses
from deployments.control.usage import UsageBook
from deployments.ingress.access.ledger import Ledger
from deployments.ingress.access.limits import Limiter
from deployments.ingress.access.meter import Meter

ONE_A_TOKEN = TokenPrices(TRILLION, TRILLION, TRILLION)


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
            report = IngressReport(
                self.name,
                keys_version=None,
                demand={},
                metrics=None,
                **self.ledger.report()._asdict(),
            )
            await self.dawdle()
            ingresses.record(report, 0)
            book.record(report)
            loads = ingresses.loads_beside(self.name, 0, report.loads_cursor)
            spent = book.spending.since(report.spent_cursor)
            count = len(ingresses.live(0))
            view = ClusterView(None, {}, count, loads, book.spending.day, spent, report.sequence)
            self.last_sync = report, view
            await self.dawdle()
            self.ledger.adopt(view)

    async def dawdle(self):
        for _ in range(self.chance.randrange(6)):
            await asyncio.sleep(0)

    async def request(self, key, hold):
        await self.dawdle()
        try:
            release = await self.limiter.admit(key, Reservation(1, 10, 10, 10 * TRILLION))
        except RequestError:
            return False
        await self.dawdle()
        if not hold:
            Meter(self.ledger, key, "", "m", ONE_A_TOKEN).record(Usage(1, 5, 5))
            release()
            await self.refresh()
        return True


async def cluster_of(count, chance):
    control = Ingresses(), UsageBook(store=None)
    ingresses = [Ingress(str(index), control, chance) for index in range(count)]
    for ingress in ingresses * 2:
        await ingress.refresh()
    return ingresses


def limits_for(name, requests):
    """Limits that allow so many requests, each of which uses 10 tokens and costs 10."""
    if name in ("day", "month"):
        return KeyLimits(budget={"amount": 10 * requests, "period": name})
    return KeyLimits(**{name: 10 * requests if name.startswith("tokens") else requests})


@pytest.fixture(autouse=True)
def still_clock(monkeypatch):
    """Neither a minute nor a day ends during a test, and a waiting request polls often."""
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)
    monkeypatch.setattr("deployments.ingress.access.limits._POLL_S", 0.01)


@pytest.mark.parametrize(
    "limit",
    [
        "requests_per_minute",
        "max_concurrent",
        "tokens_per_day",
        "tokens_per_minute",
        "day",
        "month",
    ],
)
@pytest.mark.parametrize("seed", range(12))
def test_a_limit_holds_to_a_tenth_plus_one_request_a_replica(limit, seed):
    chance = random.Random(seed)
    count, allowed = chance.randint(1, 5), chance.choice([1, 3, 10, 50])
    limits = limits_for(limit, allowed)
    keys = [Key("k", "k", False, limits)]
    if seed % 2:
        keys = [Key(f"k{each}", "k", False, team=Team("t", "t", limits)) for each in range(20)]

    async def burst():
        ingresses = await cluster_of(count, chance)
        targets = chance.choices(ingresses, [chance.random() ** 3 for _ in ingresses], k=150)
        return sum(
            await asyncio.gather(
                *(
                    target.request(chance.choice(keys), limit == "max_concurrent")
                    for target in targets
                )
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
            await ingress.limiter.admit(key, Reservation(1))
        with pytest.raises(RequestError) as caught:
            await ingress.limiter.admit(key, Reservation(1))
        assert caught.value.failure.retry_after_s == 41
        monkeypatch.setattr(time, "time", lambda: start + 61)
        assert [await ingress.request(key, hold=True) for _ in range(2)] == [True, False]

    asyncio.run(scenario())


@pytest.mark.anyio
async def test_a_teams_refusal_takes_nothing_from_its_key_and_headers_show_the_nearest_limit():
    (ingress,) = await cluster_of(1, random.Random(0))
    team = Team("t", "t", KeyLimits(tokens_per_minute=10))
    key = Key("k", "k", False, KeyLimits(requests_per_minute=5, tokens_per_day=99), team=team)
    assert await ingress.request(key, hold=False)
    with pytest.raises(RequestError, match="team has reached its tokens_per_minute") as caught:
        await ingress.limiter.admit(key, Reservation(1))
    assert caught.value.failure.retry_after_s == 61
    headers = ingress.limiter.headers(key)
    assert headers["x-ratelimit-remaining-requests"] == "4"
    assert headers["x-ratelimit-limit-tokens"] == "10"


@pytest.mark.anyio
@pytest.mark.parametrize("is_synced", [True, False])
@pytest.mark.parametrize(("period", "days_left"), [("day", 1), ("month", 17)])
async def test_a_budget_starts_anew_with_its_period(monkeypatch, period, days_left, is_synced):
    (ingress,) = await cluster_of(1, random.Random(0))
    key = Key("k", "k", False, limits_for(period, 1))
    assert await ingress.request(key, hold=False)
    with pytest.raises(RequestError) as caught:
        await ingress.limiter.admit(key, Reservation(1))
    failure = caught.value.failure
    # The clock stands at 08:00 on 15 January.
    assert (failure.param, failure.retry_after_s) == ("budget", days_left * 86400 - 8 * 3600)
    ends_at = time.time() + failure.retry_after_s
    for now, is_admitted in ((ends_at - 1, False), (ends_at, True), (ends_at + 1, False)):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        if is_synced:
            await ingress.refresh()
        assert await ingress.request(key, hold=False) == is_admitted


@pytest.mark.anyio
async def test_a_sync_carries_only_what_has_changed():
    first, second = await cluster_of(2, random.Random(0))
    limits = KeyLimits(requests_per_minute=100, tokens_per_day=1000)
    keys = [Key(f"k{number}", "k", False, limits) for number in range(30)]
    for key in keys:
        await first.request(key, hold=False)
    for ingress in (first, second) * 2:
        await ingress.refresh()
    await first.request(keys[7], hold=False)
    await second.refresh()
    report, _ = first.last_sync
    _, view = second.last_sync
    assert list(report.loads) == [scope.key_id for scope in report.usage] == ["k7"]
    assert list(view.loads_elsewhere.by_account) == list(view.spent.by_account) == ["k7"]
    assert [second.ledger.spent(key).tokens_today for key in ("k6", "k7")] == [10, 20]
    assert [second.ledger.total_load(key).started.total() for key in ("k6", "k7")] == [1, 2]


@pytest.mark.anyio
async def test_loads_survive_a_lost_report_and_a_new_control():
    first, second = await cluster_of(2, random.Random(0))
    key = Key("k", "k", False, KeyLimits(max_concurrent=50))
    release = await first.limiter.admit(key, Reservation(1))

    async def running_as_the_second_sees():
        for ingress in (first, second) * 2:
            await ingress.refresh()
        return second.ledger.total_load("k").reserved.requests

    assert await running_as_the_second_sees() == 1
    first.control = second.control = Ingresses(), UsageBook(store=None)
    assert await running_as_the_second_sees() == 1
    release()
    first.ledger.report()
    assert await running_as_the_second_sees() == 0
