"""Reads a JSON body within the limits, and says which field is wrong."""

import asyncio
import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, from_json
from starlette.requests import Request

from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.ingress.http.compression import ENCODINGS, CorruptBodyError, expand
from deployments.ingress.http.end_user import named_user
from deployments.ingress.http.errors import quote
from deployments.ingress.http.request_context import RequestContext
from deployments.text import decode_text, without_lone_surrogates
from deployments.validation import field_path

_Body = TypeVar("_Body", bound=BaseModel)

# An empty object or array is two bytes of JSON, but costs far more than that to build and check.
_MAX_CONTAINERS = 100_000
# A larger body is parsed in a thread, so that other requests' streams keep flowing meanwhile.
PARSED_INLINE_BYTES = 64 * 1024
_LONGEST_PARAM = 200
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_LOST_TO_UPGRADE = (
    "Ray Serve's HTTP proxy dropped the body, because the request has an Upgrade header. "
    "Have the client use HTTP/1.1, or start Serve anew with the controller_options that "
    "`rayloom init` writes."
)


async def read_body(request: Request, schema: type[_Body], required: bool = True) -> _Body:
    """The request's body, checked against `schema`. If not `required`, it may be empty."""
    raw = await _read_bytes(request)
    if not required and not raw.strip():
        return schema()
    _require_json(request)
    encoding = _content_encoding(request)

    def parse() -> _Body:
        plain = _expand(request, raw, encoding) if raw and encoding else raw
        if not required and not plain.strip():
            return schema()
        value = parse_object(plain)
        RequestContext.of(request).user = named_user(value)
        return validate(value, schema)

    if encoding or len(raw) > PARSED_INLINE_BYTES:
        body = await asyncio.to_thread(parse)
    else:
        body = parse()
    context = RequestContext.of(request)
    if context.attempt:
        context.body = body
    return body


def validate(
    value: dict[str, Any], schema: type[_Body], within: tuple[int | str, ...] = ()
) -> _Body:
    """Raises a 400 that names the first wrong field. `within` is where `value` lies in the body."""
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        raise _field_error(error.errors(include_url=False)[0], within) from None


def _field_error(problem: ErrorDetails, within: tuple[int | str, ...]) -> RequestError:
    location = [part for part in (*within, *problem["loc"]) if part != "[key]"]
    param = field_path(location)[:_LONGEST_PARAM]
    if problem["type"] == "missing":
        return invalid(f"{param} is required.", param, "missing_required_parameter")
    reason = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "model_type":  # pydantic's own message names our Python class.
        reason = "Input should be an object"
    if isinstance(problem["input"], str | int | float):
        reason += f" (got {quote(problem['input'])})"
    return invalid(f"{param or 'The request'}: {reason}.", param or None)


async def _read_bytes(request: Request) -> bytes:
    context = RequestContext.of(request)
    limit = _most_bytes(context)
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(context, "is larger than")
    body = bytearray()
    async with context.within_deadline():
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise _too_large(context, "is larger than")
    if not body and _lost_body_to_upgrade(request):
        raise invalid(_LOST_TO_UPGRADE, code="invalid_json")
    return bytes(body)


def _most_bytes(context: RequestContext) -> int:
    return int(context.config.max_body_mb * 2**20)


def _too_large(context: RequestContext, verb: str) -> RequestError:
    message = f"The body {verb} {context.config.max_body_mb:g} MiB."
    return RequestError(Failure(413, message, "request_too_large"))


def _lost_body_to_upgrade(request: Request) -> bool:
    """A proxy that declines an upgrade (proxy/upgrades.py) also removes the Upgrade header."""
    headers = request.headers
    announces_body = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
    return announces_body and "upgrade" in headers


def _require_json(request: Request) -> None:
    content_type = request.headers.get("content-type", "application/json")
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type != "application/json" and not media_type.endswith("+json"):
        raise _unsupported(f"Content-Type must be application/json, not {quote(media_type)}.")


def _content_encoding(request: Request) -> str | None:
    """Returns how the body is compressed, if it is."""
    stated = ", ".join(request.headers.getlist("content-encoding")).strip().lower()
    if stated in ("", "identity"):
        return None
    if stated == "x-gzip":  # HTTP's older name
        return "gzip"
    if stated not in ENCODINGS:
        known = ", ".join(ENCODINGS)
        RequestContext.of(request).reply_headers["accept-encoding"] = known
        raise _unsupported(f"Content-Encoding must be one of {known}, not {quote(stated)}.")
    return stated


def _expand(request: Request, raw: bytes, encoding: str) -> bytes:
    context = RequestContext.of(request)
    limit = _most_bytes(context)
    try:
        expanded = expand(raw, encoding, most_bytes=limit + 1)
    except CorruptBodyError as error:
        message = f"The body is not valid {encoding}, as Content-Encoding says it is: {error}."
        raise invalid(message, code="invalid_json") from None
    if len(expanded) > limit:
        raise _too_large(context, "expands to more than")
    return expanded


def _unsupported(message: str) -> RequestError:
    return RequestError(Failure(415, message, "unsupported_media_type"))


def parse_object(raw: bytes, subject: str = "The body") -> dict[str, Any]:
    """Raises a 400, about the `subject`, unless the bytes are a JSON object."""
    try:
        text = decode_text(raw)
        _require_few_containers(text)
        value = from_json(without_lone_surrogates(text), allow_inf_nan=False)
    except UnicodeError as error:
        raise invalid(f"{subject} is not UTF-8: {error}.", code="invalid_json") from None
    except ValueError as error:
        too_deep = "it is nested more than 200 levels deep"
        reason = str(error).replace("recursion limit exceeded", too_deep)
        raise invalid(f"{subject} is not valid JSON: {reason}.", code="invalid_json") from None
    if not isinstance(value, dict):
        raise invalid(f"{subject} must be a JSON object.", code="invalid_json")
    return value


def _require_few_containers(text: str) -> None:
    if _count_brackets(text) <= _MAX_CONTAINERS:
        return
    # Brackets inside strings do not count. Removing the strings is slower, so it comes second.
    if _count_brackets(_JSON_STRING.sub("", text)) > _MAX_CONTAINERS:
        message = f"The body has more than {_MAX_CONTAINERS} objects and arrays."
        raise invalid(message, code="invalid_json")


def _count_brackets(text: str) -> int:
    return text.count("{") + text.count("[")
