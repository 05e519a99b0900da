"""The parts of an input item's content: as clients send them, and as they are stored."""

from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from deployments.contracts.failures import invalid
from deployments.ingress.api.common.content_parts import part_note, reasoning_text, unknown_part
from deployments.ingress.api.common.fields import MAX_PARTS, Body, at_most, required, text_as_parts

StoredPart = dict[str, Any]

_TEXT_TYPES = ("input_text", "output_text", "text", "reasoning_text", "summary_text", "refusal")
_REASONING_TYPES = ("reasoning_text", "reasoning", "thinking", "redacted_thinking")


class InputPart(Body):
    """A text, an image or earlier reasoning within an input item."""

    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    thinking: Any = None
    reasoning: Any = None

    @property
    def is_reasoning(self) -> bool:
        return self.type in _REASONING_TYPES

    def to_reasoning(self) -> str:
        return reasoning_text(self.thinking or self.reasoning or self.text)

    def to_text(self) -> str:
        """The part's text, or a note of what it was. This never refuses a part."""
        if self.text is None and self.refusal is None:
            return part_note(self.type)
        return self.text or self.refusal or ""

    def as_attached(self, path: str) -> StoredPart:
        """A part of a user's message. It is refused if no model can read it."""
        if self.type == "input_image":
            if self.image_url is None:
                raise required(f"{path}.image_url")
        elif self.type in _TEXT_TYPES:
            if self.text is None and self.refusal is None:
                raise required(f"{path}.text")
        elif self.type != "encrypted_content":  # Another server wrote that, and not the user.
            raise unknown_part(path, self.type)
        return self.as_result()

    def as_result(self) -> StoredPart:
        """Clients mix up the types of text, so any text is stored as `input_text`."""
        if self.type == "input_image" and self.image_url is not None:
            return {"type": "input_image", "image_url": self.image_url, "detail": "auto"}
        return {"type": "input_text", "text": self.to_text()}


Parts = Annotated[
    list[InputPart], Field(fail_fast=True), at_most(MAX_PARTS), text_as_parts("input_text")
]
_PARTS: TypeAdapter[list[InputPart]] = TypeAdapter(Parts)


def output_parts(output: Any, path: str) -> list[InputPart]:
    """Checks a tool's output. The field is untyped, as a string is stored as it came."""
    try:
        return _PARTS.validate_python(output)
    except ValidationError:
        raise invalid(f"{path} should be a string or a list of parts.", path) from None
