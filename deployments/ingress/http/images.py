"""Carries a chat's images from the protocol that read them to the request for a replica.

A message's content is one string. A protocol writes an image's URL into that string with `mark`.
Once the request is admitted, `with_pictures` fetches each image and leaves its number in its place.
"""

import asyncio
import io
import secrets
import warnings
from dataclasses import replace
from itertools import pairwise

from PIL import Image

from deployments.config import ImageConfig
from deployments.contracts.failures import invalid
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
    """The chat with its images fetched, within the operator's limits."""
    count = count_images(chat)
    if not count:
        return chat
    if count > limits.max_count:
        message = f"The request has {count} images, but the limit is {limits.max_count}."
        raise invalid(message, code="invalid_image")
    loader = _PictureLoader(limits)
    messages = [each | {"content": await loader.extract(each["content"])} for each in chat.messages]
    return replace(chat, messages=messages, pictures=tuple(loader.pictures))


class _PictureLoader:
    """Collects one request's images, which share one limit on their pixels."""

    def __init__(self, limits: ImageConfig) -> None:
        self.pictures: list[Picture] = []
        self._limits = limits
        self._pixels_left = limits.max_megapixels * 10**6

    async def extract(self, content: str) -> str:
        """Loads the images marked in a message, and returns its content with their numbers."""
        pieces = []
        for position, piece in enumerate(content.split(_DELIMITER)):
            is_image = position % 2 == 1
            if is_image:
                param, _, url = piece.partition(" ")
                pieces.append(str(len(self.pictures)))
                self.pictures.append(await self._load(url.strip(), param))
            else:  # The replica would take this character in a client's text for an image.
                pieces.append(piece.replace(IMAGE_MARK, "\ufffd"))
        return IMAGE_MARK.join(pieces)

    async def _load(self, url: str, param: str) -> Picture:
        try:
            data = await read_image_url(url, self._limits)
            width, height = await asyncio.to_thread(_size_of, data)
            self._pixels_left -= width * height
            if self._pixels_left < 0:
                raise ValueError(
                    f"it has {width} by {height} pixels, "
                    f"and a request may have {self._limits.max_megapixels:g} million"
                )
        except ValueError as error:
            raise invalid(f"{param} cannot be used: {error}.", param, "invalid_image") from None
        return Picture(data, param)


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
