"""Carries a chat's images from the protocol that read them to the request for a replica.

A message's content is one string. A protocol writes an image's URL into that string with `mark`.
Once the request is admitted, `with_pictures` fetches each image and leaves its number in its place.
"""

import asyncio
import io
import secrets
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from PIL import Image

from deployments.config import ImageConfig
from deployments.contracts.failures import invalid
from deployments.contracts.notes import left_out
from deployments.contracts.requests import IMAGE_FORMATS, IMAGE_MARK, Chat, Picture
from deployments.ingress.http.image_fetch import read_image_url

# The delimiter is random, so that no client text, such as a tool's result, can pass for an image.
_DELIMITER = IMAGE_MARK + secrets.token_hex(16)


def mark(url: str, param: str) -> str:
    """The text that stands for an image. `param` is the client's field, for error messages."""
    return f"{_DELIMITER}{param} {url}{_DELIMITER}"


def join_parts(parts: list[str]) -> str:
    """Two texts get a line break between them. What surrounds an image is up to the template."""
    joined = parts[:1]
    for earlier, part in pairwise(parts):
        if _DELIMITER not in earlier and _DELIMITER not in part:
            joined.append("\n")
        joined.append(part)
    return "".join(joined)


def count_images(chat: Chat) -> int:
    return sum(message["content"].count(_DELIMITER) for message in chat.messages) // 2


async def with_pictures(chat: Chat, limits: ImageConfig) -> Chat:
    """The chat with its images fetched, within the operator's limits.

    An image that cannot be used is a 400, unless a tool returned it. A note then takes its place.
    """
    if not count_images(chat):
        return chat
    images = _marked_images(chat)
    loader = _PictureLoader(limits)
    await loader.load_attached([image for image in images if not image.is_from_tool])
    await loader.load_from_tools([image for image in images if image.is_from_tool])

    pictures: list[Picture] = []
    stand_ins = []
    for image in images:
        if image.data is None:
            stand_ins.append(left_out("An image", image.problem))
        else:
            stand_ins.append(f"{IMAGE_MARK}{len(pictures)}{IMAGE_MARK}")
            pictures.append(Picture(image.data, image.param))
    unused = iter(stand_ins)
    messages = [each | {"content": _filled_in(each["content"], unused)} for each in chat.messages]
    return replace(chat, messages=messages, pictures=tuple(pictures))


@dataclass
class _MarkedImage:
    """An image in a chat. Loading gives it either its data or a problem."""

    url: str
    param: str
    is_from_tool: bool
    data: bytes | None = None
    problem: str = ""


def _marked_images(chat: Chat) -> list[_MarkedImage]:
    images = []
    for message in chat.messages:
        for marked in message["content"].split(_DELIMITER)[1::2]:
            param, _, url = marked.partition(" ")
            images.append(_MarkedImage(url.strip(), param, message["role"] == "tool"))
    return images


def _filled_in(content: str, stand_ins: Iterator[str]) -> str:
    """Replaces each image that is marked in a message with the next stand-in."""
    pieces = []
    for position, piece in enumerate(content.split(_DELIMITER)):
        is_image = position % 2 == 1
        if is_image:
            pieces.append(next(stand_ins))
        else:  # The replica would take this character in a client's text for an image.
            pieces.append(piece.replace(IMAGE_MARK, "\ufffd"))
    return "".join(pieces)


class _PictureLoader:
    """Loads one request's images, which share the limits on their number and their pixels."""

    def __init__(self, limits: ImageConfig) -> None:
        self._limits = limits
        self._places_left = limits.max_count
        self._pixels_left = limits.max_megapixels * 10**6

    async def load_attached(self, images: list[_MarkedImage]) -> None:
        if len(images) > self._places_left:
            message = f"The request has {len(images)} images, but the limit is {self._places_left}."
            raise invalid(message, code="invalid_image")
        self._places_left -= len(images)
        for image in images:
            await self._fetch(image)
            await self._check(image)
            if image.problem:
                message = f"{image.param} cannot be used: {image.problem}."
                raise invalid(message, image.param, "invalid_image")

    async def load_from_tools(self, images: list[_MarkedImage]) -> None:
        """The newest images get what room is left, as an agent acts on its latest screenshot."""
        newest_first = images[::-1]
        kept = newest_first[: self._places_left]
        for image in newest_first[self._places_left :]:
            image.problem = f"a request may have {self._limits.max_count} images"
        # One after another, the timeouts of a host that is down could outlast every turn.
        await asyncio.gather(*map(self._fetch, kept))
        for image in kept:
            await self._check(image)

    async def _fetch(self, image: _MarkedImage) -> None:
        try:
            image.data = await read_image_url(image.url, self._limits)
        except ValueError as error:
            image.problem = str(error).replace(IMAGE_MARK, "\ufffd")

    async def _check(self, image: _MarkedImage) -> None:
        if image.data is None:
            return
        try:
            self._take_pixels(*await asyncio.to_thread(_size_of, image.data))
        except ValueError as error:
            image.data = None
            image.problem = str(error)

    def _take_pixels(self, width: int, height: int) -> None:
        if width * height > self._pixels_left:
            raise ValueError(
                f"it has {width} by {height} pixels, "
                f"and a request may have {self._limits.max_megapixels:g} million"
            )
        self._pixels_left -= width * height


def _size_of(data: bytes) -> tuple[int, int]:
    """Reads only the file's header. The replica decodes the pixels."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return Image.open(io.BytesIO(data), formats=IMAGE_FORMATS).size
    except Image.DecompressionBombError:
        raise ValueError("it has far too many pixels") from None
    except Exception:  # Pillow's decoders raise many kinds of error.
        formats = ", ".join(IMAGE_FORMATS)
        raise ValueError(f"it is not an image in one of the formats {formats}") from None
