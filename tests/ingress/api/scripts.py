"""What a fake model says in the tests of every protocol, and a way to send it one request."""

from deployments.contracts.events import CallDelta, Delta
from deployments.contracts.failures import Failure
from tests.support.ingress import ACCEPTED, USER, running_ingress

GREETING = [
    ACCEPTED,
    [Delta(0, [1], "Hel", cached_tokens=2)],
    [Delta(0, [2], "lo", finish_reason="stop")],
]
THOUGHT_AND_CALL = [
    ACCEPTED,
    [Delta(0, [1], reasoning="Look it up.", reasoning_tokens=1)],
    [Delta(0, [2], calls=[CallDelta(0, "weather", '{"city":')])],
    [Delta(0, [3], calls=[CallDelta(0, None, '"Oslo"}')], finish_reason="tool_calls")],
]
BROKEN_OFF = [*GREETING[:2], Failure(500, "The engine failed.", "generation_failed")]
TOO_LONG = [Failure(400, "Too many tokens.", "context_length_exceeded", "messages")]

CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Today's weather.", "parameters": CITY_SCHEMA}


async def post(path, body, *scripts):
    """Returns the HTTP reply, and the requests that reached the model."""
    async with running_ingress(*scripts) as ingress:
        reply = await ingress.http.post(path, json={"model": "m"} | body, headers=USER)
    return reply, ingress.model.requests
