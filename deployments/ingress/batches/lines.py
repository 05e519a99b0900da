"""Splits an input file into lines, and reads the request in each."""

import asyncio
import codecs
import io
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from deployments.contracts.failures import RequestError, invalid
from deployments.ingress.http.body import PARSED_INLINE_BYTES, parse_object
from deployments.ingress.http.errors import quote
from deployments.text import encoding_of

# Reading lines is work for the event loop, which the live streams share.
_LINES_BETWEEN_PAUSES = 32


class Line(NamedTuple):
    """A line that is not blank. Its number counts blank lines too, as an editor does."""

    number: int
    text: str
    """Of a line that is too long, only as much is kept as shows that."""


class LineRequest(NamedTuple):
    """What one line asks for."""

    number: int
    custom_id: str | int
    body: dict[str, Any]

    @property
    def model(self) -> str | None:
        """A `model` of another type is left for the route to refuse."""
        model = self.body.get("model")
        return model if isinstance(model, str) else None


async def split_lines(pieces: AsyncIterator[bytes], most_bytes: int) -> AsyncIterator[Line]:
    number = 0
    unfinished = ""
    async for text in _decoded(pieces):
        *finished, unfinished = (unfinished + text).split("\n")
        unfinished = unfinished[: most_bytes + 1]
        for line in finished:
            number += 1
            if line.strip() or len(line) > most_bytes:
                yield Line(number, line)
            if number % _LINES_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)


async def _decoded(pieces: AsyncIterator[bytes]) -> AsyncIterator[str]:
    """The file's text, in which every line ends in a line feed, even the last."""
    first = await anext(pieces, b"")
    encoding = encoding_of(first)
    # Bytes that are not UTF-8 are kept, so that the error can name their line.
    errors = "replace" if encoding == "utf-16" else "surrogateescape"
    characters = codecs.getincrementaldecoder(encoding)(errors)
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    yield decoder.decode(first)
    async for piece in pieces:
        yield decoder.decode(piece)
    yield decoder.decode(b"", final=True) + "\n"


async def read_request(line: Line, endpoint: str, most_bytes: int) -> LineRequest:
    """Raises a 400 if the line is no request to the endpoint. The route checks its `body`."""
    raw = line.text.encode(errors="surrogateescape")
    if len(raw) > most_bytes:
        message = f"The line is larger than {most_bytes / 2**20:g} MiB."
        raise invalid(message, code="request_too_large")
    if len(raw) > PARSED_INLINE_BYTES:
        given = await asyncio.to_thread(_parse, raw)
    else:
        given = _parse(raw)

    custom_id = given.get("custom_id")
    if custom_id in (None, ""):
        raise invalid("custom_id is required.", "custom_id", "missing_required_parameter")
    if not isinstance(custom_id, str | int):
        raise invalid("custom_id must be a string.", "custom_id")
    method = given.get("method") or "POST"
    if str(method).strip().upper() != "POST":
        raise invalid(f"method must be POST, not {quote(method)}.", "method", "invalid_method")
    url = given.get("url") or endpoint
    if str(url).strip(" /") != endpoint.strip("/"):
        message = f"url must be the batch's endpoint, {endpoint}, not {quote(url)}."
        raise invalid(message, "url", "mismatched_endpoint")
    body = given.get("body")
    if not isinstance(body, dict):
        message = "body is required, and must be an object."
        raise invalid(message, "body", "missing_required_parameter")
    return LineRequest(line.number, custom_id, body)


def _parse(raw: bytes) -> dict[str, Any]:
    try:
        return parse_object(raw, "The line")
    except RequestError as error:
        # The parser has seen only this line, and so calls it the first.
        message = error.failure.message.replace("at line 1 column", "at column")
        raise invalid(message, code="invalid_json_line") from None
