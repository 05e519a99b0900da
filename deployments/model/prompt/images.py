"""Decodes a chat's images, and places them in its messages."""

import io
import re
from dataclasses import replace
from typing import Any

from PIL import Image, ImageOps

from deployments.contracts.failures import invalid
from deployments.contracts.requests import IMAGE_FORMATS, IMAGE_MARK, Chat, Picture

_WORD_JOINER = "\u2060"
_REPLACEMENT_CHARACTER = "\ufffd"


def decode(picture: Picture) -> Image.Image:
    """Returns the image as a viewer shows it: upright, in RGB, and white where it is transparent.

    The ingress has already checked the number of pixels.
    """
    try:
        stored = Image.open(io.BytesIO(picture.data), formats=IMAGE_FORMATS)
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit values to 255, so they are scaled down first.
            image = image.convert("I").point(lambda value: value * (1 / 257)).convert("L")
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(background, image.convert("RGBA"))
        return image.convert("RGB")
    except Exception as error:  # Pillow's decoders raise many kinds of exception.
        message = f"{picture.param} cannot be decoded: {error}"
        raise invalid(message, picture.param, "invalid_image") from None


def content_parts(
    content: str, pictures: tuple[Picture, ...], *, decoded: bool
) -> list[dict[str, Any]]:
    """Splits a message's content into text parts and image parts.

    In the content, a picture's number stands between two `IMAGE_MARK`s. An image part holds
    its pixels only if it is `decoded`, which rendering a chat as text does not need.
    """
    pieces = content.split(IMAGE_MARK) if pictures else [content]
    parts: list[dict[str, Any]] = []
    for index, piece in enumerate(pieces):
        is_picture_number = index % 2 == 1
        if is_picture_number:
            image = decode(pictures[int(piece)]) if decoded else None
            parts.append({"type": "image", "image": image})
        elif piece or len(pieces) == 1:
            parts.append({"type": "text", "text": piece})
    return parts


def with_special_tokens_escaped(chat: Chat, special_tokens: list[str]) -> Chat:
    """Keeps a client's text from being read as special tokens, such as an image's placeholder.

    An invisible character is put into each such token, wherever in the chat it is spelled.
    """
    alternatives = [re.escape(token) for token in special_tokens if len(token) > 1]
    never_matches = "(?!)"
    spelled_token = re.compile("|".join(alternatives) or never_matches)

    def escape_tokens(text: str) -> str:
        return spelled_token.sub(lambda match: match[0][0] + _WORD_JOINER + match[0][1:], text)

    def escape(value: Any) -> Any:
        if isinstance(value, str):
            # Tools and calls may later be copied into content, where a mark would place a picture.
            return escape_tokens(value.replace(IMAGE_MARK, _REPLACEMENT_CHARACTER))
        if isinstance(value, dict):
            return {escape(key): escape(item) for key, item in value.items()}
        if isinstance(value, list):
            return [escape(item) for item in value]
        return value

    messages = [
        escape(message) | {"content": escape_tokens(message["content"])}
        for message in chat.messages
    ]
    tools = tuple(
        replace(tool, description=escape(tool.description), parameters=escape(tool.parameters))
        for tool in chat.tools
    )
    kwargs = escape(chat.template_kwargs)
    return replace(chat, messages=messages, tools=tools, template_kwargs=kwargs)
