from tests.support.server import eventually
from tests.support.traces import assert_a_request_is_traced


def test_a_request_is_traced_and_logged_with_its_trace(server, receiver, folder):
    trace_id = assert_a_request_is_traced(server, receiver, "scripted")
    eventually(lambda: f'"trace_id":"{trace_id}"' in (folder / "access.log").read_text())
