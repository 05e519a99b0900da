"""JSON replies, and turning a `Failure` into an HTTP error."""

import json
from collections.abc import Callable
from typing import Any

import pydantic_core
from starlette.responses import Response

from deployments.contracts.failures import Failure

ErrorForm = Callable[[Failure], dict[str, Any]]
"""Writes a failure as the JSON body that one protocol's clients expect."""

INTERNAL_ERROR = Failure(
    500, "The server failed to handle the request; its log has the cause.", "internal_error"
)
_OPENAI_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
}
_LONGEST_QUOTE = 60
_STANDARD_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def to_json(value: Any) -> str:
    """The text is ASCII only, because some clients split a stream at Unicode line separators too.

    pydantic's encoder is several times as fast as the standard one. But it is slow to escape
    other characters, cannot write half of a surrogate pair, and does not raise for NaN.
    """
    try:
        text = pydantic_core.to_json(value).decode()
    except pydantic_core.PydanticSerializationError:
        return _STANDARD_ENCODER.encode(value)
    if text.isascii() and "NaN" not in text and "Infinity" not in text:
        return text
    return _STANDARD_ENCODER.encode(value)


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, media_type="application/json")


def envelope(failure: Failure) -> dict[str, Any]:
    """OpenAI's error form, which a protocol has unless it states another."""
    if failure.status >= 500:
        kind = "server_error"
    else:
        kind = _OPENAI_ERROR_TYPES.get(failure.status, "invalid_request_error")
    error = {"message": failure.message, "type": kind, "param": failure.param, "code": failure.code}
    return {"error": error}


def error_response(failure: Failure, form: ErrorForm) -> Response:
    headers = {}
    if failure.retry_after_s:
        headers["Retry-After"] = str(failure.retry_after_s)
    if failure.final:
        headers["x-should-retry"] = "false"  # OpenAI's and Anthropic's SDKs obey this header.
    if failure.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return json_response(form(failure), failure.status, headers)


def quote(value: object) -> str:
    """A client's value as an error message shows it: in quotes, and cut short if it is long."""
    if isinstance(value, str):
        value = value[:_LONGEST_QUOTE]
    text = repr(value)
    if len(text) > _LONGEST_QUOTE:
        return text[:_LONGEST_QUOTE] + "..."
    return text
