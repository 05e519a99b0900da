"""Anthropic's error form."""

from typing import Any

from deployments.contracts.failures import Failure

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def anthropic_error(failure: Failure) -> dict[str, Any]:
    """The body of an error reply, which is also the event that ends a failed stream."""
    general_type = "api_error" if failure.status >= 500 else "invalid_request_error"
    error_type = _ERROR_TYPES.get(failure.status, general_type)
    message = failure.message
    if failure.code == "context_length_exceeded":
        message = _too_long(failure)
    return {"type": "error", "error": {"type": error_type, "message": message}}


def _too_long(failure: Failure) -> str:
    """Agents compact their history when they see these exact words, and by these two numbers."""
    if failure.overflow is None:
        return f"prompt is too long: {failure.message}"
    tokens, limit = failure.overflow
    return f"prompt is too long: {tokens} tokens > {limit} maximum"
