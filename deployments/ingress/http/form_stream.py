"""Reads a multipart form as it arrives, so that its file is never held whole."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import Request

from deployments.contracts.failures import Failure, RequestError, invalid
from deployments.ingress.http.request_context import RequestContext

# For all that is not the file: the fields, the parts' headers and the boundaries.
_MOST_OTHER_BYTES = 64 * 1024
_CHUNK_BYTES = 32 * 1024


class Form(NamedTuple):
    """What a form holds besides its file's content."""

    entries: list[tuple[str, str]]
    """Each field's name and value, in order. A name may come more than once."""
    filename: str

    @property
    def fields(self) -> dict[str, str]:
        """The last value of each name."""
        return dict(self.entries)


async def stream_form(
    request: Request, write: Callable[[bytes], Awaitable[None]], most_file_mb: float
) -> Form:
    """Passes the content of the part named `file` to `write`, piece by piece."""
    context = RequestContext.of(request)
    most_file_bytes = int(most_file_mb * 2**20)
    message = f"The file is larger than {most_file_mb:g} MiB."
    too_large = Failure(413, message, "request_too_large", "file")
    parts = _Parts(_boundary_of(request))
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > most_file_bytes + _MOST_OTHER_BYTES:
        raise RequestError(too_large)
    body_bytes = 0
    file_bytes = 0
    async with context.within_deadline():
        async for chunk in _short_chunks(request):
            content = parts.feed(chunk)
            body_bytes += len(chunk)
            file_bytes += len(content)
            if file_bytes > most_file_bytes:
                raise RequestError(too_large)
            if body_bytes - file_bytes > _MOST_OTHER_BYTES:
                raise invalid("The form has too much besides its part named file.", "file")
            await write(content)
    return parts.finish()


async def _short_chunks(request: Request) -> AsyncIterator[bytes]:
    """A body that has already arrived would otherwise be parsed whole, while all streams wait."""
    async for chunk in request.stream():
        for start in range(0, len(chunk), _CHUNK_BYTES):
            yield chunk[start : start + _CHUNK_BYTES]
            await asyncio.sleep(0)


def _boundary_of(request: Request) -> bytes:
    media_type, options = parse_options_header(request.headers.get("content-type"))
    is_compressed = request.headers.get("content-encoding", "identity").lower() != "identity"
    if media_type != b"multipart/form-data" or not options.get(b"boundary") or is_compressed:
        message = "The body must be multipart/form-data, with a boundary, and not compressed."
        raise RequestError(Failure(415, message, "unsupported_media_type"))
    return options[b"boundary"]


class _Parts:
    """Takes the parser's callbacks."""

    def __init__(self, boundary: bytes) -> None:
        self._fields: list[tuple[bytes, bytearray]] = []
        self._filename: bytes | None = None
        self._content = bytearray()
        self._current = bytearray()
        """Where the current part's data goes."""
        self._header = bytearray()
        self._header_value = bytearray()
        self._disposition = b""
        self._has_ended = False
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, at, end: self._header.extend(data[at:end]),
                    "on_header_value": lambda data, at, end: self._header_value.extend(
                        data[at:end]
                    ),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_data,
                    "on_part_data": lambda data, at, end: self._current.extend(data[at:end]),
                    "on_end": self._end,
                },
            )
        except FormParserError as error:
            raise _malformed(error) from None

    def feed(self, chunk: bytes) -> bytes:
        """Returns what the chunk holds of the file."""
        try:
            self._parser.write(chunk)
        except FormParserError as error:
            raise _malformed(error) from None
        content = bytes(self._content)
        self._content.clear()
        return content

    def finish(self) -> Form:
        if not self._has_ended:
            raise _malformed("it ends before its last boundary")
        if self._filename is None:
            raise invalid("file is required.", "file", "missing_required_parameter")
        entries = [(_text(name), _text(value)) for name, value in self._fields]
        return Form(entries, _text(self._filename))

    def _end_header(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._disposition = bytes(self._header_value)
        self._header.clear()
        self._header_value.clear()

    def _begin_data(self) -> None:
        _, options = parse_options_header(self._disposition)
        self._disposition = b""
        name = options.get(b"name", b"")
        if name != b"file":
            self._current = bytearray()
            self._fields.append((name, self._current))
            return
        if self._filename is not None:
            raise invalid("The form has more than one file.", "file")
        if b"filename" not in options:
            raise invalid("file must be a file, not text. With curl, write file=@PATH.", "file")
        self._filename = options[b"filename"]
        self._current = self._content

    def _end(self) -> None:
        self._has_ended = True


def _text(raw: bytes | bytearray) -> str:
    return raw.decode(errors="replace").strip()


def _malformed(cause: object) -> RequestError:
    return invalid(f"The body is not a valid form: {cause}.", code="invalid_form")
