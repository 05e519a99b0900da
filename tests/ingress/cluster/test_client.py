"""Requests while Control is slow, or gone."""

import asyncio
import gc
from unittest import mock

import pytest
from ray.serve.exceptions import RequestCancelledError

from deployments.ingress.cluster import client
from tests.support.channels import until_sent
from tests.support.ingress import ACCEPTED, ADMIN, COMPLETION, USER, running_ingress, token

pytestmark = pytest.mark.anyio

LOAD = "/admin/models/m/load"
FOR_EVER = 10**9


@pytest.fixture(autouse=True)
def short_timeout(monkeypatch):
    monkeypatch.setattr(client, "_SYNC_TIMEOUT_S", 0.001)


@pytest.mark.parametrize("missed", [1, 3])
async def test_a_load_outlasts_a_few_missed_syncs(missed):
    async with running_ingress() as ingress:

        async def slow_load(call):
            ingress.control.syncs_to_miss = missed
            await ingress.control.wait_for_syncs(missed + 2)

        ingress.control.answer = slow_load
        reply = await ingress.http.post(LOAD, headers=ADMIN)
    assert reply.json() == {"status": "loaded", "model": "m"}


async def test_a_call_that_control_never_answers_says_that_it_may_have_taken_effect():
    async with running_ingress() as ingress:

        async def freeze(call):
            ingress.control.syncs_to_miss = FOR_EVER
            await asyncio.Event().wait()

        ingress.control.answer = freeze
        reply = await ingress.http.post(LOAD, headers=ADMIN)
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "control_unavailable")
    assert "may still take effect" in reply.json()["error"]["message"]


async def test_without_control_no_admin_call_is_sent_but_clients_are_served():
    async with running_ingress([ACCEPTED, token(1, "stop")]) as ingress:
        ingress.control.syncs_to_miss = FOR_EVER
        refused = await ingress.http.post(LOAD, headers=ADMIN)
        served = await ingress.http.post("/v1/completions", json=COMPLETION, headers=USER)
        assert (refused.status_code, ingress.control.calls) == (503, [])
        assert served.json()["choices"][0]["text"] == "1"
        ingress.control.syncs_to_miss = 0
        assert (await ingress.control.billed()).tokens == 4


async def test_a_new_ingress_asks_control_again_before_it_refuses_for_lack_of_keys():
    async with running_ingress([ACCEPTED, token(1, "stop")], syncs_to_miss=FOR_EVER) as ingress:
        refused = await ingress.http.post("/v1/completions", json=COMPLETION, headers=USER)
        ingress.control.syncs_to_miss = 0
        served = await ingress.http.post("/v1/completions", json=COMPLETION, headers=USER)
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "starting")
    assert served.status_code == 200


async def test_a_missed_sync_is_repeated_without_waiting_for_the_usual_interval():
    async with running_ingress() as ingress:
        await ingress.control.wait_for_syncs(1)
        with mock.patch.object(client, "REPORT_INTERVAL_S", FOR_EVER):
            ingress.control.syncs_to_miss = 1
            # A wrong key asks for one sync at once, which is the one that is missed.
            await ingress.http.get("/v1/models", headers={"x-api-key": "wrong"})
            while ingress.control.last_report.sequence != ingress.control.syncs:  # noqa: ASYNC110
                await asyncio.sleep(0.001)
        assert ingress.control.syncs_to_miss == 0


async def test_a_stored_object_is_read_through_a_restart_of_control_but_not_an_outage(monkeypatch):
    async with running_ingress() as ingress:
        ingress.control.answer = mock.AsyncMock(return_value=None)
        for missed, wait_s, status in ((5, FOR_EVER, 404), (FOR_EVER, 0, 503)):
            monkeypatch.setattr(client, "_RESTART_WAIT_S", wait_s)
            ingress.control.syncs_to_miss = missed
            await ingress.control.wait_for_syncs(1)
            reply = await ingress.http.get("/v1/responses/resp_1", headers=USER)
            assert reply.status_code == status
        ingress.control.syncs_to_miss = 0


async def test_a_client_that_leaves_during_a_call_puts_no_traceback_in_the_log(caplog):
    is_called = asyncio.Event()

    async def end_as_serve_does(call):
        is_called.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            raise RequestCancelledError("id") from None

    async with running_ingress() as ingress:
        ingress.control.answer = end_as_serve_does
        request = asyncio.create_task(ingress.http.get("/v1/assistants", headers=USER))
        await is_called.wait()
        request.cancel()
        await asyncio.wait([request])
        del request
        await until_sent()
    gc.collect()
    assert "never retrieved" not in caplog.text
