"""Gets the bytes behind an image's URL. A problem is a ValueError that says what is wrong."""

import asyncio
import base64
import binascii
from urllib.parse import unquote_to_bytes

import aiohttp
from yarl import URL

from deployments.config import ImageConfig
from deployments.ingress.http.errors import quote

_MOST_REDIRECTS = 3


async def read_image_url(url: str, limits: ImageConfig) -> bytes:
    if url[:5].lower() == "data:":
        data = await asyncio.to_thread(_decode_data_url, url)
        _require_small(len(data), limits)
        return data
    try:
        async with asyncio.timeout(limits.fetch_timeout_s):
            return await _download(URL(url), limits)
    except TimeoutError:
        raise ValueError(f"it did not arrive within {limits.fetch_timeout_s:g} seconds") from None
    except aiohttp.ClientError as error:
        raise ValueError(f"it could not be fetched ({type(error).__name__})") from None


def _decode_data_url(url: str) -> bytes:
    header, _, payload = url.partition(",")
    data = unquote_to_bytes(payload)
    if not header.strip().lower().endswith(";base64"):
        return data
    # Clients send base64 with line breaks, in the URL-safe alphabet, and without its padding.
    text = b"".join(data.split()).rstrip(b"=")
    padding = b"=" * (-len(text) % 4)
    try:
        return base64.b64decode(text + padding, altchars=b"-_", validate=True)
    except binascii.Error:
        raise ValueError("its data is not base64") from None


async def _download(url: URL, limits: ImageConfig) -> bytes:
    """Follows redirects by hand, so that each host on the way is checked against the list."""
    # Nothing is decompressed, because a small reply could expand far past the size limit.
    uncompressed = {"accept-encoding": "identity"}
    async with aiohttp.ClientSession(auto_decompress=False, headers=uncompressed) as session:
        for _ in range(_MOST_REDIRECTS + 1):
            _require_listed_host(url, limits)
            async with session.get(url, allow_redirects=False) as reply:
                is_redirect = 300 <= reply.status < 400 and "location" in reply.headers
                if not is_redirect:
                    return await _read_reply(reply, limits)
                url = url.join(URL(reply.headers["location"]))
    raise ValueError(f"it redirects more than {_MOST_REDIRECTS} times")


async def _read_reply(reply: aiohttp.ClientResponse, limits: ImageConfig) -> bytes:
    if reply.status != 200:
        raise ValueError(f"its server answered {reply.status}")
    data = bytearray()
    async for chunk in reply.content.iter_any():
        data += chunk
        _require_small(len(data), limits)
    return bytes(data)


def _require_small(size: int, limits: ImageConfig) -> None:
    if size > limits.max_mb * 2**20:
        raise ValueError(f"it is larger than {limits.max_mb:g} MiB")


def _require_listed_host(url: URL, limits: ImageConfig) -> None:
    """An entry of `images.hosts` that has no port allows only the scheme's default port."""
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ValueError("it is neither a data URL nor an HTTP one")
    host = url.raw_host.lower()
    names = [f"{host}:{url.port}"]
    if url.is_default_port():
        names.append(host)
    if not any(_matches(name, entry) for name in names for entry in limits.hosts):
        raise ValueError(
            f"this server does not fetch from {quote(names[-1])}; "
            "send a data URL, or list it in images.hosts"
        )


def _matches(name: str, entry: str) -> bool:
    if entry.startswith("*."):
        return name.endswith(entry.removeprefix("*"))
    return name == entry
