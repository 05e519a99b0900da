"""The parts of a message's content, in the form of OpenAI's chat and Assistants APIs."""

from itertools import takewhile
from typing import Annotated, Any

from deployments.contracts.failures import RequestError, invalid
from deployments.contracts.notes import left_out
from deployments.ingress.api.common.fields import Body, required, string_as_object
from deployments.ingress.http.errors import quote
from deployments.ingress.http.images import mark

_REASONING_TYPES = ("thinking", "reasoning", "redacted_thinking")


class ImageUrl(Body):
    """Where an image is: a data URL, or an HTTP URL on a host that the operator allows."""

    url: str


class ContentPart(Body):
    """A text, a refusal, an image or earlier reasoning within a message."""

    type: str
    image_url: Annotated[ImageUrl, string_as_object("url")] | None = None
    text: str | None = None
    refusal: str | None = None
    thinking: Any = None
    reasoning: Any = None

    @property
    def is_reasoning(self) -> bool:
        return self.type in _REASONING_TYPES

    def to_reasoning(self) -> str:
        return reasoning_text(self.thinking or self.reasoning or self.text)

    def to_result_text(self, path: str) -> str:
        """Like `to_text`, for a part that a tool returned. Such a part is never refused."""
        if self.type == "image_url" and self.image_url is not None:
            return mark(self.image_url.url, path)
        if self.text is not None:
            return self.text
        return self.refusal or part_note(self.type)

    def to_text(self, path: str) -> str:
        """The part's text, or the marker of its image. Errors name the part by `path`."""
        if self.type == "image_url":
            if self.image_url is None:
                raise required(f"{path}.image_url")
            return mark(self.image_url.url, path)
        if self.type not in ("text", "refusal"):
            raise unknown_part(path, self.type)
        text = self.text if self.type == "text" else self.refusal
        if text is None:
            raise required(f"{path}.{self.type}")
        return text


def unknown_part(path: str, part_type: str) -> RequestError:
    """The 400 for content such as audio or a file, which no model here can take."""
    message = f"{path} has the type {quote(part_type)}, but only text and images are supported."
    return invalid(message, f"{path}.type")


def part_note(part_type: str) -> str:
    """What the model reads in place of such content, if a tool returned it."""
    return left_out(f"Content of the type {quote(part_type)}")


def reasoning_text(given: Any) -> str:
    """The readable text of reasoning that a client sends back: a string, a block, or a list."""
    if isinstance(given, list):
        return "\n".join(filter(None, map(reasoning_text, blocks_in(given))))
    if isinstance(given, dict):
        return reasoning_text(given.get("thinking") or given.get("text") or given.get("summary"))
    return given if isinstance(given, str) else ""


def blocks_in(given: Any) -> list[dict[str, Any]]:
    """The objects in a list that no schema has checked, up to the first item that is not one.

    A body's objects are limited in number, but it may hold millions of other items.
    """
    if not isinstance(given, list):
        return []
    return list(takewhile(lambda item: isinstance(item, dict), given))
