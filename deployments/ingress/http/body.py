"""Reads a JSON body within the limits, and says which field is wrong."""

import asyncio
import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import Request

from deployments.config import field_path
from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.ingress.http.request_context import RequestContext
from deployments.text import decode_text

_Body = TypeVar("_Body", bound=BaseModel)
_LONGEST_QUOTE = 60
_MAX_CONTAINERS = 100_000
_PARSED_INLINE_BYTES = 64 * 1024
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)


async def read_body(request: Request, schema: type[_Body], required: bool = True) -> _Body:
    raw = await _read_bytes(request)
    if not required and not raw.strip():
        return schema()
    media_type = (
        request.headers.get("content-type", "application/json").partition(";")[0].strip().lower()
    )
    if media_type != "application/json" and not media_type.endswith("+json"):
        raise _unsupported(f"Content-Type must be application/json, not {quote(media_type)}.")
    if (encoding := request.headers.get("content-encoding", "identity").lower()) != "identity":
        raise _unsupported(f"Content-Encoding {quote(encoding)} is not supported.")
    if len(raw) > _PARSED_INLINE_BYTES:  # so that other requests' streams keep flowing
        return await asyncio.to_thread(lambda: validate(_parse(raw), schema))
    return validate(_parse(raw), schema)


def _parse(raw: bytes) -> dict[str, Any]:
    try:
        text = decode_text(raw)
        _require_few_containers(text)
        value = from_json(text, allow_inf_nan=False)
    except UnicodeError as error:
        raise invalid(f"The body is not UTF-8: {error}.", code="invalid_json") from None
    except ValueError as error:
        reason = str(error).replace(
            "recursion limit exceeded", "it is nested more than 200 levels deep"
        )
        raise invalid(f"The body is not valid JSON: {reason}.", code="invalid_json") from None
    if not isinstance(value, dict):
        raise invalid("The body must be a JSON object.", code="invalid_json")
    return value


def _require_few_containers(text: str) -> None:
    """Each costs far more to build and check than its two bytes suggest."""

    def too_many(part: str) -> bool:
        return part.count("{") + part.count("[") > _MAX_CONTAINERS

    if too_many(text) and too_many(_JSON_STRING.sub("", text)):
        raise invalid(
            f"The body has more than {_MAX_CONTAINERS} objects and arrays.", code="invalid_json"
        )


def validate(
    value: dict[str, Any], schema: type[_Body], within: tuple[int | str, ...] = ()
) -> _Body:
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        problem = error.errors(include_url=False)[0]
        param = field_path(part for part in (*within, *problem["loc"]) if part != "[key]")[:200]
        if problem["type"] == "missing":
            raise invalid(f"{param} is required.", param, "missing_required_parameter") from None
        reason = "Input should be an object" if problem["type"] == "model_type" else problem["msg"]
        given = (
            f" (got {quote(problem['input'])})"
            if isinstance(problem["input"], str | int | float)
            else ""
        )
        message = f"{param or 'The request'}: {reason.removeprefix('Value error, ')}{given}."
        raise invalid(message, param or None) from None


def quote(value: object) -> str:
    """A client's value for a message, cut short if it is long."""
    text = repr(value[:_LONGEST_QUOTE] if isinstance(value, str) else value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def documented_body(schema: type[BaseModel], required: bool = True) -> dict[str, Any]:
    """The OpenAPI entry for a route that calls `read_body`."""
    described = schema.model_json_schema()
    definitions = described.pop("$defs", {})

    def inline(node: Any) -> Any:
        if isinstance(node, dict) and "$ref" in node:
            return inline(definitions[node["$ref"].rpartition("/")[2]])
        if isinstance(node, dict):
            return {key: inline(child) for key, child in node.items()}
        return [inline(child) for child in node] if isinstance(node, list) else node

    return {
        "requestBody": {
            "required": required,
            "content": {"application/json": {"schema": inline(described)}},
        }
    }


def documented_query(schema: type[BaseModel]) -> dict[str, Any]:
    return {
        "parameters": [
            {"name": name, "in": "query", "schema": {"type": "string"}}
            for name in schema.model_fields
        ]
    }


async def _read_bytes(request: Request) -> bytes:
    context = RequestContext.of(request)
    megabytes = context.config.max_body_mb
    too_large = RequestError(
        Failure(413, f"The body is larger than {megabytes:g} MiB.", "request_too_large")
    )
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > megabytes * 2**20:
        raise too_large
    body = bytearray()
    async with context.within_deadline():
        async for chunk in request.stream():
            body += chunk
            if len(body) > megabytes * 2**20:
                raise too_large
    return bytes(body)


def _unsupported(message: str) -> RequestError:
    return RequestError(Failure(415, message, "unsupported_media_type"))
