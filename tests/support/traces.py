"""An OTLP receiver on loopback, and a caller that sends it its traces."""

import contextlib
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.server import eventually
from tests.support.wire import COMPLETIONS

CALLER_SPAN = "00f067aa0ba902b7"
ON_A_REPLICA = ["queue replica", "prefill", "decode"]
QUEUES = ["queue limits", "queue model"]


class Span(NamedTuple):
    trace_id: str
    id: str
    parent: str
    name: str
    start_ns: int
    end_ns: int
    attributes: dict
    resource: dict

    @property
    def error(self):
        return self.attributes.get("error.type")


class Receiver:
    """Keeps the spans in the order in which they ended."""

    def __init__(self):
        self.url = None
        self.spans = []
        self.headers = []
        self.paths = set()
        self.raw = b""

    @property
    def variables(self):
        """For a server that many tests share: it traces only the callers that ask for it."""
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url,
            "OTEL_TRACES_SAMPLER": "parentbased_always_off",
            "OTEL_BSP_SCHEDULE_DELAY": "200",
        }

    def add(self, export, headers):
        self.headers.append(headers)
        self.raw += export.SerializeToString()
        for batch in export.resource_spans:
            resource = _plain(batch.resource.attributes)
            for scope in batch.scope_spans:
                self.spans += [_span(each, resource) for each in scope.spans]

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def generation(self, trace_id):
        """Waits for a request's whole trace. Returns its generation's span and that one's children.

        Every span of the trace must lead up to the caller's.
        """

        def whole_trace():
            spans = [span for span in self.spans if span.trace_id == trace_id]
            requests = [span for span in spans if span.parent == CALLER_SPAN]
            operations = [span for span in spans if "gen_ai.operation.name" in span.attributes]
            return requests and operations and (spans, requests, operations)

        spans, (request,), (operation,) = eventually(whole_trace)
        assert operation.parent == request.id
        assert {span.parent for span in spans} == {CALLER_SPAN, request.id, operation.id}
        return operation, [span for span in spans if span.parent == operation.id]


def _span(span, resource):
    return Span(
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        _plain(span.attributes),
        resource,
    )


def _plain(attributes):
    def value_of(value):
        if value.HasField("array_value"):
            return [value_of(each) for each in value.array_value.values]
        return getattr(value, value.WhichOneof("value"))

    return {each.key: value_of(each.value) for each in attributes}


@contextlib.contextmanager
def receiving():
    """Yields a receiver of OTLP over HTTP."""
    receiver = Receiver()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            receiver.paths.add(self.path)
            receiver.add(ExportTraceServiceRequest.FromString(body), self.headers)
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        receiver.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield receiver
        finally:
            server.shutdown()


def new_trace(flags="01"):
    """Returns a trace's id, and the header with which a caller passes it on."""
    trace_id = secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{CALLER_SPAN}-{flags}"}


def names(spans):
    return [span.name for span in spans]


def assert_a_request_is_traced(server, receiver, model):
    """Returns the id of the trace."""
    trace_id, headers = new_trace()
    body = {"model": model, "prompt": "Private words", "max_tokens": 3}
    usage = server.http.post(COMPLETIONS, json=body, headers=headers).json()["usage"]
    operation, children = receiver.generation(trace_id)
    assert operation.name == f"text_completion {model}"
    assert operation.attributes["gen_ai.usage.output_tokens"] == usage["completion_tokens"]
    assert names(children) in (
        [*QUEUES, *ON_A_REPLICA],
        [*QUEUES, "queue server", *ON_A_REPLICA],
    )
    assert b"Private" not in receiver.raw
    # Neither FastAPI nor Ray has taken the variables as its own.
    assert receiver.paths == {"/v1/traces"}
    assert {span.resource["service.name"] for span in receiver.spans} == {"rayloom"}
    return trace_id
