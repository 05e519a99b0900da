"""OpenAI's error envelope."""

import json
from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from deployments.contracts.failures import Failure

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
INTERNAL_ERROR = Failure(
    500, "The server failed to handle the request; its log has the cause.", "internal_error"
)


def to_json(value: Any) -> str:
    # ASCII only: some clients split a stream at Unicode line separators too.
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(value), status, headers, media_type="application/json")


def envelope(failure: Failure) -> dict[str, Any]:
    kind = _TYPES.get(
        failure.status, "server_error" if failure.status >= 500 else "invalid_request_error"
    )
    return {
        "error": {
            "message": failure.message,
            "type": kind,
            "param": failure.param,
            "code": failure.code,
        }
    }


def error_response(
    failure: Failure, form: Callable[[Failure], dict[str, Any]] = envelope
) -> Response:
    headers = {"Retry-After": str(failure.retry_after_s)} if failure.retry_after_s else {}
    if failure.final:
        headers["x-should-retry"] = "false"
    if failure.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return json_response(form(failure), failure.status, headers)
