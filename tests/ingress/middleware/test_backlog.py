"""A flood of new requests. The tests count rounds of the event loop, and move the clock by hand."""

import asyncio
from collections import Counter
from unittest import mock

import pytest

from deployments.contracts.failures import RequestError
from deployments.contracts.keys import Key, hash_key
from deployments.ingress.cluster import client
from deployments.ingress.middleware import backlog
from deployments.ingress.middleware.backlog import LONGEST_WAIT_S, STARTS_PER_ROUND, Backlog
from tests.support.ingress import ADMIN, USER, running_ingress

pytestmark = pytest.mark.anyio


class Flood:
    """Sends requests to a backlog, and notes the round in which each began or was refused."""

    def __init__(self):
        self.now = 0.0
        self.round = 0
        self.began = []
        self.refused = []
        self.requests = []
        self.backlog = Backlog(clock=lambda: self.now)

    def send(self, key_id, count):
        self.requests += [asyncio.create_task(self._request(key_id, n)) for n in range(count)]

    async def run_round(self, seconds=0):
        await asyncio.sleep(0)
        self.round += 1
        self.now += seconds

    async def finish(self, seconds_a_round=0):
        while not all(request.done() for request in self.requests):
            await self.run_round(seconds_a_round)

    async def _request(self, key_id, number):
        try:
            await self.backlog.wait_for_turn(key_id)
            self.began.append((self.round, key_id, number))
        except RequestError as error:
            assert (error.failure.status, error.failure.retry_after_s) == (503, 1)
            self.refused.append((self.round, key_id, number))


async def test_an_ingress_that_is_not_busy_makes_nobody_wait():
    flood = Flood()
    for _ in range(3):
        flood.send("a", STARTS_PER_ROUND)
        await flood.run_round()
        assert all(request.done() for request in flood.requests)
        await flood.run_round()


async def test_of_3000_at_once_some_are_refused_at_once_and_the_rest_begin_in_order():
    flood = Flood()
    flood.send("a", 3000)
    await flood.finish()
    assert [number for _, _, number in flood.began] == list(range(2032))
    assert max(Counter(at for at, _, _ in flood.began).values()) == STARTS_PER_ROUND
    assert [at for at, _, _ in flood.refused] == [0] * 968


async def test_a_second_key_does_not_wait_behind_the_first_keys_full_backlog():
    flood = Flood()
    flood.send("a", 2100)
    flood.send("b", 10)
    await flood.finish()
    rounds = [at for at, key_id, _ in flood.began if key_id == "b"]
    assert rounds == [2] * 10  # They are chosen in round 1.


async def test_requests_that_have_waited_too_long_are_refused_but_a_newer_one_is_not():
    flood = Flood()
    flood.send("a", 1000)
    for _ in range(LONGEST_WAIT_S):
        await flood.run_round(seconds=1)
    flood.send("a", 1)
    await flood.finish(seconds_a_round=1)
    assert len(flood.began) == (LONGEST_WAIT_S + 1) * STARTS_PER_ROUND + 1
    assert len(flood.began) + len(flood.refused) == 1001
    assert flood.began[-1][2] == 0


async def test_a_pause_of_the_whole_process_refuses_nobody():
    flood = Flood()
    flood.send("a", 200)
    await flood.run_round(seconds=600)
    await flood.finish()
    assert len(flood.began) == 200


@pytest.mark.parametrize("seconds_a_round", [0, 1])
async def test_clients_that_leave_take_no_turn(seconds_a_round):
    flood = Flood()
    flood.send("a", 1000)
    await flood.run_round()
    for request in flood.requests[1::2]:
        request.cancel()
    await flood.finish(seconds_a_round)
    ended = {number for _, _, number in flood.began + flood.refused}
    assert ended >= set(range(0, 1000, 2))
    flood.send("a", 1)
    await flood.finish()
    assert flood.began[-1][2] == 0


async def test_the_ingress_goes_on_syncing_while_it_works_through_a_flood(monkeypatch):
    monkeypatch.setattr(backlog, "STARTS_PER_ROUND", 1)
    monkeypatch.setattr(backlog, "LONGEST_WAIT_S", float("inf"))
    async with running_ingress() as ingress:
        # With this, a sync follows the last one after a few rounds, and not after some time.
        with mock.patch.object(client, "REPORT_INTERVAL_S", 0):
            await ingress.control.wait_for_syncs(2)
            syncs_before = ingress.control.syncs
            flood = [ingress.http.get("/v1/models", headers=USER) for _ in range(100)]
            await asyncio.gather(*flood)
        assert ingress.control.syncs - syncs_before >= 10


async def test_probes_admins_and_other_keys_are_answered_before_a_flood(monkeypatch):
    monkeypatch.setattr(backlog, "STARTS_PER_ROUND", 1)
    monkeypatch.setattr(backlog, "MOST_WAITING_PER_KEY", 20)
    monkeypatch.setattr(backlog, "LONGEST_WAIT_S", float("inf"))
    answered = []

    async def get(name, path, headers):
        reply = await ingress.http.get(path, headers=headers)
        answered.append(name)
        return reply

    async with running_ingress() as ingress:
        ingress.control.keys[hash_key("other")] = Key("key_other", "other", admin=False)
        await ingress.control.wait_for_syncs(2)
        *flood, health, other = await asyncio.gather(
            *(get("flood", "/v1/models", USER) for _ in range(22)),
            get("health", "/health", USER),
            get("other", "/v1/models", {"x-api-key": "other"}),
        )
        # From here on, any request that needs a turn is refused.
        monkeypatch.setattr(backlog, "STARTS_PER_ROUND", 0)
        monkeypatch.setattr(backlog, "MOST_WAITING_PER_KEY", 0)
        ingress.control.answer = mock.AsyncMock(return_value=[])
        assert (await ingress.http.get("/v1/models", headers=ADMIN)).status_code == 503
        for path in ("/admin/keys", "/metrics", "/ready"):
            assert (await ingress.http.get(path, headers=ADMIN)).status_code == 200, path
    assert [reply.status_code for reply in flood] == [200] * 21 + [503]
    assert flood[-1].headers["retry-after"] == "1"
    assert flood[-1].json()["error"]["code"] == "overloaded"
    assert (health.status_code, other.status_code) == (200, 200)
    assert answered[:5] == ["flood", "flood", "health", "flood", "other"]
