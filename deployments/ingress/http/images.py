"""Gets the bytes of a chat's images, within the operator's limits.

A protocol writes an image into a message's text with `mark`. `with_pictures` takes it out again.
"""

import asyncio
import base64
import binascii
import io
import secrets
import warnings
from dataclasses import replace
from itertools import pairwise
from urllib.parse import unquote_to_bytes

import aiohttp
from PIL import Image
from yarl import URL

from deployments.config import ImageConfig
from deployments.contracts.failures import invalid
from deployments.contracts.requests import IMAGE_FORMATS, IMAGE_MARK, Chat, Picture
from deployments.ingress.http.errors import quote

# Secret, so that no text, such as a tool's result, can pass for an image.
_EDGE = IMAGE_MARK + secrets.token_hex(16)
_MOST_REDIRECTS = 3


def mark(url: str, param: str) -> str:
    return f"{_EDGE}{param} {url}{_EDGE}"


def join_parts(parts: list[str]) -> str:
    """Two texts get a line break between them. What surrounds an image is up to the chat template."""
    touching = [False, *(_EDGE not in one and _EDGE not in other for one, other in pairwise(parts))]
    return "".join("\n" * is_gap + part for is_gap, part in zip(touching, parts, strict=False))


def count_images(chat: Chat) -> int:
    return sum(message["content"].count(_EDGE) for message in chat.messages) // 2


async def with_pictures(chat: Chat, limits: ImageConfig) -> Chat:
    if not (count := count_images(chat)):
        return chat
    if count > limits.max_count:
        raise invalid(
            f"The request has {count} images, but the limit is {limits.max_count}.",
            code="invalid_image",
        )
    messages, pictures, pixels_left = [], list[Picture](), limits.max_megapixels * 10**6
    for message in chat.messages:
        pieces = message["content"].split(_EDGE)
        for at, piece in enumerate(pieces):
            if at % 2:
                param, _, url = piece.partition(" ")
                data, pixels = await _load(url.strip(), param, limits, pixels_left)
                pictures.append(Picture(data, param))
                pixels_left -= pixels
            pieces[at] = str(len(pictures) - 1) if at % 2 else piece.replace(IMAGE_MARK, "\ufffd")
        messages.append(message | {"content": IMAGE_MARK.join(pieces)})
    return replace(chat, messages=messages, pictures=tuple(pictures))


async def _load(url: str, param: str, limits: ImageConfig, pixels_left: float) -> tuple[bytes, int]:
    try:
        data = (
            await asyncio.to_thread(_from_data_url, url)
            if url[:5].lower() == "data:"
            else await _fetch(url, limits)
        )
        _require_small(len(data), limits)
        width, height = await asyncio.to_thread(_size_of, data)
        if width * height > pixels_left:
            raise ValueError(
                f"it has {width} by {height} pixels, and a request may have {limits.max_megapixels:g} million"
            )
    except ValueError as error:
        raise invalid(f"{param} cannot be used: {error}.", param, "invalid_image") from None
    return data, width * height


def _from_data_url(url: str) -> bytes:
    head, _, payload = url.partition(",")
    if not head.strip().lower().endswith(";base64"):
        return unquote_to_bytes(payload)
    text = (
        b"".join(unquote_to_bytes(payload).split())
        .replace(b"-", b"+")
        .replace(b"_", b"/")
        .rstrip(b"=")
    )
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except binascii.Error:
        raise ValueError("its data is not base64") from None


def _size_of(data: bytes) -> tuple[int, int]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return Image.open(io.BytesIO(data), formats=IMAGE_FORMATS).size
    except Image.DecompressionBombError:
        raise ValueError("it has far too many pixels") from None
    except Exception:
        raise ValueError(
            f"it is not an image in one of the formats {', '.join(IMAGE_FORMATS)}"
        ) from None


def _require_small(size: int, limits: ImageConfig) -> None:
    if size > limits.max_mb * 2**20:
        raise ValueError(f"it is larger than {limits.max_mb:g} MiB")


async def _fetch(given: str, limits: ImageConfig) -> bytes:
    url = URL(given)
    try:
        async with (
            aiohttp.ClientSession(auto_decompress=False) as http,
            asyncio.timeout(limits.fetch_timeout_s),
        ):
            for _ in range(_MOST_REDIRECTS + 1):
                _require_listed(url, limits)
                async with http.get(
                    url, allow_redirects=False, headers={"accept-encoding": "identity"}
                ) as reply:
                    if 300 <= reply.status < 400 and "location" in reply.headers:
                        url = url.join(URL(reply.headers["location"]))
                        continue
                    if reply.status != 200:
                        raise ValueError(f"its server answered {reply.status}")
                    data = bytearray()
                    async for chunk in reply.content.iter_any():
                        data += chunk
                        _require_small(len(data), limits)
                    return bytes(data)
    except TimeoutError:
        raise ValueError(f"it did not arrive within {limits.fetch_timeout_s:g} seconds") from None
    except aiohttp.ClientError as error:
        raise ValueError(f"it could not be fetched ({type(error).__name__})") from None
    raise ValueError(f"it redirects more than {_MOST_REDIRECTS} times")


def _require_listed(url: URL, limits: ImageConfig) -> None:
    """An entry with no port allows only the scheme's own."""
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ValueError("it is neither a data URL nor an HTTP one")
    host = url.raw_host.lower()
    names = [f"{host}:{url.port}", *([host] if url.is_default_port() else [])]
    if not any(
        name == entry or (entry.startswith("*.") and name.endswith(entry[1:]))
        for name in names
        for entry in limits.hosts
    ):
        raise ValueError(
            f"this server does not fetch from {quote(names[-1])}; send a data URL, or list it in images.hosts"
        )
