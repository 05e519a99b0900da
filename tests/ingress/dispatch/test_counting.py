"""The time to first token, on a made-up clock."""

import asyncio
from dataclasses import replace

import pytest

from deployments.contracts.events import Delta
from deployments.ingress.http.request_context import RequestContext
from tests.support.ingress import ACCEPTED, COMPLETION, SERVING, USER, running_ingress

pytestmark = pytest.mark.anyio


def counted(ingress):
    (family,) = ingress.replica._services.dispatcher._metrics.first_token.collect()
    values = {sample.name.rpartition("_")[2]: sample.value for sample in family.samples}
    return values["count"], values["sum"]


@pytest.mark.parametrize(("stream", "expected_s"), [(True, 107), (False, 102)])
async def test_it_includes_the_wait_for_a_load_and_is_counted_at_once(
    monkeypatch, stream, expected_s
):
    def pass_time(seconds):
        monkeypatch.setattr(RequestContext, "elapsed_s", seconds)

    async def generate():
        pass_time(107)

    async def note_metric():
        await ingress.control.wait_for_syncs(2)
        before_the_end.append(counted(ingress))

    # The replica took 2 seconds to the first token. Without a stream, it sends two tokens later.
    first_tokens = [Delta(0, [1, 2], "12", waits_s=[2, 5])]
    script = [ACCEPTED, generate, first_tokens, note_metric, [Delta(0, finish_reason="stop")]]
    before_the_end = []
    async with running_ingress(script) as ingress:
        ingress.control.status = replace(SERVING, state="loading")
        await ingress.control.wait_for_syncs(2)
        body = COMPLETION | {"stream": stream}
        request = asyncio.create_task(ingress.http.post("/v1/completions", json=body, headers=USER))
        await ingress.control.wait_for_syncs(5)
        pass_time(100)
        ingress.control.status = SERVING
        assert (await request).status_code == 200
        assert before_the_end == [counted(ingress)] == [(1, expected_s)]
