"""The six acceptance cases of Open Responses, on real models."""

import pytest

from tests.server.test_responses import create, events_of
from tests.support import agent, pictures
from tests.support.open_responses import acceptance_requests, check_event, check_response
from tests.support.wire import RESPONSES

REQUESTS = acceptance_requests(
    pictures.data_url(pictures.drawing("red")), {"type": "function"} | agent.WEATHER
)


@pytest.mark.parametrize("case", REQUESTS)
def test_an_acceptance_case(server, case):
    body = {"model": "agent", "temperature": 0} | REQUESTS[case]
    if case == "image-input":
        body |= {"model": "vision", "stop": [" ", "."]}
    if case == "tool-calling":
        body |= {"parallel_tool_calls": False}
    if body.get("stream"):
        events = events_of(server.http.post(RESPONSES, json=body))
        for event in events:
            check_event(event)
        response = events[-1]["response"]
    else:
        response = create(server, **body)
    check_response(response)
    assert response["status"] == "completed"
    last_type = "function_call" if case == "tool-calling" else "message"
    assert response["output"][-1]["type"] == last_type


def test_a_response_has_the_sampling_that_was_used(server):
    response = create(server, model="agent", input="SUNNY", top_p=0.5)
    assert (response["temperature"], response["top_p"]) == (1, 0.5)
