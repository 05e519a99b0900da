"""The OTEL_* variables, and receivers that fail."""

import asyncio
import logging
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider

from deployments.ingress.tracing import sdk, sdk_log
from deployments.ingress.tracing.start import start_tracer
from tests.ingress.jobs.shared_store import until
from tests.support.ingress import ACCEPTED, COMPLETION, USER, running_ingress, token
from tests.support.traces import Receiver, names, new_trace
from tests.support.wire import COMPLETIONS

pytestmark = pytest.mark.anyio

REPLY = [ACCEPTED, token(1, "stop")]


def export(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)


async def send_one_span():
    tracer = start_tracer()
    tracer.remote_span(None).child("one").end()
    await tracer.close()


@pytest.mark.parametrize(
    "variables",
    [
        {"EXPORTER_OTLP_ENDPOINT": ""},
        {"EXPORTER_OTLP_ENDPOINT": " ", "SERVICE_NAME": "llm"},
        {"SDK_DISABLED": "True"},
        {"TRACES_EXPORTER": "none"},
    ],
)
async def test_without_traces_the_sdk_is_not_loaded(receiver, monkeypatch, variables):
    export(monkeypatch, **variables)
    monkeypatch.delitem(sys.modules, sdk.__name__)
    async with running_ingress(REPLY) as ingress:
        _, headers = new_trace()
        reply = await ingress.http.post(COMPLETIONS, json=COMPLETION, headers=USER | headers)
    assert reply.is_success
    assert sdk.__name__ not in sys.modules
    assert not receiver.paths


async def test_the_variables_name_the_service_and_set_the_address_and_headers(
    receiver, monkeypatch
):
    await send_one_span()
    export(
        monkeypatch,
        EXPORTER_OTLP_TRACES_ENDPOINT=f"{receiver.url}/own",
        EXPORTER_OTLP_PROTOCOL="grpc",
        EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf",
        EXPORTER_OTLP_HEADERS="authorization=Bearer%20abc",
        SERVICE_NAME="llm",
        RESOURCE_ATTRIBUTES="deployment.environment.name=test,service.version=7",
    )
    await send_one_span()
    default, named = (span.resource for span in receiver.spans)
    assert (default["service.name"], named["service.name"]) == ("rayloom", "llm")
    assert (named["deployment.environment.name"], named["service.version"]) == ("test", "7")
    assert receiver.paths == {"/v1/traces", "/own"}
    assert receiver.headers[-1]["authorization"] == "Bearer abc"


async def test_the_sampler_is_the_variables(receiver, monkeypatch):
    export(monkeypatch, TRACES_SAMPLER="parentbased_traceidratio", TRACES_SAMPLER_ARG="0")
    trace_id, headers = new_trace()
    async with running_ingress(REPLY, REPLY) as ingress:
        await ingress.http.post(COMPLETIONS, json=COMPLETION, headers=USER)
        await ingress.http.post(COMPLETIONS, json=COMPLETION, headers=USER | headers)
    assert {span.trace_id for span in receiver.spans} == {trace_id}


async def test_the_last_spans_are_sent_before_rayloom_serve_kills_the_ingress(
    receiver, monkeypatch
):
    export(monkeypatch, BSP_SCHEDULE_DELAY="3600000")
    async with running_ingress() as ingress:
        await ingress.http.get("/v1/models", headers=USER)
        await ingress.replica.stop_here()
        assert names(receiver.spans) == ["GET /v1/models"]


async def test_spans_go_by_grpc(monkeypatch):
    receiver = Receiver()

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            receiver.add(request, dict(context.invocation_metadata()))
            return trace_service_pb2.ExportTraceServiceResponse()

    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads)
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        export(
            monkeypatch,
            EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}",
            EXPORTER_OTLP_PROTOCOL="grpc",
            EXPORTER_OTLP_HEADERS="team=a",
        )
        await send_one_span()
        server.stop(None).wait()
    assert (names(receiver.spans), receiver.headers[0]["team"]) == (["one"], "a")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"EXPORTER_OTLP_PROTOCOL": "http/json"}, "must be http/protobuf or grpc"),
        ({"TRACES_EXPORTER": "zipkin"}, "must be otlp, console or none"),
        ({"BSP_MAX_QUEUE_SIZE": "-1"}, "max_queue_size"),
    ],
)
def test_a_bad_value_is_logged_and_turns_traces_off(receiver, log, monkeypatch, variables, cause):
    export(monkeypatch, **variables)
    assert not start_tracer().is_on
    assert cause in log.read_text()


async def test_a_malformed_header_is_not_quoted(receiver, log, monkeypatch):
    export(monkeypatch, EXPORTER_OTLP_HEADERS="authorization: private")
    await send_one_span()
    assert "header is ignored" in log.read_text()
    assert "private" not in log.read_text()


async def test_fastapi_makes_no_spans_even_where_a_global_provider_is_set(monkeypatch):
    """As Serve sets one if its own tracing is on."""
    provider = TracerProvider(shutdown_on_exit=False)
    asked_for = []
    get_tracer = provider.get_tracer
    provider.get_tracer = lambda name, *rest, **more: asked_for.append(name) or get_tracer(name)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    async with running_ingress() as ingress:
        assert (await ingress.http.get("/v1/models/m", headers=USER)).is_success
    assert asked_for == []


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("accepts", [False, True])
async def test_no_request_and_no_stop_waits_for_a_receiver(log, monkeypatch, protocol, accepts):
    """An export may take an hour here, so the test would hang if anything waited for one."""
    monkeypatch.setattr(sdk, "_LAST_EXPORT_WAIT_S", 0.01)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if accepts:
            silent.listen()
        export(
            monkeypatch,
            EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
            EXPORTER_OTLP_PROTOCOL=protocol,
            EXPORTER_OTLP_TIMEOUT="3600",
            BSP_MAX_QUEUE_SIZE="8",
            BSP_MAX_EXPORT_BATCH_SIZE="4",
        )
        async with running_ingress(*[REPLY] * 10) as ingress:
            for _ in range(10):
                reply = await ingress.http.post(COMPLETIONS, json=COMPLETION, headers=USER)
                assert reply.is_success
            if not accepts:
                await until(lambda: "retrying" in log.read_text())
            (processor,) = ingress.replica._tracer._provider._active_span_processor._span_processors
            assert len(processor._batch_processor._queue) <= 8
        # The export would otherwise go on after this test, and write to another test's log.
        await asyncio.to_thread(processor.span_exporter.shutdown)
    for thread in threading.enumerate():
        if thread.name == "last-export":
            await asyncio.to_thread(thread.join)


def test_a_warning_of_the_sdk_is_repeated_only_after_minutes(log, monkeypatch):
    times_s = iter([0, 1, 299, 300, 301])
    monkeypatch.setattr(sdk_log, "time", SimpleNamespace(monotonic=times_s.__next__))
    sdk_log.adopt_sdk_log()
    for number in range(5):
        logging.getLogger("opentelemetry.exporter").warning(f"Try {number}")
    assert log.read_text() == "WARNING Traces: Try 0\nWARNING Traces: Try 3\n"
