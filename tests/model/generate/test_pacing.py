"""How soon a stream's tokens leave the replica."""

import asyncio
import threading

import pytest

from deployments.contracts.actors import ServiceCalls
from deployments.contracts.calls import Call
from deployments.contracts.channels import CallOptions
from deployments.contracts.requests import GenerationRequest, Sampling, Text
from deployments.ingress.dispatch.ranking import Affinity
from deployments.ingress.dispatch.replicas import Replicas
from deployments.model.generate.mailbox import Mailbox
from deployments.model.generate.pacing import next_send_time
from tests.model.generate.services import serving
from tests.support import models
from tests.support.channels import FakeHandle

TOKENS = 12
NEVER_STALLS_S = 3600


@pytest.fixture
def service(tmp_path):
    tokenizer = models.small_tokenizer()
    models.tiny("llama", vocab_size=len(tokenizer)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    yield from serving(tmp_path, speculation="none")


@pytest.mark.parametrize(("in_flight", "pauses"), [(1, False), (3, False), (4, True), (999, True)])
def test_only_a_replica_with_more_than_three_requests_pauses_its_streams(in_flight, pauses):
    assert (next_send_time(7.0, True, text_sent=True, in_flight=in_flight) > 7.0) == pauses
    assert next_send_time(7.0, True, text_sent=False, in_flight=in_flight) == 7.0


def test_a_lone_stream_gets_each_steps_token_through_its_channel_without_a_pause(
    service, monkeypatch
):
    """The engine runs a step only once the ingress has read the event of the step before."""
    may_step = threading.Semaphore(0)
    step = service.model.engine.step
    take = Mailbox.take
    pauses = []

    def held_step():
        may_step.acquire()
        return step()

    def noting_take(mailbox, not_before):
        pauses.append(not_before - asyncio.get_running_loop().time())
        return take(mailbox, not_before)

    async def tokens_by_event():
        handle = FakeHandle()
        handle.add_replica("replica", lambda options, call: call.run_on(service))
        replicas = Replicas(handle, "ingress", NEVER_STALLS_S)
        await replicas.wait_for_replica()
        sampling = Sampling(max_tokens=TOKENS, min_tokens=TOKENS, temperature=0)
        call = Call(ServiceCalls.generate, GenerationRequest([Text("Once")], sampling, stream=True))
        stream = replicas.choose(Affinity()).start_call(CallOptions(), call)
        await stream.next()
        counts = []
        for _ in range(TOKENS):
            may_step.release()
            (delta,) = await stream.next()
            counts.append(len(delta.token_ids))
        return counts

    monkeypatch.setattr(service.model.engine, "step", held_step)
    monkeypatch.setattr(Mailbox, "take", noting_take)
    try:
        assert asyncio.run(tokens_by_event()) == [1] * TOKENS
    finally:
        may_step.release(2 * TOKENS)
    assert max(pauses) <= 0
