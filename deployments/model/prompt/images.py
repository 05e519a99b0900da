"""From an image file's bytes to what a person sees in it, and from a chat's marks to content parts."""

import io
import re
from dataclasses import replace
from typing import Any

from PIL import Image, ImageOps

from deployments.contracts.failures import invalid
from deployments.contracts.requests import IMAGE_FORMATS, IMAGE_MARK, Chat, Picture


def decode(picture: Picture) -> Image.Image:
    """Upright, in RGB, and over white where it is transparent. The ingress has checked its size."""
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(picture.data), formats=IMAGE_FORMATS))
        if image.mode.startswith("I"):  # 16 bits, which converting would clip
            image = image.convert("I").point(lambda value: value * (1 / 257)).convert("L")
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        return image.convert("RGB")
    except Exception as error:  # decoders raise many kinds
        raise invalid(
            f"{picture.param} cannot be decoded: {error}", picture.param, "invalid_image"
        ) from None


def as_parts(text: str, pictures: tuple[Picture, ...]) -> list[dict[str, Any]]:
    pieces = text.split(IMAGE_MARK) if pictures else [text]
    parts: list[dict[str, Any]] = []
    for at, piece in enumerate(pieces):
        if at % 2:
            parts.append({"type": "image", "image": decode(pictures[int(piece)])})
        elif piece or len(pieces) == 1:
            parts.append({"type": "text", "text": piece})
    return parts


def with_tokens_broken(chat: Chat, tokens: list[str]) -> Chat:
    """An invisible word joiner goes into each of these tokens wherever the client spelled one."""
    spelled = re.compile("|".join(re.escape(token) for token in tokens if len(token) > 1) or "(?!)")

    def broken(value: Any, keep_marks: bool = False) -> Any:
        if isinstance(value, str):
            # Only content may place a picture, and tools and calls can be copied into content later.
            value = value if keep_marks else value.replace(IMAGE_MARK, "\ufffd")
            return spelled.sub(lambda match: f"{match[0][0]}\u2060{match[0][1:]}", value)
        if isinstance(value, dict):
            return {broken(key): broken(each) for key, each in value.items()}
        return list(map(broken, value)) if isinstance(value, list) else value

    messages = [
        broken(each) | {"content": broken(each["content"], keep_marks=True)}
        for each in chat.messages
    ]
    tools = tuple(
        replace(tool, description=broken(tool.description), parameters=broken(tool.parameters))
        for tool in chat.tools
    )
    return replace(
        chat, messages=messages, tools=tools, template_kwargs=broken(chat.template_kwargs)
    )
