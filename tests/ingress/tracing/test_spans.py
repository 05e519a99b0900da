"""What a receiver gets for each kind of request, and for each way in which one can end."""

import asyncio
import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from deployments.config import AliasConfig
from deployments.contracts.events import Delta, Encodings
from deployments.contracts.failures import REPLICA_UNFIT, Failure, overloaded
from deployments.contracts.speech import AudioAccepted, Progress, Segment, TranscriptPart
from deployments.ingress.dispatch import replica_spans
from deployments.ingress.dispatch.generation import Generation
from deployments.ingress.middleware import backlog
from deployments.ingress.tracing.start import start_tracer
from tests.ingress.jobs.conftest import store as store
from tests.ingress.jobs.shared_store import events_of, until
from tests.support.ingress import ACCEPTED, COMPLETION, SERVING, USER, running_ingress, token
from tests.support.traces import CALLER_SPAN, ON_A_REPLICA, QUEUES, names, new_trace
from tests.support.wire import CHAT, COMPLETIONS, MESSAGES, RESPONSES, user

pytestmark = pytest.mark.anyio

SECRET = "private words"
REPLY = [ACCEPTED, [Delta(0, [1], SECRET, cached_tokens=2)], token(2, "stop")]
CONVERSATION = {"model": "m", "messages": user(SECRET), "max_tokens": 9}
DEATH = ConnectionError()


async def hang():
    await asyncio.Event().wait()


async def traced(receiver, path, body, *scripts, prepare=None, **settings):
    """Sends one request. Returns its generation's span and that one's children."""
    trace_id, headers = new_trace()
    async with running_ingress(*scripts, **settings) as ingress:
        if prepare:
            prepare(ingress.control)
            await ingress.control.wait_for_syncs(2)
        await ingress.http.post(path, json=body, headers=USER | headers)
    assert b"private" not in receiver.raw
    return receiver.generation(trace_id)


@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        (CHAT, CONVERSATION | {"stop": SECRET, "user": SECRET}, "chat m"),
        (COMPLETIONS, {"prompt": SECRET, "seed": 2**63 - 1}, "text_completion m"),
        (MESSAGES, CONVERSATION | {"stream": True}, "chat m"),
        (RESPONSES, {"model": "m", "input": SECRET, "store": False}, "chat m"),
        ("/api/v1/chat/completions", CONVERSATION, "chat m"),
        ("/generate", {"text": SECRET}, "text_completion m"),
    ],
)
async def test_every_protocol_continues_its_callers_trace(receiver, path, body, name):
    operation, children = await traced(receiver, path, body, REPLY)
    assert (operation.name, names(children)) == (name, [*QUEUES, *ON_A_REPLICA])
    assert [span.error for span in receiver.spans if span.error] == []
    (request,) = receiver.named(f"POST {path}")
    assert request.attributes["http.response.status_code"] == 200
    assert request.attributes["rayloom.key.id"] == "key_user"


async def test_a_generation_has_the_attributes_of_the_genai_conventions(receiver):
    body = CONVERSATION | {"stream": True, "temperature": 0, "top_p": 0.5, "seed": 4}
    operation, _ = await traced(receiver, CHAT, body, REPLY)
    assert operation.attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert operation.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "rayloom",
        "gen_ai.request.model": "m",
        "gen_ai.request.stream": True,
        "gen_ai.request.max_tokens": 9,
        "gen_ai.request.temperature": 0,
        "gen_ai.request.top_p": 0.5,
        "gen_ai.request.seed": 4,
        "gen_ai.response.model": "m",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 3,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.usage.cache_read.input_tokens": 2,
    }


async def test_a_number_too_large_for_otlp_is_left_out(receiver, log):
    tracer = start_tracer()
    with tracer.remote_span(None).child("a") as span:
        span.set({"fits": 2**63 - 1, "too large": 2**63})
    await tracer.close()
    assert [span.attributes for span in receiver.spans] == [{"fits": 2**63 - 1}]
    assert not log.read_text()


@pytest.mark.parametrize(
    ("path", "body", "name"),
    [
        ("/v1/embeddings", {"input": SECRET}, "embeddings m"),
        ("/v1/rerank", {"query": SECRET, "documents": [SECRET]}, "rerank m"),
    ],
)
async def test_an_encoding_is_traced_through_a_failover(receiver, path, body, name):
    scripts = [DEATH], [Encodings(bytes(4), [5])]
    operation, children = await traced(receiver, path, body | {"model": "m"}, *scripts)
    assert (operation.name, operation.attributes["gen_ai.usage.input_tokens"]) == (name, 5)
    assert [(span.name, span.error) for span in children[2:]] == [
        ("encode", "replica_lost"),
        ("failover", None),
        ("encode", None),
    ]


async def test_a_transcription_is_traced_through_a_failover(receiver):
    segment = Segment(0, 0, 1, SECRET, [1], -0.1, 0)
    part = TranscriptPart([segment], Progress(output_tokens=3), "english", 2, prompt_tokens=1)
    scripts = [AudioAccepted(), part, DEATH], [AudioAccepted(), part._replace(is_last=True)]
    trace_id, headers = new_trace()
    async with running_ingress(*scripts) as ingress:
        upload = {"data": {"prompt": SECRET}, "files": {"file": (SECRET, b"audio")}}
        await ingress.http.post("/v1/audio/transcriptions", **upload, headers=USER | headers)
    assert b"private" not in receiver.raw
    operation, children = receiver.generation(trace_id)
    assert (operation.name, operation.error) == ("transcription m", None)
    assert operation.attributes["gen_ai.usage.input_tokens"] == 101
    assert operation.attributes["gen_ai.usage.output_tokens"] == 3
    assert [(span.name, span.error) for span in children[2:]] == [
        ("transcribe", "replica_lost"),
        ("failover", None),
        ("transcribe", None),
    ]


async def test_a_failover_is_a_span_between_those_of_the_two_replicas(receiver):
    scripts = [ACCEPTED, token(1), DEATH], [REPLICA_UNFIT], [ACCEPTED, token(2), token(3, "stop")]
    operation, children = await traced(receiver, CHAT, CONVERSATION, *scripts)
    assert names(children) == [*QUEUES, *ON_A_REPLICA, "failover", *ON_A_REPLICA]
    assert [span.error for span in receiver.named("decode")] == ["replica_lost", None]
    assert [span.attributes["rayloom.output_tokens"] for span in receiver.named("decode")] == [1, 2]
    assert operation.error is None
    for earlier, later in itertools.pairwise(children[2:]):
        assert earlier.end_ns == later.start_ns


@pytest.mark.parametrize(
    ("durations_s", "arrives_at", "expected"),
    [
        ((2, 3), 30, [(10, 13), (13, 16), (16, 40)]),  # The first delta was held back.
        ((2, 3), 15, [(10, 12), (12, 15), (15, 40)]),  # `Accepted` was.
        (None, 30, [(10, 11), (11, 30), (30, 40)]),  # The replica is of an earlier release.
    ],
)
async def test_a_replicas_durations_place_its_phases(
    receiver, monkeypatch, durations_s, arrives_at, expected
):
    times_ns = (seconds * 10**9 for seconds in (10, 11, arrives_at, 40))
    monkeypatch.setattr(replica_spans, "time", SimpleNamespace(time_ns=times_ns.__next__))
    first = [Delta(0, [1], queue_and_prefill_s=durations_s)]
    _, children = await traced(receiver, CHAT, CONVERSATION, [ACCEPTED, first, token(2, "stop")])
    assert [(span.start_ns / 1e9, span.end_ns / 1e9) for span in children[2:]] == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("script", "last_span", "code", "is_servers_error"),
    [
        ([Failure(400, SECRET, "invalid_value", SECRET)], "queue replica", "invalid_value", False),
        ([ACCEPTED, token(1), Failure(500, SECRET, "failed")], "decode", "failed", True),
        ([ACCEPTED, token(1), DEATH], "failover", "replica_lost", True),
    ],
)
async def test_an_error_shows_by_its_code_alone(
    receiver, stream, script, last_span, code, is_servers_error
):
    body = CONVERSATION | {"stream": stream}
    operation, children = await traced(receiver, CHAT, body, script, failover_attempts=0)
    assert (operation.error, children[-1].name, children[-1].error) == (code, last_span, code)
    (request,) = receiver.named(f"POST {CHAT}")
    assert request.attributes["rayloom.error.code"] == code
    assert request.error == (code if is_servers_error else None)


async def test_an_unknown_model_path_or_method_is_not_named(receiver):
    operation, _ = await traced(receiver, CHAT, CONVERSATION | {"model": SECRET})
    assert (operation.name, operation.error) == ("chat", "model_not_found")
    receiver.spans.clear()
    async with running_ingress() as ingress:
        await ingress.http.get("/v1/models/private?private", headers=USER)
        await ingress.http.request("PRIVATE", "/private")
        await ingress.http.get("/health")
    assert names(receiver.spans) == ["GET /v1/models/{name}", "HTTP"]
    assert b"private" not in receiver.raw.lower()


async def test_an_alias_shows_each_model_that_it_tried(receiver):
    def prepare(control):
        control.other_models["spare"] = SERVING
        alias = AliasConfig(name="house", targets=[{"model": "m"}], fallbacks=["spare"])
        control.aliases["house"] = alias

    scripts = [overloaded("Full.").failure], REPLY
    body = CONVERSATION | {"model": "house"}
    operation, children = await traced(receiver, CHAT, body, *scripts, prepare=prepare)
    assert (operation.name, operation.error) == ("chat house", None)
    assert operation.attributes["gen_ai.response.model"] == "spare"
    assert names(children) == [*QUEUES, "queue replica", "queue model", *ON_A_REPLICA]
    assert children[2].error == "overloaded"


async def test_each_wait_before_the_replica_has_its_span(receiver, monkeypatch):
    monkeypatch.setattr(backlog, "STARTS_PER_ROUND", 1)
    async with running_ingress(REPLY, REPLY, max_concurrent_requests=5) as ingress:
        ingress.control.status = replace(SERVING, state="loading")
        await ingress.control.wait_for_syncs(2)
        posts = [ingress.http.post(CHAT, json=CONVERSATION, headers=USER) for _ in range(2)]
        replies = asyncio.gather(*posts)
        await until(lambda: ingress.control.last_report.demand["m"].waiting == 2)
        ingress.control.status = SERVING
        await replies
    states = [span.attributes["rayloom.model.state"] for span in receiver.named("queue model")]
    assert states == ["loading"] * 2
    assert (len(receiver.named("queue ingress")), len(receiver.named("queue server"))) == (1, 2)


async def test_a_client_that_hangs_up_leaves_a_whole_trace(receiver):
    is_running = asyncio.Event()

    async def note_and_hang():
        is_running.set()
        await hang()

    trace_id, headers = new_trace()
    async with running_ingress([ACCEPTED, token(1), note_and_hang]) as ingress:
        body = CONVERSATION | {"stream": True}
        post = asyncio.create_task(ingress.http.post(CHAT, json=body, headers=USER | headers))
        await is_running.wait()
        await ingress.control.wait_for_syncs(2)
        post.cancel()
        await asyncio.wait([post])
    operation, children = receiver.generation(trace_id)
    assert (operation.error, names(children)) == ("cancelled", [*QUEUES, *ON_A_REPLICA])


async def test_a_job_stays_in_its_trace_when_another_ingress_adopts_it(receiver, store, log):
    trace_id, headers = new_trace()
    body = {"model": "m", "input": SECRET, "background": True}
    async with store.ingress([ACCEPTED, token(1), hang]) as first:
        created = (await first.http.post(RESPONSES, json=body, headers=USER | headers)).json()
        await store.wait_for_tokens(1)
    async with store.ingress([ACCEPTED, token(2, "stop")], adopts=True) as second:
        await events_of(second, created["id"])
    (request,) = receiver.named(f"POST {RESPONSES}")
    begun, adopted = receiver.named("chat m")
    assert {(span.trace_id, span.parent) for span in (begun, adopted)} == {(trace_id, request.id)}
    assert adopted.attributes["rayloom.adopted"]
    assert [span.parent for span in receiver.named("decode")] == [begun.id, adopted.id]
    assert f"INFO Adopted {created['id']} trace_id={trace_id}\n" in log.read_text()


async def test_log_lines_carry_the_id_even_of_a_trace_that_is_not_sampled(
    receiver, log, tmp_path, monkeypatch
):
    async def fail(self):
        raise ValueError(SECRET)

    monkeypatch.setattr(Generation, "accept", fail)
    access_log = tmp_path / "access.log"
    traces = [new_trace("01"), new_trace("00")]
    async with running_ingress(access_log=True, access_log_file=str(access_log)) as ingress:
        for _, headers in traces:
            post = ingress.http.post(COMPLETIONS, json=COMPLETION, headers=USER | headers)
            await asyncio.create_task(post)
    ids = [trace_id for trace_id, _ in traces]
    assert [json.loads(line)["trace_id"] for line in access_log.read_text().splitlines()] == ids
    for trace_id in ids:
        assert f"ERROR A request failed trace_id={trace_id}\nTraceback" in log.read_text()
    assert {span.trace_id for span in receiver.spans} == {ids[0]}
    assert receiver.named("text_completion m")[0].error == "ValueError"
    assert b"private" not in receiver.raw


async def test_malformed_trace_headers_are_ignored_in_silence(receiver, log):
    trace_id, valid = new_trace()
    async with running_ingress() as ingress:
        for headers in (
            {"traceparent": "00-private"},
            {"traceparent": f"00-{'0' * 32}-{CALLER_SPAN}-01"},
            {"traceparent": "a" * 9000},
            valid | {"tracestate": SECRET},
        ):
            assert (await ingress.http.get("/v1/models", headers=USER | headers)).is_success
    assert [span.parent for span in receiver.spans] == ["", "", "", CALLER_SPAN]
    assert receiver.spans[-1].trace_id == trace_id
    assert not log.read_text()
